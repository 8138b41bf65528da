"""The `multiprocessing` manager's side of the benchmarks: `manager.py WORK WORKERS ROUNDS [BYTES]`.

Every proxy is made once and kept, which is the manager's best case.
"""

import multiprocessing
import sys

import numpy
from timing import measure


def barrier(manager, workers, rounds, size):
    shared = manager.Barrier(workers)
    return lambda rank: measure(shared.wait, rounds, rank == 0)


def call(manager, workers, rounds, size):
    """One request to the manager's process, and its answer."""
    payload = bytes(size)
    shared = manager.list([payload])

    def round_():
        assert shared[0] == payload

    return lambda rank: measure(round_, rounds, rank == 0)


def gossip(manager, workers, rounds, size):
    """GALA on a ring with no staleness: an outbox and a row of each flag matrix for a sender."""
    outboxes = manager.list([None] * workers)
    written = [manager.list([False] * workers) for _ in range(workers)]
    read = [manager.list([True] * workers) for _ in range(workers)]

    def learn(rank):
        weights = numpy.full(size // 4, rank + 1, numpy.float32)
        to, source = (rank + 1) % workers, (rank - 1) % workers

        def round_():
            pending, merged = True, False
            while pending or not merged:
                if pending and read[rank][to]:
                    read[rank][to] = False
                    outboxes[rank] = weights
                    written[rank][to] = True
                    pending = False
                if not merged and written[source][rank]:
                    written[source][rank] = False
                    numpy.add(weights, outboxes[source], out=weights)
                    numpy.multiply(weights, 0.5, out=weights)
                    read[source][rank] = True
                    merged = True

        measure(round_, rounds, rank == 0)
        assert 1 < weights[0] < workers and weights[-1] == weights[0]

    return learn


def main(work, workers, rounds, size=64):
    context = multiprocessing.get_context("fork")
    with context.Manager() as manager:
        body = globals()[work](manager, int(workers), int(rounds), int(size))
        processes = [context.Process(target=body, args=(rank,)) for rank in range(int(workers))]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
    return any(process.exitcode for process in processes)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
