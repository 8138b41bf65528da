"""The errors that coord raises, and how any exception is described to another process."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from types import FrameType
    from typing import Any

PACKAGE = os.path.dirname(__file__) + os.sep
BY_CODE: dict[str, type[Error]] = {}


class Error(Exception):
    """The base of coord's errors. Each subclass has one `code`."""

    __module__ = "coord"
    code = "error"
    message: str
    missing: Sequence[str] = ()
    """After `timeout`: the workers that had not arrived."""
    worker: str | None = None
    """After `peer_lost` or `remote`."""
    cycle: Sequence[str] = ()
    """After `deadlock`."""
    traceback: str | None = None
    """After `remote`: where the handler raised."""

    def __init_subclass__(cls, code: str | None = None) -> None:
        if code:
            cls.code, cls.__module__, BY_CODE[code] = code, "coord", cls

    def __init__(self, message: str = "", **details: Any) -> None:
        super().__init__(message)
        vars(self).update(details, message=message)

    def __str__(self) -> str:
        return f"{self.message}\n{self.traceback}" if self.traceback else self.message


class Timeout(Error, TimeoutError, code="timeout"):
    """The time ran out."""


class PeerLost(Error, code="peer_lost"):
    """A worker or host that the wait depends on is gone."""


class Deadlock(Error, code="deadlock"):
    """The waits form a cycle that nothing can end."""


class Mismatch(Error, code="mismatch"):
    """Parties disagree on options, shape, type or operation."""


class Remote(Error, code="remote"):
    """The handler raised."""


class Stopped(Error, code="stopped"):
    """The run, or this worker, is being stopped."""


class NotFound(Error, code="not_found"):
    """There is no such run, worker, method, lease or device."""


class Exists(Error, code="exists"):
    """The key or handler is there already."""


class Invalid(Error, ValueError, TypeError, code="invalid"):
    """An argument is wrong."""


class Limit(Error, code="limit"):
    """Past one of the limits, or out of memory."""


class Denied(Error, code="denied"):
    """The token or the user is wrong."""


class Closed(Error, code="closed"):
    """The queue or the client is closed, the object destroyed, or the gossip left."""


class Io(Error, code="io"):
    """The disk, the network or a GPU failed."""


class Cancelled(Error, code="cancelled"):
    """The call's future was cancelled."""


def from_fields(fields: dict[str, Any]) -> Error:
    """The error that a map of `code`, `message` and details stands for."""
    details = {name: value for name, value in fields.items() if name != "code"}
    return BY_CODE.get(fields.get("code", ""), Error)(**details)


def fault(error: BaseException) -> dict[str, Any]:
    """Describes an exception for the run's reports: its message, the user's frames, and details."""
    import traceback

    summary = traceback.TracebackException.from_exception(error)
    links = [summary]
    for link in links:
        link.stack[:] = [frame for frame in link.stack if not frame.filename.startswith(PACKAGE)]
        links += [each for each in (link.__cause__, link.__context__) if each]
    last = "".join(summary.format_exception_only())
    frames = "".join(summary.format()).removesuffix(last).rstrip("\n")
    if not isinstance(error, Error):
        return {"message": _sendable(last.strip()), "traceback": _sendable(frames)}
    if error.traceback:
        frames = f"{error.traceback}\n  called from\n{frames}"
    return {
        "code": error.code,
        "message": _sendable(f"{error.code}: {error.message}"),
        "traceback": _sendable(frames),
        "worker": error.worker,
        "missing": list(error.missing) if isinstance(error, Timeout) else None,
    }


def _sendable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def place(frame: FrameType | None) -> str | None:
    """The file and line of the innermost frame that is the user's."""
    while frame and frame.f_code.co_filename.startswith(PACKAGE):
        frame = frame.f_back
    if not frame:
        return None
    path, folder = frame.f_code.co_filename, os.environ.get("PWD")
    return _sendable(f"{path.removeprefix(folder + os.sep) if folder else path}:{frame.f_lineno}")


def hint(word: object, names: Iterable[str]) -> str:
    """Suggests the closest valid name, or else lists the choices."""
    import difflib

    choices = list(names)
    nearest = difflib.get_close_matches(str(word), choices, 1)
    return f"did you mean '{nearest[0]}'?" if nearest else "choose from: " + ", ".join(choices)


def check_callable(function: object, what: str) -> None:
    if not callable(function):
        raise Invalid(f"{what} must be callable, not {function!r:.80}")
