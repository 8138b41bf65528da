"""What an operation costs in system calls and allocations, which no machine or load changes."""

import collections
import os
import re
import shutil
import statistics

import pytest
from harness import Coord, program
from stuck import experiment

pytestmark = pytest.mark.skipif(not shutil.which("strace"), reason="strace is needed")

# How many of these there are depends on how long the others take.
WAITING = re.compile(
    r'sched_yield|epoll_p?wait|timerfd_settime|read\(|recvmsg|sendto\(\d+, "w", 1,'
)

# What goes on beside the work: its own barriers, and the review of a long wait.
SLACK = 0.25
BATCH = 50

# The work, the rank that does it, and its allocations.
ROUND_TRIPS = [
    ("barrier", 0, 0),
    ("call", 0, 1),
    ("call", 1, 3),
    ("batch", 0, 0),
    ("batch", 1, 0),
    ("flag", 0, 2),
    ("counter", 0, 0),
    ("store", 0, 3),
]


def system_calls(path):
    """For each stretch between two marks, its work and the lines of strace."""
    for work, lines in re.findall(
        r'^write\(-1, "(?!end)(.*?)".*\n((?:.*\n)*?)write\(-1, "end"', path.read_text(), re.M
    ):
        yield work, lines.splitlines()


def measured(folder, transport):
    """By work and rank, the costs of a round: the median, if there are several stretches."""
    coord, fifos = Coord(folder), [folder / "to0", folder / "to1"]
    for fifo in fifos:
        os.mkfifo(fifo)
    worker = f"{program('counts')} {fifos[0]} {fifos[1]} {transport}"
    traced = f"exec strace -o {folder}/calls.$$ {worker}"
    script = experiment(f'w = {{ count = 2, cmd = {{ "sh", "-c", "echo pid $$; {traced}" }} }}')
    try:
        run = coord.run(script, "--transport", transport)
    finally:
        coord.close()
    costs = collections.defaultdict(lambda: collections.defaultdict(list))
    for rank in 0, 1:
        log = run.log(f"w/{rank}")
        printed = re.findall(r"(\d+) rounds, (\d+) allocations, (\d+) operations", log)
        stretches = system_calls(folder / f"calls.{re.search(r'pid (.*)', log)[1]}")
        for (work, lines), (rounds, *counts) in zip(stretches, printed, strict=True):
            working = [line for line in lines if not WAITING.match(line)]
            totals = dict(zip(["allocations", "operations"], map(int, counts), strict=True))
            for kind, total in (totals | {"all": len(lines), "working": len(working)}).items():
                costs[work, rank][kind].append(total / int(rounds))
    return {
        key: {kind: statistics.median(each) for kind, each in kinds.items()}
        for key, kinds in costs.items()
    }


@pytest.fixture(scope="module")
def costs(tmp_path_factory):
    return {way: measured(tmp_path_factory.mktemp(way), way) for way in ("auto", "tls")}


@pytest.mark.parametrize("transport", ["auto", "tls"])
@pytest.mark.parametrize(("work", "rank", "allocations"), ROUND_TRIPS)
def test_a_round_trip_costs_no_more_than_it_did(costs, transport, work, rank, allocations):
    """Over TLS it is one write and one read, and over shared memory nothing but its waiting.

    A round of `batch` is fifty calls with `more`.
    """
    cost = costs[transport][work, rank]
    assert cost["allocations"] <= allocations + SLACK
    assert cost["working"] <= (2 if transport == "tls" else 0) + SLACK


@pytest.mark.parametrize(("work", "rank"), [("send", 0), ("recv", 1)])
def test_a_small_transfer_that_need_not_wait_costs_nothing(costs, work, rank):
    """Of a whole batch, only the first may have to wake the other."""
    cost = costs["auto"][work, rank]
    assert cost["allocations"] == cost["operations"] == 0
    assert cost["all"] <= 1 / BATCH


def test_the_counters_see_what_they_count(costs):
    cost = costs["tls"]["call", 0]
    assert min(cost["allocations"], cost["operations"], cost["working"]) >= 1
