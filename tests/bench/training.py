"""Training jobs whose ranks are killed and frozen. The ranks run elastic_job.py."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from contenders import BIN, HERE, PATIENCE, ROOT, Missing
from peers import torch_python

RANKS, RESTARTS = 3, 20
JITTER = 0.1  # several steps, so that a fault is as likely at one moment of a step as at another
TORCHFT = BIN.parent / "torchft"
ENV = {
    "PYTHONPATH": f"{BIN.parent / 'python'}:{ROOT / 'examples'}",
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
}


def script(library, **options):
    return [HERE / "elastic_job.py", library, json.dumps(options)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


# Each launcher gives a job's commands, and the variables that each of them needs.


def coord_exec(flags, library, **options):
    words = [BIN / "coord", "exec", "-n", RANKS, "--max-restarts", RESTARTS, *flags]
    return lambda: [([*words, *script(library, **options)], {"PYTHON_EXEC": torch_python()})]


def torchrun(**options):
    def commands():
        words = [torch_python(), "-m", "torch.distributed.run", f"--nproc-per-node={RANKS}"]
        words += [f"--max-restarts={RESTARTS}", "--master-addr=127.0.0.1"]
        return [([*words, *script("ddp", **options)], {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"})]

    return commands


def torchft(flags=(), env=(), **options):
    """torchft replaces no rank itself, so a shell does, with no delay."""

    def commands():
        python, address = torch_python(), f"127.0.0.1:{free_port()}"
        if not (TORCHFT / "torchft").exists():
            raise Missing("torchft is not installed")
        shared = dict(env, PYTHONPATH=f"{ENV['PYTHONPATH']}:{TORCHFT}")
        shared["TORCHFT_LIGHTHOUSE"] = f"http://{address}"
        lighthouse = [python, TORCHFT / "bin" / "torchft_lighthouse", "--bind", address]
        loop = ["sh", "-c", f'for _ in $(seq 0 {RESTARTS}); do "$@"; done', "sh", python]
        rank = [*loop, *script("torchft", **options)]
        ranks = [(rank, shared | {"RANK": str(each)}) for each in range(RANKS)]
        return [([*lighthouse, "--min_replicas", 2, *flags], shared), *ranks]

    return commands


class Job:
    """`commits` has a record of each step that each rank has committed, as of the last `until`."""

    def __init__(self, folder, processes):
        self.folder, self.processes = folder, processes
        self.commits, self.offset = [], 0

    def until(self, holds):
        """Gives what `holds` does once that is true. It looks seldom, to leave the cores alone."""
        deadline = time.monotonic() + PATIENCE
        while True:
            with open(self.folder / "commits.jsonl", "rb") as log:
                log.seek(self.offset)
                lines = [line for line in log if line.endswith(b"\n")]
            self.offset += sum(map(len, lines))
            self.commits += [SimpleNamespace(**json.loads(line)) for line in lines]
            if result := holds():
                return result
            if time.monotonic() > deadline or any(p.poll() is not None for p in self.processes):
                output = (self.folder / "output").read_text()[-4000:]
                raise RuntimeError(f"{output}\nthe job has stopped committing steps")
            time.sleep(0.1)

    def since(self, start, rank):
        return [each for each in self.commits if each.rank == rank and each.time > start]

    def all_train(self, start, steps=3):
        """Waits until every rank has committed that many steps since `start`, and checks that they
        have the same weights. Gives their process ids."""

        def last_common_step():
            own = [{each.step: each for each in self.since(start, rank)} for rank in range(RANKS)]
            common = set.intersection(*map(set, own))
            return len(common) >= steps and [each[max(common)] for each in own]

        commits = self.until(last_common_step)
        assert len({each.weight for each in commits}) == 1, f"the ranks differ: {commits}"
        return [each.pid for each in commits]

    def gap_after(self, fault, victim):
        """The survivors' longest time between two commits. The step that is under way at the fault
        may still be committed, so the one after it counts too."""
        gaps = []
        for rank in set(range(RANKS)) - {victim}:
            self.until(lambda rank=rank: len(self.since(fault, rank)) >= 2)
            first, second = (each.time for each in self.since(fault, rank)[:2])
            before = max(each.time for each in self.since(0, rank) if each.time <= fault)
            gaps += [first - before, second - first]
        return max(gaps)

    def step_time(self, seconds):
        """The mean over that many seconds from now."""
        start = time.monotonic()
        time.sleep(seconds)
        first, *_, last = self.until(lambda: self.since(start, 0)[2:] and self.since(start, 0))
        return (last.time - first.time) / (last.step - first.step)

    def useful_work(self, start, end):
        """The steps by which the job has advanced between two times, and their samples. A step that
        a restart undid counts only once it is done again."""
        commits = sorted((each for each in self.commits if each.time <= end), key=lambda c: c.time)
        first = [each.step for each in commits if each.time <= start][-1]
        samples = {each.step: each.samples for each in commits}
        steps = range(first + 1, commits[-1].step + 1)
        return len(steps), sum(samples[step] for step in steps)

    def kill_each_rank(self, period, random):
        """Kills the ranks in a random order, one each period. Gives the time and rank of each kill,
        and the time at which the last period ended. A kill waits for the last one's replacement."""
        kills, pids = [], self.all_train(0)
        for victim in random.sample(range(RANKS), RANKS):
            kills.append((strike(pids[victim], signal.SIGKILL, random), victim))
            time.sleep(period - JITTER / 2)
            pids = self.all_train(kills[-1][0])
        return kills, time.monotonic()


def strike(pid, number, random):
    """Sends the signal at a random moment of a step, and gives the time."""
    time.sleep(random.uniform(0, JITTER))
    now = time.monotonic()
    os.kill(pid, number)
    return now


@contextlib.contextmanager
def training(launcher):
    """Gives a job that is under way."""
    with tempfile.TemporaryDirectory() as name, open(f"{name}/output", "ab") as output:
        job = Job(Path(name), [])
        (job.folder / "commits.jsonl").touch()
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "cwd": name}
        try:
            for words, env in launcher():
                words, env = [str(word) for word in words], os.environ | ENV | env
                job.processes.append(subprocess.Popen(words, env=env, process_group=0, **options))
            job.all_train(0, steps=20)
            yield job
        finally:
            for process in job.processes:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGTERM)
            for process in job.processes:
                process.wait()
