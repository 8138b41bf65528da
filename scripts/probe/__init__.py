"""coord's probe: it tells this host's agent what a Python process is doing.

The agent puts it on a command's PYTHONPATH as `_coord_probe`. It must never change what the program
does. So it needs only the standard library of Python 3.9, raises nothing into the program, and its
threads import nothing, take no signal and are unknown to `threading`.

A thread answers the agent's questions. While C code holds the GIL that thread is silent, and the
agent sends SIGURG to each of the others, which has `faulthandler` write its stack to a file.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import atexit
import faulthandler
import os
import sys
from _socket import AF_UNIX, MSG_NOSIGNAL, SHUT_RDWR, SO_PEERCRED, SOL_SOCKET, socket

# These are bound now, before a library such as gevent can replace them.
from _thread import allocate_lock, get_ident, get_native_id, start_new_thread
from time import monotonic, thread_time

from . import stacks

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# The ids of the probe's own threads.
THREADS: set[int] = set()
# How long the program waits for a thread of the probe's, in seconds.
PATIENCE = 1.0
PROGRESS_EVERY = 0.2
FORK_WARNING = r"This process \(pid=\d+\) is multi-threaded"
ESCAPES = {code: f"\\u{code:04x}" for code in [*range(1, 32), *b'"\\']} | {0: "?"}

new_lock = allocate_lock
AGENT, LAUNCH = os.environ["COORD_PROBE"], int(os.environ["COORD_LAUNCH"])


def to_json(value: Any) -> str:
    """Importing `json` would take longer than all the rest of the probe."""
    if isinstance(value, dict):
        fields = [f'"{key}":{to_json(item)}' for key, item in value.items() if item is not None]
        return "{" + ",".join(fields) + "}"
    if isinstance(value, (list, tuple)):
        return "[" + ",".join(map(to_json, value)) + "]"
    if isinstance(value, str):
        return '"' + value.translate(ESCAPES) + '"'
    return repr(value).lower()


def encode(message: dict[str, Any]) -> bytes:
    return to_json(message).encode(errors="replace") + b"\n"


def connect(kind: str, **about: Any) -> socket:
    """Opens a connection, which the agent hands to `probes.KINDS[kind]`."""
    connection = socket(AF_UNIX)
    try:
        connection.settimeout(PATIENCE)
        connection.connect("\0" + AGENT)
        user = connection.getsockopt(SOL_SOCKET, SO_PEERCRED, 12)[4:8]
        if int.from_bytes(user, sys.byteorder) != os.geteuid():
            raise PermissionError("the agent's socket is another user's")
        connection.sendall(encode({"kind": kind, "launch": LAUNCH, **about}), MSG_NOSIGNAL)
        connection.settimeout(None)
    except BaseException:
        connection.close()
        raise
    return connection


def identity(descriptor: int) -> str | None:
    try:
        facts = os.fstat(descriptor)
    except OSError:
        return None
    return f"{facts.st_dev}:{facts.st_ino}"


def release_signal() -> bool:
    """Takes SIGURG from `faulthandler`, unless the program has. Returns whether it is free."""
    is_free: bool = _signal.getsignal(_signal.SIGURG) == _signal.SIG_DFL
    if is_free:
        faulthandler.unregister(_signal.SIGURG)
    return is_free


class Thread:
    """A thread that no signal is delivered to, and whose errors end it in silence."""

    def __init__(self, body: Callable[[], None]) -> None:
        self.running = new_lock()
        self.running.acquire()
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _signal.valid_signals())
        try:
            THREADS.add(start_new_thread(self.run, (body,)))
        finally:
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def run(self, body: Callable[[], None]) -> None:
        try:
            body()
        except Exception:
            pass
        finally:
            THREADS.discard(get_ident())
            self.running.release()

    def join(self) -> None:
        self.running.acquire(timeout=PATIENCE)


class Probe:
    """One process's connection to the agent.

    A program may close descriptors that it did not open, and get their numbers for its own files.
    So each is used only while it is still the file that it was.
    """

    def __init__(self) -> None:
        self.main, self.sending = get_ident(), new_lock()
        self.progress_due = 0.0
        self.describe_torch: Callable[[list[str]], dict[str, Any] | None] | None = None
        self.answer_warm: Callable[[str], dict[str, Any]] | None = None
        path = os.path.join(os.path.dirname(__file__), f"stacks.{os.getpid()}")
        self.dump = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.unlink(path)
        self.dump_is = identity(self.dump)
        try:
            self.connection = connect(
                "process", dump=self.dump, dump_is=self.dump_is, folder=os.environ.get("PWD")
            )
        except OSError:
            os.close(self.dump)
            raise
        self.connection_is = identity(self.connection.fileno())
        if release_signal():
            # With `all_threads` it reads the frames of threads that are running, and can crash.
            faulthandler.register(_signal.SIGURG, self.dump, all_threads=False)
        self.thread = Thread(self.serve)

    def is_connected(self) -> bool:
        return identity(self.connection.fileno()) == self.connection_is

    def send(self, message: dict[str, Any]) -> None:
        line = encode(message)
        if self.sending.acquire(timeout=PATIENCE):
            try:
                if self.is_connected():
                    self.connection.sendall(line, MSG_NOSIGNAL)
            except OSError:
                pass  # the agent has gone, and this process is about to
            finally:
                self.sending.release()

    def show_progress(self) -> None:
        """For `coord.progress()` in a worker's child, which is no worker itself."""
        if monotonic() >= self.progress_due:
            self.progress_due = monotonic() + PROGRESS_EVERY
            self.send({"progress": True})

    def about_warm(self, question: str) -> dict[str, Any]:
        try:
            return self.answer_warm(question) if self.answer_warm else {"absent": True}
        except Exception as error:
            return {"cold": f"since the probe failed: {error!r}"}

    def serve(self) -> None:
        """The agent asks one question at a time: a line of words."""
        self.send({"thread": get_native_id()})
        while self.is_connected() and (question := self.connection.recv(256)):
            if question.startswith(b"warm "):
                self.send({"warm": self.about_warm(question.decode().split()[1])})
                continue
            began = thread_time()
            answer: dict[str, Any] = {
                "threads": stacks.of_threads(self.main, THREADS),
                "handling": stacks.being_handled(self.main),
                "own_handler": callable(_signal.getsignal(_signal.SIGURG)),
            }
            if self.describe_torch:
                answer["torch"] = self.describe_torch(question.decode().split())
            self.send({**answer, "cost": thread_time() - began})

    def close(self) -> None:
        if self.is_connected():
            self.connection.close()
        self.connection.detach()
        release_signal()
        if identity(self.dump) == self.dump_is:
            os.close(self.dump)

    def stop(self) -> None:
        """A thread that is still running when the interpreter is finalized can abort it."""
        if self.is_connected():
            self.connection.shutdown(SHUT_RDWR)
            self.thread.join()
        self.close()


