"""The examples of scheduling in examples/policies, on agents that join over loopback."""

import signal

from harness import ROOT, until
from hosts import TOKEN, listening

POLICIES = ROOT / "examples" / "policies"


def form(coord, example, *settings, hosts, cpus=2):
    """Starts the example on `head`, and an agent for each of `hosts`, with its own options."""
    coord.write(TOKEN, "token")
    common = "--token-file", "token", "--cpus", cpus
    own = "--listen", "127.0.0.1:0", "--name", "head", "--hosts", len(hosts) + 1, "--verbose"
    run = coord.start(POLICIES / example, *settings, *own, *common)
    address = listening(run)
    agents = {
        name: coord.spawn("agent", "--join", address, "--name", name, *common, *words)
        for name, words in hosts.items()
    }
    return run, agents


def states(run):
    return [event for event in run.records("events.jsonl") if event["event"] == "worker"]


def test_a_gang_moves_whole_to_the_free_rack_when_its_own_loses_a_host(coord):
    hosts = {rack + n: ("--label", f"rack={rack}") for rack in "abc" for n in "12"}
    run, agents = form(coord, "racks.lua", "steps=80", hosts=hosts)
    run.expect(r"(left|right)/\d is running", 4)
    began = until(lambda: {e["worker"]: e["host"] for e in states(run) if e["state"] == "running"})
    struck = next(iter(began.values()))
    agents[struck].send(signal.SIGINT)
    ended = [worker["result"] for worker in run.wait(0).workers.values()]
    assert sorted(ended) == [name for name in hosts if name[0] != struck[0]]
    assert ended[0][0] == ended[1][0] and ended[2][0] == ended[3][0]


def test_preempted_workers_resume_and_repeat_no_step(coord):
    run, _ = form(coord, "preempt.lua", "steps=80", hosts={"a": (), "b": ()}, cpus=1)
    batch = [w for name, w in run.wait(0).workers.items() if name.startswith("batch")]
    assert sorted(w["attempt"] for w in batch) == [0, 1, 1]
    points = run.records("metrics.jsonl")
    for w in batch:
        assert [p["value"] for p in points if p["worker"] == w["name"]] == list(range(1, 81))


def test_a_host_that_keeps_failing_is_given_up(coord):
    run, _ = form(coord, "avoid.lua", "bad=b", "work=3", hosts={"a": (), "b": ()})
    assert {worker["result"] for worker in run.wait(0).workers.values()} == {"head", "a"}
    assert [event["host"] for event in states(run) if event["state"] == "error"] == ["b"] * 3


def test_a_straggler_moves(coord):
    run, _ = form(
        coord, "straggler.lua", "slow=b", "work=0.1", "steps=10", hosts={"a": (), "b": ()}
    )
    assert {worker["result"] for worker in run.wait(0).workers.values()} == {"head", "a"}
    assert [event["host"] for event in states(run) if event["state"] == "interrupted"] == ["b"]


def test_a_spare_takes_the_place_of_a_worker_that_is_killed(coord):
    run, _ = form(coord, "spares.lua", "steps=80", hosts={"a": (), "b": ()})
    assert run.wait(0).result.startswith("trainer/spare")
    assert [run.workers[f"trainer/{rank}"]["attempt"] for rank in range(3)] == [0, 1, 0]
