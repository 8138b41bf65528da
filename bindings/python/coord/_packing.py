"""Any object as a value, for actors alone: a pickle, followed by the arrays that it refers to.

Nothing heavy is imported until something is packed.
"""

from __future__ import annotations

import sys

from . import _errors
from ._errors import Error, Invalid, Remote
from ._threads import context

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
    """Raises now if nothing could be packed later."""
    _idle.append(_new_pickler())


def unpack(session: Session, parts: list[Any]) -> Any:
    """Handles and objects of the run that are in it belong to the session."""
    pickle = sys.modules.get("_pickle") or __import__("_pickle")
    earlier, context.session = context.session, session
    try:
        return pickle.loads(parts[0], buffers=parts[1:])
    finally:
        context.session = earlier


def describe(session: Session, problem: BaseException) -> dict[str, Any]:
    """An exception, for `revive`."""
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


def revive(session: Session, described: dict[str, Any]) -> Remote:
    try:
        original = described["original"] and unpack(session, described["original"])
    except Exception:
        original = None  # its class is not to be had here, or cannot be made from its arguments
    return _blend(described | {"original": original})


def _blend(fields: dict[str, Any]) -> Remote:
    """A `Remote` that is of the original's class too, if that allows it."""
    original = fields["original"]
    if not isinstance(original, Exception):
        return Remote(**fields)
    kind = type(original)
    try:
        body = {"__module__": "coord", "__reduce__": lambda self: (_blend, (fields,))}
        both = type(f"Remote[{kind.__name__}]", (Remote, kind), body)
        blended: Remote = _builtin_base(kind).__new__(both, *original.args)
        blended.args = original.args
        vars(blended).update(vars(original) | fields | {"code": Remote.code})
        for name in ("errno", "strerror", "filename") if isinstance(original, OSError) else ():
            if getattr(original, name) is not None:
                setattr(blended, name, getattr(original, name))
        return blended if blended.message == fields["message"] else Remote(**fields)
    except Exception:
        return Remote(**fields)


def _builtin_base(kind: type) -> Any:
    return next(each for each in kind.__mro__ if each.__module__ == "builtins")
