"""coord's side of the Python benchmarks, as a worker: `python_worker.py WORK ROUNDS BYTES`."""

import os
import signal
import sys
import time

import coord
from timing import measure, report


def barrier(rounds, size):
    shared = coord.barrier("all")
    measure(shared.wait, rounds, coord.self().rank == 0)
    assert shared.wait() == rounds + 2 * (rounds // 4 + 1) + 1


def call(rounds, size):
    payload = bytes(size)

    def round_():
        assert coord.call("w/1", "echo", payload) == payload

    if coord.self().rank == 0:
        measure(round_, rounds, True)
        coord.call("w/1", "leave")
    else:
        coord.handle("echo", lambda args, caller: args)
        coord.handle("leave", lambda args, caller: coord.spawn(coord.run.stop, "w/1") and None)
        coord.serve()


def store(rounds, size):
    measure(lambda: coord.store.add("key", 1), rounds, True)
    assert coord.store.get("key") > rounds


def death(rounds, size):
    """The last rank kills itself while the others wait, at a time that they know."""
    me, barrier = coord.self(), coord.barrier("all")
    barrier.wait()
    if me.rank == me.size - 1:
        time.sleep(0.2)
        coord.store.put("killed at", time.monotonic())
        os.kill(os.getpid(), signal.SIGKILL)
    try:
        barrier.wait()
    except coord.PeerLost:
        report(time.monotonic() - coord.store.get("killed at"))
        time.sleep(0.2)  # its exit would take the core from those who have yet to hear


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]), int(sys.argv[3]))
