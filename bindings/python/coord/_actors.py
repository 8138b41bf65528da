"""`@coord.remote`, and the handles on its actors. `_actor_server` is the actor's side.

A call's message is the method's name and its arguments. Scalar arguments and results are sent as
they are, and anything else is pickled by `_packing`. An exception fails the call, and travels in
the `described` detail of that error.
"""

from __future__ import annotations

import os
import sys

from . import _errors, _packing
from ._core import Tensor
from ._errors import Deadlock, Error, Invalid, NotFound, PeerLost, Remote, Stopped, Timeout
from ._future import Future, gather
from ._process import process
from ._session import wait_describers
from ._table import TABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Collection
    from types import FrameType
    from typing import Any

    from ._core import Op
    from ._session import Origin, Session

    Methods = tuple[tuple[str, tuple[str, ...]], ...]
    """Each method's name, and those of its parameters that are named like an option."""

CALL = TABLE["rpc.call"].index
METHOD = "coord.act"
NEW, GET, SET, DELETE = ":new", ":get", ":set", ":delete"
SCALARS = frozenset({type(None), bool, int, float, str, bytes})
NEEDS, OPTIONS = ("cpus", "gpus", "memory"), ("wait", "timeout")
# A message with more bytes or elements than this may not be sent in a single write.
LARGE_MESSAGE = 1 << 13
QUEUED_NOTICE_AFTER, FATE_TIMEOUT = 2.0, 5.0


class Method(tuple[str, ...]):
    """Returned in place of an attribute that is a function, which must be called in the actor."""


class Actor:
    """A handle on an actor, with the methods and attributes of its class.

    A method takes `timeout`, and `wait=False` for a future. The actor ends with its last handle.
    """

    __module__ = "coord"
    __slots__ = (
        "_coord_session",
        "_coord_name",
        "_coord_held",
        "_coord_connected",
        "_coord_released",
        "__weakref__",
    )
    _coord_session: Session
    _coord_name: str
    _coord_held: bool
    _coord_connected: bool
    """Whether a call has connected to the actor's process, or is connecting."""
    _coord_released: bool
    _coord_methods: Methods = ()

    def __init__(self) -> None:
        raise Invalid("an actor is made by calling a class that has @coord.remote")

    def __repr__(self) -> str:
        return f"<coord.Actor {self._coord_name}>"

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Actor)
            and self._coord_name == other._coord_name
            and self._coord_session.origin == other._coord_session.origin
        )

    def __hash__(self) -> int:
        return hash(self._coord_name)

    def __bool__(self) -> bool:
        return True

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_coord_", "_ipython_", "_repr_")):  # what libraries probe for
            raise AttributeError(f"a handle on an actor has no attribute '{name}'")
        value = _call(self, GET, (name,), {}, ())
        if type(value) is Method:
            return lambda *args, **keywords: _call(self, name, args, keywords, value)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        _call(self, SET, (name, value), {}, ())

    def __delattr__(self, name: str) -> None:
        _call(self, DELETE, (name,), {}, ())

    def __copy__(self) -> Actor:
        return self

    def __deepcopy__(self, memo: object) -> Actor:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _adopt_from, (self._coord_session.origin, *_lend(self))

    def _coord_reduce(self, origin: Origin) -> tuple[Any, ...]:
        """How `_pickler` reduces a handle in a message that is sent within the run at `origin`."""
        if origin != self._coord_session.origin:
            return self.__reduce__()
        return _adopt, _lend(self)

    def __del__(self) -> None:
        try:
            _drop(self)
        except Exception:
            pass  # the interpreter is exiting, and the pool drops a lost client's handles


_set = object.__setattr__
_HANDLE_CLASSES: dict[tuple[str, Methods], type[Actor]] = {}


def _handle_class(class_name: str, methods: Methods) -> type[Actor]:
    def stub(name: str, own: tuple[str, ...]) -> Callable[..., Any]:
        def method(self: Actor, /, *args: Any, **keywords: Any) -> Any:
            return _call(self, name, args, keywords, own)

        method.__name__, method.__qualname__ = name, f"{class_name}.{name}"
        return method

    if (class_name, methods) not in _HANDLE_CLASSES:
        fields = {"__slots__": (), "__module__": "coord", "_coord_methods": methods}
        stubs = {name: stub(name, own) for name, own in methods}
        _HANDLE_CLASSES[class_name, methods] = type(class_name, (Actor,), fields | stubs)
    return _HANDLE_CLASSES[class_name, methods]


def _new_handle(kind: type[Actor], session: Session, name: str) -> Actor:
    handle = object.__new__(kind)
    _set(handle, "_coord_session", session)
    _set(handle, "_coord_name", name)
    _set(handle, "_coord_held", True)
    _set(handle, "_coord_connected", False)
    _set(handle, "_coord_released", False)
    return handle


