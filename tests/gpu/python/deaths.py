"""Senders are killed in the middle of large transfers. What arrives is whole, or the wait raises.

Rank 0 receives from each of the others in turn. Rank 1 sends as fast as it can. Rank 2 always has
work pending, so that it dies with an event that its receiver waits for and that never comes.
"""

import itertools
import threading

import coord
from rig import LARGE, case, rank, together
from tensors import blank, copy_late, pattern, same, synchronize

BEFORE_THE_KILL = 3
SENDERS = 1, 2


def values():
    """The sender's one tensor, filled anew each time."""
    x = blank(LARGE)
    for seed in itertools.count():
        source = pattern(seed, LARGE)
        yield copy_late(x, source) if rank() == 2 else x.copy_(source)


def kill_soon(sender):
    """The next transfer is under way by then."""
    delay = 0.05 if sender == 2 else 0.001
    threading.Timer(delay, coord.run.signal, (f"w/{sender}", "KILL")).start()


def check(arrived):
    assert len(arrived) >= BEFORE_THE_KILL, f"only {len(arrived)} values arrived"
    synchronize()
    for seed, x in enumerate(arrived):
        same(x, pattern(seed, LARGE))
    queue = coord.queue("still works", capacity=1)
    queue.put(pattern(7))
    same(queue.get(), pattern(7))


def take_until_lost(take):
    for sender in SENDERS:
        arrived = []
        coord.store.put(f"go {sender}", True)
        try:
            while True:
                arrived.append(take(sender))
                if len(arrived) == BEFORE_THE_KILL:
                    kill_soon(sender)
        except coord.PeerLost:
            check(arrived)


@case(workers=3, killed=True)
def a_caller_is_killed():
    arrived = {f"w/{sender}": [] for sender in SENDERS}

    def keep(args, caller):
        own = arrived[f"w/{args['rank']}"]
        own.append(args["x"])
        if len(own) == BEFORE_THE_KILL:
            kill_soon(args["rank"])

    coord.handle("keep", keep)
    together()
    if rank():
        coord.store.wait(f"go {rank()}")
        for x in values():
            coord.call("w/0", "keep", {"rank": rank(), "x": x})
    for sender in SENDERS:
        coord.store.put(f"go {sender}", True)
        coord.run.wait(f"w/{sender}")
        check(arrived[f"w/{sender}"])


@case(workers=3, killed=True)
def a_replier_is_killed():
    replies = values()
    coord.handle("next", lambda args, caller: next(replies))
    together()
    if rank():
        coord.serve()
    else:
        take_until_lost(lambda sender: coord.call(f"w/{sender}", "next"))


@case(workers=3, killed=True)
def a_team_member_is_killed():
    team = coord.team()

    def take(sender):
        team.recv(sender, x := blank(LARGE))
        return x

    together()
    if rank():
        coord.store.wait(f"go {rank()}")
        for x in values():
            team.send(0, x)
    take_until_lost(take)
