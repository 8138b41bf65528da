"""Driving the real binary. Tests wait for what it prints or writes, never for time to pass."""

import json
import os
import re
import select
import subprocess
import textwrap
import threading
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("COORD_BUILD", ROOT / "build"))
COORD = BUILD / "bin" / "coord"

DDP = ROOT / "tests" / "programs" / "ddp.py"
TORCH_PYTHON = os.environ.get("COORD_TORCH_PYTHON", "")
needs_torch = pytest.mark.skipif(
    not TORCH_PYTHON, reason="PyTorch is needed: set COORD_TORCH_PYTHON to a Python that has it"
)

# Only a test that is going to fail waits this long.
PATIENCE = 60


def program(name):
    """The path of one of tests/programs."""
    return str(BUILD / "bin" / name)


def need_in_torch_python(*modules):
    """Skips the test unless the Python that has PyTorch has these too."""
    probe = "import importlib.util as u, sys; sys.exit(not all(map(u.find_spec, sys.argv[1:])))"
    if not TORCH_PYTHON or subprocess.run([TORCH_PYTHON, "-c", probe, *modules]).returncode:
        pytest.skip(f"set COORD_TORCH_PYTHON to a Python that has {' and '.join(modules)}")


def until(holds, what="the condition"):
    """Returns what `holds` does once that is true: for state that no event announces."""
    deadline = time.monotonic() + PATIENCE
    while not (result := holds()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return result


def ended(pid, timeout=PATIENCE):
    """Whether the process, which need not be a child, ends within the timeout."""
    try:
        descriptor = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    try:
        watched = select.poll()
        watched.register(descriptor)
        return bool(watched.poll(timeout * 1000))
    finally:
        os.close(descriptor)


class Process:
    """One `coord` command. `stdout` and `stderr` grow as it prints."""

    def __init__(self, words, run_dir=None, **options):
        self.run_dir = run_dir
        self.text = {"stdout": "", "stderr": ""}
        self.changed = threading.Condition()
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        self.popen = subprocess.Popen([str(word) for word in words], **(streams | options))
        self.pid = self.popen.pid
        self.readers = [
            threading.Thread(target=self._read, args=(name,), daemon=True)
            for name in self.text
            if name not in options
        ]
        self.open_streams = len(self.readers)
        for reader in self.readers:
            reader.start()

    def _read(self, name):
        data = b""
        with getattr(self.popen, name) as stream:
            while piece := stream.read1(1 << 20):
                data += piece
                with self.changed:
                    self.text[name] = data.decode(errors="surrogateescape")
                    self.changed.notify_all()
        with self.changed:
            self.open_streams -= 1
            self.changed.notify_all()

    @property
    def stdout(self):
        return self.text["stdout"]

    @property
    def stderr(self):
        return self.text["stderr"]

    @property
    def status(self):
        return self.popen.returncode

    def __repr__(self):
        return (
            f"status {self.status}\nstdout:\n{self.stdout[-3000:]}\nstderr:\n{self.stderr[-3000:]}"
        )

    def expect(self, pattern, count=1):
        """Waits until the two streams have `count` matches of the pattern, and returns them."""

        def matches():
            return re.findall(pattern, self.stdout + self.stderr, re.MULTILINE)

        with self.changed:
            self.changed.wait_for(
                lambda: len(matches()) >= count or not self.open_streams, PATIENCE
            )
            assert len(matches()) >= count, f"no {pattern!r} in {self!r}"
            return matches()

    def send(self, number):
        self.popen.send_signal(number)

    def wait(self, status=None, timeout=PATIENCE):
        """Waits for its end, and checks the exit status if one is given."""
        if self.status is None:
            assert ended(self.pid, timeout), f"it has not ended: {self!r}"
        self.popen.wait()
        for reader in self.readers:
            reader.join(PATIENCE)
        assert status is None or self.status == status, repr(self)
        return self

    @property
    def report(self):
        """result.json"""
        return json.loads((self.run_dir / "result.json").read_text())

    @property
    def result(self):
        return self.report["result"]

    @property
    def workers(self):
        return {worker["name"]: worker for worker in self.report["workers"]}

    def records(self, name):
        """The lines of events.jsonl or metrics.jsonl."""
        return [json.loads(line) for line in (self.run_dir / name).read_text().splitlines()]

    def log(self, worker):
        path = self.run_dir / "logs" / f"{worker.replace('/', '.')}.log"
        return path.read_text(errors="surrogateescape")


class Coord:
    def __init__(self, folder):
        self.folder = folder
        self.started = []

    def write(self, source, name="experiment.lua"):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(source if isinstance(source, bytes) else textwrap.dedent(source).encode())
        return path

    def spawn(self, *words, prefix=(), run_dir=None, env=None, **options):
        """Starts `coord` with these words. `env` is laid over the environment."""
        options = {"cwd": self.folder, "env": os.environ | (env or {})} | options
        self.started.append(Process([*prefix, COORD, *words], run_dir, **options))
        return self.started[-1]

    def command(self, *words, status=0, **options):
        return self.spawn(*words, **options).wait(status)

    def start(self, script, *words, run_dir=None, **options):
        """Starts `coord run` on a path, or on source text that has `coord` as a local already."""
        if isinstance(script, str):
            name = f"experiment{len(self.started) or ''}.lua"
            script = self.write(
                'local coord = require "coord"' + textwrap.dedent(script), name
            ).name
        run_dir = run_dir or self.folder / f"run{len(self.started)}"
        return self.spawn("run", script, *words, "--run-dir", run_dir, run_dir=run_dir, **options)

    def run(self, script, *words, status=0, timeout=PATIENCE, **options):
        return self.start(script, *words, **options).wait(status, timeout)

    def close(self):
        for process in self.started:
            if process.popen.poll() is None:
                process.popen.kill()
                process.popen.wait()
