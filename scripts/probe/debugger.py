"""Gives `pdb` a terminal, by way of the agent. scripts/coord/agent/debuggers.lua is the other end.

A thread has one connection from its first stop until it goes on with `continue`, so whoever has
joined it stays through `next` and `step`.
"""

from __future__ import annotations

import os
import sys
from _socket import MSG_NOSIGNAL
from _thread import _local
from collections.abc import Callable
from typing import Any

from . import connect, encode, stacks

_own = _local()


class Session:
    def __init__(self) -> None:
        self.pid, self.unsent, self.unread = os.getpid(), "", b""
        self.debugger: Any = None
        self.commands = 0
        """How many are under way. Only a command such as `interact` can be given an end of file."""
        self.connection = connect("debugger", folder=os.environ.get("PWD"))

    def __del__(self) -> None:
        if hasattr(self, "connection"):
            self.connection.close()

    def send(self, **message: Any) -> None:
        try:
            self.connection.sendall(encode(message), MSG_NOSIGNAL)
        except OSError:
            pass  # the agent has gone, and `readline` says so

    def write(self, text: str) -> None:
        lines, newline, self.unsent = (self.unsent + text).rpartition("\n")
        if newline:
            self.send(output=lines + newline)

    def readline(self) -> str:
        """The agent sends ">" and a line, or an empty line for an end of file."""
        stack = reversed(getattr(self.debugger, "stack", []))
        frames = [(at.f_code.co_filename, line, at.f_code.co_name) for at, line in stack]
        prompt, self.unsent = self.unsent, ""
        self.send(prompt=prompt, nested=self.commands > 0, frames=stacks.text(frames))
        while b"\n" not in self.unread and (more := self.connection.recv(4096)):
            self.unread += more
        line, newline, self.unread = self.unread.partition(b"\n")
        return (line + newline)[1:].decode(errors="replace")


def current() -> Session | None:
    session: Session | None = getattr(_own, "session", None)
    return session if session and session.pid == os.getpid() else None


class Stream:
    """The session's for a thread that is being debugged, and `plain` for every other."""

    def __init__(self, plain: Any) -> None:
        self.plain = plain

    def write(self, text: str) -> int:
        (current() or self.plain).write(text)
        return len(text)

    def readline(self) -> str:
        return (current() or self.plain).readline()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.plain, name)


def redirect(debugger: Any) -> None:
    """While a command runs, what it prints or asks goes the same way as the debugger's own text."""
    run, loop = debugger.onecmd, debugger._cmdloop

    def onecmd(line: str) -> Any:
        session, plain = current(), (sys.stdin, sys.stdout, sys.stderr)
        if not session:  # the `commands` of a breakpoint run before it stops
            return run(line)
        sys.stdin, sys.stdout, sys.stderr = map(Stream, plain)
        session.commands += 1
        try:
            return run(line)
        finally:
            session.commands -= 1
            sys.stdin, sys.stdout, sys.stderr = plain

    debugger.stdin, debugger.stdout = Stream(debugger.stdin), Stream(debugger.stdout)
    debugger.use_rawinput, debugger.onecmd = False, onecmd
    # A breakpoint that has `commands` stops here, and not in `interaction`.
    debugger._cmdloop = lambda: interact(debugger, debugger.curframe, loop)


def open_session(debugger: Any) -> Session | None:
    """None for a debugger that has an input of its own, or its own way to read one."""
    try:
        source = sys.stdin if debugger.use_rawinput else debugger.stdin
        is_empty = os.path.samestat(os.fstat(source.fileno()), os.stat(os.devnull))
        if is_empty and type(debugger).cmdloop is sys.modules["pdb"].Pdb.cmdloop:
            _own.session = current() or Session()
            return current()
    except Exception:
        pass
    return None


def interact(debugger: Any, frame: object, interaction: Callable[[], Any]) -> Any:
    """Runs `Pdb.interaction`. There is no frame after an exception, and so no next step."""
    session = open_session(debugger)
    if not session or session.debugger:  # it has stopped already, as for the command `debug`
        return interaction()
    if not isinstance(debugger.stdin, Stream):
        redirect(debugger)
    session.debugger, steps = debugger, False
    try:
        result = interaction()
        continues = debugger.stoplineno == -1 and debugger.stopframe is debugger.botframe
        steps = frame is not None and not debugger.quitting and not continues
        return result
    finally:
        session.debugger = None
        session.send(resumed="step" if steps else "continue")
        if not steps:
            _own.session = None
