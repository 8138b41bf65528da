"""If PyTorch is loaded, a tensor that arrives on a GPU gets its memory from PyTorch."""

from __future__ import annotations

import sys

from . import _core
from ._dtypes import DTYPES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

    Allocation = tuple[dict[int, Any], int]
    """Tensors by their addresses, and the stream that they were allocated on."""

CAPTURE_RELAXED = 2
PER_THREAD_STREAM = 2


def _torch_if(question: str) -> Any:
    """PyTorch, if it is loaded and `torch.cuda.<question>()` is true. It may be half imported by
    another thread."""
    torch = sys.modules.get("torch")
    holds = getattr(getattr(torch, "cuda", None), question, None)
    return torch if holds and holds() else None


def pytorch() -> Any:
    """PyTorch, if it has been imported and can use a GPU; or None."""
    return _torch_if("is_available")


def device_name(device: object) -> str:
    name = str(device)
    torch = _torch_if("is_initialized") if name == "cuda" else None
    return f"cuda:{torch.cuda.current_device()}" if torch else name


class RelaxedCapture:
    """Inside it, this thread may allocate and free while another captures a CUDA graph."""

    def __enter__(self) -> None:
        self.mode = _core.exchange_capture_mode(CAPTURE_RELAXED)

    def __exit__(self, *_: object) -> None:
        _core.exchange_capture_mode(self.mode)


def make_room() -> bool:
    """Has PyTorch give back the memory that it has cached; says whether it had any GPU in use."""
    if torch := _torch_if("is_initialized"):
        with RelaxedCapture():
            torch.cuda.empty_cache()
    return bool(torch)


def empty(torch: Any, gpu: int, layouts: Sequence[tuple[str, Sequence[int]]]) -> list[Any] | None:
    """New tensors of these dtypes and shapes; or None if the GPU cannot give them."""
    device = f"cuda:{gpu}"
    for last in False, True:
        try:
            with RelaxedCapture(), torch.inference_mode(False):  # another thread may use them
                if torch.cuda.is_current_stream_capturing():
                    return None  # they would belong to the graph
                return [
                    torch.empty(shape, dtype=getattr(torch, DTYPES[dtype]), device=device)
                    for dtype, shape in layouts
                ]
        except RuntimeError:  # PyTorch has emptied its own cache already
            if not last:
                _core.empty_cache(gpu)
    return None


def adopt(torch: Any, received: _core.Tensor) -> Any:
    """A PyTorch tensor over coord's own memory, for when the GPU has no room for a copy.

    PyTorch does not track which streams use that memory. So the stream given to DLPack is never the
    default one, which makes coord synchronize the whole GPU before it reuses the memory.
    """
    if torch.cuda.is_current_stream_capturing():
        return None
    stream = torch.cuda.current_stream(received.device).cuda_stream or PER_THREAD_STREAM
    return torch.from_dlpack(received.__dlpack__(stream=stream))


def allocate(gpu: int, layouts: list[tuple[str, tuple[int, ...]]]) -> Allocation | None:
    """The engine calls this for memory into which it copies the tensors of another process."""
    torch = pytorch()
    tensors = empty(torch, gpu, layouts) if torch else None
    if tensors is None:
        return None
    return {each.data_ptr(): each for each in tensors}, torch.cuda.current_stream(gpu).cuda_stream


def claim(allocation: Allocation, address: int) -> Any:
    """Returns one tensor of an allocation, made safe to use on the calling thread's stream."""
    tensor = allocation[0][address]
    stream = sys.modules["torch"].cuda.current_stream(tensor.device)
    if stream.cuda_stream != allocation[1]:
        tensor.record_stream(stream)
    return tensor
