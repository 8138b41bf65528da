# mypy: disable-error-code="empty-body"
"""`Client`, which has every call that can be made to a run, and `connect`.

The functions of the `coord` module are the methods of a default client.
"""

from __future__ import annotations

import os
import sys

from . import _errors, _values
from ._errors import Closed, Invalid, PeerLost, Timeout, check_callable
from ._future import Future, gather
from ._objects import Queue, Store, opened
from ._process import SessionRef, process
from ._run import Run
from ._session import this_thread
from ._table import TABLE, operation
from ._worker import Worker

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any, Literal, ParamSpec, Self, SupportsFloat, TypeVar, overload

    from ._objects import Barrier, Buffer, Counters, Flags, Gossip, Seconds, Selector, Team
    from ._params import Params
    from ._project import Path
    from ._session import Session
    from ._values import Record

    P = ParamSpec("P")
    T = TypeVar("T")
    DoneAndPending = tuple[list[Future[T]], list[Future[T]]]


class Client(SessionRef):
    """One attachment to a run. Any thread may use it; a forked child connects anew, as a guest.

    Every call that asks the run takes `timeout`, in seconds, and `wait=False` for a future.
    """

    __module__ = "coord"

    def __init__(self, session: Session | None = None) -> None:
        super().__init__(session)
        self.store = Store(self)
        self.run = Run(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, problem: BaseException | None, frames: object) -> None:
        session = self._session
        failed = problem and not isinstance(problem, SystemExit)
        if problem and failed:
            session.report_fault(problem)
        _close(session, bool(failed))

    def close(self) -> None:
        """Waits for its asynchronous writes, and detaches. Waits of other threads raise `Closed`.

        If such a write has failed and nothing has waited for it, this raises its error.
        """
        _close(self._session, False)

    @operation("barrier.open", opened)
    def barrier(
        self,
        name: str,
        *,
        members: Selector | None = None,
        parties: int | None = None,
        once: bool | None = None,
        timeout: Seconds = None,
    ) -> Barrier:
        """A barrier for `members`, by default the caller's group, or for any `parties` waits."""

    @operation("flags.open", opened)
    def flags(
        self,
        name: str,
        *,
        rows: int | None = None,
        cols: int | None = None,
        init: bool | None = None,
        timeout: Seconds = None,
    ) -> Flags:
        """A matrix of flags. Without `rows` and `cols` it waits for the creator."""

    @operation("counters.open", opened)
    def counters(self, name: str, *, size: int | None = None, timeout: Seconds = None) -> Counters:
        """A set of counters. Without `size` it waits for the creator."""

    @operation("buffer.open", opened)
    def buffer(self, name: str, *, slots: int | None = None, timeout: Seconds = None) -> Buffer:
        """A buffer of latest values. Without `slots` it waits for the creator."""

    @operation("queue.open", opened)
    def queue(self, name: str, *, capacity: int | None = None, timeout: Seconds = None) -> Queue:
        """A bounded queue. Without `capacity` it waits for the creator."""

    @operation("gossip.open", opened)
    def gossip(
        self,
        name: str,
        *,
        mode: str | None = None,
        staleness: float | None = None,
        timeout: Seconds = None,
    ) -> Gossip:
        """Gossip in the caller's group. `mode` is "gala", "sync" or "push_sum"."""

    @operation("team.open", opened)
    def team(
        self,
        selector: Selector | None = None,
        *,
        elastic: bool | None = None,
        min_size: int | None = None,
        step_timeout: float | None = None,
        timeout: Seconds = None,
    ) -> Team:
        """The team of those workers; by default, of the caller's group. One that is `elastic` works
        in steps, and goes on when a member is lost."""

    @operation("params.open", opened)
    def params(
        self,
        name: str,
        *,
        servers: Selector | None = None,
        clients: Selector | None = None,
        width: int | None = None,
        staleness: float | None = None,
        dtype: str | None = None,
        ragged: bool | None = None,
        timeout: Seconds = None,
    ) -> Params:
        """A parameter table. Without `servers` it waits for the creator."""

    @operation("rpc.call")
    def call(
        self,
        worker: str,
        method: str,
        args: Any = None,
        *,
        more: bool = False,
        timeout: Seconds = None,
    ) -> Any:
        """Returns what the worker's handler returns. The handler runs at most once.

        With `more` the call may be held back, to be sent in one batch with the calls that follow.
        """

    @operation("rpc.call_all", lambda session, entry, outcome: _values.replies(outcome[1]))
    def call_all(
        self,
        selector: Selector,
        method: str,
        args: Any = None,
        *,
        each: Mapping[str, Any] | None = None,
        timeout: Seconds = None,
    ) -> list[Record]:
        """Calls many workers, and returns for each its `worker`, `ok`, `value` and `error`.

        `each` maps a worker's name to the arguments that it gets in place of `args`.
        """

    @operation("worker.sleep")
    def sleep(self, seconds: float, *, timeout: Seconds = None) -> None:
        """Sleeps. Unlike `time.sleep`, it answers calls meanwhile, and a stop ends it."""

    def handle(self, method: str, handler: Callable[[Any, str], Any]) -> None:
        """Has `handler(args, caller)` answer the calls to `method`, while this worker waits.

        It may be `async`, or return a future, to answer later.
        """
        check_callable(handler, "a handler")
        if not isinstance(method, str) or method.startswith("coord."):
            raise Invalid(f"a method's name is a string without 'coord.' in front, not {method!r}")
        self._session.handlers.add(method, handler)

    if TYPE_CHECKING:

        @overload
        def serve(self, *, timeout: Seconds = None) -> None: ...
        @overload
        def serve(self, *, timeout: Seconds = None, wait: Literal[False]) -> Future[None]: ...

    def serve(self, *, timeout: Seconds = None, wait: bool = True) -> Future[None] | None:
        """Answers calls on this thread until the worker is stopped, and then returns."""
        session = self._session
        if not wait:
            return Future(session, session.begin("rpc.serve", timeout=timeout))
        session.serve(timeout)
        return None

    def spawn(self, function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> Future[T]:
        """Runs the function on a thread. A failure that nobody waits for fails the worker."""
        check_callable(function, "the first argument of coord.spawn")
        return process.spawn(self._session, "task", lambda: function(*args, **keywords), False)

    def stage(
        self, from_: Queue, function: Callable[[Any], Any], to: Queue | None = None
    ) -> Future[None]:
        """Puts `function(item)` on `to` for each item of `from_`, on a thread, until it closes.

        An item leaves `from_` only once that is done; if the function raises, it goes back.
        """
        check_callable(function, "the second argument of coord.stage")
        for queue in (from_,) if to is None else (from_, to):
            if not isinstance(queue, Queue):
                raise Invalid(f"coord.stage takes queues, not {queue!r:.80}")
        return process.spawn(self._session, "stage", lambda: _run_stage(from_, function, to), True)

    def future(self) -> Future[Any]:
        """Returns a future that the caller settles with `resolve` or `fail`."""
        return Future(self._session)

    if TYPE_CHECKING:

        @overload
        def wait(
            self, futures: Iterable[Future[T]], *, count: int | None = None, timeout: Seconds = None
        ) -> DoneAndPending[T]: ...
        @overload
        def wait(
            self,
            futures: Iterable[Future[T]],
            *,
            count: int | None = None,
            timeout: Seconds = None,
            wait: Literal[False],
        ) -> Future[DoneAndPending[T]]: ...

    def wait(
        self,
        futures: Iterable[Future[T]],
        *,
        count: int | None = None,
        timeout: Seconds = None,
        wait: bool = True,
    ) -> DoneAndPending[T] | Future[DoneAndPending[T]]:
        """Waits until `count` of the futures are ready, or one. Returns (done, pending)."""
        given = [futures] if isinstance(futures, Future) else list(futures)
        for each in given:
            if not isinstance(each, Future):
                raise Invalid(f"coord.wait takes futures, not {each!r:.80}")
        count = min(len(given), 1) if count is None else count
        if not isinstance(count, int) or not 0 <= count <= len(given):
            raise Invalid(
                f"`count` is from 0 to the number of futures, {len(given)}, not {count!r}"
            )
        if not wait:
            later = self.spawn(lambda: self.wait(given, count=count, timeout=timeout))
            later._observed = True
            return later
        if count and not gather(given[0]._session, given, count, timeout):
            raise Timeout(
                f"timed out while waiting for {count} of {len(given)} futures", missing=[]
            )
        done: list[Future[T]] = []
        pending: list[Future[T]] = []
        for each in given:
            (done if each._is_ready() else pending).append(each)
        return done, pending

    def metric(self, name: str, value: SupportsFloat, step: SupportsFloat | None = None) -> None:
        """Records a point in the run's `metrics.jsonl`."""
        point = _number(value, "value"), None if step is None else _number(step, "step")
        self._session.ask("worker.metric", name, *point)

    def progress(self) -> None:
        """Gives a sign of progress, which shows that this worker is not hung. It never waits.

        In a process that a worker has started, it counts for that worker.
        """
        if not process.is_worker and not self._own:
            if probe := getattr(sys.modules.get("_coord_probe"), "probe", None):
                probe.show_progress()
                return
        self._session.link.progress()

    def result(self, value: Any) -> None:
        """Sets this worker's result."""
        self._session.ask("worker.report", "result", value)

    def ready(self) -> None:
        """Says that this worker is ready, in a group with `ready = "call"`."""
        self._session.ask("worker.report", "ready")

    def stopping(self) -> bool:
        """Whether to stop now. The workers of a group are told at the same step."""
        session = self._session
        try:
            if not session.link.heed():
                return False
            distributed = sys.modules.get("torch.distributed")
            if distributed and distributed.is_available() and distributed.is_initialized():
                session.report("meets")
            return bool(session.ask("worker.stopping"))
        except PeerLost:
            return True

    def self(self) -> Worker:
        """Returns this worker's name, group, rank and so on."""
        session = self._session
        if not session.worker:
            session.worker = Worker(session.name, session.profile, session.ask)
        return session.worker


def _close(session: Session, hurried: bool) -> None:
    try:
        session.drain(hurried)
    except _errors.Error as problem:
        session.report_fault(problem)
        raise
    finally:
        session.close()


def _number(value: Any, what: str) -> float:
    value = value.item() if hasattr(value, "item") and not getattr(value, "ndim", 0) else value
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise Invalid(f"a metric's {what} must be a number, not {value!r:.80}")
    return value


def _run_stage(source: Queue, function: Callable[[Any], Any], target: Queue | None) -> None:
    def settle(verb: str) -> None:  # also when the stage has been cancelled
        index = TABLE[f"queue.{verb}"].index
        source._session.perform(index, source._handle, (ticket,), {}, steady=True)

    while True:
        try:
            item, ticket = source.lease()
        except Closed:
            return
        try:
            result = function(item)
            if target:
                target.put(result)
        except BaseException:
            try:
                settle("release")
            except _errors.Error:
                pass  # the queue is gone, and the first error says more
            raise
        settle("ack")


def connect(
    address: str | None = None,
    token_file: Path | None = None,
    run_dir: Path | None = None,
    worker: str | None = None,
    *,
    timeout: float = 30,
    namespace: str | None = None,
    files: Path | Iterable[Path] = (),
) -> Client:
    """Attaches to the run at `address` or in `run_dir`: as the `external` worker, or as a guest.

    With no arguments it returns a launched worker's own client, which in a process of several
    workers is the calling thread's. In a process that coord did not launch, the module's functions
    use the new client on this thread, and on other threads too if it is the only client.

    A pool's guest has a `namespace` of its own for objects and keys, unless it names one to share.
    `files` are globs for what its actors need beside the source files.
    """
    if process.module_being_loaded():  # an actor is importing its client's script
        return Client(process.current())
    project = None
    if files:
        from ._project import Project

        project = Project(files)
    if not address and not run_dir:
        if worker or token_file or namespace is not None:
            raise Invalid("coord.connect needs an `address` or a `run_dir`")
        session = process.own()
    else:
        paths = [path and os.path.abspath(path) for path in (token_file, run_dir)]
        origin = address, paths[0] or None, paths[1] or None, namespace
        session = process.connect(origin, worker, timeout)
        if not process.is_worker:
            this_thread.session = session
    session.project = project or session.project
    return Client(session)
