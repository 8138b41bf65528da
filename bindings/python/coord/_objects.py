# mypy: disable-error-code="empty-body"
"""The objects that are opened by name, and the store. `_table.operation` supplies the bodies."""

from __future__ import annotations

from . import _table
from ._errors import Closed, Stopped, check_callable
from ._process import SessionRef, process
from ._table import TABLE, operation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    from ._core import Handle
    from ._session import Origin, Session

    Selector = str | Sequence[str]
    Indices = int | Sequence[int]
    Seconds = float | None

CLASSES: dict[str, type[Object]] = {}


class Object:
    """A handle on an object of the run. It reopens the object after a fork or when it is
    unpickled."""

    __module__ = "coord"
    name: Any
    _session: Session
    _handle: Handle
    _kind: str

    def __init_subclass__(cls, kind: str) -> None:
        cls._kind, cls.__module__, CLASSES[kind] = kind, "coord", cls

    def __repr__(self) -> str:
        return f"<coord.{type(self).__name__} {self.name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _open_again, (self._session.origin, self._kind, self.name)

    def _reopen(self) -> None:
        vars(self).update(vars(_open_again(self._session.origin, self._kind, self.name)))

    @operation("object.destroy")
    def destroy(self, *, timeout: Seconds = None) -> None:
        """Frees the object for everyone. Its waits and later calls raise `Closed`."""


def opened(session: Session, entry: _table.Entry, outcome: Any) -> Object:
    """Makes the handle from the outcome of an `open` operation."""
    (args, options), handle = outcome
    made = CLASSES[entry.kind]()
    made._session, made._handle = session, handle
    made.name = args[0] if args else options.get(next(iter(entry.params)))
    return made


def _open_again(origin: Origin, kind: str, name: Any) -> Object:
    session, entry = process.guest_of(origin), TABLE[f"{kind}.open"]
    return opened(session, entry, (((name,), {}), session.perform(entry.index, None, (name,), {})))


class Barrier(Object, kind="barrier"):
    """Keeps its members in step."""

    @operation("barrier.wait")
    def wait(self, *, once: bool | None = None, timeout: Seconds = None) -> int:
        """Waits for the others, and returns the generation, from 1. With `once` it stays open."""

    @operation("barrier.leave")
    def leave(self, *, timeout: Seconds = None) -> None:
        """Leaves the barrier, so that the others no longer wait for the caller."""


class Flags(Object, kind="flags"):
    """A matrix of flags. `rows` and `cols` are each an index or a list of them."""

    @operation("flags.set")
    def set(self, rows: Indices, cols: Indices, *, timeout: Seconds = None) -> None:
        """Sets the chosen flags, as one step."""

    @operation("flags.clear")
    def clear(self, rows: Indices, cols: Indices, *, timeout: Seconds = None) -> None:
        """Clears the chosen flags, as one step."""

    @operation("flags.get")
    def get(self, rows: Indices, cols: Indices, *, timeout: Seconds = None) -> bool:
        """Whether all the chosen flags are set."""

    @operation("flags.wait")
    def wait(
        self,
        rows: Indices,
        cols: Indices,
        *,
        any: bool = False,
        value: bool = True,
        from_: Selector | None = None,
        timeout: Seconds = None,
    ) -> tuple[int, int] | None:
        """Waits until all have the `value`; with `any`, until one has, and returns (row, col)."""

    @operation("flags.take")
    def take(
        self,
        rows: Indices,
        cols: Indices,
        *,
        any: bool = False,
        from_: Selector | None = None,
        timeout: Seconds = None,
    ) -> tuple[int, int] | None:
        """Waits until they are set and clears them, as one step; with `any`, only one."""


class Counters(Object, kind="counters"):
    """A set of 64-bit integers that start at 0."""

    @operation("counters.add")
    def add(self, index: int, delta: int = 1, *, timeout: Seconds = None) -> int:
        """Returns the new value."""

    @operation("counters.set")
    def set(self, index: int, value: int, *, timeout: Seconds = None) -> None:
        """Sets one counter."""

    @operation("counters.get")
    def get(self, index: int, *, timeout: Seconds = None) -> int:
        """Returns one counter."""

    @operation("counters.min")
    def min(self, *, timeout: Seconds = None) -> int:
        """Returns the smallest counter."""

    @operation("counters.wait_min")
    def wait_min(
        self, value: int, *, from_: Selector | None = None, timeout: Seconds = None
    ) -> int:
        """Waits until the smallest counter is at least `value`, and returns it."""


