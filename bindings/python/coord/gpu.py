"""This process's GPUs, as coord sees them."""

from __future__ import annotations

from . import _core, _cuda
from ._errors import NotFound

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["count", "free_memory", "receive_on", "stats"]


def count() -> int:
    """The GPUs that coord can use here: 0 without a driver or libcoord_cuda."""
    return _core.device_count()


def free_memory(device: object) -> int:
    """The bytes that are free on that GPU, such as "cuda:0", by its driver's count."""
    return _core.free_memory(device)


def receive_on(device: object) -> None:
    """Has tensors that were sent from a GPU arrive on this device, such as "cuda:1" or "cpu"."""
    try:
        _core.receive_on(device)
    except NotFound:  # PyTorch may have a GPU that coord has no plug-in for
        torch, index = _cuda.pytorch(), int(_cuda.device_name(device).partition(":")[2] or 0)
        if not torch or index >= torch.cuda.device_count():
            raise
        _core.note_device(index, True)


def stats() -> dict[str, Any]:
    """The bytes `sent` and `received` by each path, the `fallbacks` from CUDA IPC, the allocations
    of other processes `opened`, the bytes of GPU memory `held`, and the bytes `copied` on the GPU
    and `buffered` by the host."""
    paths, counts = _core.device_stats()
    return {
        "sent": {path: sent for path, sent, _ in paths},
        "received": {path: received for path, _, received in paths},
        **counts,
    }
