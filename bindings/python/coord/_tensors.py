"""Other libraries' arrays as coord's tensors, and back. PyTorch is used only if it is loaded."""

from __future__ import annotations

import sys

from . import _core
from ._core import Tensor
from ._errors import Invalid, hint

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    Borrowed = tuple[Tensor, Callable[[], object] | None]

# coord's names, in the order of its numbers for them, with NumPy's and PyTorch's.
DTYPES = {
    "bool": "bool",
    "i8": "int8",
    "u8": "uint8",
    "i32": "int32",
    "i64": "int64",
    "u64": "uint64",
    "f16": "float16",
    "bf16": "bfloat16",
    "f32": "float32",
    "f64": "float64",
}
NUMBERS = {name: number for number, name in enumerate(DTYPES)}
TORCH_DTYPES = {f"torch.{name}" for name in DTYPES.values()}
FORMATS = dict(
    zip("?bBilqLQefd", "bool i8 u8 i32 i64 i64 u64 u64 f16 f32 f64".split(), strict=True)
)
NATIVE = "@=" + ("<" if sys.byteorder == "little" else ">")
DLPACK_CUDA, DLPACK_DEFAULT_STREAM = (2, 13), 1


def tensor(dtype: str, shape: int | Sequence[int], *, device: str = "cpu") -> Tensor:
    """A zeroed tensor. `dtype` is one of bool i8 u8 i32 i64 u64 f16 bf16 f32 f64."""
    if not isinstance(dtype, str) or dtype not in NUMBERS:
        raise Invalid(f"there is no dtype {dtype!r}; {hint(dtype, DTYPES)}")
    sizes: Any = shape
    sizes = tuple(sizes) if hasattr(sizes, "__iter__") else (sizes,)
    return _core.zeros(NUMBERS[dtype], sizes, str(device))


def type_name(thing: object) -> str:
    kind = type(thing)
    return f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")


def _refuse_dtype(thing: object, dtype: object) -> Invalid:
    return Invalid(
        f"a {type_name(thing)} of {dtype} cannot be sent: the dtypes are "
        + ", ".join(DTYPES.values())
    )


def _refuse_layout(thing: object) -> Invalid:
    return Invalid(f"a {type_name(thing)} that is not contiguous and aligned cannot be sent")


def _from_torch(torch: Any, thing: Any, writable: bool) -> Borrowed:
    if str(thing.dtype) not in TORCH_DTYPES:
        raise _refuse_dtype(thing, thing.dtype)
    if thing.layout != torch.strided or thing.is_nested:
        raise Invalid(f"a tensor that is {thing.layout} or nested cannot be sent: make it dense")
    if not thing.is_cpu and not thing.is_cuda:
        raise Invalid(f"a tensor on the device '{thing.device}' cannot be sent")
    if type(thing).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Invalid(f"a {type_name(thing)} cannot be sent: make it a plain tensor")
    plain = thing.detach() if thing.requires_grad else thing
    stream = torch.cuda.current_stream(plain.device).cuda_stream if plain.is_cuda else 0
    export = torch.utils.dlpack.to_dlpack
    borrowed = None if plain.is_neg() else _core.borrow_dlpack(export(plain), stream, True)
    if borrowed is not None:
        return borrowed, None
    if writable and any(
        n > 1 and not step for n, step in zip(plain.shape, plain.stride(), strict=True)
    ):
        raise Invalid("an expanded tensor, whose elements share memory, cannot be written to")
    copy = torch.empty(plain.shape, dtype=plain.dtype, device=plain.device).copy_(plain)
    return _from_torch(torch, copy, False)[0], (lambda: plain.copy_(copy)) if writable else None


def _from_buffer(thing: Any, memory: memoryview, writable: bool) -> Borrowed:
    dtype = FORMATS.get(memory.format.lstrip(NATIVE))
    if dtype in ("i64", "u64") and memory.itemsize == 4:  # "=l"
        dtype = FORMATS.get("i" if dtype == "i64" else "I")
    if not dtype:
        raise _refuse_dtype(thing, getattr(thing, "dtype", f"format '{memory.format}'"))
    if writable and memory.readonly:
        raise Invalid(f"a read-only {type_name(thing)} cannot be written to")
    borrowed = _core.borrow_buffer(memory, NUMBERS[dtype])
    if borrowed is not None:
        return borrowed, None
    numpy = sys.modules.get("numpy")
    if not numpy:
        raise _refuse_layout(thing)
    array = numpy.asarray(memory)
    copy = array.copy(order="C")
    borrowed = _from_buffer(copy, memoryview(copy), False)[0]
    return borrowed, (lambda: numpy.copyto(array, copy)) if writable else None


def _from_dlpack(thing: Any) -> Borrowed:
    on_gpu = thing.__dlpack_device__()[0] in DLPACK_CUDA
    try:
        capsule = thing.__dlpack__(stream=DLPACK_DEFAULT_STREAM) if on_gpu else thing.__dlpack__()
    except (BufferError, TypeError) as problem:
        raise _refuse_dtype(thing, getattr(thing, "dtype", "this kind")) from problem
    borrowed = _core.borrow_dlpack(capsule, 0, False)
    if borrowed is None:
        raise _refuse_layout(thing)
    return borrowed, None


def borrow(thing: Any, writable: bool) -> Borrowed | None:
    """A tensor over the memory of `thing`, or None if that is no array.

    One that is not contiguous is copied; if it is to be written, what copies it back comes too.
    """
    torch = sys.modules.get("torch")
    if torch and isinstance(thing, getattr(torch, "Tensor", ())):
        return _from_torch(torch, thing, writable)
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(thing, getattr(masked, "MaskedArray", ())):
        raise Invalid("a masked array cannot be sent: send its data and its mask")
    try:
        memory = memoryview(thing)
    except (TypeError, ValueError, BufferError):
        return _from_dlpack(thing) if hasattr(type(thing), "__dlpack__") else None
    if getattr(thing, "ndim", memory.ndim) != memory.ndim:  # a date, say, that shows its bytes
        return None
    return _from_buffer(thing, memory, writable)


def as_tensor(thing: Any) -> Tensor:
    borrowed = borrow(thing, False)
    if not borrowed:
        raise Invalid(f"a tensor is needed, not an object of type {type_name(thing)}")
    return borrowed[0]


def _numpy() -> Any:
    try:
        return sys.modules.get("numpy") or __import__("numpy")
    except ImportError:
        return None


def deliver(received: Tensor, sent_by_torch: bool) -> Any:
    """A received tensor as an array that is the caller's own."""
    dtype, device = received.dtype, received.device
    beyond_numpy = dtype == "bf16" or device != "cpu"
    torch = sys.modules.get("torch")
    if torch and (sent_by_torch or beyond_numpy):
        array = torch.empty(received.shape, dtype=getattr(torch, DTYPES[dtype]), device=device)
    elif not beyond_numpy and (numpy := _numpy()):
        array = numpy.empty(received.shape, DTYPES[dtype])
    else:
        return received
    as_tensor(array).copy(received)
    return array
