"""The simulator: Lua workers, ten to a host, pass 100 barriers."""

import os
import subprocess
import tempfile
import time

from contenders import BIN, HERE, Row
from runs import Runs


def simulate(workers, name="simulated", *args):
    words = [BIN / "coord", "sim", HERE / "experiments" / f"{name}.lua", f"workers={workers}"]
    words += [*args, "--hosts", str(workers // 10)]
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        process = subprocess.Popen(words, cwd=folder, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        assert process.returncode == 0, words
        return {"s": time.monotonic() - start, "B": usage.ru_maxrss * 1024}


LARGE, SMALL = Runs(lambda: simulate(10_000)), Runs(lambda: simulate(1_000))


def rows(name, unit, bound):
    each = {"coord": LARGE.figure(unit, 10_000), "1,000 workers": SMALL.figure(unit, 1_000)}
    title = f"{name} to simulate 10,000 workers on 1,000 hosts"
    return [
        Row(f"sim-{name}", title, {"coord": LARGE.figure(unit)}, bound=bound, unit=unit),
        Row(f"sim-{name}-growth", "the same, for each", each, {"1,000 workers": 1.3}, unit=unit),
    ]


def placing(own):
    return lambda: {"value": simulate(2000, "placing", f"own={own}")["s"]}


ROWS = [
    *rows("time", "s", 25),
    *rows("memory", "B", 4 << 30),
    Row(
        "placement",
        "a user's placement policy, 2,000 workers on 200 simulated hosts",
        {"coord": placing(True), "the built-in": placing(False)},
        {"the built-in": 1.2},
    ),
]
