"""A managed worker: a loop that calls `poll`, and obeys the controller between two calls of it."""

from __future__ import annotations

from time import monotonic

from ._client import Client
from ._errors import Cancelled, Invalid, Stopped
from ._future import Future, gather
from ._handlers import Refusal
from ._threads import Task, context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

# After a poll that did nothing there is a pause, which grows for as long as they say so.
LEAST_PAUSE, LONGEST_PAUSE, PAUSE_GROWTH = 0.001, 0.02, 1.1
REPORT_EVERY = 1.0

# The states in which each command is allowed.
ANY = "ready", "paused", "running"
COMMANDS = {
    "configure": ("ready", "paused"),
    "reconfigure": ("ready", "paused"),
    "start": ANY,
    "pause": ("running",),
    "exit": ANY,
    "interrupt": ANY,
}


class Managed:
    """The base class of a worker that `run:control` drives. Override any hooks, and call `run`."""

    __module__ = "coord"
    _loop: Loop

    def configure(self, config: Any) -> Any:
        """Sets the worker up, with the group's `config` or the command's. Returns the reply."""

    def reconfigure(self, args: Any) -> Any:
        """Changes the set-up of a worker that is ready or paused. Returns the reply."""

    def poll(self) -> tuple[float, float] | float | None:
        """Does a little work. Returns the samples, or the samples and batches, that it did."""
        return 0

    def exit(self, state: str) -> Any:
        """Runs however it ends: "completed", "interrupted" or "error". Returns its result."""

    def handlers(self) -> Mapping[str, Callable[[Any, str], Any]]:
        """The methods that it answers, as for `coord.handle`."""
        return {}

    def run(self, client: Client | None = None) -> str:
        """Runs the worker to its end, and returns its last state. A hook's failure is raised."""
        self._loop = Loop(self, client or Client())
        return self._loop.run()

    def finish(self) -> None:
        """Has the worker end as completed, after the poll that is under way."""
        self._loop.order("exit", None)

    def finish_when_gone(self, *keys: str) -> None:
        """Has it finish once each key has appeared and none, nor any below them, is left."""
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


class Rates:
    def __init__(self) -> None:
        self.samples = self.batches = 0.0
        self.polling = 0.0
        self.began = monotonic()
        self.last = self.began, 0.0, 0.0, 0.0

    def report(self) -> dict[str, float]:
        """The totals, and the rates since the last report."""
        now, (then, samples, batches, polling) = monotonic(), self.last
        span = max(now - then, 1e-9)
        self.last = now, self.samples, self.batches, self.polling
        return {
            "samples": self.samples,
            "batches": self.batches,
            "polling_seconds": self.polling,
            "waiting_seconds": now - self.began - self.polling,
            "samples_per_second": (self.samples - samples) / span,
            "batches_per_second": (self.batches - batches) / span,
            "polling_share": (self.polling - polling) / span,
        }


class Loop:
    def __init__(self, hooks: Managed, client: Client) -> None:
        self.hooks, self.client, self.session = hooks, client, client._session
        self.state, self.configured = "starting", False
        self.orders: list[tuple[str, Any, Future[Any]]] = []
        self.wakeup: Future[None] = Future(self.session)
        self.up: Future[str] = Future(self.session)
        self.polling, self.pause, self.rates = Task(), LEAST_PAUSE, Rates()

    def enter(self, state: str) -> None:
        self.state = state
        self.session.ask("worker.report", "state", state)

    def report(self) -> None:
        self.session.ask("worker.report", "stats", self.rates.report())

    def order(self, command: str, args: Any) -> Future[Any]:
        done: Future[Any] = Future(self.session)
        self.orders.append((command, args, done))
        if command == "interrupt":
            self.polling.cancel()
        self.wakeup._settle(None, None)
        return done

    def configure(self, config: Any) -> Any:
        worker = self.client.self()
        before = worker.config
        worker.config = before if config is None else config
        try:
            value = self.hooks.configure(worker.config)
        except BaseException:
            worker.config = before
            raise
        self.configured = True
        return value

    def obey(self, command: str, args: Any) -> Any:
        if self.state not in COMMANDS[command]:
            raise Refusal("invalid", f"cannot {command}: it is {self.state}")
        if command == "configure":
            return self.configure(args)
        if command == "reconfigure":
            return self.hooks.reconfigure(args)
        if command == "start" and not self.configured:
            raise Refusal("invalid", "cannot start: it has not been configured")
        if command == "pause":
            self.report()
        if command in ("start", "pause"):
            self.enter("running" if command == "start" else "paused")
        else:
            self.state = "completed" if command == "exit" else "interrupted"
        return None

    def take_order(self) -> None:
        """A command's failure is the controller's to see, and the worker lives on."""
        command, args, done = self.orders.pop(0)
        try:
            done._settle(self.obey(command, args), None)
        except Exception as problem:
            done._settle(None, problem)

    def poll(self) -> None:
        start, outer, context.task = monotonic(), context.task, self.polling
        try:
            did: Any = self.hooks.poll()
        finally:
            context.task = outer
        counts = (*did, 0)[:2] if isinstance(did, tuple) else (did or 0, 0)
        if not all(hasattr(count, "__float__") and count >= 0 for count in counts):
            raise Invalid("poll returns the numbers of samples and batches that it did, or None")
        idle = did is not None and counts[0] == 0
        self.pause = min(self.pause * PAUSE_GROWTH, LONGEST_PAUSE) if idle else LEAST_PAUSE
        rates, now = self.rates, monotonic()
        rates.samples += float(counts[0])
        rates.batches += float(counts[1])
        rates.polling += now - start
        if now - rates.last[0] >= REPORT_EVERY:
            self.report()
        self.rest(0 if any(counts) else self.pause)

    def rest(self, seconds: float | None) -> None:
        """Answers calls until there is an order or the time is up. A stop raises."""
        self.wakeup = Future(self.session)
        if not self.orders:
            self.session.answer_pending()
            if seconds != 0 or self.session.link.stopping():
                gather(self.session, [self.wakeup], 1, seconds, inline=True)

    def register(self) -> None:
        def ordering(command: str) -> Callable[[Any, str], Any]:
            return lambda args, caller: self.order(command, args)

        for command in COMMANDS:
            self.session.handlers.add(f"coord.{command}", ordering(command))
        self.session.handlers.add("coord.managed_ping", lambda args, caller: self.up)

    def live(self) -> None:
        self.register()
        self.enter("ready")
        if not self.session.profile.get("manual"):
            self.configure(None)
            self.enter("running")
        for method, handler in self.hooks.handlers().items():
            self.client.handle(method, handler)  # a call that came early finds it configured
        self.session.begin("rpc.serve")
        self.up._settle("pong", None)
        while self.state in ANY:
            if self.orders:
                self.take_order()
            elif self.state == "running" and type(self.hooks).poll is not Managed.poll:
                self.poll()
            else:
                self.rest(None)

    def run(self) -> str:
        try:
            self.live()
        except (Stopped, Cancelled):
            self.state = "interrupted"
        except BaseException:
            self.state = "error"
            raise
        finally:
            self.end()
        self.session.ask("worker.report", "finished", self.state)
        return self.state

    def end(self) -> None:
        for command, _, done in self.orders:
            ending = command in ("exit", "interrupt")
            done._settle(None, None if ending else Refusal("stopped", "it is ending"))
        result = self.hooks.exit(self.state)
        self.report()
        if result is not None and self.state != "error":
            self.client.result(result)
