"""Starts the cases in their order, side by side unless one must be alone, until time is up."""

import queue
import tempfile
import threading
import time
from pathlib import Path

from .attempt import NOT_RUN, SKIPPED, Attempt, Outcome


def run_all(cases, machine, jobs, deadline, record):
    """Calls `record(case, outcome)` for each case that it skips or starts."""
    waiting, running, ended = [], {}, queue.SimpleQueue()
    for case in cases:
        if reason := machine.obstacle(case):
            record(case, Outcome(SKIPPED, reason))
        else:
            waiting.append(case)

    def has_room(case):
        exclusive = case.alone or any(each.case.alone for each in running)
        return len(running) < (1 if exclusive else jobs)

    def watch(attempt):
        ended.put((attempt, attempt.wait()))

    with tempfile.TemporaryDirectory(prefix="gpu-", ignore_cleanup_errors=True) as scratch:
        try:
            while (waiting or running) and time.monotonic() < deadline:
                while waiting and has_room(waiting[0]):
                    folder = Path(tempfile.mkdtemp(prefix="", dir=scratch))
                    attempt = Attempt(waiting.pop(0), machine, folder)
                    running[attempt] = threading.Thread(target=watch, args=[attempt], daemon=True)
                    running[attempt].start()
                try:
                    attempt, outcome = ended.get(timeout=max(deadline - time.monotonic(), 0))
                except queue.Empty:
                    break
                del running[attempt]
                record(attempt.case, outcome)
        finally:
            for attempt in running:
                attempt.kill()
            for attempt, watcher in running.items():
                watcher.join(1)
                record(attempt.case, attempt.outcome(NOT_RUN, "the run ended before it did"))
