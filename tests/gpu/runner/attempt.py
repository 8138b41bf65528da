"""One case under way, in a folder of its own. It ends no process but those that it started."""

import contextlib
import os
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from .catalogue import RUN_DIR
from .places import COORD

PASSED, REHEARSED, SKIPPED = "passed", "rehearsed", "skipped"
FAILED, NOT_RUN = "FAILED", "NOT RUN"


@dataclass
class Outcome:
    verdict: str
    reason: str = ""
    seconds: float = 0
    output: str = ""


def family(pid):
    """The process and its descendants. Workers have process groups of their own."""
    children = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):  # it has just ended
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = [pid]
    for each in found:
        found += children.get(each, [])
    return found


class Attempt:
    def __init__(self, case, machine, folder):
        self.case, self.machine, self.folder = case, machine, folder
        self.began = time.monotonic()
        self.deadline = self.began + case.limit
        with open(folder / "output", "ab") as output:
            self.process = subprocess.Popen(
                case.words,
                cwd=folder,
                env=machine.env | {"CUPY_CACHE_DIR": str(folder / "cupy")} | case.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def wait(self):
        """The outcome, once the case has ended or its limit has passed."""
        try:
            status = self.process.wait(max(self.deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            self.ask_why()
            self.kill()
            return self.outcome(FAILED, f"it passed its limit of {self.case.limit:g} s")
        if status:
            return self.outcome(FAILED, f"signal {-status}" if status < 0 else f"status {status}")
        if self.case.python and self.machine.strict:
            return self.outcome(REHEARSED, "on the CPU")
        return self.outcome(PASSED, "on the test device" if self.machine.strict else "")

    def ask_why(self):
        """Adds to the output what each worker is waiting for."""
        if (self.folder / RUN_DIR).exists():
            words = [COORD, "why", "--run-dir", self.folder / RUN_DIR]
            with open(self.folder / "output", "ab") as output:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    subprocess.run(words, stdout=output, stderr=output, timeout=5)

    def kill(self):
        if self.process.poll() is None:
            for pid in family(self.process.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):  # a driver can hold a process
                self.process.wait(3)

    def outcome(self, verdict, reason):
        output = (self.folder / "output").read_text(errors="replace")
        return Outcome(verdict, reason, time.monotonic() - self.began, output)
