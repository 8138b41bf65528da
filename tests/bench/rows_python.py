"""coord from Python, beside what Python's and PyTorch's users have."""

import sys

from contenders import BIN, Missing, Row, experiment, reported
from peers import BARRIER_ROUNDS, REDIS_CALL, STORES, manager, pytorch

PATH = BIN.parent / "python"
IMPORT = f"""
import sys, time
sys.path.insert(0, {str(PATH)!r})
sys.dont_write_bytecode = False  # as pip compiles what it installs
start = time.monotonic()
import coord
print('measured {{"value": %g}}' % (time.monotonic() - start))
"""


def built(words):
    def checked():
        if not (PATH / "coord" / "_core.abi3.so").exists():
            raise Missing("the Python package is not built")
        return words()

    return reported(checked)


def coord(work, workers, rounds):
    args = {"work": work, "workers": workers, "rounds": rounds}
    return built(experiment("python", python=sys.executable, path=PATH, **args))


def barrier(workers):
    return Row(
        f"barrier-python-{workers}",
        f"barrier from Python, {workers} workers",
        {
            "coord": coord("barrier", workers, BARRIER_ROUNDS[workers] // 2),
            "manager": manager("barrier", workers),
        },
        {"manager": 0.05},
    )


ROWS = [
    barrier(2),
    barrier(4),
    barrier(16),
    Row(
        "call-python",
        "RPC round trip from Python",
        {"coord": coord("call", 2, 20_000), "Redis": REDIS_CALL, "manager": manager("call", 1)},
        {"Redis": 0.4},
    ),
    Row(
        "store-python",
        "a store operation from Python",
        {"coord": coord("store", 1, 30_000)} | STORES,
        {"TCPStore": 0.2},
    ),
    Row(
        "death-python",
        "SIGKILL until Python's waiters have an error",
        {"coord": coord("death", 4, 1), "gloo": pytorch("death", 4, 1)},
        {"gloo": 0.5},
    ),
    Row(
        "import-python",
        "import coord",
        {"coord": built(lambda: [sys.executable, "-c", IMPORT])},
        bound=0.020,
    ),
]
