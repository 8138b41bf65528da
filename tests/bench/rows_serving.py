"""Serving: a policy's decision, a node's throughput, and memory over a million queries."""

from contenders import ROOT, Row, experiment, reported

TOY = ROOT / "examples" / "serving" / "toy.lua"


def serving(work, rounds, policy="abacus"):
    return reported(experiment("serving", work=work, rounds=rounds, policy=policy, toy=TOY))


SEARCHES = {
    name: serving("decision", 5000, f"abacus_{name}") for name in ("bisect", "doubling", "linear")
}

ROWS = [
    Row(
        "serving-decision",
        "an Abacus decision over four queues, with a search",
        {"coord": serving("decision", 5000), **SEARCHES},
        bound=100e-6,
    ),
    Row(
        "serving-queries",
        "a query on one busy node whose workers do nothing",
        {"coord": serving("queries", 50_000), "with FCFS": serving("queries", 50_000, "fcfs")},
        bound=80e-6,
    ),
    Row(
        "serving-memory",
        "a service's memory after a million queries, of that after 100,000",
        {"coord": serving("memory", 1_000_000)},
        bound=1.05,
        unit="%",
    ),
]
