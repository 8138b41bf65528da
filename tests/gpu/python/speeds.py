"""The benchmarks from Python. Each row is measured in turn with what it is compared with.

Rank 0 sends and reports. A time ends when the receiver's GPU has finished.
"""

import statistics
import time

import coord
import torch
from rig import LARGE, ON_GPU, case, counters, expect, rank, together
from tensors import blank, pattern, same, synchronize
from torch_queue import receiving_process

WARM_UPS, ROUNDS = 2, 11 if ON_GPU else 1
TENSORS = 1000 if ON_GPU else 100  # on the CPU, PyTorch opens a file for each
MEBIBYTES = f"{LARGE >> 20} MiB"


def timed(work):
    def measure():
        synchronize()
        start = time.monotonic()
        work()
        synchronize()
        return time.monotonic() - start

    return measure


def row(title, measure, peer, measure_peer, target):
    times = [(measure(), measure_peer()) for _ in range(WARM_UPS + ROUNDS)][WARM_UPS:]
    own, other = map(statistics.median, zip(*times, strict=True))
    share = other / own
    print(
        f"{title:32} {own * 1e3:9.3f} ms, {peer} {other * 1e3:9.3f} ms: {share:4.0%} of its rate, "
        f"target {target:.0%}: {'met' if share >= target else 'MISSED'}"
    )


def send_and_recv(x, copy):
    """The processes share a clock, so the receiver says when it had the tensor."""
    team, ends = coord.team(), coord.queue("ends", capacity=1)

    def measure():
        together()
        start = time.monotonic()
        team.send(1, x)
        return ends.get() - start

    if rank() == 0:
        return row(f"{MEBIBYTES} by send and recv", measure, "copy_", copy, 0.9)
    for _ in range(WARM_UPS + ROUNDS):
        posted = team.recv(0, x, wait=False)
        together()
        posted.wait()
        synchronize()
        ends.put(time.monotonic())
    same(x, pattern(0, LARGE))


def model_of(whole):
    parts = whole.tensor_split(TENSORS)
    return {f"layer{index}.weight": part.clone() for index, part in enumerate(parts)}


def answer(x, buffer):
    last = None

    def take(value, caller):
        nonlocal last
        last = value
        synchronize()

    def fetch(args, caller):
        take(buffer.get(0, into=x)[0], caller)

    def check(seed, caller):
        whole = pattern(seed, LARGE)
        same(last, model_of(whole) if isinstance(last, dict) else whole)

    for handler in take, fetch, check:
        coord.handle(handler.__name__, handler)
    together()
    coord.serve()


@case(kind="bench", alone=True, limit=100)
def against_pytorch():
    x, y, buffer = pattern(rank(), LARGE), blank(LARGE), coord.buffer("weights", slots=1)
    copy = timed(lambda: y.copy_(x))
    send_and_recv(x, copy)
    if rank() == 1:
        return answer(x, buffer)
    together()

    x.copy_(pattern(2, LARGE))
    row(f"{MEBIBYTES} by a call", timed(lambda: coord.call("w/1", "take", x)), "copy_", copy, 0.9)
    coord.call("w/1", "check", 2)

    model = model_of(pattern(3, LARGE))
    with receiving_process() as by_queue:
        by_call, peer = (
            timed(lambda: coord.call("w/1", "take", model)),
            timed(lambda: by_queue(model)),
        )
        row(f"a state_dict of {TENSORS:,} tensors", by_call, "torch.multiprocessing", peer, 3)
    coord.call("w/1", "check", 3)
    stats = counters()
    expect(stats["sent_staged"] == stats["fallbacks"] == 0, f"not all went by CUDA IPC: {stats}")

    def publish():
        buffer.put(0, x)
        coord.call("w/1", "fetch")

    def through_pinned():
        pinned.copy_(x, non_blocking=True)
        y.copy_(pinned, non_blocking=True)

    pinned = torch.empty(len(x), pin_memory=ON_GPU)
    x.copy_(pattern(4, LARGE))
    row(
        f"{MEBIBYTES} through a buffer",
        timed(publish),
        "pinned copies",
        timed(through_pinned),
        0.85,
    )
    coord.call("w/1", "check", 4)
    coord.run.stop("w/1")
