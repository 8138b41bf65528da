"""A session: one link to a run, and how threads wait on it."""

from __future__ import annotations

import _thread
import os
import sys

from . import _core, _errors
from ._core import BY_CALL, BY_OP, BY_PROBE, Op
from ._future import Future, Pump, cancels_due, raise_due_cancel
from ._handlers import Handlers
from ._table import TABLE
from ._threads import context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any

    from ._project import Project
    from ._run import Worker

    Origin = tuple[str | None, str | None, str | None, str | None]

# The engine does not see signals, so a wait comes back to Python this often to let them in.
SIGNALS_EVERY = 0.1
CALLS_A_TURN = 64


class Session:
    def __init__(self, link: _core.Link, origin: Origin) -> None:
        self.link = link
        self.origin = origin
        """The address, token file, run directory and namespace at which a guest finds the same."""
        self.name, profile = link.identity()
        self.profile: dict[str, Any] = profile or {}
        self.forked = self.closed = False
        self.draining: int | None = None
        """The thread that waits for its asynchronous writes, at its end."""
        self.worker: Worker | None = None
        self.project: Project | None = None
        """The files that its actors are given."""
        self.unwritten: dict[Op, int] = {}
        """Asynchronous calls that write strided tensors through a copy, with their threads."""
        self.actor_calls: dict[Op | None, tuple[str, str]] = {}
        """The method and the actor of each asynchronous call whose answer has not been read."""
        self.handlers, self.pump = Handlers(self), Pump(self)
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
        if cancels_due and not steady and options.get("wait") is False:
            raise_due_cancel()
        results = self.link.call(index, handle, args, options, steady)
        if type(results) is Op:
            if results.detached:
                if results.writes_back:
                    self.unwritten[results] = _thread.get_ident()
                return Future(self, results, finish)
            return self.await_op(results, results.waits, finish=finish)
        if self.unwritten:
            self.write_back()
        return finish(results) if finish else results

    def ask(self, name: str, *args: Any, **options: Any) -> Any:
        """An operation of coord's own, which neither a stop nor a task's cancelling ends."""
        return self.perform(TABLE[name].index, None, args, options, None, True)

    def ask_pool(self, verb: str, **order: Any) -> Any:
        """Asks the part of the coordinator that looks after actors and namespaces."""
        return self.ask("rpc.call", "main", "coord.pool", order | {"verb": verb})

    def enter(self, namespace: str | None) -> None:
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
        """An item that has been taken for a caller who is interrupted goes back."""
        try:
            if not op.prompt:
                self.block((op,), waits, inline)
            elif self.unwritten:
                self.write_back()
        except BaseException:
            op.abandon()
            if op.takes and not self.closed:  # so that an item is back before the next call
                self.link.block((op,), False, SIGNALS_EVERY)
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
        """Completes this thread's calls that the engine has, so that later ones find them done."""
        for op, thread in list(self.unwritten.items()):
            if thread == _thread.get_ident():
                op.write_back()
            if not op.writes_back or self.closed:
                self.unwritten.pop(op, None)

    def block(self, ops: tuple[Op, ...], waits: bool = True, inline: bool = False) -> None:
        """Returns once one of the operations is complete; cancelling the task cancels the first.

        If they `wait` for others, calls are answered meanwhile: `inline`, or on other threads.
        """
        task, turn = (context.task, context.turn) if waits else (None, None)
        serving = waits and not context.background
        patience = float("inf") if context.background else SIGNALS_EVERY
        if task:
            task.op = ops[0]
            if task.cancelled:
                task.op.cancel()
        if turn:
            context.turn = None
            turn.release()
        try:
            while (woken := self.link.block(ops, serving, patience)) != BY_OP:
                if woken == BY_CALL:
                    self.handlers.take(inline)
                elif woken == BY_PROBE:
                    self.answer_probes()
            if self.unwritten:
                self.write_back()
        finally:
            if task:
                task.op = None
            if turn:
                turn.acquire()
                context.turn = turn

    def serve(self, timeout: float | None) -> None:
        op = self.begin("rpc.serve", timeout=timeout)
        op.notify(_thread.get_ident())
        self.await_op(op, True, inline=True)

    def answer_pending(self) -> None:
        """Answers some of the calls that have come, on this thread, and waits for nothing."""
        if self.link.block((), True, 0):
            self.answer_probes()
            for _ in range(CALLS_A_TURN):
                if not self.handlers.take(True):
                    break

    def answer_probes(self) -> None:
        """Tells the coordinator this process's waits, each with its line.

        A wait's tag is its thread's number: negated if the thread waits for futures.
        """
        while probe := self.link.take(BY_PROBE):
            try:
                ticket = probe.results()[0]
            except _errors.Error:
                return
            survey, frames = self.ask("worker.waits"), sys._current_frames()
            waits, survey["waits"] = survey["waits"], []
            survey["at_rest"] = self.are_all_waiting(frames, {abs(wait["tag"]) for wait in waits})
            for wait in waits:
                tag = wait["tag"]
                wait["place"] = self.pump.place(tag) or _errors.place(frames.get(abs(tag)))
                if tag < 0 and not wait["timed"]:
                    survey["place"] = survey.get("place") or wait["place"]
                else:
                    survey["waits"].append(wait)
            self.ask("rpc.reply", ticket, survey)

    def are_all_waiting(self, threads: Iterable[int], waiting: set[int]) -> bool:
        """Whether every thread is in one of coord's waits, so that none can act unprompted."""
        resting = waiting | {self.pump.thread, self.draining}
        return all(thread in resting for thread in threads)

    def drain(self, hurried: bool = False) -> None:
        """Waits for the asynchronous writes, and raises a failure that nobody has seen. If it is
        `hurried`, or is interrupted, those that wait for others are withdrawn."""
        for future, _ in list(self.pump.kept.values()):
            if future._ends_with_client and not future._settled():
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
            if call and not call.done() and not hurried:
                raise _errors.Timeout(
                    f"'{method}' of {actor} is given up unanswered, and that actor ends with its "
                    "client: wait for the call, or cancel it",
                    missing=[actor],
                )

    def report(self, kind: str, value: Any = None) -> bool:
        """Tells the run something of this worker, if it is one; says whether it has been told."""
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
