"""Futures, which stand for an operation, a spawned thread, or a result that is set by hand.

A future can be waited for on any thread, or awaited in asyncio.
"""

from __future__ import annotations

import _thread
import sys

from . import _errors
from ._core import BY_CALL, BY_PROBE
from ._errors import Cancelled, Error, Exists, Invalid, Stopped, Timeout
from ._threads import context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Sequence
    from typing import Any, Generic, Protocol, TypeVar

    from ._core import Link, Op

    T = TypeVar("T")

    class Waiter(Protocol):
        """What futures and handlers need of the session that owns them. See `Session`."""

        link: Link
        progress: ProgressThread

        def ask(self, name: str, *args: Any, **options: Any) -> Any: ...
        def begin(self, name: str, *args: Any, steady: bool = False, **options: Any) -> Op: ...
        def block(self, ops: tuple[Op, ...], waits: bool = True, inline: bool = False) -> None: ...
        def serve_on(self, loop: Any) -> None: ...
        def on_inbox(self, inbox: int) -> None: ...
        def start_thread(self, name: str, body: Callable[[], object]) -> None: ...

else:  # importing `typing` takes longer than all of coord
    T = None

    class Generic:
        def __class_getitem__(cls, _):
            return cls


# How long the progress thread stays after the last future that needed it.
IDLE_SECONDS = 1.0

deferred_cancels: dict[Any, int] = {}
"""The asyncio tasks that got a result although they were cancelled, each with its `cancelling()`
count at that time."""


