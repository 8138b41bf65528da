"""Process-wide state: the default session, forks, and the reporting of failures."""

from __future__ import annotations

import _thread
import atexit
import os
import sys

from . import _core, _errors, _threads
from ._errors import Cancelled, Closed, Error, NotFound, Stopped
from ._future import Future
from ._session import Session, this_thread
from ._threads import context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType, TracebackType
    from typing import Any, TypeVar

    from ._session import Origin
    from ._shared_process import SharedProcess

    T = TypeVar("T")

# Children inherit a worker's environment. This names the one process that is the worker.
OWNER = "COORD_PYTHON_OWNER"
# How long a failed thread may go without anyone waiting for it before that is reported.
UNOBSERVED_AFTER = 1.0
LOCAL_CONNECT_TIMEOUT = 5.0


def _is_spare() -> bool:
    """Whether this process has yet to become a worker. Attaching waits until it does."""
    return "/spare" in os.environ.get("COORD_NAME", "")


class Process:
    def __init__(self) -> None:
        self.lock = _thread.RLock()
        self.default: Session | None = None
        self.sessions: list[Session] = []
        self.unobserved: list[Future[Any]] = []
        self.inherited: Origin | None = None
        """In a forked child: the run of the parent's default session."""
        self.launched_by: Origin | None = None
        """The run that launched this process or one of its ancestors."""
        self.is_worker = self.hooked = self.is_actor = False
        address, launch = os.environ.get("COORD_ADDRESS"), os.environ.get("COORD_LAUNCH")
        if address and launch:
            namespace = os.environ.get("COORD_NAMESPACE", "")
            self.launched_by = address, os.environ.get("COORD_TOKEN_FILE"), None, namespace
            launched = f"{address} {launch} "
            if not os.environ.get(OWNER, "").startswith(launched):
                os.environ[OWNER] = f"{launched}{os.getpid()}"
            self.is_worker = os.environ[OWNER] == f"{launched}{os.getpid()}"
        self.shared: SharedProcess | None = None
        """Set in a launched process that holds several workers."""
        if self.is_worker:
            self.report_failures()
        if self.is_worker and "," in os.environ.get("COORD_RANKS", ""):
            from . import _shared_process

            self.shared = _shared_process.SharedProcess()
            atexit.register(lambda: self.shared.exit(self.sessions) if self.shared else None)
        os.register_at_fork(after_in_child=self.after_fork)
        atexit.register(self.check_unobserved)
        atexit.register(self.drain)
        atexit.register(_core.guard_threads)

    def after_fork(self) -> None:
        self.lock = _thread.RLock()
        for session in self.sessions:
            session.forked = True
        parents = this_thread.session or self.default
        self.inherited = parents.origin if parents else self.inherited
        self.default, self.sessions, self.unobserved, self.is_worker = None, [], [], False
        self.shared = None
        context.__dict__.clear()
        this_thread.__dict__.clear()

    def current(self) -> Session:
        """The session that the module's functions use."""
        session = this_thread.session
        if session and not session.closed:
            return session
        if self.shared:
            return session or self.own()
        session = self.default
        if session and not session.closed:
            return session
        with self.lock:
            if not self.default or self.default.closed:
                self.default = self.attach()
            return self.default

    def own(self) -> Session:
        """Like `current`, but a thread whose worker has ended takes the process's next worker."""
        if not self.shared or (this_thread.session and not this_thread.session.closed):
            return self.current()
        session = self.attach()
        self.shared.bind(session, self.report_unobserved)
        return session

    def attach(self) -> Session:
        if self.is_worker:
            assert self.launched_by
            _core.defer_stop()
            launched = Session(_core.connect(), self.launched_by)
            self.sessions.append(launched)
            if _is_spare():
                for field in ("name", "rank", "size", "attempt"):
                    os.environ[f"COORD_{field.upper()}"] = str(launched.profile[field])
                os.environ["COORD_RANKS"] = os.environ["COORD_RANK"]
            return launched
        if origin := self.inherited or self.launched_by:
            return self.guest_of(origin)
        if session := next((each for each in self.sessions if not each.closed), None):
            return session
        raise NotFound(
            "this process was not started by coord: run it as a group's `cmd`, "
            "or call coord.connect(run_dir=...) first"
        )

    def guest_of(self, origin: Origin) -> Session:
        """A session of this process with that run, made if there is none."""
        if self.is_worker and origin == self.launched_by:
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
                session = session if worker else self.switch_to_shared_memory(session)
                session.join_pool(namespace)
            except BaseException:
                session.close()
                raise
        children = sys.modules.get("multiprocessing.util")
        if children and not self.sessions:  # multiprocessing's children skip `atexit`
            children.Finalize(None, self.drain, exitpriority=0)
        with self.lock:
            self.sessions = [*(each for each in self.sessions if not each.closed), session]
            if worker:
                self.report_failures()
        return session

    def switch_to_shared_memory(self, session: Session) -> Session:
        """Swaps a session over TCP for one that shares memory, if the pool is on this machine."""
        address, token_file, *_ = session.origin
        if not address or address.startswith("@") or "namespace" not in session.profile:
            return session
        socket = session.ask_pool("local_address") or ""
        if not socket.startswith("@"):
            return session
        try:
            local = Session(
                _core.connect(socket, token_file, None, LOCAL_CONNECT_TIMEOUT), session.origin
            )
        except Error:
            return session  # the pool is on another machine, or is another user's
        session.close()
        return local

    def module_being_loaded(self) -> str | None:
        """In an actor: the file whose top level the calling thread is running, if it is."""
        frame: FrameType | None = sys._getframe() if self.is_actor and self.is_worker else None
        while frame:
            if frame.f_code.co_name == "<module>" and "__file__" in frame.f_globals:
                return os.path.basename(str(frame.f_globals["__file__"]))
            frame = frame.f_back
        return None

    def report(self, problem: BaseException) -> bool:
        """Tells the run why this process's workers fail. Returns whether that report was sent."""
        try:
            if self.is_worker and not self.shared and not _is_spare():
                self.current()
        except Error:
            return False
        return any([session.report_fault(problem) for session in self.sessions])

    def report_failures(self) -> None:
        """Installs an excepthook that reports an uncaught exception to the run.

        The run prints the exception when the worker ends, once for all workers that share it. So
        the hook prints it only if the worker is not about to end.
        """
        if self.hooked:
            return
        self.hooked, previous = True, sys.excepthook

        def hook(
            kind: type[BaseException], problem: BaseException, frames: TracebackType | None
        ) -> None:
            reported = not hasattr(sys, "ps1") and self.report(problem)
            if (
                not reported
                or not self.is_worker
                or previous is not sys.__excepthook__
                or _has_other_threads()
            ):
                previous(kind, problem, frames)

        sys.excepthook = hook

    def fail(self, problem: BaseException) -> None:
        """Handles an exception on a background thread: a launched worker exits, and any other
        process prints it."""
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
        """Drains each session at exit. Those of a shared process are drained as they are closed."""
        for session in () if self.shared else self.sessions:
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

    def spawn(self, session: Session, name: str, body: Callable[[], T], fatal: bool) -> Future[T]:
        """Runs `body` on a thread. A failure that nobody waits for fails the worker: at once if
        `fatal`, and otherwise when the worker ends."""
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
                    self.watch_failure(future, problem, fatal)

        session.start_thread(name, run)
        return future

    def watch_failure(self, future: Future[Any], problem: BaseException, fatal: bool) -> None:
        import time

        self.unobserved.append(future)
        future._settle(None, problem)
        time.sleep(UNOBSERVED_AFTER)
        if future._observed:
            self.unobserved.remove(future)
        elif fatal or not self.is_worker:
            self.fail(problem)
        else:
            message = _errors.fault(problem)["message"]
            print(f"a task has failed, and nothing waits for it: {message}", file=sys.stderr)


def _has_other_threads() -> bool:
    """Whether the process will wait for another thread before it exits."""
    threading = sys.modules.get("threading")
    others = [each for each in threading.enumerate() if not each.daemon] if threading else []
    return len(others) > 1


process = Process()


class SessionRef:
    """Refers to one session, or without one to whichever the calling thread uses."""

    def __init__(self, session: Session | None) -> None:
        self._own = session

    @property
    def _session(self) -> Session:
        if not self._own:
            return process.current()
        if self._own.forked:
            self._own = process.guest_of(self._own.origin)
        return self._own
