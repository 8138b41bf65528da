"""A launched process that holds several workers.

Each thread takes one worker, which ends when that thread does.
"""

from __future__ import annotations

import re
import sys
import threading

from ._session import this_thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, TextIO

    from ._session import Session

LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)")


class RankedStream:
    """A standard stream that prefixes each whole line with the rank of the worker that wrote it."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._unfinished: dict[Session, str] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        session = this_thread.session
        if not session or "rank" not in session.profile or not isinstance(text, str):
            return self._stream.write(text)
        self._add(session, text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def _add(self, session: Session, text: str) -> None:
        text = self._unfinished.pop(session, "") + text
        end = max(text.rfind("\n"), text.rfind("\r")) + 1
        if text[end:]:
            self._unfinished[session] = text[end:]
        if end:
            mark = f"\x1e{session.profile['rank']}\x1f"
            self._stream.write("".join(mark + line for line in LINE.findall(text[:end])))

    def finish(self, session: Session) -> None:
        if session in self._unfinished:
            self._add(session, "\n")


class ExitGuard:
    """Calls `leave` when its thread ends, because it is kept in a thread-local variable."""

    def __init__(self, leave: Callable[[], None]) -> None:
        self.leave = leave

    def __del__(self) -> None:
        self.leave()


class SharedProcess:
    def __init__(self) -> None:
        self.exiting = False
        self.streams: tuple[Any, Any] = RankedStream(sys.stdout), RankedStream(sys.stderr)
        sys.stdout, sys.stderr = self.streams
        self.earlier_hook = threading.excepthook
        threading.excepthook = self.on_exception

    def bind(self, session: Session, before_close: Callable[[Session], None]) -> None:
        """Makes the worker the calling thread's."""

        def leave() -> None:
            if not self.exiting and not session.forked:
                self.finish_lines(session)
                before_close(session)
                session.close()

        this_thread.exit_guard = ExitGuard(leave)
        this_thread.session = session

    def finish_lines(self, session: Session) -> None:
        for stream in self.streams:
            stream.finish(session)

    def on_exception(self, raised: threading.ExceptHookArgs) -> None:
        """An uncaught exception fails the thread's worker, and the run reports it."""
        problem, session = raised.exc_value, this_thread.session
        benign = isinstance(problem, SystemExit) and not problem.code
        if benign or not (
            problem and this_thread.exit_guard and session and session.report_fault(problem)
        ):
            self.earlier_hook(raised)

    def exit(self, sessions: Iterable[Session]) -> None:
        """Tells the run that the remaining workers end with the process, and share its exit
        status."""
        self.exiting = True
        for session in sessions:
            self.finish_lines(session)
            session.report("exiting")
