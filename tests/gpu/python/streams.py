"""coord's work is ordered on PyTorch's current stream, with work still pending there."""

import coord
import torch
from rig import ON_GPU, case, rank, together
from tensors import blank, copy_late, pattern, same, side_stream, synchronize

SEEDS = 10, 20  # the first use of anything may wait for the whole GPU, and so hide a fault


def late(seed):
    """A tensor that does not have its elements yet."""
    return copy_late(blank(), pattern(seed))


@case()
def what_is_sent_waits_for_pending_writes():
    team, queue = coord.team(), coord.queue("items", capacity=1)
    gossip = coord.gossip("mixing", mode="sync")
    coord.handle("echo", lambda x, caller: x)
    together()
    with side_stream():
        for seed in SEEDS:
            if rank() == 0:
                same(coord.call("w/1", "echo", late(seed)), pattern(seed))
                same(
                    coord.call("w/1", "echo", late(seed + 1), wait=False).wait(), pattern(seed + 1)
                )
                queue.put(late(seed + 2))
                team.send(1, late(seed + 3))
            else:
                same(queue.get(), pattern(seed + 2))
                team.recv(0, x := blank())
                same(x, pattern(seed + 3))
            team.broadcast(x := late(seed + 4 + rank()))
            same(x, pattern(seed + 4))
            team.allreduce(x := late(seed + 2 * rank()), "mean")
            same(x, pattern(seed + 1))
            gossip.mix(x := late(seed + 4 * rank()))
            same(x, pattern(seed + 2))
    together()


@case()
def what_is_received_waits_for_pending_reads():
    team, buffer = coord.team(), coord.buffer("weights", slots=1)
    ways = [
        (lambda x: buffer.put(0, x), lambda x: buffer.get(0, into=x), True),
        (lambda x: team.send(1, x), lambda x: team.recv(0, x), False),
        (team.broadcast, team.broadcast, False),
    ]
    with side_stream():
        for seed in SEEDS:
            for give, take, gives_first in ways:
                x = pattern(seed + rank())
                if rank() == 0 and gives_first:
                    give(x)
                together()
                if rank() == 0 and not gives_first:
                    give(x)
                elif rank() == 1:
                    earlier = copy_late(blank(), x)
                    take(x)
                    same(x, pattern(seed))
                    same(earlier, pattern(seed + 1))
                together()


@case()
def record_stream_protects_a_received_tensor():
    """Its memory is not given to later values while a side stream has yet to read it."""
    coord.handle("make", lambda seed, caller: pattern(seed))
    together()
    for seed in SEEDS if rank() == 0 else ():
        result, x = blank(), coord.call("w/1", "make", seed)
        with side_stream():
            copy_late(result, x, seconds=0.5)
            if ON_GPU:
                x.record_stream(torch.cuda.current_stream())
        del x
        later = [coord.call("w/1", "make", seed + step) for step in range(1, 5)]
        synchronize()
        same(result, pattern(seed))
        for step, each in enumerate(later, 1):
            same(each, pattern(seed + step))
    together()