def _notify_pool(session: Session, verb: str, name: str, transfer: str | None = None) -> None:
    """Tells the coordinator what has become of a handle, without waiting."""
    try:
        order = {"verb": verb, "actor": name, "transfer": transfer}
        session.begin("rpc.call", "main", "coord.pool", order, steady=True)
    except Error:
        pass  # this client has gone, and its handles with it


def _drop(handle: Actor) -> None:
    if handle._coord_held:
        _set(handle, "_coord_held", False)
        _notify_pool(handle._coord_session, "drop", handle._coord_name)


def _lend(handle: Actor) -> tuple[str, str, str, Methods]:
    """Returns what another process needs to make a handle. The pool counts the `transfer` as a
    reference until that process has claimed it."""
    transfer = os.urandom(8).hex()
    _notify_pool(handle._coord_session, "send_handle", handle._coord_name, transfer)
    return handle._coord_name, transfer, type(handle).__name__, handle._coord_methods


def _adopt(name: str, transfer: str, class_name: str, methods: Methods) -> Actor:
    session = process.current()
    _notify_pool(session, "receive_handle", name, transfer)
    return _new_handle(_handle_class(class_name, methods), session, name)


def _adopt_from(
    origin: Origin, name: str, transfer: str, class_name: str, methods: Methods
) -> Actor:
    session = process.guest_of(origin)
    session.ask_pool("receive_handle", actor=name, transfer=transfer)
    return _new_handle(_handle_class(class_name, methods), session, name)


def _session_of(handle: Actor) -> Session:
    """A forked child reconnects, and its copy of the handle does not keep the actor alive."""
    if handle._coord_session.forked:
        _set(handle, "_coord_held", False)
        _set(handle, "_coord_connected", False)
        _set(handle, "_coord_session", process.guest_of(handle._coord_session.origin))
    return handle._coord_session


def _pop_options(
    keywords: dict[str, Any], names: Collection[str], own: Collection[str]
) -> dict[str, Any]:
    """Removes coord's options from `keywords`, and returns them. If the function has a parameter of
    its `own` with an option's name, the option is spelled with a trailing underscore."""
    taken = {}
    for name in names:
        for word in name, name + "_":
            if word in keywords and word not in own:
                taken[name] = keywords.pop(word)
    return taken


def is_large(message: Any) -> bool:
    size = 0
    for part in message if type(message) in (list, tuple) else (message,):
        if type(part) in (bytes, str, Tensor):
            size += len(part)
        elif type(part) not in SCALARS:
            size += part.size if type(part.size) is int else part.numel()
    return size > LARGE_MESSAGE


def _call(
    handle: Actor, name: str, args: tuple[Any, ...], keywords: dict[str, Any], own: tuple[str, ...]
) -> Any:
    session, target = handle._coord_session, handle._coord_name
    options = _pop_options(keywords, OPTIONS, own) if keywords else keywords
    if session.forked:
        session = _session_of(handle)
    if target == session.name and options.get("wait", True):
        raise Deadlock(f"{target} would wait for its own answer: use `self`", cycle=[target])
    message: Any = (name, *args)
    if keywords or not SCALARS.issuperset(map(type, args)):
        message = _packing.pack(session, (name, args, keywords))
    try:
        try:
            reply = session.perform(CALL, None, (target, METHOD, message), options)
        except Invalid:  # an integer that is too large, or half of a surrogate pair
            if type(message) is list:
                raise
            message = _packing.pack(session, (name, args, keywords))
            reply = session.perform(CALL, None, (target, METHOD, message), options)
    except (NotFound, PeerLost, Remote, Timeout) as problem:
        raise _explain(problem, session, target, name) from None
    if type(reply) in SCALARS:
        return reply
    if type(reply) is not Future:
        return _unwrap(session, reply)
    assert reply._op
    answer = CallFuture(handle, reply._op, name)
    if not handle._coord_connected or (is_large(message) and not session.link.flushed()):
        _set(handle, "_coord_connected", True)
        session.progress.track(answer)  # so that sending continues while the caller computes
    return answer


def _describe_wait(session: Session, number: int, frame: FrameType | None) -> str:
    """What a call to an actor waits for, in the words of `coord why`. An asynchronous call is known
    by its number, and any other by the frames of its thread, so a call pays nothing for this."""
    while frame and frame.f_code is not _call.__code__:
        frame = frame.f_back
    given: Any = frame.f_locals if frame else {"name": ""}
    name = given["name"]
    for op, (method, _) in list(session.actor_calls.items()):
        if number and op and op.number == number:
            name = method
    if name in (GET, SET, DELETE):
        return f"the attribute '{given['args'][0]}'" if frame else "an actor's attribute"
    if name == NEW:
        return "an actor to start"
    return f"the answer to '{name}'" if name else "the answer to a call that was given up"


