"""What each thread is doing for coord."""

from __future__ import annotations

import _thread

from . import _core
from ._errors import Cancelled, Limit

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ._core import Op
    from ._session import Session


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
    session: Session | None = None
    """The one that the module's functions use on this thread, if not the process's."""
    tenancy: object = None
    """Ends that session with the thread, if the thread has taken it as its worker."""
    task: Task | None = None
    turn: _thread.LockType | None = None
    """Held by a handler that is running, and let go while it waits."""
    background = False
    """One of coord's own threads: its waits start no handlers."""


context = Context()


def start(session: Session, name: str, body: Callable[[], object]) -> None:
    """Runs `body` on a thread that the end of the process does not wait for."""
    import threading

    def run() -> None:
        _core.mark_thread()
        context.session, context.background = session, True
        body()

    try:
        threading.Thread(target=run, name=f"coord {name}", daemon=True).start()
    except RuntimeError as problem:
        raise Limit(f"no thread could be started for the {name}: {problem}") from None
