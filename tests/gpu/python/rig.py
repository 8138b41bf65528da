"""What the Python cases share. It does not import PyTorch, which would change what they receive.

A case runs on the GPU, or as a rehearsal on the CPU, where it leaves out what only CUDA has.
"""

import contextlib
import functools
import os
import subprocess
import sys
import traceback

import coord

DEVICE = os.environ["COORD_CASE_DEVICE"]
ON_GPU = DEVICE != "cpu"
SIZE = 16 << 20  # bytes: enough to be sent in place, and to pass by the pinned buffers
LARGE = 256 << 20 if ON_GPU else SIZE
SOME = range(1, 1 << 62)
PATHS = [f"{way}_{path}" for way in ("sent", "received") for path in ("ipc", "peer", "staged")]
BY_IPC = {"sent_staged": 0, "received_staged": 0, "fallbacks": 0}

unmet = []


def case(**options):
    """Marks a case. The runner reads the options from the source, so they must be literals.

    They are the fields of its `Case`, and these:
      workers  how many run it, in the group `w`; by default 2. With 0 it is a plain program.
      killed   rank 0 kills all the other workers
    """
    return lambda function: function


def rank():
    return coord.self().rank


@functools.cache
def _barrier():
    return coord.barrier("together")


def together():
    """Waits for the other workers, and answers their calls meanwhile."""
    _barrier().wait()


def expect(holds, problem):
    """Fails the case, but only at its end, so that one run shows all that is wrong."""
    if not holds:
        unmet.append(problem)
        frames = [each for each in traceback.extract_stack() if "contextlib" not in each.filename]
        places = [f"{os.path.basename(each.filename)}:{each.lineno}" for each in frames[1:-1]]
        print(f"NOT MET at {' > '.join(places)}: {problem}")


@contextlib.contextmanager
def raises(kind):
    try:
        yield
    except kind:
        return
    raise AssertionError(f"{kind.__name__} was not raised")


def counters():
    stats = coord.gpu.stats()
    for way in "sent", "received":
        stats |= {f"{way}_{path}": count for path, count in stats.pop(way).items()}
    return stats


@contextlib.contextmanager
def counting(*by_rank):
    """Every worker runs this block, in which its counters must grow by its own entry's amounts.

    An amount is a number or a range. In a rehearsal, no byte may be counted as a GPU's.
    """
    wanted = by_rank[min(rank(), len(by_rank) - 1)] if ON_GPU else dict.fromkeys(PATHS, 0)
    together()
    before = counters()
    together()
    yield
    together()
    grown = {name: count - before[name] for name, count in counters().items()}
    for name, amount in wanted.items():
        allowed = amount if isinstance(amount, range) else [amount]
        fits = name in grown and grown[name] in allowed
        expect(fits, f"{name} was to grow by {amount}, and the counters grew by {grown}")
    together()


def command(verb, *words):
    """Runs `coord` from a case that has no workers, in the run directory that the runner knows."""
    subprocess.run([sys.executable, "-m", "coord", verb, "--run-dir", "run", *words], check=True)
