"""The simulator: Lua workers, ten to a host, pass 100 barriers."""

import os
import subprocess
import tempfile
import time

from contenders import BIN, HERE, Row

# A run is long, and gives a figure for every row here: so the rows share their runs.
runs_of = {}


def simulate(workers):
    script = HERE / "experiments" / "simulated.lua"
    words = [BIN / "coord", "sim", script, f"workers={workers}", "--hosts", str(workers // 10)]
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        process = subprocess.Popen(words, cwd=folder, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0, words
        return {"s": time.monotonic() - start, "B": usage.ru_maxrss * 1024}


def contender(workers, unit, each):
    taken = 0

    def measure():
        nonlocal taken
        runs = runs_of.setdefault(workers, [])
        if taken == len(runs):
            runs.append(simulate(workers))
        taken += 1
        return {"value": runs[taken - 1][unit] / (workers if each else 1)}

    return measure


def rows(name, unit, bound):
    whole = {"coord": contender(10_000, unit, False)}
    each = {"coord": contender(10_000, unit, True), "1,000 workers": contender(1_000, unit, True)}
    title = f"{name} to simulate 10,000 workers on 1,000 hosts"
    return [
        Row(f"sim-{name}", title, whole, bound=bound, unit=unit),
        Row(f"sim-{name}-growth", "the same, for each", each, {"1,000 workers": 1.3}, unit=unit),
    ]


ROWS = [*rows("time", "s", 15), *rows("memory", "B", 4 << 30)]
