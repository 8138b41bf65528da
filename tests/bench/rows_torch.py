"""`coord exec` beside torchrun. COORD_TORCH_PYTHON names a Python that has PyTorch."""

from contenders import BIN, Row, timed
from peers import torch_python
from rows_lifecycle import idle_memory

GLOO = "import torch.distributed as d; d.init_process_group('gloo'); d.barrier()"
IDLE = "echo idle; exec sleep 0.5"


def launchers(measure, ranks, command):
    """Both get the same flags. torchrun is told its address: the host name may have none."""

    def flags():
        return [f"--nproc-per-node={ranks}", "--no-python", *command()]

    torchrun = "-m torch.distributed.run --master-addr=127.0.0.1".split()
    return {
        "coord exec": measure(lambda: [BIN / "coord", "exec", *flags()]),
        "torchrun": measure(lambda: [torch_python(), *torchrun, *flags()]),
    }


ROWS = [
    Row("exec-launch", "launch 4 commands that exit", launchers(timed, 4, lambda: ["true"])),
    Row(
        "exec-gloo",
        "launch 2 PyTorch ranks, one gloo barrier, exit",
        launchers(timed, 2, lambda: [torch_python(), "-c", GLOO]),
    ),
    Row(
        "exec-memory",
        "idle memory of the launcher of 4 commands",
        launchers(idle_memory, 4, lambda: ["sh", "-c", IDLE]),
        unit="B",
    ),
]