probe: Probe | None = None
_hooks: dict[str, Callable[[ModuleType], None]] = {}


def quietly(action: Callable[..., object], *arguments: object) -> None:
    try:
        action(*arguments)
    except Exception:
        pass


class ImportWatcher:
    """An entry of `sys.meta_path` that finds nothing itself."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _hooks:
            return None
        for finder in sys.meta_path[sys.meta_path.index(ImportWatcher) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec:
                quietly(_add_hook, spec.loader, name)
                return spec
        return None


def _add_hook(loader: Any, name: str) -> None:
    if loader.name != name:  # it loads other modules too
        return

    def exec_module(module: ModuleType) -> None:
        del loader.exec_module
        loader.exec_module(module)
        if name in _hooks:
            quietly(_hooks.pop(name), module)

    loader.exec_module = exec_module


def after_import(name: str, hook: Callable[[ModuleType], None]) -> None:
    """Calls the hook once the program has imported that module."""
    if name in sys.modules:
        quietly(hook, sys.modules[name])
    else:
        _hooks[name] = hook


def _watch_torch(c10d: ModuleType) -> None:
    from . import pytorch

    pytorch.watch(c10d)


def _watch_pdb(pdb: Any) -> None:
    plain = pdb.Pdb.interaction

    def interaction(self: Any, frame: object, *rest: Any, **named: Any) -> Any:
        from . import debugger

        return debugger.interact(self, frame, lambda: plain(self, frame, *rest, **named))

    pdb.Pdb.interaction = interaction


def _excuse_own_threads() -> None:
    """Python warns of a fork in a process that has threads. The probe's hold no lock of the
    program's, so they are no reason to. `filterwarnings` would have old warnings shown again."""
    import re
    import warnings

    filters: Any = warnings.filters
    filters[:] = [each for each in filters if getattr(each[1], "pattern", "") != FORK_WARNING]
    if len(os.listdir("/proc/self/task")) <= len(THREADS) + 1:
        filters.insert(0, ("ignore", re.compile(FORK_WARNING), DeprecationWarning, None, 0))


def _start_in_child() -> None:
    global probe
    parents, probe = probe, None
    THREADS.clear()
    if parents:
        parents.close()
        probe = Probe()


def _stop() -> None:
    global probe
    stopped, probe = probe, None
    if stopped:
        stopped.stop()


def start() -> None:
    global probe
    if ImportWatcher in sys.meta_path:  # the folder of an outer run's probe is on the path too
        return
    _signal.set_wakeup_fd(_signal.set_wakeup_fd(-1))  # this raises in a subinterpreter
    probe = Probe()
    atexit.register(quietly, _stop)
    os.register_at_fork(after_in_child=lambda: quietly(_start_in_child))
    if sys.hexversion >= 0x030C0000:
        os.register_at_fork(before=lambda: quietly(_excuse_own_threads))
    sys.meta_path.insert(0, ImportWatcher)
    after_import("torch.distributed.distributed_c10d", _watch_torch)
    after_import("pdb", _watch_pdb)


def start_warm() -> None:
    """This comes after the user's own `sitecustomize`, as the script's imports would."""
    from . import warm

    warm.start(probe)
