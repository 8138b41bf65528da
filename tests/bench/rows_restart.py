"""How long an unchanged script is away after one of its ranks is killed."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from contenders import BIN, HERE, PATIENCE, Row
from peers import torch_python

RANKS = 3
# Without this, torchrun's second attempt finds the first one's keys in the store, and fails.
FOR_TORCHRUN = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}


def first_steps(job):
    """Each rank's process id, and the time at which the last of them had made its first step."""
    pids, times = {}, []
    while len(pids) < RANKS:
        line = job.stdout.readline()
        assert line, "the job has ended"
        if "stepped" in line:
            rank, pid, at = line.split()[-3:]
            pids[int(rank)] = int(pid)
            times.append(float(at))
    return pids, max(times)


def await_interpreters(folder):
    (events,) = Path(folder).glob("runs/*-*/events.jsonl")
    deadline = time.monotonic() + PATIENCE
    while events.read_text().count('"ready"') < RANKS:
        assert time.monotonic() < deadline, "no interpreters are waiting"
        time.sleep(0.1)


def restart(launcher, *flags, env=None):
    def measure():
        words = [*launcher(), f"--nproc-per-node={RANKS}", "--max-restarts=1", *flags]
        variables = os.environ | {"PYTHON_EXEC": torch_python()} | (env or {})
        pipes = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        with (
            tempfile.TemporaryDirectory() as folder,
            subprocess.Popen(
                [*words, HERE / "restart_job.py"], cwd=folder, env=variables, text=True, **pipes
            ) as job,
        ):
            giving_up = threading.Timer(PATIENCE, job.terminate)
            giving_up.start()
            try:
                pids, _ = first_steps(job)
                if "--warm" in flags:
                    await_interpreters(folder)
                time.sleep(1)
                killed = time.monotonic()
                os.kill(pids[1], signal.SIGKILL)
                return {"value": first_steps(job)[1] - killed}
            finally:
                giving_up.cancel()
                job.terminate()
                job.communicate()

    return measure


def coord_exec():
    return [BIN / "coord", "exec"]


def torchrun():
    return [torch_python(), "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]


ROWS = [
    Row(
        "restart-warm",
        f"SIGKILL to the first new step of an unchanged DDP script, {RANKS} ranks",
        {
            "coord exec --warm": restart(coord_exec, "--warm"),
            "torchrun": restart(torchrun, env=FOR_TORCHRUN),
            "without `--warm`": restart(coord_exec),
        },
        {"torchrun": 0.1},
    )
]