wait_describers[f"the answer to '{METHOD}'"] = _describe_wait


def _unwrap(session: Session, reply: Any) -> Any:
    return _packing.unpack(session, reply) if type(reply) is list else reply


def _fate(session: Session, target: str, waiting: bool) -> str | None:
    """Asks the pool how an actor has ended or, with `waiting`, why it has no slot yet."""
    order = {"verb": "fate", "actor": target, "waiting": waiting}
    try:
        fate = session.ask("rpc.call", "main", "coord.pool", order, timeout=FATE_TIMEOUT)
    except Error:
        return None
    return fate.decode(errors="backslashreplace") if isinstance(fate, bytes) else fate


def _explain(problem: Error, session: Session, target: str, name: str) -> Error:
    """Rewrites the engine's error in terms of the actor and its method."""
    if described := vars(problem).get("described"):
        return _packing.remote_error(session, described)
    if isinstance(problem, PeerLost | NotFound) and (fate := _fate(session, target, False)):
        return PeerLost(f"the actor {target} {fate}", worker=target)
    if isinstance(problem, PeerLost):
        message = problem.message.replace(f"'{METHOD}'", f"'{name}'")
        return PeerLost(message, worker=problem.worker or target)
    if not isinstance(problem, Timeout):
        return problem
    why = name == NEW and _fate(session, target, True)
    what = f"get a slot: {why}" if why else "start" if name == NEW else f"answer '{name}'"
    return Timeout(f"timed out while waiting for {target} to {what}", missing=[target])


class CallFuture(Future["Any"]):
    """The future of a call. It keeps the actor alive until its result is taken; if it is dropped
    first, until the call has been answered."""

    _session: Session

    def __init__(self, handle: Actor, op: Op, name: str) -> None:
        super().__init__(handle._coord_session, op)
        self._handle: Actor | None = handle
        self._name, self._target = name, handle._coord_name
        self._cancel_on_close = name == NEW  # the actor would end with the client anyway
        self._session.actor_calls[op] = name, self._target

    def __del__(self) -> None:
        if self._observed or self._session.forked:
            self._session.actor_calls.pop(self._op, None)
        elif self._settled():
            self._report_unobserved()
        elif not sys.is_finalizing():
            self._listen(self._report_unobserved)

    def _result(self) -> Any:
        self._take_outcome()
        return super()._result()

    def _take_outcome(self) -> None:
        with self._lock:
            if (op := self._op) and (handle := self._handle):
                try:
                    self._outcome = self._read(op, handle), None
                except Exception as problem:
                    problem.__context__ = None  # its frames would keep this future from being freed
                    self._outcome = None, problem.with_traceback(None)
                    if self._name == NEW:
                        _drop(handle)
                self._session.actor_calls.pop(op, None)
                self._op, self._handle, self._withdraw = None, None, lambda: None
                del handle

    def _read(self, op: Op, handle: Actor) -> Any:
        try:
            reply = op.results()
        except Error as problem:
            raise _explain(problem, self._session, self._target, self._name) from None
        value = _unwrap(self._session, reply)
        if self._name != NEW:
            return value
        _set(handle, "__class__", _handle_class(*value))
        _set(handle, "_coord_connected", True)
        return handle

    def _failure(self) -> BaseException | None:
        """This may run inside the garbage collector, so it neither waits nor unpickles."""
        if not (op := self._op):
            return self._outcome and self._outcome[1]
        try:
            op.results()
        except Error as problem:
            described = vars(problem).get("described")
            return Remote(**described | {"original": None}) if described else problem
        return None

    def _report_unobserved(self) -> None:
        """Prints the error of a call whose future was dropped. Like the error of a spawned
        function, it fails a launched worker at its end, unless the worker had released the
        actor."""
        if self._session.closed and self._op:
            return
        problem, released = self._failure(), self._handle and self._handle._coord_released
        self._session.actor_calls.pop(self._op, None)
        self._op = self._handle = None
        self._outcome = None, problem and problem.with_traceback(None)
        if not problem or isinstance(problem, Stopped):
            return
        what = "the constructor" if self._name == NEW else f"'{self._name}'"
        said = f"coord: {what} of {self._target} has failed, and nothing waits for it: {problem}"
        print(said, file=sys.stderr)
        if not (released and isinstance(problem, PeerLost)) and not process.unobserved:
            process.unobserved.append(self)


