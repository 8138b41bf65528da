"""Ten times the size along each axis: what each unit of work then costs, in time and in memory."""

import contextlib
import json
import subprocess
import tempfile
import time
from pathlib import Path

from contenders import PATIENCE, Row, experiment, memory_of, tree_of
from rows_hosts import PORT, agent, running
from runs import Runs

GROWTH = 1.3


def result_of(script, lines=0, **args):
    with tempfile.TemporaryDirectory() as folder:
        words = [str(word) for word in experiment(script, "--run-dir", folder, **args)()]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(words, check=True, timeout=PATIENCE, **quiet)
        assert (Path(folder) / "logs" / "w.0.log").read_bytes().count(b"\n") == lines
        return json.loads((Path(folder) / "result.json").read_text())["result"]


def work(axis):
    return lambda size: result_of("growth", size * (axis == "lines"), axis=axis, size=size)


def form(workers, agents=0):
    """Until the agents have joined and the workers have met; and the memory of them all."""
    address, start = f"127.0.0.1:{PORT}", time.monotonic()
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder = Path(name)
        flags = ["--run-dir", folder / "run"]
        if agents:
            flags += ["--listen", address, "--token-file", folder / "token", "--hosts", agents + 1]
        words = experiment("idle", *flags, workers=workers, seconds=PATIENCE)()
        run = stack.enter_context(running(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT))
        assert not agents or any("listening" in line for line in run.stdout)
        quiet = {"stderr": subprocess.DEVNULL}
        joining = [running(agent(address, folder, f"n{i}"), **quiet) for i in range(agents)]
        started = [run, *map(stack.enter_context, joining)]
        for _ in range(workers):
            assert any(line.endswith("] idle\n") for line in run.stdout)
        seconds, pids = time.monotonic() - start, [p for s in started for p in tree_of(s.pid)]
        figures = {"s": seconds, "B": sum(map(memory_of, pids))}
        run.terminate()
        run.communicate()
        return figures


def tenfold(name, what, measure, size, each=1):
    """The figures are for `each` units of the size."""
    large, small = Runs(lambda: measure(10 * size)), Runs(lambda: measure(size))
    return [
        Row(
            f"growth-{name}-{kind}",
            f"{kind} for each of {10 * size // each:,} {what}",
            {
                "coord": large.figure(unit, 10 * size / each),
                f"{size // each:,} of them": small.figure(unit, size / each),
            },
            {f"{size // each:,} of them": GROWTH},
            unit=unit,
        )
        for kind, unit in (("time", "s"), ("memory", "B"))
    ]


OPERATIONS = Runs(lambda: result_of("operations"))

ROWS = [
    *tenfold("workers", "worker processes that start", form, 100),
    *tenfold("hosts", "agents that join", lambda count: form(1, count), 10),
    *tenfold("objects", "objects", work("objects"), 10_000),
    *tenfold("keys", "keys", work("keys"), 20_000),
    *tenfold("watchers", "watchers of 20 changes", work("watchers"), 500),
    *tenfold("bytes", "MiB in a call", work("bytes"), 16 << 20, each=1 << 20),
    *tenfold("lines", "lines of output", work("lines"), 50_000),
    Row(
        "growth-operations",
        "memory after 10 million operations",
        {"coord": OPERATIONS.figure("last"), "after a million": OPERATIONS.figure("first")},
        {"after a million": 1.02},
        unit="B",
    ),
]
