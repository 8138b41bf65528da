"""A managed worker: a loop that calls `poll`, and takes commands between two calls.

The decisions are made by the state machine of bindings/common/managed.h, which Lua uses too.
"""

from __future__ import annotations

from math import nan
from time import monotonic

from . import _core
from ._client import Client
from ._errors import Cancelled, Invalid, Stopped
from ._future import Future, gather
from ._handlers import Refusal
from ._threads import Task, context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

COMMANDS = "configure", "reconfigure", "start", "pause", "exit", "interrupt"


class Managed:
    """The base class of a worker that `run:control` drives. Override any hooks, and call `run`."""

    __module__ = "coord"
    _loop: Loop

    def configure(self, config: Any) -> Any:
        """Sets the worker up, with the group's `config` or the command's. Returns the reply."""

    def reconfigure(self, args: Any) -> Any:
        """Changes the set-up of a worker that is ready or paused. Returns the reply."""

    def poll(self) -> tuple[float, float] | float | None:
        """Does a little work. Returns the number of samples, or of samples and batches."""
        return 0

    def exit(self, state: str) -> Any:
        """Runs last, with "completed", "interrupted" or "error". Returns the worker's result."""

    def handlers(self) -> Mapping[str, Callable[[Any, str], Any]]:
        """Returns the worker's handlers by method name, as for `coord.handle`."""
        return {}

    def run(self, client: Client | None = None) -> str:
        """Runs the worker to its end, and returns its last state. A hook's failure is raised."""
        self._loop = Loop(self, client or Client())
        return self._loop.run()

    def finish(self) -> None:
        """Ends the worker as completed, after the poll that is under way."""
        self._loop.submit("exit", None)

    def finish_when_gone(self, *keys: str) -> None:
        """Finishes once each key has appeared and none of them, nor any below them, is left."""
        store, unseen = self._loop.client.store, set(keys)

        def review(seen: str | None = None) -> None:
            present = {key for key in keys if store.list(key)}
            unseen.difference_update(present, [seen])
            if not present and not unseen:
                self.finish()

        def watch(key: str) -> None:
            store.watch(key, lambda _, value: review(key) if value is None else unseen.discard(key))

        for key in keys:
            watch(key)
        review()


class Loop:
    """Carries out the effects. Each is a `do_` method, which may return an event."""

    def __init__(self, hooks: Managed, client: Client) -> None:
        self.hooks, self.client, self.session = hooks, client, client._session
        self.commands: list[tuple[str, Any, Future[Any]]] = []
        self.wakeup: Future[None] = Future(self.session)
        self.serving: Future[str] = Future(self.session)
        self.polling = Task()
        self.args: Any = None
        self.answer: Future[Any] = Future(self.session)
        """The answer to the command that was taken last. `args` are its arguments."""
        self.value: Any = None
        self.error: BaseException | None = None
        self.failure: BaseException | None = None
        self.final_state = ""

    def submit(self, command: str, args: Any) -> Future[Any]:
        answer: Future[Any] = Future(self.session)
        self.commands.append((command, args, answer))
        if command == "interrupt":
            self.polling.cancel()
        self.wakeup._settle(None, None)
        return answer

    def do_state(self, state: str) -> None:
        self.session.ask("worker.report", "state", state)

    def do_stats(self, stats: dict[str, float]) -> None:
        self.session.ask("worker.report", "stats", stats)

    def do_reply(self, _: object) -> None:
        self.answer._settle(self.value, None)

    def do_reply_error(self, _: object) -> None:
        self.answer._settle(None, self.error)

    def do_refuse(self, refusal: list[str]) -> None:
        self.answer._settle(None, Refusal(*refusal))

    def do_fail(self, _: object) -> None:
        self.failure = self.error

    def do_result(self, _: object) -> None:
        if self.value is not None:
            self.client.result(self.value)

    def do_take(self, _: object) -> tuple[str] | None:
        if not self.commands:
            return None
        (command, self.args, self.answer), self.value = self.commands.pop(0), None
        return (command,)

    def do_wait(self, seconds: float) -> tuple[str] | None:
        self.wakeup = Future(self.session)
        if not self.commands:
            self.session.answer_pending()
            if seconds or self.session.link.stopping():  # a stop raises only in a wait
                gather(self.session, [self.wakeup], 1, seconds, inline=True)
        return self.do_take(None)

    def do_configure(self, _: object) -> None:
        worker = self.client.self()
        before = worker.config
        worker.config = before if self.args is None else self.args
        try:
            self.value = self.hooks.configure(worker.config)
        except BaseException:
            worker.config = before
            raise

    def do_reconfigure(self, _: object) -> None:
        self.value = self.hooks.reconfigure(self.args)

    def do_poll(self, _: object) -> tuple[str, float, float] | None:
        outer, context.task = context.task, self.polling
        try:
            did = self.hooks.poll()
        finally:
            context.task = outer
        samples, batches = (*did, None, None)[:2] if isinstance(did, tuple) else (did, None)
        if samples is None and batches is None:
            return None
        samples, batches = _count(samples), _count(batches)
        if (samples > 0 or batches > 0) and "hung_after" in self.session.profile:
            self.client.progress()
        return "counted", samples, batches

    def do_exit(self, state: str) -> None:
        self.value = self.hooks.exit(state)

    def do_serve(self, _: object) -> None:
        for method, handler in self.hooks.handlers().items():
            self.client.handle(method, handler)
        self.session.begin("rpc.serve")
        self.serving._settle("pong", None)

    def do_invalid(self, message: str) -> None:
        raise Invalid(message)

    def do_finish(self, state: str) -> None:
        self.final_state = state

    def handler_for(self, command: str) -> Callable[[Any, str], Any]:
        return lambda args, caller: self.submit(command, args)

    def run(self) -> str:
        for command in COMMANDS:
            self.session.handlers.add(f"coord.{command}", self.handler_for(command))
        self.session.handlers.add("coord.managed_ping", lambda args, caller: self.serving)
        polls = type(self.hooks).poll is not Managed.poll
        step = _core.managed(bool(self.session.profile.get("manual")), polls)
        event: tuple[Any, ...] | None = None
        while not self.final_state:
            try:
                for effect, argument in step(monotonic(), *(event or ("done",))):
                    event = getattr(self, f"do_{effect}")(argument)
            except (Stopped, Cancelled) as error:
                self.error, event = error, ("stopped",)
            except BaseException as error:
                self.error, event = (
                    error,
                    ("raised" if isinstance(error, Exception) else "aborted",),
                )
        if self.failure is not None:
            raise self.failure
        self.session.ask("worker.report", "finished", self.final_state)
        return self.final_state


def _count(value: Any) -> float:
    return 0 if value is None else float(value) if hasattr(value, "__float__") else nan
