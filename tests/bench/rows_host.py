"""The primitives, among the processes of one host."""

import subprocess
import time

from contenders import (
    CORES,
    Row,
    coord_c,
    cpu_seconds_of,
    experiment,
    idling,
    mpi,
    python,
    reported,
)
from peers import BARRIER_ROUNDS, BULK, REDIS_CALL, STORES, bare, manager, open_mpi, pytorch, redis

ATARI = 866_439 * 4
MPI_BULK = {"MPI": open_mpi("bulk", 2, 8, BULK), "memcpy": bare("copy", 1, 8, BULK)}


def barrier(workers):
    rounds = BARRIER_ROUNDS[workers]
    by_mpi = open_mpi("barrier", workers, rounds)
    return [
        Row(
            f"barrier-{workers}",
            f"barrier, {workers} workers",
            {
                "coord": reported(coord_c("barrier", workers, rounds)),
                "MPI": by_mpi,
                "bare": bare("barrier", workers, rounds),
            },
            {"MPI": 0.8},
        ),
        Row(
            f"barrier-lua-{workers}",
            f"barrier from Lua, {workers} workers",
            {
                "coord": reported(experiment("barrier", workers=workers, rounds=rounds)),
                "manager": manager("barrier", workers),
                "MPI": by_mpi,
            },
            {"manager": 0.05} | ({"MPI": 1} if workers == 16 else {}),
        ),
    ]


def homed(name, title):
    own = reported(coord_c(name, 1, 50_000))
    return Row(name, title, {"coord": own} | STORES, {"TCPStore": 0.2})


def among_computers(contender):
    """While another process computes on every core, as a trainer does."""

    def measure():
        busy = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(CORES)]
        try:
            return contender()
        finally:
            for process in busy:
                process.kill()
                process.wait()

    return measure


def cores_burnt(words):
    """By all the processes of a job in which one worker sleeps before each barrier."""

    def measure():
        with idling(words, 2) as processes:
            start, before = time.monotonic(), sum(map(cpu_seconds_of, processes))
            time.sleep(0.25)
            burnt = sum(map(cpu_seconds_of, processes)) - before
            return {"value": burnt / (time.monotonic() - start)}

    return measure


def waiting(milliseconds):
    work = "late", 2, 500 // milliseconds, milliseconds * 1000
    return Row(
        f"waiting-{milliseconds}ms",
        f"share of a core that waits of {milliseconds} ms at a barrier burn",
        {"coord": cores_burnt(coord_c(*work)), "MPI": cores_burnt(mpi(*work))},
        unit="%",
    )


ROWS = [
    *barrier(2),
    *barrier(4),
    *barrier(16),
    waiting(1),
    waiting(20),
    Row(
        "call",
        "RPC round trip",
        {
            "coord": reported(coord_c("call", 2, 60_000)),
            "Redis": REDIS_CALL,
            "manager": manager("call", 1),
        },
        {"Redis": 0.1},
    ),
    Row(
        "pipelined",
        "pipelined RPC, for each",
        {
            "coord": reported(coord_c("pipelined", 2, 1_000)),
            "Redis": redis("pipelined", 400),
            "without `more`": reported(coord_c("unbatched", 2, 1_000)),
        },
        {"Redis": 1 / 3},
    ),
    homed("flag", "a flag operation"),
    homed("counter", "a counter operation"),
    homed("store", "a store operation"),
    Row(
        "store-crowded",
        "the same, while every core computes",
        {
            "coord": among_computers(reported(coord_c("store", 1, 10_000))),
            "TCPStore": among_computers(pytorch("store", 1, 4_000)),
        },
    ),
    Row(
        "bulk",
        "64 MiB through a buffer",
        {"coord": reported(coord_c("bulk", 2, 8, BULK))} | MPI_BULK,
        {"MPI": 1 / 1.3},
    ),
    Row(
        "bulk-into",
        "the same, into the reader's own tensor",
        {"coord": reported(coord_c("bulk_into", 2, 8, BULK))} | MPI_BULK,
    ),
    Row(
        "gossip",
        "gossip round, 866,439 floats, 4 learners",
        {
            "coord": reported(coord_c("gossip", 4, 100, ATARI)),
            "manager": reported(python("manager", "gossip", 4, 8, ATARI)),
        },
        {"manager": 0.1},
    ),
]
