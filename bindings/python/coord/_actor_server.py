"""An actor's process. It answers one call at a time, in the order in which they came."""

from __future__ import annotations

import math
import os
import signal
import sys
from types import BuiltinFunctionType, FunctionType, MethodType

from . import _errors, _packing
from ._actors import (
    DELETE,
    GET,
    METHOD,
    NEW,
    SCALARS,
    SET,
    Method,
    RemoteClass,
    is_large,
    options_named_by,
)
from ._core import Op
from ._errors import Error, Invalid, Mismatch, Stopped
from ._future import Future
from ._handlers import REPLY
from ._process import process
from ._table import TABLE

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._actors import Methods
    from ._session import Session

ACCEPT = TABLE["rpc.accept"].index
# A separate inbox from that of `coord.handle`, so that no call begins while a method waits.
INBOX = 2
DRAIN = ":drain"
FORWARDED = {f"__{name}__" for name in "call contains delitem getitem iter len setitem".split()}
FUNCTIONS = BuiltinFunctionType, FunctionType, MethodType


def enter_project(session: Session, own_path: list[str]) -> None:
    """Changes directory and `sys.path` to the copy of the client's project."""
    config = session.profile["config"]
    python = config["python"]
    if python["version"] != list(sys.version_info[:2]):
        raise Mismatch(
            "its client has Python {}.{}, and {} on {} is {}.{}: set COORD_ACTOR_PYTHON for that "
            "host's agent".format(
                *python["version"], sys.executable, session.profile["host"], *sys.version_info[:2]
            )
        )
    os.environ.setdefault("OMP_NUM_THREADS", str(max(math.floor(config["cpus"]), 1)))
    _packing.prepare()
    folder = os.environ["PWD"] = os.fsdecode(session.ask_pool("settle"))
    os.chdir(folder)
    inner = [os.path.normpath(os.path.join(folder, os.fsdecode(each))) for each in python["inner"]]
    outer = [os.fsdecode(each) for each in python["outer"]]
    package = os.path.dirname(os.path.dirname(_errors.PACKAGE))
    sys.path[:] = dict.fromkeys([*inner, folder, *own_path, package, *outer])
    del sys.argv[1:]
    if package not in own_path:  # for the processes that it starts
        os.environ["PYTHONPATH"] = ":".join(filter(None, [os.environ.get("PYTHONPATH"), package]))


def methods_of(kind: type) -> Methods:
    found = {name: thing for each in kind.__mro__[-2::-1] for name, thing in vars(each).items()}
    return tuple(
        (name, options_named_by(thing))
        for name, thing in found.items()
        if (name in FORWARDED or not name.startswith("__"))
        and (callable(thing) or hasattr(thing, "__func__") or hasattr(thing, "func"))
        and not isinstance(thing, type | RemoteClass)
        and type(thing).__name__ != "cached_property"
    )


def fix_super(kind: type) -> None:
    """Rebinds the class's name from its `RemoteClass` to the class, as `super(Name, self)`
    needs."""
    for each in kind.__mro__:
        for function in vars(each).values():
            code = getattr(function, "__code__", None)
            if not code or "super" not in code.co_names:
                continue
            name = each.__name__
            if name in code.co_names and isinstance(function.__globals__.get(name), RemoteClass):
                function.__globals__[name] = each
            elif name in code.co_freevars:
                function.__closure__[code.co_freevars.index(name)].cell_contents = each


class ActorServer:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.instance: Any = None
        self.constructed = False
        self.loop: Any = None
        self.sending: Future[None] | None = None
        self.reply_pending = self.ending = False

    def perform(self, name: str, args: Any) -> Any:
        if name == GET:
            value = getattr(self.instance, *args)
            return Method(options_named_by(value)) if isinstance(value, FUNCTIONS) else value
        if name == SET:
            return setattr(self.instance, *args)
        if name == DELETE:
            return delattr(self.instance, *args)
        if name == DRAIN:
            return self.drain()
        assert name == NEW
        kind, args, keywords = args
        fix_super(kind)
        self.instance = kind(*args, **keywords)
        self.constructed = True
        return kind.__name__, methods_of(type(self.instance))

    def drain(self) -> None:
        """Called when the last handle has gone. The pool stops the actor once this has returned."""
        try:
            self.session.drain()
        except Error as problem:
            self.session.report("unwritten", str(problem))

    def run_coroutine(self, coroutine: Any) -> Any:
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        return self.loop.run_until_complete(coroutine)

    def answer(self, ticket: int, message: list[Any]) -> None:
        session, call = self.session, self.session.link.call
        if type(message[0]) is str:
            name, args, keywords = message[0], message[1:], {}
        else:
            name, args, keywords = _packing.unpack(session, message)
        if name[0] == ":":
            value = self.perform(name, args)
        else:
            value = getattr(self.instance, name)(*args, **keywords)
        if type(value) not in SCALARS and hasattr(type(value), "__await__"):
            value = value.wait() if isinstance(value, Future) else self.run_coroutine(value)
        reply = value if type(value) in SCALARS else _packing.pack(session, value)
        try:
            call(REPLY, None, (ticket, reply), {}, True)
        except Invalid:  # an integer that is too large, or half of a surrogate pair
            call(REPLY, None, (ticket, _packing.pack(session, value)), {}, True)
        self.reply_pending = self.reply_pending or is_large(reply)

    def keep_sending(self) -> None:
        """Keeps the progress thread running during the next method if a large reply is still
        unsent."""
        self.reply_pending = not self.session.link.flushed()
        if self.reply_pending and not self.sending:
            self.sending = Future(self.session)
            self.session.progress.track(self.sending)
        elif self.sending and not self.reply_pending:
            self.sending.resolve()
            self.sending = None

    def fail_call(self, ticket: int, problem: BaseException) -> None:
        stopped = isinstance(problem, Stopped | KeyboardInterrupt) and self.session.link.stopping()
        if stopped or isinstance(problem, SystemExit):
            raise problem
        if not self.constructed:
            self.session.report_fault(problem)
        described = _packing.describe(self.session, problem)
        summary = described["message"].removeprefix(f"{self.session.name}: ")
        self.session.ask("rpc.fail", ticket, summary, {"described": described})
        if not self.constructed:
            sys.exit(1)

    def interrupt(self, *_: object) -> None:
        """The pool sends SIGINT to end a method that outlasts a stop. It does not interrupt
        clean-up."""
        handled = sys.exception()
        while handled and not isinstance(handled, Stopped):
            handled = handled.__context__
        if not (self.ending or handled):
            raise KeyboardInterrupt

    def serve(self) -> None:
        session, call = self.session, self.session.link.call
        session.ask("rpc.handle", METHOD, INBOX)
        session.begin("rpc.serve")  # from now on a method that it lacks is `not_found`
        while True:
            accepted = call(ACCEPT, None, (INBOX,), {}, False)
            if type(accepted) is Op:
                accepted = session.await_op(accepted, True, inline=True)
            if self.reply_pending:
                self.keep_sending()
            try:
                self.answer(accepted[0], accepted[2])
            except BaseException as problem:
                self.fail_call(accepted[0], problem)
            del accepted


def main(own_path: list[str]) -> None:
    process.is_actor = True
    session = process.current()
    server = ActorServer(session)
    signal.signal(signal.SIGINT, server.interrupt)
    try:
        enter_project(session, own_path)
        server.serve()
    except (Error, KeyboardInterrupt):
        server.ending = True
        if not session.link.stopping():
            raise
    finally:
        server.ending, server.instance = True, None
