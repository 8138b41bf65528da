"""Who a worker is, and the control of the run."""

from __future__ import annotations

import os

from ._errors import Invalid
from ._values import Record, replies

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

    from ._client import Client
    from ._objects import Seconds, Selector

FIELDS = "group rank size host address local_rank attempt config run_dir".split()


class Worker:
    """What `coord.self()` returns. A guest has a `name` and a `pid`, and None for the rest."""

    __module__ = "coord"
    group: str
    rank: int
    size: int
    host: str
    address: str
    local_rank: int
    attempt: int
    config: Any
    run_dir: str

    def __init__(self, name: str, profile: dict[str, Any]) -> None:
        vars(self).update({field: profile.get(field) for field in FIELDS})
        self.name, self.pid = name, os.getpid()
        self.ports = Record(profile.get("ports") or {})
        self.gpus: list[str] = list(profile.get("gpus") or [])
        self._rounds = profile.get("rounds")

    def __repr__(self) -> str:
        return f"<coord.Worker {self.name}>"

    def peers(self, round: int = 0) -> tuple[list[int], list[int]]:
        """The ranks that it sends to in that round of its topology, and those it hears from."""
        if not self._rounds or not isinstance(round, int) or round < 0:
            raise Invalid("peers is for a worker of a group, and takes a round from 0")
        to, sources = self._rounds[round % len(self._rounds)]
        return list(to), list(sources)


class Run:
    """Controls the run, as `main` does in Lua. Groups that a guest starts end with the guest."""

    __module__ = "coord"

    def __init__(self, client: Client) -> None:
        self._client = client

    def _order(self, method: str, *args: Any) -> Any:
        order = {"method": method, "args": args}
        return self._client._session.ask("rpc.call", "main", "coord.run", order)

    def workers(self, selector: Selector = "*") -> list[Record]:
        """Their `name`, `state`, `attempt`, `host`, `pid` and the rest, now."""
        return _views(self._order("workers", selector))

    def wait(
        self, selector: Selector = "*", *, ready: bool = False, timeout: Seconds = None
    ) -> list[Record]:
        """Waits until they have ended, or are `ready`, and returns them with their `result`."""
        return _views(self._order("wait", selector, {"ready": ready, "timeout": timeout}))

    def start(self, name: str, **fields: Any) -> None:
        """Starts a new group. `like="group"` takes the fields of a declared one."""
        self._order("start", name, fields)

    def scale(self, group: str, count: int) -> None:
        """Adds ranks, or stops the highest."""
        self._order("scale", group, count)

    def stop(self, selector: Selector, *, timeout: Seconds = None) -> None:
        """Stops workers, and waits for their end."""
        self._order("stop", selector, {"timeout": timeout})

    def signal(self, selector: Selector, name: str | int) -> None:
        """Sends their processes a signal, such as "USR1"."""
        self._order("signal", selector, name)

    def finish(self, result: Any = None) -> None:
        """Ends the run as completed."""
        self._order("finish", result)

    def control(
        self,
        selector: Selector,
        command: str,
        args: Any = None,
        *,
        each: Mapping[str, Any] | None = None,
        timeout: Seconds = None,
    ) -> list[Record]:
        """Sends managed workers a command, and returns their replies as `call_all` does."""
        options = {"each": each, "timeout": timeout}
        return replies(self._order("control", selector, command, args, options))


def _views(workers: list[dict[str, Any]]) -> list[Record]:
    """Lua leaves out what is nil."""
    absent = dict.fromkeys(["result", "exit_code", "signal", "host", "address", "pid"])
    return [Record(absent | worker) for worker in workers]
