"""What a worker knows about itself."""

from __future__ import annotations

import os

from ._errors import Invalid
from ._values import Record

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

FIELDS = "group rank size host address local_rank attempt config run_dir".split()


class Worker:
    """What `coord.self()` returns. A guest has a `name` and a `pid`, and None for the rest."""

    __module__ = "coord"
    name: str
    group: str
    rank: int
    size: int
    host: str
    address: str
    local_rank: int
    attempt: int
    config: Any
    run_dir: str
    pid: int
    ports: Record
    gpus: list[str]

    def __init__(self, name: str, profile: dict[str, Any], ask: Callable[..., Any]) -> None:
        vars(self).update({field: profile.get(field) for field in FIELDS})
        self.name, self.pid = name, os.getpid()
        self.ports = Record(profile.get("ports") or {})
        self.gpus = list(profile.get("gpus") or [])
        self._ask: Callable[..., Any] | None = ask

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_ask": None}

    def __repr__(self) -> str:
        return f"<coord.Worker {self.name}>"

    def peers(self, round: int = 0) -> tuple[list[int], list[int]]:
        """The ranks that it sends to in that round of its topology, and those it hears from."""
        if not self._ask or not isinstance(round, int):
            raise Invalid("peers is for a worker of a group, and takes a round from 0")
        to, sources = self._ask("worker.peers", round)
        return list(to), list(sources)
