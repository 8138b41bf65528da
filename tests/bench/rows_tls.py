"""Over TLS, between the processes of one host."""

import os

from contenders import Missing, Row, coord_c, experiment, reported
from peers import BULK, bare_tls, redis


def coord(work, rounds, size=64, name="coord"):
    return reported(coord_c(work, 2, rounds, size, transport="tls", name=name))


def after_a_reset():
    if not os.environ.get("COORD_BENCH_ISOLATED"):
        raise Missing("no network namespace could be made")
    return reported(experiment("reset", "--transport", "tls"))()


ROWS = [
    Row(
        "tls-call",
        "RPC round trip over TLS",
        {
            "coord": coord("call", 6_000),
            "Redis": redis("call", 4_000, tls=True),
            "bare, polling": bare_tls("polling", 6_000),
            "bare, blocking": bare_tls("blocking", 4_000),
        },
        {"Redis": 0.5},
    ),
    Row(
        "tls-pipelined",
        "pipelined RPC over TLS, for each",
        {
            "coord": coord("pipelined", 600),
            "Redis": redis("pipelined", 300, tls=True),
            "without `more`": coord("unbatched", 50),
        },
        {"Redis": 0.5},
    ),
    Row(
        "tls-bulk",
        "send and recv over TLS, 64 MiB one way",
        {
            "coord": coord("bulk", 4, BULK, "teams"),
            "Redis": redis("get", 3, BULK, tls=True),
            "bare": bare_tls("blocking", 4, BULK),
        },
        {"Redis": 1, "bare": 1 / 0.85},
    ),
    Row(
        "tls-reset",
        "the pause when every connection is reset",
        {"coord": after_a_reset},
        bound=0.02,
    ),
]
