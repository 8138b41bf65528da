"""Collectives, sends and weight sync, among the processes of one host."""

import signal
import subprocess
import tempfile
from pathlib import Path

from contenders import Row, coord_c, experiment, memory_of, reported, tree_of
from peers import BULK, bare, open_mpi
from rows_host import MPI_BULK

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def against_mpi(name: str, title: str, work: tuple[str, int, int, int], target: float) -> Row:
    contenders = {"coord": reported(coord_c(*work, name="teams")), "MPI": open_mpi(*work)}
    return Row(name, title, contenders | {"bare": bare(*work)}, {"MPI": target})


def allreduce(ranks: int, label: str, size: int, rounds: int, target: float) -> Row:
    name = f"allreduce-{ranks}-{label.replace(' ', '').lower()}"
    title = f"f32 allreduce, {label}, {ranks} ranks"
    return against_mpi(name, title, ("allreduce", ranks, rounds, size), target)


def memory_of_run(pid: int) -> int:
    """What its processes hold themselves, and the host's shared memory whether mapped or not."""
    descriptors = Path(f"/proc/{pid}/fd").iterdir()
    pool = next(path for path in descriptors if "coord-arena" in str(path.readlink()))
    return pool.stat().st_blocks * 512 + sum(memory_of(each, "Anonymous") for each in tree_of(pid))


def memory_added_by_weights() -> dict[str, float]:
    words, sizes = [str(word) for word in experiment("weights", bytes=GIB)()], []
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(words, cwd=folder, stdout=subprocess.PIPE) as run,
    ):
        for line in run.stdout or []:
            assert b"paused" in line
            sizes.append(memory_of_run(run.pid))
            run.send_signal(signal.SIGUSR1)
    assert run.returncode == 0
    return {"value": sizes[1] - sizes[0]}


ROWS = [
    allreduce(2, "4 KiB", 4 * KIB, 60_000, 0.8),
    allreduce(2, "1 MiB", MIB, 600, 0.8),
    allreduce(2, "64 MiB", BULK, 4, 0.5),
    allreduce(4, "4 KiB", 4 * KIB, 5_000, 0.8),
    allreduce(4, "1 MiB", MIB, 150, 0.8),
    allreduce(4, "64 MiB", BULK, 3, 0.5),
    against_mpi("send-echo", "send and recv, round trip", ("echo", 2, 200_000, 64), 1),
    Row(
        "send-bulk",
        "send and recv, 64 MiB one way",
        {"coord": reported(coord_c("bulk", 2, 8, BULK, name="teams"))} | MPI_BULK,
        {"MPI": 1 / 1.3},
    ),
    Row(
        "weights-memory",
        "memory added by sending 1 GiB of weights to 4 readers",
        {"coord": memory_added_by_weights},
        bound=1.2 * GIB,
        unit="B",
    ),
]
