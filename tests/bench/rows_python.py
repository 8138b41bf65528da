"""coord from Python, beside what Python's and PyTorch's users have."""

import sys

from contenders import BIN, HERE, Missing, Row, experiment, python, reported
from rows_torch import torch_python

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


def pytorch(work, workers, rounds):
    return reported(lambda: [torch_python(), HERE / "pytorch.py", work, workers, rounds])


def barrier(workers, rounds):
    return Row(
        f"barrier-python-{workers}",
        f"barrier from Python, {workers} workers",
        {
            "coord": coord("barrier", workers, rounds),
            "manager": reported(python("manager", "barrier", workers, 4000 // workers)),
        },
        {"manager": 0.05},
    )


ROWS = [
    barrier(2, 200_000),
    barrier(4, 30_000),
    barrier(16, 4_000),
    Row(
        "call-python",
        "RPC round trip from Python",
        {
            "coord": coord("call", 2, 50_000),
            "manager": reported(python("manager", "call", 1, 5_000)),
        },
    ),
    Row(
        "store-python",
        "a store operation from Python",
        {
            "coord": coord("store", 1, 100_000),
            "TCPStore": pytorch("store", 1, 10_000),
            "manager": reported(python("manager", "call", 1, 5_000)),
        },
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
