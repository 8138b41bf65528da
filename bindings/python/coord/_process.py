"""What belongs to the whole process: its session, who it is after a fork, and how it fails."""

from __future__ import annotations

import _thread
import atexit
import os
import sys

from . import _core, _errors, _threads
from ._errors import Cancelled, Closed, Error, NotFound, Stopped
from ._future import Future
from ._session import Session
from ._threads import context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, TracebackType
    from typing import Any, TypeVar

    from ._session import Origin
    from ._shared_process import Sharing

    T = TypeVar("T")

# Children inherit a worker's environment. This names the one process that is the worker.
OWNER = "COORD_PYTHON_OWNER"
# How long a failed thread may go without anyone waiting for it before that is reported.
OBSERVE_WITHIN = 1.0
ENTER_WITHIN = 5.0


class Process:
    def __init__(self) -> None:
        self.lock = _thread.RLock()
        self.default: Session | None = None
        self.sessions: list[Session] = []
        self.unobserved: list[Future[Any]] = []
        self.inherited: Origin | None = None
        """The run of a parent's default session."""
        self.home: Origin | None = None
        """The run that has launched this process, or one above it."""
        self.is_worker = self.hooked = self.is_actor = False
        address, launch = os.environ.get("COORD_ADDRESS"), os.environ.get("COORD_LAUNCH")
        if address and launch:
            namespace = os.environ.get("COORD_NAMESPACE", "")
            self.home = address, os.environ.get("COORD_TOKEN_FILE"), None, namespace
            launched = f"{address} {launch} "
            if not os.environ.get(OWNER, "").startswith(launched):
                os.environ[OWNER] = f"{launched}{os.getpid()}"
            self.is_worker = os.environ[OWNER] == f"{launched}{os.getpid()}"
        self.sharing: Sharing | None = None
        """In a launched process that has several workers."""
        if self.is_worker:
            self.report_failures()
        if self.is_worker and "," in os.environ.get("COORD_RANKS", ""):
            from . import _shared_process

            self.sharing = _shared_process.Sharing()
            atexit.register(lambda: self.sharing.exit(self.sessions) if self.sharing else None)
        os.register_at_fork(after_in_child=self.after_fork)
        atexit.register(self.check_unobserved)
        atexit.register(self.drain)
        atexit.register(_core.guard_threads)

    def after_fork(self) -> None:
        self.lock = _thread.RLock()
        for session in self.sessions:
            session.forked = True
        parents = context.session or self.default
        self.inherited = parents.origin if parents else self.inherited
        self.default, self.sessions, self.unobserved, self.is_worker = None, [], [], False
        self.sharing = None
        context.__dict__.clear()

    def current(self) -> Session:
        """The session that the module's functions use."""
        session = context.session
        if session and not session.closed:
            return session
        if self.sharing:
            return session or self.own()
        session = self.default
        if session and not session.closed:
            return session
        with self.lock:
            if not self.default or self.default.closed:
                self.default = self.attach()
            return self.default

    def own(self) -> Session:
        """The same, but a thread whose worker has ended takes the next of the process's."""
        if not self.sharing or (context.session and not context.session.closed):
            return self.current()
        session = self.attach()
        self.sharing.settle(session, self.report_unobserved)
        return session

    def attach(self) -> Session:
        if self.is_worker:
            assert self.home
            _core.defer_stop()
            launched = Session(_core.connect(), self.home)
            self.sessions.append(launched)
            return launched
        if origin := self.inherited or self.home:
            return self.guest_of(origin)
        if session := next((each for each in self.sessions if not each.closed), None):
            return session
        raise NotFound(
            "this process was not started by coord: run it as a group's `cmd`, "
            "or call coord.connect(run_dir=...) first"
        )

    def guest_of(self, origin: Origin) -> Session:
        """A session of this process with that run, made if there is none."""
        if self.is_worker and origin == self.home:
            return self.current()
        with self.lock:
            for session in self.sessions:
                if session.origin == origin and not session.closed:
                    return session
            return self.connect(origin, None, 0)

    def connect(self, origin: Origin, worker: str | None, timeout: float) -> Session:
        address, token_file, run_dir, namespace = origin
        session = Session(_core.connect(address, token_file, worker, timeout, run_dir), origin)
        if namespace or "namespace" in session.profile:
            try:
                session = session if worker else self.come_near(session)
                session.enter(namespace)
            except BaseException:
                session.close()
                raise
        children = sys.modules.get("multiprocessing.util")
        if children and not self.sessions:  # one of its processes ends without `atexit`
            children.Finalize(None, self.drain, exitpriority=0)
        with self.lock:
            self.sessions = [*(each for each in self.sessions if not each.closed), session]
            if worker:
                self.report_failures()
        return session

    def come_near(self, session: Session) -> Session:
        """Swaps a session over TCP for one that shares memory, if the pool is on this machine."""
        address, token_file, *_ = session.origin
        if not address or address.startswith("@") or "namespace" not in session.profile:
            return session
        entrance = session.ask_pool("entrance") or ""
        if not entrance.startswith("@"):
            return session
        try:
            near = Session(_core.connect(entrance, token_file, None, ENTER_WITHIN), session.origin)
        except Error:
            return session  # it is elsewhere, or another user's
        session.close()
        return near

    def module_being_loaded(self) -> str | None:
        """In an actor: the file whose top level the calling thread is running, if it is."""
        frame: FrameType | None = sys._getframe() if self.is_actor and self.is_worker else None
        while frame:
            if frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals:
                return os.path.basename(str(frame.f_globals["__file__"]))
            frame = frame.f_back
        return None

    def report(self, problem: BaseException) -> bool:
        """Tells the run why this process's workers fail; says whether it has been told."""
        try:
            if self.is_worker and not self.sharing:
                self.current()
        except Error:
            return False
        return any([session.report_fault(problem) for session in self.sessions])

    def report_failures(self) -> None:
        """The run shows an uncaught exception once for all workers, as each ends. So it is not
        printed too, unless that end is yet to be waited for."""
        if self.hooked:
            return
        self.hooked, earlier = True, sys.excepthook

        def hook(
            kind: type[BaseException], problem: BaseException, frames: TracebackType | None
        ) -> None:
            told = not hasattr(sys, "ps1") and self.report(problem)
            if not told or not self.is_worker or earlier is not sys.__excepthook__ or _lives_on():
                earlier(kind, problem, frames)

        sys.excepthook = hook

    def fail(self, problem: BaseException) -> None:
        """For an exception on a thread of coord's: it ends a launched worker, or is printed."""
        if self.is_worker and self.report(problem):
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(1)
        sys.__excepthook__(type(problem), problem, problem.__traceback__)

    def report_unobserved(self, session: Session) -> None:
        for future in self.unobserved:
            problem = not future._observed and future._outcome and future._outcome[1]
            if problem and future._session is session:
                future._observed = session.report_fault(problem)

    def drain(self) -> None:
        """The workers of a shared process are drained as they are closed."""
        for session in () if self.sharing else self.sessions:
            try:
                session.drain(hasattr(sys, "last_value"))
            except Error as problem:
                if not self.is_worker:
                    session.report_fault(problem)  # it may be an external worker
                self.fail(problem.with_traceback(None))

    def check_unobserved(self) -> None:
        for future in self.unobserved:
            if not future._observed and future._outcome and future._outcome[1] and self.is_worker:
                self.fail(future._outcome[1])

    def spawn(self, session: Session, name: str, body: Callable[[], T], vital: bool) -> Future[T]:
        """Runs `body` on a thread. A failure that nobody takes fails the worker: at once if it is
        `vital`, and otherwise at its end."""
        future: Future[T] = Future(session)
        task = _threads.Task()
        future._withdraw = task.cancel

        def run() -> None:
            context.task = task
            try:
                task.check()
                future._settle(body(), None)
            except BaseException as problem:
                ending = isinstance(problem, Stopped | Cancelled)
                if ending or isinstance(problem, Closed) and session.closed:
                    future._settle(None, problem)
                else:
                    self.watch_failure(future, problem, vital)

        _threads.start(session, name, run)
        return future

    def watch_failure(self, future: Future[Any], problem: BaseException, vital: bool) -> None:
        import time

        self.unobserved.append(future)
        future._settle(None, problem)
        time.sleep(OBSERVE_WITHIN)
        if future._observed:
            self.unobserved.remove(future)
        elif vital or not self.is_worker:
            self.fail(problem)
        else:
            message = _errors.fault(problem)["message"]
            print(f"a task has failed, and nothing waits for it: {message}", file=sys.stderr)


def _lives_on() -> bool:
    """Whether the process will wait for another thread before it exits."""
    threading = sys.modules.get("threading")
    others = [each for each in threading.enumerate() if not each.daemon] if threading else []
    return len(others) > 1


process = Process()
