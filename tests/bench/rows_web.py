"""`coord web`, watched in Chromium on the same cores: 1,000 real workers, and a million points."""

import contextlib
import signal
import subprocess
import sys
import tempfile
import time

from contenders import BIN, HERE, Missing, Row

sys.path.append(str(HERE.parent))
from browser import CHROMIUM, Browser  # noqa: E402

SAMPLES, WINDOW = 5, 15

# One long run gives several figures for every row here.
taken = {}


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


def time_to_open(browser, folder):
    with opened(browser, folder) as (_, seconds):
        return seconds


def round_time(run):
    while True:  # past the rounds that have piled up
        before = time.monotonic()
        assert run.stdout.readline()
        if (start := time.monotonic()) - before > 0.1:
            break
    rounds = 0
    while time.monotonic() - start < WINDOW:
        assert run.stdout.readline()
        rounds += 1
    return (time.monotonic() - start) / rounds


def measure_all():
    if not CHROMIUM:
        raise Missing("Chromium is not installed")
    figures = {"watched": [], "unwatched": []}
    with tempfile.TemporaryDirectory() as folder, Browser() as browser:
        with started("run", HERE / "experiments" / "watched.lua", "--run-dir", folder) as run:
            assert run.stdout.readline()
            with opened(browser, folder) as (tab, _):
                for kind in ["unwatched", "watched"] * SAMPLES:
                    tab.hide(kind == "unwatched")
                    figures[kind].append(round_time(run))
        figures["open"] = [time_to_open(browser, folder) for _ in range(SAMPLES)]
    return figures


def contender(kind):
    def measure():
        if not taken.get(kind):
            taken.update(measure_all())
        return {"value": taken[kind].pop(0)}

    return measure


ROWS = [
    Row(
        "web-open",
        "start `coord web` and draw its page: 1,000 workers, a million metric points",
        {"coord": contender("open")},
        bound=2,
    ),
    Row(
        "web-watching",
        "a round of those workers, while Chromium watches on the same cores",
        {"coord": contender("watched"), "unwatched": contender("unwatched")},
        {"unwatched": 1.02},
    ),
]
