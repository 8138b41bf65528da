"""Time lost to a failure: an elastic team beside torchft, and beside restarts from a checkpoint."""

import functools
import itertools
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from random import Random
from statistics import median

from contenders import Row
from runs import Runs
from training import RANKS, coord_exec, strike, torchft, torchrun, training

PERIOD, TIMEOUT, TURNS = 10, 0.25, 3
# The interval that loses least, by Young's formula, if a checkpoint takes about as long as a step.
CHECKPOINT_EVERY = 25

COORD = coord_exec(["--elastic"], "coord")
WARM = coord_exec(["--warm"], "ddp", checkpoint_every=CHECKPOINT_EVERY)
TORCHRUN = torchrun(checkpoint_every=CHECKPOINT_EVERY)
TORCHFT = torchft()
TUNED = torchft(
    ["--heartbeat_timeout_ms", 100, "--quorum_tick_ms", 10],
    {"RUST_LOG": "error"},
    timeout=TIMEOUT,
    heartbeat_interval=0.02,
)


def step(launcher):
    def measure():
        with training(launcher) as job:
            return {"value": job.step_time(2)}

    return measure


def under_kills(launcher, seed):
    with training(launcher) as job:
        if launcher is WARM:  # its first interpreters get as long to start as the later ones do
            time.sleep(PERIOD - 1)
        kills, end = job.kill_each_rank(PERIOD, Random(seed))
        gaps = [job.gap_after(*kill) for kill in kills]
    start = kills[0][0]
    steps, samples = job.useful_work(start, end)
    healings = [job.since(0, victim)[-1].healing for _, victim in kills]
    return {
        "gap": median(gaps),
        "healing": median(healings) if all(healings) else None,
        "steps": steps * 60 / (end - start),
        "samples": samples * 60 / (end - start),
    }


def under_freezes(launcher, seed, count=RANKS):
    random, gaps = Random(seed), []
    with training(launcher) as job:
        allowed = TIMEOUT + 2 * job.step_time(1)
        for victim in random.sample(range(RANKS), count):
            pid = job.all_train(time.monotonic(), steps=10)[victim]
            try:
                gaps.append(job.gap_after(strike(pid, signal.SIGSTOP, random), victim))
            finally:
                os.kill(pid, signal.SIGCONT)
    return {"gap": median(gaps), "allowed": allowed}


@functools.cache
def frozen_torchft():
    """It waits out a timeout of up to a minute, idle, so its turns are taken all at once."""
    with ThreadPoolExecutor(TURNS) as threads:
        turns = threads.map(lambda seed: under_freezes(TORCHFT, seed, 1), range(TURNS))
        return {"value": median(turn["gap"] for turn in turns)}


def seeded(measure, launcher):
    """In each turn, every contender has the same seed."""
    seeds = itertools.count()
    return Runs(lambda: measure(launcher, next(seeds)))


KILLED = {
    "coord": seeded(under_kills, COORD),
    "torchft": seeded(under_kills, TORCHFT),
    "torchft, tuned": seeded(under_kills, TUNED),
    "torchrun, from a checkpoint": seeded(under_kills, TORCHRUN),
    "`coord exec --warm`, from a checkpoint": seeded(under_kills, WARM),
}
FROZEN = seeded(under_freezes, coord_exec(["--elastic"], "coord", step_timeout=TIMEOUT))


def killed(figure, *names):
    return {name: KILLED[name].figure(figure) for name in names or KILLED}


ROWS = [
    Row(
        "elastic-steps",
        f"useful steps, with a kill every {PERIOD} s",
        killed("steps"),
        unit="/min",
        turns=TURNS,
    ),
    Row(
        "elastic-samples", "the samples in those steps", killed("samples"), unit="/min", turns=TURNS
    ),
    Row(
        "elastic-kill",
        "survivors' gap between steps after SIGKILL",
        killed("gap", "coord", "torchft", "torchft, tuned"),
        {"torchft, tuned": 0.5},
        turns=TURNS,
    ),
    Row(
        "elastic-freeze",
        "survivors' gap after SIGSTOP",
        {
            "coord": FROZEN.figure("gap"),
            "torchft": frozen_torchft,
            "torchft, tuned": seeded(under_freezes, TUNED).figure("gap"),
            "`step_timeout` and two steps": FROZEN.figure("allowed"),
        },
        {"`step_timeout` and two steps": 1},
        turns=TURNS,
    ),
    Row(
        "elastic-heal",
        "a replacement is healed, after its imports",
        killed("healing", "coord", "torchft, tuned"),
        {"torchft, tuned": 0.5},
        turns=TURNS,
    ),
    Row(
        "elastic-step",
        "an elastic step with no failure",
        {
            "coord": step(COORD),
            "DDP": step(torchrun()),
            "torchft": step(TORCHFT),
            "torchft, tuned": step(TUNED),
            'coord with `backend="gloo"`': step(coord_exec(["--elastic"], "coord", backend="gloo")),
        },
        {"DDP": 0.8},
        turns=TURNS,
    ),
]
