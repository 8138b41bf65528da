"""A full GPU loses no value, and memory that has been lent returns to the driver."""

import contextlib
import time

import coord
import torch
from rig import DEVICE, LARGE, ON_GPU, case, counting, rank, together
from tensors import pattern, receiver, same, sender, synchronize

RETURNS_WITHIN = 15  # seconds


def free_bytes():
    return torch.cuda.mem_get_info()[0] if ON_GPU else 0


def allocate(size):
    return torch.empty(size, dtype=torch.uint8, device=DEVICE)


def fill():
    """Takes all but some MiB of the GPU, in blocks that are each too small for the value."""
    torch.cuda.empty_cache()
    ballast = []
    for size in (LARGE // 2, 16 << 20) if ON_GPU else ():
        with contextlib.suppress(torch.OutOfMemoryError):
            while True:
                ballast.append(allocate(size))
    assert free_bytes() < LARGE // 4, f"{free_bytes()} bytes are still free"
    return ballast


def arrives_on(device, crowd):
    """Rank 1 crowds the GPU, and then receives from a queue and by a call."""
    queue, arrived = coord.queue("items", capacity=1), []

    def keep(x, caller=None):
        arrived.append((str(x.device), x.cpu()))

    coord.handle("keep", keep)
    coord.handle("warm", lambda x, caller: None)
    together()
    if rank() == 0:
        coord.call("w/1", "warm", pattern(0))
        first, second = pattern(1, LARGE), pattern(2, LARGE)
        synchronize()
        torch.cuda.empty_cache()
    together()
    ballast = crowd() if rank() == 1 else None
    together()
    queue.put(first) if rank() == 0 else keep(queue.get())
    together()
    if rank() == 0:
        coord.call("w/1", "keep", second)
    together()
    del ballast
    if rank() == 1:
        assert [place for place, _ in arrived] == [device] * 2, [place for place, _ in arrived]
        for seed, (_, x) in enumerate(arrived, 1):
            same(x, pattern(seed, LARGE, "cpu"))
        torch.cuda.empty_cache()
        queue.put(pattern(3))  # with room again, values arrive on the GPU again
        same(queue.get(), pattern(3))
    together()


@case(alone=True)
def a_cache_full_of_freed_blocks_makes_room():
    arrives_on(DEVICE, lambda: fill().clear())


@case(alone=True)
def on_a_full_gpu_a_value_arrives_in_host_memory():
    arrives_on("cpu", fill)


@case(alone=True)
def a_value_needs_room_only_once():
    def leave_room():
        torch.cuda.empty_cache()
        room = allocate(LARGE * 3 // 2)
        ballast = fill()
        del room
        torch.cuda.empty_cache()
        assert not ON_GPU or LARGE < free_bytes() < 2 * LARGE, f"{free_bytes()} bytes are free"
        return ballast

    arrives_on(DEVICE, leave_room)


@case(alone=True)
def memory_that_was_sent_in_place_returns_to_the_driver():
    def check(x, caller):
        same(x, pattern(1, 4 * len(x)))

    def send(size):
        with counting(sender(0, size), receiver(size)):
            if rank() == 0:
                coord.call("w/1", "check", pattern(1, size))
        synchronize()
        torch.cuda.empty_cache()
        together()

    coord.handle("check", check)
    send(LARGE // 8)  # so that all that is loaded on first use is there
    before = free_bytes()
    send(4 * LARGE)
    deadline = time.monotonic() + RETURNS_WITHIN
    while rank() == 0 and (missing := before - free_bytes()) > LARGE:
        assert time.monotonic() < deadline, f"{missing} bytes have not returned"
        coord.sleep(0.1)  # the driver has no event for this
    together()
