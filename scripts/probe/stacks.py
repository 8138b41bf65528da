"""Stacks and exceptions as the agent reads them: in `faulthandler`'s format, innermost first."""

from __future__ import annotations

import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import FrameType
    from typing import Any

MOST_FRAMES, MOST_CAUSES, LONGEST_MESSAGE = 500, 8, 2000


def text(frames: Iterable[tuple[str, int | None, str]]) -> str:
    return "".join(
        [f'  File "{file}", line {line or 0} in {name}\n' for file, line, name in frames]
    )


def by_thread(name: str) -> dict[int, Any]:
    """Calls `sys._current_frames` or its like. Before Python 3.12 that may collect garbage while it
    holds the interpreter's lock on its threads, and deadlock in a finalizer."""
    pause = sys.hexversion < 0x030C0000 and gc.isenabled()
    if pause:
        gc.disable()
    try:
        return dict(getattr(sys, name, dict)())
    finally:
        if pause:
            gc.enable()


def walk(frame: FrameType | None) -> Iterator[FrameType]:
    for _ in range(MOST_FRAMES):
        if frame:
            yield frame
            frame = frame.f_back


def of_threads(main: int, hidden: set[int]) -> list[dict[str, Any]]:
    known, threads = getattr(sys.modules.get("threading"), "_active", {}), []
    for ident, top in by_thread("_current_frames").items():
        if ident not in hidden:
            frames = [(at.f_code.co_filename, at.f_lineno, at.f_code.co_name) for at in walk(top)]
            threads.append(
                {
                    "id": os.getpid()
                    if ident == main
                    else getattr(known.get(ident), "native_id", None),
                    "name": getattr(known.get(ident), "name", None),
                    "frames": text(frames),
                }
            )
    return threads


def message_of(error: BaseException) -> str:
    try:
        words = str(error)[:LONGEST_MESSAGE]
    except Exception:
        words = ""
    return type(error).__name__ + (words and ": " + words)


def of_exception(error: object) -> dict[str, Any] | None:
    """Its message, its frames, and the messages of the exceptions that led to it."""
    if not isinstance(error, Exception):
        return None
    frames, link = [], error.__traceback__
    while link:
        code = link.tb_frame.f_code
        frames.append((code.co_filename, link.tb_lineno, code.co_name))
        link = link.tb_next
    causes: list[str] = []
    cause = error.__cause__ or error.__context__
    while cause and len(causes) < MOST_CAUSES:
        causes.append(message_of(cause))
        cause = cause.__cause__ or cause.__context__
    return {
        "message": message_of(error),
        "frames": text(frames[: -MOST_FRAMES - 1 : -1]),
        "causes": "\n".join(causes),
    }


def uncaught() -> object:
    """The exception that has ended the program. Others that were printed are `last_value` too."""
    link = getattr(sys, "last_traceback", None)
    outermost = link and not link.tb_frame.f_back and link.tb_frame.f_code.co_name
    return sys.last_value if outermost in ("<module>", "_run_module_as_main") else None


def being_handled(thread: int) -> dict[str, Any] | None:
    """The exception for which a thread is in an `except` or a `finally`. Python 3.9 cannot tell."""
    handled = by_thread("_current_exceptions").get(thread)
    return of_exception(handled[1] if isinstance(handled, tuple) else handled)
