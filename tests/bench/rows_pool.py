"""Actors on a pool."""

import sys

from contenders import HERE, Row
from rows_python import PATH, built, coord


def guest(work):
    return built(lambda: ["env", f"PYTHONPATH={PATH}", sys.executable, HERE / "actors.py", work])


ROWS = [
    Row(
        "call-actor",
        "a call to a Python actor on the same host",
        {"coord": guest("call"), "plain RPC": coord("call", 2, 50_000)},
        {"plain RPC": 2},
    ),
    Row("start-actor", "making a first actor", {"coord": guest("start")}),
    Row(
        "free-slot",
        "a client's death until its busy actor's slot is free",
        {"coord": guest("free")},
        bound=1,
    ),
    Row(
        "ready-pool",
        "a testing pool with two agents is ready",
        {"coord": guest("ready")},
        bound=0.5,
    ),
]
