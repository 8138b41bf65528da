"""What it costs to see into a PyTorch job, and how long a verdict takes."""

import contextlib
import json
import shutil
import subprocess
import tempfile
import time

from contenders import BIN, HERE, Missing, Row, output_of, reported, timed
from peers import torch_python

RANKS = 16


def ddp(ranks, work, *flags):
    words = "exec", "-n", ranks, *flags, torch_python(), HERE / "ddp_job.py", work
    return [BIN / "coord", *map(str, words)]


@contextlib.contextmanager
def hung_job():
    """Gives the flags that name the run, and its ranks' process ids."""
    with tempfile.TemporaryDirectory() as folder:
        flags = "--run-dir", f"{folder}/run"
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(ddp(RANKS, "hang", *flags), cwd=folder, **pipes) as job:
            try:
                yield flags, [int(job.stdout.readline().split()[-1]) for _ in range(RANKS)]
            finally:
                job.terminate()


def verdict():
    with hung_job() as (flags, _):
        time.sleep(1)
        start = time.monotonic()
        (wait,) = json.loads(output_of([BIN / "coord", "why", "--json", *flags]))["waits"]
        seconds = time.monotonic() - start
    assert [each["name"] for each in wait["missing"]] == ["rank/2"], wait
    return {"value": seconds}


def py_spy():
    if not shutil.which("py-spy"):
        raise Missing("py-spy is not installed")
    with hung_job() as (_, pids):
        time.sleep(1)
        start = time.monotonic()
        for pid in pids:
            assert "ddp_job.py" in output_of(["py-spy", "dump", "--pid", pid])
        return {"value": time.monotonic() - start}


def start_python(*flags):
    return timed(lambda: [BIN / "coord", "exec", *flags, torch_python(), "-c", "pass"])


ROWS = [
    Row(
        "probe-why",
        f"`coord why` on a hung DDP job of {RANKS} ranks",
        {"coord": verdict, "py-spy on each rank, with no verdict": py_spy},
        bound=1,
    ),
    Row(
        "probe-share",
        "the probe's share of a DDP rank's time, with `--hung-after`",
        {"coord": reported(lambda: ddp(2, "share", "--hung-after", 60))},
        bound=0.01,
        unit="%",
    ),
    Row(
        "probe-step",
        "a DDP step of a million parameters, 2 ranks",
        {
            "coord": reported(lambda: ddp(2, "step")),
            "with `--no-probe`": reported(lambda: ddp(2, "step", "--no-probe")),
        },
    ),
    Row(
        "probe-start",
        "launch a Python that exits",
        {"coord": start_python(), "with `--no-probe`": start_python("--no-probe")},
    ),
]
