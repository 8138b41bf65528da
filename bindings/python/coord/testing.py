"""A pool on this machine, for tests.

    with coord.testing.Pool(agents=2, cpus=4) as pool:
        counter = Counter()

For pytest, `pytest_plugins = ["coord.testing"]` in `conftest.py` gives the fixture `coord_pool`.
"""

from __future__ import annotations

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from ._client import Client, connect
from ._errors import PACKAGE, Closed, Invalid, Io, NotFound, Timeout, hint
from ._session import this_thread
from ._values import Record

__all__ = ["Pool", "coord_pool"]

# Long enough that only a failure reaches it.
_TIMEOUT = 60.0
# Stops the pool if the test's process dies, which closes the pipe. Agents end with their pool.
_CLEANUP = 'read word || { "$0" stop --run-dir "$1/run"; rm -rf "$1"; }'
_COORD = PACKAGE + "bin/coord"


class _Command:
    """A `coord` process. What it prints goes to standard error, where pytest collects it."""

    def __init__(self, words: Sequence[object], folder: Path) -> None:
        self.title = f"coord {words[0]}"
        self.text, self.ended, self.changed = "", False, threading.Condition()
        self.popen = subprocess.Popen(
            [_COORD, *map(str, words)],
            cwd=folder,
            env=os.environ | {"TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.reader = threading.Thread(target=self.read, name="coord testing", daemon=True)
        self.reader.start()

    def read(self) -> None:
        assert self.popen.stdout
        with self.popen.stdout as stream:
            for data in stream:
                line = data.decode(errors="backslashreplace")
                with self.changed:
                    self.text = self.text[-10_000:] + line
                    self.changed.notify_all()
                if line.startswith("["):  # a line that an actor printed
                    print(line, end="", file=sys.stderr)
        with self.changed:
            self.ended = True
            self.changed.notify_all()

    def expect(self, pattern: str) -> re.Match[str]:
        with self.changed:
            self.changed.wait_for(lambda: self.ended or re.search(pattern, self.text), _TIMEOUT)
            if found := re.search(pattern, self.text):
                return found
        self.end(signal.SIGKILL)
        failure = Invalid if self.popen.returncode == 2 else Io
        raise failure(f"`{self.title}` did not start: {self.text.strip()}")

    def end(self, number: int | None) -> None:
        if number:
            self.popen.send_signal(number)
        self.reader.join(_TIMEOUT)
        if self.reader.is_alive():
            self.popen.kill()
        self.popen.wait()


class Pool:
    """A pool on a free port of loopback, with `agents` that each offer `cpus` and `gpus`.

    It is ready on return, and `client` is its guest. `policy` is as for `coord pool --policy`.
    GPUs are only numbers to it, so none need be there.
    """

    address: str
    client: Client

    def __init__(
        self, agents: int = 1, cpus: float = 4, gpus: int = 0, *, policy: str | Path | None = None
    ) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="coord-pool-"))
        self.token_file, self.run_dir = self._folder / "token", self._folder / "run"
        self._agents: dict[str, _Command] = {}
        self._clients: list[Client] = []
        self._head: _Command | None = None
        self._named, self._closed, self._pid = 0, False, os.getpid()
        self._previous_session = this_thread.session
        self._cleanup = subprocess.Popen(
            ["/bin/sh", "-c", _CLEANUP, _COORD, self._folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        words: list[object] = ["pool", "--listen", "127.0.0.1:0", "--token-file", self.token_file]
        words += ["--run-dir", self.run_dir, "--name", "head", "--cpus", 0, "--gpus", "none"]
        words += ["--launcher", "local"]  # also inside a Slurm job
        if policy:
            words += ["--policy", os.path.abspath(policy) if os.path.exists(policy) else policy]
        try:
            self._head = _Command(words, self._folder)
            self.address = self._head.expect(r"listening on (\S+:\d+)")[1]
            names = [self._start_agent(None, cpus, gpus, {}) for _ in range(agents)]
            self.client = self.connect()
            for name in names:
                self._await_agent(name)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *problem: object) -> None:
        self.close()

    @property
    def agents(self) -> list[str]:
        """The host names of the agents."""
        return list(self._agents)

    def connect(self, **options: Any) -> Client:
        """One more guest, as from `coord.connect`. It is closed with the pool."""
        self._check_open()
        self._clients.append(connect(self.address, self.token_file, **options))
        return self._clients[-1]

    def add_agent(
        self,
        cpus: float = 4,
        gpus: int = 0,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> str:
        """Returns its host's name, once that has joined."""
        name = self._start_agent(name, cpus, gpus, labels or {})
        self._await_agent(name)
        return name

    def remove_agent(self, name: str, *, kill: bool = False) -> None:
        """Stops or kills the agent. Returns once it has ended and the pool has noticed."""
        if name not in self._agents:
            raise NotFound(f"this pool has no agent {name!r}; {hint(name, self._agents)}")
        self._agents.pop(name).end(signal.SIGKILL if kill else signal.SIGTERM)
        self.wait_for(lambda status: all(host.name != name for host in status.hosts))

    def status(self) -> Record:
        """The `hosts`, `slots`, `clients`, `actors` and `queue` of `coord status --json`."""
        return self.wait_for(lambda status: True)

    def wait_for(self, holds: Callable[[Record], object], timeout: float = _TIMEOUT) -> Record:
        """Returns the status once `holds(status)` is true. It is tested after each change."""
        self._check_open()
        deadline, order = time.monotonic() + timeout, {"verb": "status", "after": -1}
        answer = self.client.call("main", "coord.pool", order)
        while not holds(status := _records(answer["pool"])):
            order["after"], left = answer["version"], max(deadline - time.monotonic(), 0)
            try:
                answer = self.client.call("main", "coord.pool", order, timeout=left)
            except Timeout:
                raise Timeout(f"timed out with the pool at {status}", missing=[]) from None
        return status  # type: ignore[no-any-return]

    def close(self) -> None:
        """Ends its actors, agents and guests, and removes its files."""
        if self._closed or os.getpid() != self._pid:
            return
        self._closed = True
        if this_thread.session in [client._own for client in self._clients]:
            this_thread.session = self._previous_session
        with ExitStack() as steps:  # they all run, in reverse, even if one raises
            steps.callback(self._end_processes)
            for client in reversed(self._clients):
                steps.callback(client.close)

    def _end_processes(self) -> None:
        for agent in self._agents.values():
            agent.popen.send_signal(signal.SIGTERM)
        for agent in self._agents.values():
            agent.end(None)
        if self._head:
            self._head.end(signal.SIGTERM)
        self._cleanup.communicate(b"done\n")
        shutil.rmtree(self._folder)

    def _check_open(self) -> None:
        if self._closed:
            raise Closed("the pool is closed")

    def _start_agent(
        self, name: str | None, cpus: float, gpus: int, labels: Mapping[str, str]
    ) -> str:
        self._check_open()
        if not isinstance(gpus, int) or gpus < 0:
            raise Invalid(f"`gpus` is how many an agent offers, not {gpus!r:.80}")
        while not name or name in self._agents:
            if name:
                raise Invalid(f"this pool has an agent {name!r} already")
            self._named += 1
            name = f"agent{self._named}" if f"agent{self._named}" not in self._agents else None
        words = ["agent", "--join", self.address, "--token-file", self.token_file, f"--name={name}"]
        words += [f"--cpus={cpus}", "--gpus=" + (",".join(map(str, range(gpus))) or "none")]
        words += [f"--label={key}={value}" for key, value in labels.items()]
        self._agents[name] = _Command(words, self._folder)
        return name

    def _await_agent(self, name: str) -> None:
        try:
            self._agents[name].expect("joined ")
        except BaseException:
            self._agents.pop(name).end(signal.SIGKILL)
            raise


def _records(value: Any) -> Any:
    if isinstance(value, dict):
        return Record({key: _records(item) for key, item in value.items()})
    return [_records(item) for item in value] if isinstance(value, list) else value


def coord_pool() -> Iterator[Pool]:
    """A `coord.testing.Pool` with one agent of four CPUs, for one test."""
    with Pool() as pool:
        yield pool


if "pytest" in sys.modules:
    coord_pool = sys.modules["pytest"].fixture(coord_pool)
