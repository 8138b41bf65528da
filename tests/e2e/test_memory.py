"""The memory of a worker that forks, as its limit and `coord top` count it."""

import json
import sys

FORKS = """
    import os, sys, time
    kept = bytearray(b"x" * (60 << 20))
    for _ in range(3):
        if not os.fork():
            if sys.argv[1] == "write":
                kept[::4096] = bytes(len(kept[::4096]))
            time.sleep(600)
    print("forked")
    time.sleep(600)
"""


def script(coord, deed):
    cmd = f'{{ "{sys.executable}", "{coord.write(FORKS, "forks.py")}", "{deed}" }}'
    return f'return coord.experiment {{ groups = {{ g = {{ memory = "150M", cmd = {cmd} }} }} }}'


def test_pages_that_are_shared_since_a_fork_count_once(coord):
    run = coord.start(script(coord, "read"))
    run.expect("forked")
    snapshot = json.loads(coord.command("top", "--json", "--run-dir", run.run_dir).stdout)
    (worker,) = snapshot["workers"]
    assert worker["state"] == "running" and 60 << 20 <= worker["memory"] < 100 << 20


def test_pages_that_each_has_written_count_for_each(coord):
    assert (
        "passed its memory limit of 150.0 MiB" in coord.run(script(coord, "write"), status=1).stderr
    )