class Future(Generic[T]):
    """The pending result of a call with `wait=False`, of `coord.spawn` or of `coord.future`."""

    __module__ = "coord"
    _cancel_on_close = False
    """If true, a client that closes cancels this future instead of waiting for it."""

    def __init__(
        self, session: Waiter, op: Op | None = None, finish: Callable[[Any], T] | None = None
    ) -> None:
        self._session, self._op, self._finish = session, op, finish
        self._withdraw: Callable[[], None] | None = op.cancel if op else None
        self._lock = _thread.RLock()
        self._outcome: tuple[Any, BaseException | None] | None = None
        self._listeners: list[Callable[[], object]] = []
        self._observed = False

    def __repr__(self) -> str:
        return f"<coord.Future, {'ready' if self._settled() else 'pending'}>"

    def ready(self) -> bool:
        """Whether it has a result or an error. It does not wait."""
        if (op := self._op) and not op.done():
            self._session.link.block((op,), False, 0)
        return self._is_ready()

    def wait(self, timeout: float | None = None) -> T:
        """Returns its result, or raises its error. A timeout leaves it running."""
        if not gather(self._session, [self], 1, timeout):
            raise Timeout("timed out while waiting for a future", missing=[])
        return self._result()

    def cancel(self) -> None:
        """Withdraws its call, or has its thread's wait raise `Cancelled`, unless it is too late.

        An item that it has taken goes back, unless `wait` is the next call.
        """
        self._observed = True
        if self._withdraw:
            self._withdraw()
        else:
            self._settle(None, Cancelled("the future was cancelled"))

    def resolve(self, value: Any = None) -> None:
        """Gives a future from `coord.future()` its result."""
        self._settle_by_hand(value, None)

    def fail(self, error: BaseException) -> None:
        """Gives a future from `coord.future()` the exception to raise."""
        if not isinstance(error, BaseException):
            raise Invalid(f"a future fails with an exception, not {error!r:.80}")
        self._settle_by_hand(None, error)

    def __await__(self, cancelled: bool = False) -> Generator[Any, None, T]:
        import asyncio

        loop = asyncio.get_running_loop()

        def settled() -> asyncio.Future[None]:
            waiter = loop.create_future()

            def wake() -> None:
                if not waiter.done():
                    waiter.set_result(None)

            self._listen(lambda: call_on(loop, wake))
            return waiter

        if cancelled or not self._settled():
            self._session.serve_on(loop)
            self._session.progress.track(self, _errors.place(sys._getframe(1)))
            try:
                if cancelled:
                    raise asyncio.CancelledError
                yield from settled()
            except asyncio.CancelledError:
                if not self._withdraw_for_await():
                    raise
                yield from settled()  # only the engine knows whether the cancel came in time
                try:
                    self._result()
                except Exception:
                    raise asyncio.CancelledError from None
                _cancel_later(loop, asyncio.current_task())
        return self._result()

    def send(self, _: None) -> Any:
        """A future is also a coroutine, so that it sees the cancellation of an asyncio task that
        has not started yet."""
        return self._step(None)

    def throw(self, problem: BaseException, *_: object) -> Any:
        return self._step(problem)

    def close(self) -> None:
        pass

    def _step(self, problem: BaseException | None) -> Any:
        import asyncio

        task, awaits = asyncio.current_task(), vars(self).setdefault("_awaits", {})
        if steps := awaits.pop(task, None):
            awaited = steps.throw(problem) if problem else next(steps)
        else:
            awaited = next(steps := self.__await__(problem is not None))
        awaits[task] = steps
        return awaited

    def _withdraw_for_await(self) -> bool:
        """Cancels the future, and gives back any item that it has taken. Returns whether it is an
        operation whose outcome has not been read."""
        with self._lock:
            op = self._op
            if op and op.takes:
                op.abandon()
        self.cancel()
        return bool(op)

    def _is_ready(self) -> bool:
        """Whether it is settled. If it is, its destination tensors have been written on return."""
        settled = self._settled()
        if settled and (op := self._op) and op.writes_back:
            op.write_back()
        return settled

    def _settled(self) -> bool:
        op = self._op
        return op.done() if op else self._outcome is not None

    def _result(self) -> T:
        op = self._op
        try:
            with self._lock:
                if self._op:
                    try:
                        results = self._op.results()
                        self._outcome = self._finish(results) if self._finish else results, None
                    except Exception as problem:
                        self._outcome = None, problem
                    self._op, self._withdraw = None, _nothing
            self._notify()
        except BaseException:  # its caller is interrupted, so an item goes back
            if op and op.takes:
                self._op, self._outcome = op, None
                op.abandon()
            raise
        assert self._outcome
        self._observed = True
        value: T = self._outcome[0]
        if self._outcome[1]:
            raise self._outcome[1]
        return value

    def _settle(self, value: Any, error: BaseException | None) -> bool:
        with self._lock:
            if self._outcome:
                return False
            self._outcome = value, error
        self._notify()
        return True

    def _settle_by_hand(self, value: Any, error: BaseException | None) -> None:
        if self._withdraw:
            raise Invalid("only a future from coord.future() can be settled by hand")
        if not self._settle(value, error):
            assert self._outcome
            if not isinstance(self._outcome[1], Cancelled):
                raise Exists("the future has been settled already")

    def _listen(self, listener: Callable[[], object]) -> None:
        """Has `listener` called once it is settled, on any thread."""
        with self._lock:
            self._listeners.append(listener)
        if self._op:
            self._session.progress.track(self)
        if self._settled():
            self._notify()

    def _unlisten(self, listener: Callable[[], object]) -> None:
        with self._lock:
            self._listeners = [each for each in self._listeners if each != listener]

    def _notify(self) -> None:
        with self._lock:
            listeners, self._listeners = self._listeners, []
        self._session.progress.tracked.pop(id(self), None)
        for listener in listeners:
            listener()


def _nothing() -> None:
    pass


def _cancel_later(loop: Any, task: Any) -> None:
    """A call has succeeded as its task was cancelled. The task gets the result, and is cancelled at
    its next `await`, unless the timeout that cancelled it has ended by then."""

    def cancel() -> None:
        if _take_deferred_cancel(task):
            task.uncancel()
            task.cancel()

    if task and task.cancelling():
        deferred_cancels[task] = task.cancelling()
        loop.call_soon(cancel)


def _take_deferred_cancel(task: Any) -> bool:
    requests = deferred_cancels.pop(task, None)
    return requests is not None and task.cancelling() >= requests