class Buffer(Object, kind="buffer"):
    """The latest value of each slot."""

    @operation("buffer.put")
    def put(
        self, slot: int, value: Any, *, version: int | None = None, timeout: Seconds = None
    ) -> int:
        """Publishes a snapshot of the value, and returns its version. It waits for no reader."""

    @operation("buffer.get")
    def get(
        self,
        slot: int,
        *,
        after: int = 0,
        into: Any = None,
        from_: Selector | None = None,
        timeout: Seconds = None,
    ) -> tuple[Any, int]:
        """Waits for a version above `after`, and returns the value and its version.

        `into` is a tensor, or a list or dict of them, which is filled and returned as the value.
        """


class Queue(Object, kind="queue"):
    """A bounded first-in, first-out queue."""

    @operation("queue.put")
    def put(self, value: Any, *, from_: Selector | None = None, timeout: Seconds = None) -> None:
        """Waits for room, and adds a snapshot of the value."""

    @operation("queue.get")
    def get(self, *, from_: Selector | None = None, timeout: Seconds = None) -> Any:
        """Waits for an item and removes it: it is delivered at most once."""

    @operation("queue.lease")
    def lease(self, *, from_: Selector | None = None, timeout: Seconds = None) -> tuple[Any, int]:
        """Returns an item and a ticket. The item goes back if its holder ends before `ack`."""

    @operation("queue.ack")
    def ack(self, ticket: int, *, timeout: Seconds = None) -> None:
        """Removes a leased item."""

    @operation("queue.release")
    def release(self, ticket: int, *, timeout: Seconds = None) -> None:
        """Returns a leased item to the front."""

    @operation("queue.size")
    def size(self, *, timeout: Seconds = None) -> int:
        """The number of items that are queued or leased."""

    @operation("queue.close")
    def close(self, *, timeout: Seconds = None) -> None:
        """Writers get `Closed` at once, and readers once nothing is queued or leased."""


class Gossip(Object, kind="gossip"):
    """Averages tensors among neighbours in the group's topology."""

    @operation("gossip.mix")
    def mix(self, tensors: Any, *, timeout: Seconds = None) -> bool:
        """Mixes a tensor, or a list or dict of them, in place. Returns whether it merged."""

    @operation("gossip.round")
    def round(self, *, timeout: Seconds = None) -> int:
        """The round that the caller's next merge is for."""

    @operation("gossip.leave")
    def leave(self, *, timeout: Seconds = None) -> None:
        """Takes the caller out; its neighbours go on without it."""


class Team(Object, kind="team"):
    """Collectives among the workers of a selector. `tensors` is one, or a list or dict.

    In an elastic team, a call that moves tensors returns whether its step is still intact.
    """

    @property
    def rank(self) -> int:
        """The caller's rank in the team, from 0."""
        return int(self._field("rank"))

    @property
    def size(self) -> int:
        """The number of its members."""
        return int(self._field("size"))

    @property
    def members(self) -> list[str]:
        """The names of those in an elastic team's step, by rank."""
        return list(self._field("members"))

    @property
    def behind(self) -> list[int]:
        """The ranks that did not hold the committed state when the step began."""
        return list(self._field("behind"))

    @property
    def epoch(self) -> int:
        """A number that changes when an elastic team's members do, and after a failed step."""
        return int(self._field("epoch"))

    def _field(self, name: str) -> Any:
        return self._session.perform(TABLE[f"team.{name}"].index, self._handle, (), {}, steady=True)

    @operation("team.begin")
    def begin(self, state: Any = None, *, step: int | None = None, timeout: Seconds = None) -> int:
        """Begins a step of an elastic team, and returns how many have been committed. If this
        member is behind, `state` is filled. `step` is that of a checkpoint to start from."""

    @operation("team.commit")
    def commit(self, vote: bool = True, *, timeout: Seconds = None) -> bool:
        """Returns whether the step is committed, which is the same for all who go on."""

    @operation("team.healed")
    def healed(self, *, timeout: Seconds = None) -> None:
        """Says that this member, which was behind, has filled its own state."""

    @operation("team.attend")
    def attend(self, *, timeout: Seconds = None) -> None:
        """Says that this member waits for the others outside coord. Returns when the step ends."""

    @operation("team.allreduce")
    def allreduce(self, tensors: Any, op: str = "sum", *, timeout: Seconds = None) -> bool | None:
        """Reduces in place by "sum", "mean", "min" or "max". Every member gets the same bits."""

    @operation("team.broadcast")
    def broadcast(self, tensors: Any, root: int = 0, *, timeout: Seconds = None) -> bool | None:
        """Fills every member's tensors with those of the rank `root`."""

    @operation("team.allgather")
    def allgather(self, tensors: Any, *, timeout: Seconds = None) -> list[Any]:
        """Returns every member's tensors, by rank; or None if an elastic team's step has failed."""

    @operation("team.send")
    def send(self, rank: int, tensors: Any, *, timeout: Seconds = None) -> bool | None:
        """Sends to one member, who calls `recv`."""

    @operation("team.recv")
    def recv(self, rank: int, tensors: Any, *, timeout: Seconds = None) -> bool | None:
        """Fills the tensors with what that member sends."""

    @operation("team.leave")
    def leave(self, *, timeout: Seconds = None) -> None:
        """Takes the caller out of the team."""