class RemoteClass:
    """A class decorated with `@coord.remote`. Calling it starts an actor."""

    _coord_class: type
    _coord_needs: dict[str, Any]

    def __init__(self, plain: type, needs: dict[str, Any]) -> None:
        vars(self).update(_coord_class=plain, _coord_needs=needs, __wrapped__=plain)
        vars(self).update(__doc__=plain.__doc__, __module__=plain.__module__)

    def __repr__(self) -> str:
        return f"<coord.remote class {self._coord_class.__qualname__}>"

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coord_class, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._coord_class, name, value)

    def __getitem__(self, parameters: Any) -> RemoteClass:
        self._coord_class[parameters]  # type: ignore[index]  # raises unless it is generic
        return self

    __iter__ = None

    def __or__(self, other: Any) -> Any:  # in an annotation
        return self._coord_class | other

    def __ror__(self, other: Any) -> Any:
        return other | self._coord_class

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (self._coord_class,)

    def __instancecheck__(self, thing: object) -> bool:
        return isinstance(thing, self._coord_class)

    def __reduce__(self) -> tuple[Any, ...]:
        return RemoteClass, (self._coord_class, self._coord_needs)

    def __call__(self, /, *args: Any, **keywords: Any) -> Any:
        plain = self._coord_class
        if file := process.module_being_loaded():
            raise Invalid(
                f"{file} calls {plain.__name__}() at its top level, and so would again in each "
                'actor that imports it: move that into a function, or under `if __name__ == "'
                '__main__":`'
            )
        own = _constructor_options(plain) if keywords else ()
        needs = self._coord_needs | _pop_options(keywords, NEEDS, own)
        options = _pop_options(keywords, OPTIONS, own)
        session, waits = process.current(), options.pop("wait", True)
        if not isinstance(waits, bool):
            raise Invalid(f"`wait` must be True or False, not {waits!r:.80}")
        message = _packing.pack(session, (NEW, (plain, args, keywords), {}))
        started = _start(session, plain.__name__, needs, message, options.get("timeout"))
        if waits:
            return _await_start(started)
        started._listen(started._take_outcome)  # so that it goes ahead while the caller computes
        return started


def options_named_by(function: Any) -> tuple[str, ...]:
    """The function's parameters that have the name of one of coord's options."""
    while hasattr(function, "__wrapped__"):
        function = function.__wrapped__
    code = getattr(function, "__code__", None)
    named = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    return tuple(name for name in named if name.removesuffix("_") in NEEDS + OPTIONS)


def _constructor_options(plain: type) -> list[str]:
    """Includes the parameters of base classes, since keywords are often passed up to them."""
    return [name for each in plain.__mro__ for name in options_named_by(vars(each).get("__init__"))]


def _start(
    session: Session, class_name: str, needs: dict[str, Any], message: Any, timeout: float | None
) -> CallFuture:
    from ._project import Project

    python = None  # an actor that is started by an actor inherits its project
    if not (process.is_actor and session is process.default):
        session.project = session.project or Project()
        python = session.project.describe_python(session.ask_pool)
    order = {"class": class_name, "needs": needs, "python": python, "patient": timeout is not None}
    try:
        name = session.ask_pool("create", **order)
    except Error as problem:
        raise type(problem)(problem.message.removeprefix("main: ")) from None
    handle = _new_handle(Actor, session, name)
    try:
        op = session.begin("rpc.call", name, METHOD, message, timeout=timeout)
    except BaseException:
        _drop(handle)
        raise
    return CallFuture(handle, op, NEW)


def _await_start(started: CallFuture) -> Any:
    session, handle = started._session, started._handle
    assert handle
    try:
        if not gather(session, [started], 1, QUEUED_NOTICE_AFTER):
            if why := _fate(session, handle._coord_name, True):
                print(f"coord: {handle._coord_name} waits for a slot: {why}", file=sys.stderr)
        return started.wait()
    except BaseException:
        started.cancel()
        _drop(handle)
        raise


def remote(plain: Any = None, /, **needs: Any) -> Any:
    """Makes each instance of the class an actor: a process on the pool, called through a handle.

    `cpus` (1), `gpus` (0) and `memory` (as "2G"; no limit) are reserved for each. The constructor
    takes them too, and `timeout`, and `wait=False` for a future of the handle.
    """
    for name in needs:
        if name not in NEEDS:
            raise Invalid(f"coord.remote has no option '{name}'; {_errors.hint(name, NEEDS)}")
    if plain is None:
        return lambda plain: remote(plain, **needs)
    if isinstance(plain, RemoteClass):
        return RemoteClass(plain._coord_class, plain._coord_needs | needs)
    if not isinstance(plain, type):
        raise Invalid(f"coord.remote takes a class, and options by name, not {plain!r:.80}")
    return RemoteClass(plain, needs)


def release(actor: Actor) -> None:
    """Ends an actor now, whoever else has a handle on it. Returns once its slot is free."""
    if not isinstance(actor, Actor):
        raise Invalid(f"coord.release takes a handle on an actor, not {actor!r:.80}")
    _set(actor, "_coord_released", True)
    _session_of(actor).ask_pool("release", actor=actor._coord_name)
