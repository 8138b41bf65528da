"""Answering calls. One handler runs at a time: it has the *turn* until it returns or waits."""

from __future__ import annotations

import _thread

from . import _errors, _threads
from ._core import BY_CALL
from ._errors import Error
from ._future import Future, call_on
from ._table import TABLE
from ._threads import context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ._core import Op
    from ._session import Session

    Call = tuple[int, str, Any, str]
    """Its ticket, method, arguments and caller."""

REPLY = TABLE["rpc.reply"].index


class Refusal(Exception):
    """Fails a call with one of coord's own codes, in place of `remote`."""

    def __init__(self, code: str, message: str) -> None:
        self.code, self.message = code, message


class Handlers:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.methods: dict[str, Callable[[Any, str], Any]] = {}
        self.turn = _thread.allocate_lock()
        self.loop: Any = None
        """The asyncio loop that has last awaited a future of this session."""

    def add(self, method: str, handler: Callable[[Any, str], Any]) -> None:
        self.methods.setdefault(method, handler)  # before a call can arrive
        self.session.ask("rpc.handle", method, 0)
        self.session.link.open(BY_CALL)

    def take(self, inline: bool) -> bool:
        """Runs the next call's handler until it returns or waits; says whether there was a call.

        Unless it is `inline` it gets a thread, so that its waits cannot hold up the caller's.
        """
        self.turn.acquire()
        try:
            accepted = self.session.link.take(BY_CALL)
        except BaseException:
            self.turn.release()
            raise
        if not accepted:
            self.turn.release()
        elif inline:
            self.read_and_answer(accepted)
        else:
            self.answer_aside(accepted)
        return bool(accepted)

    def read(self, accepted: Op) -> Call | None:
        """On the handler's thread, since GPU tensors are made for the stream of their reader."""
        try:
            call: Call = accepted.results()
            return call
        except BaseException as problem:
            self.turn.release()
            if accepted.ticket:  # without one the run is out of reach, as the caller will hear
                self.refuse(accepted.ticket, problem)
            if isinstance(problem, Exception):
                return None
            raise

    def read_and_answer(self, accepted: Op) -> None:
        if call := self.read(accepted):
            self.answer(*call)

    def answer_aside(self, accepted: Op) -> None:
        try:
            _threads.start(self.session, "handler", lambda: self.read_and_answer(accepted))
        except Error as problem:
            if call := self.read(accepted):
                self.turn.release()
                self.refuse(call[0], Refusal(problem.code, problem.message))
        with self.turn:
            pass

    def answer(self, ticket: int, method: str, args: Any, caller: str) -> None:
        """It has been given the turn, and gives it up."""
        task, context.task, context.turn = context.task, None, self.turn
        try:
            value = self.methods[method](args, caller)
            if hasattr(type(value), "__await__"):
                self.answer_later(ticket, value)
            else:
                self.session.link.call(REPLY, None, (ticket, value), {}, True)
        except BaseException as problem:
            self.refuse(ticket, problem)
            if not isinstance(problem, Exception) and not context.background:
                raise
        finally:
            if context.turn:  # unless it was interrupted while it was taking it back
                self.turn.release()
            context.task, context.turn = task, None

    def answer_later(self, ticket: int, promise: Any) -> None:
        if isinstance(promise, Future):
            promise._observed = True
            promise._listen(lambda: self.conclude(ticket, promise._result))
            return
        import asyncio

        async def run() -> Any:
            return await promise

        if self.loop and self.loop.is_running():
            running = asyncio.run_coroutine_threadsafe(run(), self.loop)
            running.add_done_callback(lambda _: self.conclude(ticket, running.result))
        else:
            _threads.start(
                self.session, "handler", lambda: self.conclude(ticket, lambda: asyncio.run(run()))
            )

    def conclude(self, ticket: int, result: Callable[[], Any]) -> None:
        try:
            self.session.ask("rpc.reply", ticket, result())
        except BaseException as problem:
            self.refuse(ticket, problem)

    def refuse(self, ticket: int, problem: BaseException) -> None:
        try:
            if isinstance(problem, Refusal):
                self.session.ask("rpc.fail", ticket, problem.message, None, problem.code)
            else:
                fault = _errors.fault(problem)
                self.session.ask("rpc.fail", ticket, fault["message"], fault["traceback"])
        except Error:
            pass  # the caller is out of reach, and learns that from the run

    def serve_on(self, loop: Any) -> None:
        """An await is a wait like any other: calls are answered meanwhile, on its loop."""
        if self.methods and not context.background:
            self.loop = loop
            loop.call_soon(self.take_on_loop)

    def wake_loop(self) -> None:
        if self.loop:
            call_on(self.loop, self.take_on_loop)

    def take_on_loop(self) -> None:
        if not context.turn and self.take(True):
            self.wake_loop()
