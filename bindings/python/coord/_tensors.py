"""Other libraries' arrays as coord's tensors, and back. PyTorch is used only if it is loaded."""

from __future__ import annotations

import sys

from . import _core, _cuda
from ._core import Tensor
from ._dtypes import DTYPES, FORMATS, NUMBERS, TORCH_DTYPES
from ._errors import Error, Invalid, hint
from ._overlap import Region, any_overlap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from typing import Any

    Borrowed = tuple[Tensor, Callable[[], object] | None]
    Copies = dict[tuple[Any, ...], tuple[Region, Tensor]]
    """The contiguous copies of one argument's strided destinations, by their layouts."""

NATIVE = "@=" + ("<" if sys.byteorder == "little" else ">")
DLPACK_CUDA, DLPACK_DEFAULT_STREAM, DLPACK_VERSION = (2, 13), 1, (1, 0)
IMMUTABLE = {"jax", "jaxlib"}  # packages whose arrays may never be written, and do not say so


def tensor(dtype: str, shape: int | Sequence[int], *, device: str = "cpu") -> Tensor:
    """A zeroed tensor. `dtype` is one of bool i8 u8 i32 i64 u64 f16 bf16 f32 f64."""
    if not isinstance(dtype, str) or dtype not in NUMBERS:
        raise Invalid(f"there is no dtype {dtype!r}; {hint(dtype, DTYPES)}")
    sizes: Any = shape
    sizes = tuple(sizes) if hasattr(sizes, "__iter__") else (sizes,)
    return _core.zeros(NUMBERS[dtype], sizes, device)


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


def _contiguous(torch: Any, tensor: Any, via_cpu: bool) -> Any:
    """A contiguous copy: on the tensor's GPU if that has room, and otherwise in CPU memory."""
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():
        raise Invalid("the tensor's stream is being captured into a CUDA graph: call coord outside")
    layout = TORCH_DTYPES[str(tensor.dtype)], tensor.shape
    on_gpu = tensor.is_cuda and not via_cpu and _cuda.empty(torch, tensor.device.index, [layout])
    copy = on_gpu[0] if on_gpu else torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return copy.copy_(tensor)


def _copy_once(
    copies: Copies | None, layout: tuple[Any, ...], copy: Callable[[], Borrowed]
) -> Borrowed:
    """Makes a contiguous copy. Destinations with the same layout share one copy, so that the engine
    sees that they are the same tensor.

    `layout` holds the arguments of a `Region`, followed by whatever else tells two views apart.
    """
    if copies is None:
        return copy()[0], None
    if layout in copies:
        return copies[layout][1], None
    region = Region(*layout[:5])
    if region.overlaps_itself():
        raise Invalid("a tensor whose elements share memory, as if expanded, cannot be written to")
    made = copy()
    copies[layout] = region, made[0]
    return made


def check_apart(copies: Copies, held: list[object]) -> None:
    """Raises if a strided destination shares memory with another. The contiguous ones are in
    `held`."""
    tensors = [each for each in held if isinstance(each, Tensor)]
    contiguous = [Region(each.device, *_core.extent(each), (), ()) for each in tensors]
    if any_overlap([region for region, _ in copies.values()], contiguous):
        raise Invalid(
            "tensors that overlap cannot be written to together, unless they are the same"
        )


def check_storage(tensor: Any) -> None:
    """Raises if the tensor's storage is too small. A view keeps its shape when its storage is
    shrunk, as FSDP does to free a parameter."""
    held, count = tensor.untyped_storage().nbytes(), tensor.numel()
    if count and not tensor.is_contiguous():
        dims = zip(tensor.shape, tensor.stride(), strict=True)
        count = 1 + sum((size - 1) * stride for size, stride in dims)
    needed = count and (tensor.storage_offset() + count) * tensor.element_size()
    if needed > held or (needed and not tensor.data_ptr()):
        raise Invalid(
            f"a tensor needs {needed} bytes of a storage that has {held if needed > held else 0}: "
            "that has been freed or resized"
        )


def plain_torch(torch: Any, thing: Any) -> Any:
    """Returns a detached tensor over the same memory, which keeps that memory alive even if
    `thing.data` is assigned to."""
    if str(thing.dtype) not in TORCH_DTYPES:
        raise _refuse_dtype(thing, thing.dtype)
    if thing.layout != torch.strided or thing.is_nested:
        raise Invalid(f"a tensor that is {thing.layout} or nested cannot be sent: make it dense")
    if not thing.is_cpu and not thing.is_cuda:
        raise Invalid(f"a tensor on the device '{thing.device}' cannot be sent")
    if type(thing).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise Invalid(f"a {type_name(thing)} cannot be sent: make it a plain tensor")
    try:
        plain = thing.detach()
        check_storage(plain)
    except Invalid:
        raise
    except (RuntimeError, ValueError) as problem:  # it is lazy, or stands for a batch in `vmap`
        raise Invalid(f"a {type_name(thing)} with no memory of its own cannot be sent") from problem
    return plain


def _from_torch(torch: Any, thing: Any, copies: Copies | None) -> Borrowed:
    plain = plain_torch(torch, thing)
    via_cpu = plain.is_cuda and not _core.device_count()  # coord has no plug-in or no driver
    if not via_cpu and not plain.is_neg():
        stream = torch.cuda.current_stream(plain.device).cuda_stream if plain.is_cuda else 0
        borrowed = _core.import_dlpack(torch.utils.dlpack.to_dlpack(plain), False, stream)
        if borrowed is not None:
            return borrowed, None

    def copy() -> Borrowed:
        made = _contiguous(torch, plain, via_cpu)
        borrowed = _from_torch(torch, made, None)[0]
        if plain.is_cuda and made.is_cpu:
            _core.note_device(plain.device.index, False)
            _core.mark_from_device(borrowed)
        return borrowed, lambda: _write_back(torch, plain, made)

    size = plain.element_size()
    strides = tuple(size * each for each in plain.stride())
    place = str(plain.device), plain.data_ptr(), size, tuple(plain.shape), strides
    return _copy_once(copies, (*place, plain.dtype, plain.is_neg()), copy)


