"""Turns any object into a value, for actors only: a pickle followed by the arrays that it refers
to.

cloudpickle is imported only when something is first packed.
"""

from __future__ import annotations

import sys

from . import _errors
from ._errors import Error, Invalid, Remote
from ._session import this_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._pickler import Pickler
    from ._session import Session

_idle: list[Pickler] = []


def _new_pickler() -> Pickler:
    try:
        from ._pickler import Pickler
    except ModuleNotFoundError as problem:
        if problem.name != "cloudpickle":
            raise
        raise _errors.NotFound(
            f"actors need cloudpickle, and {sys.executable} has none: `pip install cloudpickle`, "
            "or install Debian's python3-cloudpickle"
        ) from None
    return Pickler()


def pack(session: Session, thing: Any) -> list[Any]:
    try:
        pickler = _idle.pop()
    except IndexError:
        pickler = _new_pickler()
    try:
        parts = pickler.pack(session, thing)
    except Error:
        raise
    except Exception as problem:
        raise Invalid(f"this cannot be sent to or from an actor: {problem}") from problem
    _idle.append(pickler)
    return parts


def prepare() -> None:
    """Makes a pickler now, so that a missing cloudpickle is reported at once."""
    _idle.append(_new_pickler())


def unpack(session: Session, parts: list[Any]) -> Any:
    """Unpickles a message. The handles and run objects in it are bound to `session`."""
    pickle = sys.modules.get("_pickle") or __import__("_pickle")
    earlier, this_thread.session = this_thread.session, session
    try:
        return pickle.loads(parts[0], buffers=parts[1:])
    finally:
        this_thread.session = earlier


def describe(session: Session, problem: BaseException) -> dict[str, Any]:
    """Describes an exception as a value, from which the caller's `remote_error` rebuilds it."""
    fault = _errors.fault(problem)
    original = getattr(problem, "original", None) if isinstance(problem, Error) else problem
    try:
        packed = original and pack(session, original)
    except Error:
        packed = None
    return {
        "message": f"{session.name}: {fault['message']}",
        "traceback": fault["traceback"],
        "worker": session.name,
        "original": packed,
    }


def remote_error(session: Session, described: dict[str, Any]) -> Remote:
    try:
        original = described["original"] and unpack(session, described["original"])
    except Exception:
        original = None  # its class cannot be imported here, or rebuilt from its arguments
    return _blend(described | {"original": original})


def _blend(fields: dict[str, Any]) -> Remote:
    """A `Remote` that is also an instance of the original exception's class, if that class allows
    it. Stored pickles refer to this function by its name."""
    original = fields["original"]
    if not isinstance(original, Exception):
        return Remote(**fields)
    kind = type(original)
    try:
        body = {"__module__": "coord", "__reduce__": lambda self: (_blend, (fields,))}
        both = type(f"Remote[{kind.__name__}]", (Remote, kind), body)
        error: Remote = _builtin_base(kind).__new__(both, *original.args)
        error.args = original.args
        vars(error).update(vars(original) | fields | {"code": Remote.code})
        for name in ("errno", "strerror", "filename") if isinstance(original, OSError) else ():
            if getattr(original, name) is not None:
                setattr(error, name, getattr(original, name))
        return error if error.message == fields["message"] else Remote(**fields)
    except Exception:
        return Remote(**fields)


def _builtin_base(kind: type) -> Any:
    return next(each for each in kind.__mro__ if each.__module__ == "builtins")
