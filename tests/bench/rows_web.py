"""`coord web`, watched in Chromium on the same cores: 1,000 real workers, and a million points."""

import contextlib
import functools
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time

from contenders import BIN, HERE, Missing, Row
from runs import Runs

sys.path.append(str(HERE.parent))
from browser import CHROMIUM, Browser  # noqa: E402

SCRIPT = HERE / "experiments" / "watched.lua"
SETTLING, WINDOW = 10, 15


@contextlib.contextmanager
def started(*words):
    options = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen([BIN / "coord", *words], text=True, **options) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)


@contextlib.contextmanager
def opened(browser, folder):
    """Gives the page, and the time from starting `coord web` until its plots had been painted."""
    tab = browser.tab()
    start = time.monotonic()
    with started("web", "--run-dir", folder) as web:
        tab.open(web.stdout.readline().strip())
        tab.value("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        seconds = time.monotonic() - start
        assert len(tab.each(".mosaic a")) == 1000 and len(tab.each(".chart canvas")) >= 4
        assert tab.value("total(page.run.plots, 'values')") >= 1_000_000
        yield tab, seconds
        tab.close()


@functools.cache
def points():
    """A run directory with a million points."""
    folder = tempfile.TemporaryDirectory()
    with started("run", SCRIPT, "--run-dir", folder.name) as run:
        assert run.stdout.readline()
    return folder


def time_for_each_point(folder):
    with open(f"{folder}/metrics.jsonl", "rb") as metrics:
        metrics.seek(0, os.SEEK_END)
        start = time.monotonic()
        time.sleep(WINDOW)
        return (time.monotonic() - start) / metrics.read().count(b"\n")


def measure_all(watched_first):
    """Resumes that run, so that it has its points from the start."""
    if not CHROMIUM:
        raise Missing("Chromium is not installed")
    figures = {}
    with tempfile.TemporaryDirectory() as folder, Browser() as browser:
        shutil.copytree(points().name, folder, dirs_exist_ok=True)
        with opened(browser, folder) as (_, figures["ended"]):
            pass
        with started("run", SCRIPT, "points=0", "--run-dir", folder, "--resume") as run:
            assert run.stdout.readline()
            with opened(browser, folder) as (tab, figures["live"]):
                tab.hide(True)
                run.send_signal(signal.SIGUSR1)
                time.sleep(SETTLING)
                for watched in (watched_first, not watched_first):
                    tab.hide(not watched)
                    figures["watched" if watched else "unwatched"] = time_for_each_point(folder)
    return figures


RUNS = Runs(lambda: measure_all(watched_first=len(RUNS.taken) % 2 == 1))
OPENING = "start `coord web` and draw its page: 1,000 workers and a million metric points"
ROWS = [
    Row("web-open", f"{OPENING}, ended", {"coord": RUNS.figure("ended")}, bound=2),
    Row("web-open-live", "the same, live", {"coord": RUNS.figure("live")}, bound=2),
    Row(
        "web-watching",
        "a piece of those workers' work, while Chromium watches on the same cores",
        {"coord": RUNS.figure("watched"), "unwatched": RUNS.figure("unwatched")},
        {"unwatched": 1.02},
    ),
]