def _write_back(torch: Any, tensor: Any, copy: Any) -> None:
    check_storage(tensor)
    with torch.inference_mode():  # a tensor that was made in that mode can be written in no other
        tensor.copy_(copy)


def _from_buffer(thing: Any, memory: memoryview, copies: Copies | None) -> Borrowed:
    dtype = FORMATS.get(memory.format.lstrip(NATIVE))
    if dtype in ("i64", "u64") and memory.itemsize == 4:  # "=l"
        dtype = FORMATS.get("i" if dtype == "i64" else "I")
    if not dtype:
        raise _refuse_dtype(thing, getattr(thing, "dtype", f"format '{memory.format}'"))
    if copies is not None and memory.readonly:
        raise Invalid(f"a read-only {type_name(thing)} cannot be written to")
    borrowed = _core.import_buffer(memory, NUMBERS[dtype])
    if borrowed is not None:
        return borrowed, None
    numpy = sys.modules.get("numpy")
    if not numpy:
        raise _refuse_layout(thing)
    array = numpy.asarray(memory)

    def copy() -> Borrowed:
        made = array.copy(order="C")
        return _from_buffer(made, memoryview(made), None)[0], lambda: numpy.copyto(array, made)

    address = array.__array_interface__["data"][0]
    return _copy_once(
        copies, ("cpu", address, array.itemsize, array.shape, array.strides, dtype), copy
    )


def _capsule_of(thing: Any) -> Any:
    on_gpu = thing.__dlpack_device__()[0] in DLPACK_CUDA
    options = {"stream": DLPACK_DEFAULT_STREAM} if on_gpu else {}
    try:
        return thing.__dlpack__(max_version=DLPACK_VERSION, **options)
    except TypeError:  # DLPack's fallback for a library from before version 1
        return thing.__dlpack__(**options)


def _from_dlpack(thing: Any, writable: bool) -> Borrowed:
    if writable and type(thing).__module__.partition(".")[0] in IMMUTABLE:
        raise Invalid(f"a read-only {type_name(thing)} cannot be written to")
    try:
        capsule = _capsule_of(thing)
    except (BufferError, TypeError) as problem:
        raise _refuse_dtype(thing, getattr(thing, "dtype", "this kind")) from problem
    borrowed = _core.import_dlpack(capsule, writable)
    if borrowed is None:
        raise _refuse_layout(thing)
    return borrowed, None


def borrow(thing: Any, copies: Copies | None) -> Borrowed | None:
    """Returns a tensor over the memory of `thing`, or None if that is not an array.

    An array that is not contiguous is copied. `copies` is given only for a destination, and the
    second result is then the function that copies it back.
    """
    torch = sys.modules.get("torch")
    if torch and isinstance(thing, getattr(torch, "Tensor", ())):
        return _from_torch(torch, thing, copies)
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(thing, getattr(masked, "MaskedArray", ())):
        raise Invalid("a masked array cannot be sent: send its data and its mask")
    try:
        memory = memoryview(thing)
    except (TypeError, ValueError, BufferError):
        has_dlpack = hasattr(type(thing), "__dlpack__")
        return _from_dlpack(thing, copies is not None) if has_dlpack else None
    if (
        getattr(thing, "ndim", memory.ndim) != memory.ndim
    ):  # such as a date, which exports its bytes
        return None
    return _from_buffer(thing, memory, copies)


def as_tensor(thing: Any) -> Tensor:
    borrowed = borrow(thing, None)
    if not borrowed:
        raise Invalid(f"a tensor is needed, not an object of type {type_name(thing)}")
    return borrowed[0]


def _numpy() -> Any:
    try:
        return sys.modules.get("numpy") or __import__("numpy")
    except ImportError:
        return None


def _on_cpu(received: Tensor, for_torch: bool) -> Any:
    dtype, torch = received.dtype, sys.modules.get("torch")
    if torch and (for_torch or dtype == "bf16"):
        array = torch.empty(received.shape, dtype=getattr(torch, DTYPES[dtype]), device="cpu")
    elif dtype != "bf16" and (numpy := _numpy()):
        array = numpy.empty(received.shape, DTYPES[dtype])
    else:
        return received.to("cpu")
    as_tensor(array).copy(received)
    return array


def _on_gpu(received: Tensor, gpu: int) -> Any:
    """Copies the tensor to that GPU. Returns None if the GPU has no room for it."""
    torch = _cuda.pytorch()
    if not torch:
        return received.to(f"cuda:{gpu}")
    made = _cuda.empty(torch, gpu, [(received.dtype, received.shape)])
    if not made:
        return _cuda.adopt(torch, received) if received.device != "cpu" else None
    if _core.device_count():
        _core.await_tensor(as_tensor(made[0]).copy(received))  # so that any stream may use it
    else:
        made[0].copy_(_on_cpu(received, True))
    return made[0]


def deliver(received: Tensor, sent_by_torch: bool, gpu: int) -> Any:
    """Turns a received tensor into an array that the caller owns: on `gpu`, or on the CPU for -1.

    The value has already been consumed, so if the GPU fails the array is put on the CPU.
    """
    try:
        array = _on_gpu(received, gpu) if gpu >= 0 else None
    except Error:
        array = None
    return _on_cpu(received, sent_by_torch or gpu >= 0) if array is None else array
