"""This process's GPUs, as coord sees them."""

from __future__ import annotations

from . import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["count", "free_memory", "receive_on", "stats"]


def count() -> int:
    """The GPUs that coord can use here: 0 without a driver or libcoord_cuda."""
    return _core.device_count()


def free_memory(device: object) -> int:
    """The bytes that are free on that GPU, such as "cuda:0", by its driver's count."""
    return _core.free_memory(str(device))


def receive_on(device: object) -> None:
    """Has tensors that were sent from a GPU arrive on this device, such as "cuda:1" or "cpu"."""
    _core.receive_on(str(device))


def stats() -> dict[str, Any]:
    """The bytes `sent` and `received` by each path, the `fallbacks` from CUDA IPC, the blocks of
    other processes `opened`, and the bytes of GPU memory `held`."""
    paths, counts = _core.device_stats()
    return {
        "sent": {path: sent for path, sent, _ in paths},
        "received": {path: received for path, _, received in paths},
        **counts,
    }
