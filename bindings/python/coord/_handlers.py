"""Runs the handlers of incoming calls.

One handler runs at a time: it holds the handler lock until it returns or waits.
"""

from __future__ import annotations

import _thread

from . import _errors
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
    from ._future import Waiter

    Call = tuple[int, str, Any, str]
    """A call's ticket, method, arguments and caller."""

REPLY = TABLE["rpc.reply"].index


class Refusal(Exception):
    """Fails a call with one of coord's own codes, in place of `remote`."""

    def __init__(self, code: str, message: str) -> None:
        self.code, self.message = code, message


class Handlers:
    def __init__(self, session: Waiter) -> None:
        self.session = session
        self.methods: dict[str, Callable[[Any, str], Any]] = {}
        self.lock = _thread.allocate_lock()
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
        self.lock.acquire()
        try:
            accepted = self.session.link.take(BY_CALL)
        except BaseException:
            self.lock.release()
            raise
        if not accepted:
            self.lock.release()
        elif inline:
            self.read_and_answer(accepted)
        else:
            self.answer_on_thread(accepted)
        return bool(accepted)

    def read(self, accepted: Op) -> Call | None:
        """Reads the call. This runs on the handler's thread, because GPU tensors are allocated on
        the stream of the thread that reads them."""
        try:
            call: Call = accepted.results()
            return call
        except BaseException as problem:
            self.lock.release()
            if accepted.ticket:  # without one the run is out of reach, as the caller will hear
                self.refuse(accepted.ticket, problem)
            if isinstance(problem, Exception):
                return None
            raise

    def read_and_answer(self, accepted: Op) -> None:
        if call := self.read(accepted):
            self.answer(*call)

    def answer_on_thread(self, accepted: Op) -> None:
        try:
            self.session.start_thread("handler", lambda: self.read_and_answer(accepted))
        except Error as problem:
            if call := self.read(accepted):
                self.lock.release()
                self.refuse(call[0], Refusal(problem.code, problem.message))
        with self.lock:
            pass

    def answer(self, ticket: int, method: str, args: Any, caller: str) -> None:
        """Runs the handler and replies. The lock is held on entry, and released on return."""
        task, context.task, context.handler_lock = context.task, None, self.lock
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
            if context.handler_lock:  # not held if an interrupt came while it reacquired it
                self.lock.release()
            context.task, context.handler_lock = task, None

    def answer_later(self, ticket: int, awaitable: Any) -> None:
        if isinstance(awaitable, Future):
            awaitable._observed = True
            awaitable._listen(lambda: self.conclude(ticket, awaitable._result))
            return
        import asyncio

        async def run() -> Any:
            return await awaitable

        if self.loop and self.loop.is_running():
            running = asyncio.run_coroutine_threadsafe(run(), self.loop)
            running.add_done_callback(lambda _: self.conclude(ticket, running.result))
        else:
            self.session.start_thread(
                "handler", lambda: self.conclude(ticket, lambda: asyncio.run(run()))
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
        """Has calls answered on the asyncio loop during an `await`, as they are during any wait."""
        if self.methods and not context.background:
            self.loop = loop
            loop.call_soon(self.take_on_loop)

    def wake_loop(self) -> None:
        if self.loop:
            call_on(self.loop, self.take_on_loop)

    def take_on_loop(self) -> None:
        if not context.handler_lock and self.take(True):
            self.wake_loop()