class Watch:
    """A subscription from `store.watch` or `run.on`."""

    __module__ = "coord"

    def __init__(self, end: Callable[[], object] | None = None) -> None:
        self._end, self._cancelled = end, False

    def cancel(self) -> None:
        """Stops the watch. A callback that is already running finishes."""
        end, self._end, self._cancelled = self._end, None, True
        if end:
            end()


def _watch(session: Session, prefix: str, callback: Callable[[str, Any], object]) -> Watch:
    handle = session.ask("watch.open", prefix)
    destroy = TABLE["object.destroy"].index
    watch = Watch(lambda: session.perform(destroy, handle, (), {}, steady=True))

    def changes() -> Iterator[tuple[str, Any]]:
        while True:
            try:
                batch = session.perform(TABLE["watch.next"].index, handle, (True,), {})
            except Closed:
                return
            yield from zip(batch[::2], batch[1::2], strict=True)

    def follow() -> None:
        try:
            for key, value in changes():
                if watch._cancelled or session.closed:
                    break
                callback(key, value)
        except BaseException as problem:
            if not isinstance(problem, Stopped) and not session.closed:
                process.fail(problem)

    session.start_thread("watch", follow)
    return watch


class Store:
    """The run's keys, which are paths such as "a/b/c"."""

    __module__ = "coord"

    def __init__(self, client: SessionRef) -> None:
        self._client = client

    @property
    def _session(self) -> Session:
        return self._client._session

    @operation("store.put")
    def put(
        self,
        key: str,
        value: Any,
        *,
        replace: bool = True,
        ephemeral: bool = False,
        ttl: Seconds = None,
        durable: bool | None = None,
        timeout: Seconds = None,
    ) -> None:
        """Sets a key. An `ephemeral` one ends with this worker; a `durable` one is on disk."""

    @operation("store.get")
    def get(self, key: str, *, timeout: Seconds = None) -> Any:
        """Returns the key's value, or None."""

    @operation("store.wait")
    def wait(self, key: str, *, from_: Selector | None = None, timeout: Seconds = None) -> Any:
        """Waits until the key exists, and returns its value."""

    @operation("store.add")
    def add(self, key: str, delta: float = 1, *, timeout: Seconds = None) -> Any:
        """Adds to the key's number, or to 0, and returns the sum."""

    @operation("store.cas")
    def cas(self, key: str, expected: Any, new: Any, *, timeout: Seconds = None) -> bool:
        """Sets the key if its value equals `expected`, and says whether it did. None is absent."""

    @operation("store.delete")
    def delete(self, key: str, *, timeout: Seconds = None) -> bool:
        """Removes the key, and says whether it was there."""

    @operation("store.list")
    def list(self, prefix: str = "", *, timeout: Seconds = None) -> dict[str, Any]:
        """Returns the key `prefix` and all keys below it, with their values."""

    def watch(self, prefix: str, callback: Callable[[str, Any], object]) -> Watch:
        """Calls `callback(key, value)` for each later change at or below `prefix`, in order, on a
        thread of its own. The value of a removed key is None."""
        check_callable(callback, "a watch's callback")
        return _watch(self._session, prefix, callback)
