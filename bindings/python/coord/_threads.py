"""coord's per-thread state, and the starting of its background threads."""

from __future__ import annotations

import _thread

from . import _core
from ._errors import Cancelled, Limit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ._core import Op


class Task:
    """Work that can be cancelled: its wait, or else its next call, raises `Cancelled` once."""

    def __init__(self) -> None:
        self.cancelled = False
        self.op: Op | None = None

    def cancel(self) -> None:
        self.cancelled = True
        if op := self.op:
            op.cancel()

    def check(self) -> None:
        if self.cancelled:
            self.cancelled = False
            raise Cancelled("the task was cancelled")


class Context(_thread._local):
    task: Task | None = None
    handler_lock: _thread.LockType | None = None
    """Held while this thread runs a handler, and released while that handler waits."""
    background = False
    """True on coord's own threads, whose waits start no handlers."""


context = Context()


def start(name: str, body: Callable[[], object]) -> None:
    """Runs `body` on a daemon thread."""
    import threading

    def run() -> None:
        _core.mark_thread()
        context.background = True
        body()

    try:
        threading.Thread(target=run, name=f"coord {name}", daemon=True).start()
    except RuntimeError as problem:
        raise Limit(f"no thread could be started for the {name}: {problem}") from None
