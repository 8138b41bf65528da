"""PyTorch's tensors as the arguments and replies of calls."""

import coord
import torch
from rig import DEVICE, ON_GPU, SIZE, case, counting, rank, together
from tensors import blank, model, pattern, receiver, same, segment_of, sender


def keep_and_check(send, copied):
    """The receiver's tensor stays right after the sender has overwritten its own."""
    kept = []
    coord.handle("keep", lambda x, caller: kept.append(x))
    base = blank(3 * SIZE)
    x = base[1001 : 1001 + SIZE // 4]  # inside a larger allocation
    for seed in range(3):  # later rounds find the memory already mapped
        x.copy_(pattern(seed))
        with counting(sender(copied), receiver()):
            if rank() == 0:
                send(x)
                x.zero_()
    if rank() == 1:
        assert len(kept) == 3
        for seed, each in enumerate(kept):
            same(each, pattern(seed))
            assert not ON_GPU or segment_of(each)
    return x


@case()
def a_blocking_call_copies_once():
    keep_and_check(lambda x: coord.call("w/1", "keep", x), copied=0)


@case()
def a_call_that_does_not_wait_takes_a_snapshot():
    def send(x):
        future = coord.call("w/1", "keep", x, wait=False)
        x.zero_()
        future.wait()

    keep_and_check(send, copied=SIZE)


@case(env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
def expandable_segments_go_by_ipc():
    x = keep_and_check(lambda x: coord.call("w/1", "keep", x), copied=SIZE)
    assert not ON_GPU or segment_of(x)["is_expandable"]
    team, x = coord.team(), pattern(rank())
    with counting(sender(SIZE), receiver()):
        team.broadcast(x)
    same(x, pattern(0))
    team.allreduce(x)
    same(x, 2 * pattern(0))


@case()
def replies_models_and_empty_tensors_arrive():
    coord.handle("make", lambda seed, caller: pattern(seed))
    coord.handle("echo", lambda value, caller: value)
    with counting(receiver(), sender(SIZE)):
        if rank() == 0:
            same(coord.call("w/1", "make", 5), pattern(5))
    if rank() == 0:
        empty = torch.empty(0, 3, device=DEVICE)
        small = pattern(1, 400)
        for value in model(3), small, empty, {"empty": empty, "full": pattern(2)}:
            same(coord.call("w/1", "echo", value), value)
        futures = [coord.call("w/1", "echo", pattern(seed), wait=False) for seed in range(8)]
        for seed, future in enumerate(futures):
            same(future.wait(), pattern(seed))
    together()


@case()
def memory_that_is_freed_and_allocated_again_is_not_read_stale():
    """The driver gives the same address to a new allocation, which needs a new mapping."""
    coord.handle("check", lambda args, caller: same(args["x"], pattern(args["seed"])))
    for seed in range(6):
        with counting(sender(0), receiver()):
            if rank() == 0:
                coord.call("w/1", "check", {"x": pattern(seed), "seed": seed})
                torch.cuda.empty_cache()