def raise_deferred_cancel() -> None:
    """Raises a deferred cancellation before the task starts another call. Otherwise that call could
    also succeed at once, and the task would never be cancelled."""
    import asyncio

    try:
        task = asyncio.current_task()
    except RuntimeError:
        return  # this thread has no event loop
    if _take_deferred_cancel(task):
        raise asyncio.CancelledError


def call_on(loop: Any, function: Callable[[], object]) -> None:
    try:
        loop.call_soon_threadsafe(function)
    except RuntimeError:
        pass  # the loop is closed


class ProgressThread:
    """A thread that drives the engine for as long as any future has a listener but no waiter."""

    def __init__(self, session: Waiter) -> None:
        self.session = session
        self.tracked: dict[int, tuple[Future[Any], str | None]] = {}
        self.lock = _thread.RLock()
        self.running = False
        self.thread: int | None = None

    def track(self, future: Future[Any], place: str | None = None) -> None:
        """The operation is tagged with the future's id, which cannot equal a thread's id."""
        with self.lock:
            self.tracked.setdefault(id(future), (future, place))
            if op := future._op:
                op.notify(id(future))
            if not self.running:
                self.session.start_thread("futures", self.run)
                self.running = True

    def place(self, tag: int) -> str | None:
        return self.tracked.get(tag, (None, None))[1]

    def run(self) -> None:
        session, self.thread = self.session, _thread.get_ident()
        try:
            while (tag := session.link.next(IDLE_SECONDS)) or self.is_needed():
                if tag in (-BY_CALL, -BY_PROBE):
                    session.on_inbox(-tag)
                elif (tracked := self.tracked.get(tag)) and tracked[0]._settled():
                    tracked[0]._notify()
        except Error:  # the client is closed, or the run is out of reach
            with self.lock:
                self.running, left = False, list(self.tracked.values())
            for future, _ in left:
                if future._settled():
                    future._notify()

    def is_needed(self) -> bool:
        with self.lock:
            self.running = bool(self.tracked)
            return self.running


def gather(
    session: Waiter,
    futures: Sequence[Future[Any]],
    count: int,
    timeout: float | None,
    inline: bool = False,
) -> bool:
    """Waits until `count` of the futures are settled; says whether that was in time."""
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise Invalid(f"a timeout is a number of seconds, 0 or more, not {timeout!r:.80}")
    pending = [each for each in futures if not each._settled()]
    spare = len(futures) - count
    if len(pending) <= spare:
        return True
    from time import monotonic

    deadline = monotonic() + (float("inf") if timeout is None else timeout)
    steady = False
    while len(pending) > spare:
        # One of these has to settle before there can be enough.
        watched = pending[-spare - 1 :]
        try:
            in_time = _await_any(session, watched, max(deadline - monotonic(), 0), steady, inline)
        except Stopped:  # operations end by themselves, and some still succeed
            if steady or any(not each._op and not each._settled() for each in watched):
                raise
            in_time = steady = True
        pending[-spare - 1 :] = [each for each in watched if not each._settled()]
        while pending and pending[-1]._settled():
            pending.pop()
        if not in_time:
            return sum(not each._settled() for each in pending) <= spare
    return True


def _await_any(
    session: Waiter, futures: list[Future[Any]], timeout: float, steady: bool, inline: bool
) -> bool:
    """Waits for any of the futures. The timeout is a sleep operation, which a future that has no
    operation of this session cancels when it settles."""
    timer = session.begin("worker.sleep", timeout, steady=steady)
    timer.notify(-_thread.get_ident())
    ops, others = [timer], []
    for each in futures:
        if (op := each._op) and each._session is session:
            ops.append(op)
        else:
            others.append(each)
    try:
        for each in others:
            each._listen(timer.cancel)
        session.block(tuple(ops), inline=inline)
    finally:
        timer.cancel()
        for each in others:
            each._unlisten(timer.cancel)
    if any(each._settled() for each in futures):
        return True
    if context.task:
        context.task.check()
    timer.results()
    return False
