"""A session: one link to a run, and how threads wait on it."""

from __future__ import annotations

import _thread
import os
import sys

from . import _core, _errors, _threads
from ._core import BY_CALL, BY_OP, BY_PROBE, Op
from ._future import Future, ProgressThread, deferred_cancels, raise_deferred_cancel
from ._handlers import Handlers
from ._table import TABLE
from ._threads import context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import FrameType
    from typing import Any

    from ._project import Project
    from ._worker import Worker

    Origin = tuple[str | None, str | None, str | None, str | None]

# Python runs signal handlers only outside the engine, so a wait returns to Python this often.
SIGNAL_CHECK_INTERVAL = 0.1
MAX_CALLS_PER_PASS = 64


class ThisThread(_thread._local):
    session: Session | None = None
    """The session that the module's functions use on this thread, if not the process's default."""
    exit_guard: object = None
    """Closes that session when the thread ends, if the thread has taken it as its worker."""


this_thread = ThisThread()

wait_describers: dict[str, Callable[[Session, int, FrameType | None], str]] = {}
"""By the engine's words for a wait: what gives better ones, from its number and its frame."""


class Session:
    def __init__(self, link: _core.Link, origin: Origin) -> None:
        self.link = link
        self.origin = origin
        """The address, token file, run directory and namespace by which a guest reaches this
        run."""
        self.name, profile = link.identity()
        self.profile: dict[str, Any] = profile or {}
        self.forked = self.closed = False
        self.draining: int | None = None
        """The thread that is in `drain`, if any."""
        self.worker: Worker | None = None
        self.project: Project | None = None
        """The files that are sent to the actors that this session starts."""
        self.pending_write_backs: dict[Op, int] = {}
        """Asynchronous calls that write strided tensors through a copy, with their threads."""
        self.actor_calls: dict[Op | None, tuple[str, str]] = {}
        """The method and the actor of each asynchronous call whose answer has not been read."""
        self.handlers, self.progress = Handlers(self), ProgressThread(self)
        self.ask("rpc.handle", "coord.waits", 1)
        link.open(BY_PROBE)

    def perform(
        self,
        index: int,
        handle: _core.Handle | None,
        args: tuple[Any, ...],
        options: dict[str, Any],
        finish: Callable[[Any], Any] | None = None,
        steady: bool = False,
    ) -> Any:
        if context.task and not steady:
            context.task.check()
        if deferred_cancels and not steady and options.get("wait") is False:
            raise_deferred_cancel()
        results = self.link.call(index, handle, args, options, steady)
        if type(results) is Op:
            if results.detached:
                if results.writes_back:
                    self.pending_write_backs[results] = _thread.get_ident()
                return Future(self, results, finish)
            return self.await_op(results, results.waits, finish=finish)
        if self.pending_write_backs:
            self.write_back()
        return finish(results) if finish else results

    def ask(self, name: str, *args: Any, **options: Any) -> Any:
        """Performs an internal operation, which neither a stop nor the task's cancellation ends."""
        return self.perform(TABLE[name].index, None, args, options, None, True)

    def ask_pool(self, verb: str, **order: Any) -> Any:
        """Asks the part of the coordinator that looks after actors and namespaces."""
        return self.ask("rpc.call", "main", "coord.pool", order | {"verb": verb})

    def join_pool(self, namespace: str | None) -> None:
        """Tells a pool who this guest is, and moves it to the namespace if one is given."""
        about = {"program": os.path.basename((sys.argv or [""])[0]), "machine": os.uname().nodename}
        shown = {field: os.fsencode(text) or None for field, text in about.items()}
        self.ask_pool("join", namespace=namespace, pid=os.getpid(), **shown)
        own = self.profile.get("namespace") if namespace is None else namespace
        self.origin = (*self.origin[:3], own)

    def begin(self, name: str, *args: Any, steady: bool = False, **options: Any) -> Op:
        op: Op = self.link.call(TABLE[name].index, None, args, options | {"wait": False}, steady)
        return op

    def await_op(
        self, op: Op, waits: bool, inline: bool = False, finish: Callable[[Any], Any] | None = None
    ) -> Any:
        """Waits for the results. If the caller is interrupted, an item that was taken goes back."""
        try:
            if not op.prompt:
                self.block((op,), waits, inline)
            elif self.pending_write_backs:
                self.write_back()
        except BaseException:
            op.abandon()
            if op.takes and not self.closed:  # so that an item is back before the next call
                self.link.block((op,), False, SIGNAL_CHECK_INTERVAL)
            raise
        try:
            results = op.results()
            return finish(results) if finish else results
        except _errors.Error as problem:
            if isinstance(problem, _errors.Cancelled) and context.task:
                context.task.check()
            raise
        except BaseException:
            op.abandon()
            raise

    def write_back(self) -> None:
        """Copies the results of this thread's completed asynchronous calls to their strided
        destinations, so that later calls find them written."""
        for op, thread in list(self.pending_write_backs.items()):
            if thread == _thread.get_ident():
                op.write_back()
            if not op.writes_back or self.closed:
                self.pending_write_backs.pop(op, None)

    def block(self, ops: tuple[Op, ...], waits: bool = True, inline: bool = False) -> None:
        """Returns once one of the operations is complete. Cancelling the task cancels the first.

        `waits` says that they depend on other workers. Incoming calls are then answered meanwhile:
        on this thread if `inline`, and otherwise on new threads.
        """
        task, lock = (context.task, context.handler_lock) if waits else (None, None)
        serving = waits and not context.background
        timeout = float("inf") if context.background else SIGNAL_CHECK_INTERVAL
        if task:
            task.op = ops[0]
            if task.cancelled:
                task.op.cancel()
        if lock:
            context.handler_lock = None
            lock.release()
        try:
            while (woken := self.link.block(ops, serving, timeout)) != BY_OP:
                if woken == BY_CALL:
                    self.handlers.take(inline)
                elif woken == BY_PROBE:
                    self.answer_probes()
            if self.pending_write_backs:
                self.write_back()
        finally:
            if task:
                task.op = None
            if lock:
                lock.acquire()
                context.handler_lock = lock

    def serve(self, timeout: float | None) -> None:
        op = self.begin("rpc.serve", timeout=timeout)
        op.notify(_thread.get_ident())
        self.await_op(op, True, inline=True)

    def serve_on(self, loop: Any) -> None:
        self.handlers.serve_on(loop)

    def on_inbox(self, inbox: int) -> None:
        """Called on the progress thread when a call or a probe has arrived."""
        if inbox == BY_CALL:
            self.handlers.wake_loop()
        else:
            self.answer_probes()

    def start_thread(self, name: str, body: Callable[[], object]) -> None:
        """Runs `body` on a background thread, on which the module's functions use this session."""

        def run() -> None:
            this_thread.session = self
            body()

        _threads.start(name, run)

    def answer_pending(self) -> None:
        """Answers some of the calls that have come, on this thread, and waits for nothing."""
        if self.link.block((), True, 0):
            self.answer_probes()
            for _ in range(MAX_CALLS_PER_PASS):
                if not self.handlers.take(True):
                    break

    def answer_probes(self) -> None:
        """Answers the coordinator's probes with this process's waits, each with its source line.

        A wait's tag is the id of its thread, negated if the thread waits for futures.
        """
        while probe := self.link.take(BY_PROBE):
            try:
                ticket = probe.results()[0]
            except _errors.Error:
                return
            reply, frames = self.ask("worker.waits"), sys._current_frames()
            waits, reply["waits"] = reply["waits"], []
            reply["at_rest"] = self.are_all_waiting(frames, {abs(wait["tag"]) for wait in waits})
            for wait in waits:
                tag = wait["tag"]
                wait["place"] = self.progress.place(tag) or _errors.place(frames.get(abs(tag)))
                if describe := wait_describers.get(wait.get("what")):
                    wait["what"] = describe(self, wait["number"], frames.get(tag))
                if tag < 0 and not wait["timed"]:
                    reply["place"] = reply.get("place") or wait["place"]
                else:
                    reply["waits"].append(wait)
            self.ask("rpc.reply", ticket, reply)

    def are_all_waiting(self, threads: Iterable[int], waiting: set[int]) -> bool:
        """Whether every thread is blocked in coord, so that only a message can wake the process."""
        of_probe = getattr(sys.modules.get("_coord_probe"), "THREADS", ())
        blocked = {*waiting, *of_probe, self.progress.thread, self.draining}
        return all(thread in blocked for thread in threads)

    def drain(self, hurried: bool = False) -> None:
        """Waits for the asynchronous writes, and raises a failure that nobody has seen. If
        `hurried`, or if the wait is interrupted, the writes that depend on other workers are
        withdrawn."""
        for future, _ in list(self.progress.tracked.values()):
            if future._cancel_on_close and not future._settled():
                future.cancel()
        try:
            op = self.begin("worker.drain", hurried, steady=True)
        except _errors.Error:
            return  # it is closed, or the run is out of reach
        self.draining = _thread.get_ident()
        try:
            self.await_op(op, True, inline=True)
        except BaseException:
            if not self.closed:
                self.begin("worker.drain", True, steady=True)
            raise
        calls, self.actor_calls = self.actor_calls, {}
        for call, (method, actor) in list(calls.items()):
            if call and method != ":new" and not call.done() and not hurried:
                raise _errors.Timeout(
                    f"'{method}' of {actor} is given up unanswered, and that actor ends with its "
                    "client: wait for the call, or cancel it",
                    missing=[actor],
                )

    def report(self, kind: str, value: Any = None) -> bool:
        """Sends the coordinator a report about this worker. Returns false for a guest, or if the
        report could not be sent."""
        if not self.profile.get("group"):
            return False
        try:
            self.ask("worker.report", kind, value)
        except _errors.Error:
            return False
        return True

    def report_fault(self, problem: BaseException) -> bool:
        return self.report("fault", _errors.fault(problem))

    def close(self) -> None:
        self.closed = True
        self.link.close()
