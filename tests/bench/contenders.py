"""What the benchmarks run. Each function returns a contender: a function that measures once."""

import contextlib
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BIN = Path(os.environ.get("COORD_BUILD", ROOT / "build")).resolve() / "bin"
CORES = len(os.sched_getaffinity(0))
PATIENCE = 180


@dataclass
class Row:
    """One piece of work. The first contender is the one that the others are compared with."""

    name: str
    title: str
    contenders: dict
    targets: dict = field(default_factory=dict)  # the highest ratio to each peer that will do
    bound: float | None = None  # or the highest value
    unit: str = "s"
    turns: float = math.inf  # the most that it takes, if they are long


class Missing(Exception):
    """A peer is not installed."""


def run_through(words, status=0):
    """Gives the command's output, and the seconds from its start to its end."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        done = subprocess.run(
            [str(word) for word in words],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        seconds = time.monotonic() - start
    if done.returncode != status:
        raise RuntimeError(f"{words} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout, seconds


def output_of(words, status=0):
    return run_through(words, status)[0]


def worst_report(output):
    reports = [json.loads(found) for found in re.findall(r"measured (\{.*?\})", output)]
    return max(reports, key=lambda report: report["value"])


def reported(words):
    """The figure that the command prints."""
    return lambda: worst_report(output_of(words()))


def timed(words):
    """The time from starting the command until it has ended."""
    return lambda: {"value": run_through(words())[1]}


def program(name):
    path = BIN / f"bench_{name}"
    if not path.exists():
        raise Missing(f"{path.name} is not built")
    return path


def experiment(script, *flags, **args):
    path = script if isinstance(script, Path) else HERE / "experiments" / f"{script}.lua"
    return lambda: [BIN / "coord", "run", path, *flags, *(f"{k}={v}" for k, v in args.items())]


def coord_c(work, workers, rounds, size=64, transport="auto", name="coord"):
    args = {"workers": workers, "work": work, "rounds": rounds, "bytes": size}
    return lambda: experiment("program", "--transport", transport, program=program(name), **args)()


def mpi(work, workers, rounds=1, size=64, link="vader"):
    """Naming its shared-memory transport halves MPI's launch time. With more ranks than cores it
    is a thousand times slower unless it is told to yield."""
    flags = "--allow-run-as-root --use-hwthread-cpus --mca oob_tcp_if_include lo".split()
    flags += f"--mca pml ob1 --mca btl self,{link} --mca btl_tcp_if_include lo".split()
    if workers > CORES:
        flags += "--oversubscribe --bind-to none --mca mpi_yield_when_idle 1".split()
    return lambda: ["mpirun", *flags, "-n", workers, program("mpi"), work, rounds, size]


def python(script, *words):
    return lambda: [sys.executable, HERE / f"{script}.py", *words]


def children_of(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return [int(child) for task in tasks for child in (task / "children").read_text().split()]


def tree_of(pid):
    return [pid, *(below for child in children_of(pid) for below in tree_of(child))]


@contextlib.contextmanager
def idling(words, workers):
    """Starts a command whose workers each print `idle`, and gives its processes once they have."""
    with tempfile.TemporaryDirectory() as folder:
        options = {"cwd": folder, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        with subprocess.Popen([str(word) for word in words()], **options) as process:
            for _ in range(workers):
                assert b"idle" in process.stdout.readline()
            yield tree_of(process.pid)
        assert process.returncode == 0


def memory_of(pid, kind="Pss"):
    """In bytes. `Pss` divides each page among the processes that share it."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
    return int(re.search(rf"^{kind}: +(\d+)", rollup, re.MULTILINE)[1]) * 1024


def cpu_seconds_of(pid):
    tasks = Path(f"/proc/{pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9
