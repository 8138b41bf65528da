"""Timing for the programs in Python, as measure.c does it for those in C."""

import json
import time


def report(value, **more):
    print("measured", json.dumps({"value": value} | more), flush=True)


def measure(round_, rounds, reports):
    """A warm-up, then `rounds` timed together for the mean, then some timed one by one."""
    side, each = rounds // 4 + 1, []
    for _ in range(side):
        round_()
    start = time.monotonic()
    for _ in range(rounds):
        round_()
    mean = (time.monotonic() - start) / rounds
    for _ in range(side):
        start = time.monotonic()
        round_()
        each.append(time.monotonic() - start)
    if reports:
        report(mean, **({"p99": sorted(each)[side * 99 // 100]} if side >= 100 else {}))
