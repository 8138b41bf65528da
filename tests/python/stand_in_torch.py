"""A stand-in for the part of PyTorch's CUDA side that coord uses, on the strict test device.

Its tensors hold bytes. As PyTorch does, it caches freed memory for the stream that allocated it,
and uses it again at once. `install()` makes it the process's `torch`.
"""

import contextlib
import ctypes
import math
import os
import sys
import threading
import types
from ctypes import c_bool, c_char_p, c_double, c_int, c_int64, c_uint8, c_uint64, c_void_p

library = ctypes.CDLL(os.environ["STRICT_DEVICE"])


def bound(function, result, *arguments):
    function.restype, function.argtypes = result, arguments
    return function


allocate = bound(library.strict_allocate, c_void_p, c_int, c_uint64, c_bool)
free = bound(library.strict_free, None, c_int, c_void_p, c_bool)
leave_free = bound(library.strict_leave_free, None, c_uint64)
new_stream = bound(library.strict_stream_new, c_void_p, c_int)
destroy_stream = bound(library.strict_stream_destroy, None, c_void_p)
set_bytes = bound(library.strict_set_bytes, None, c_int, c_void_p, c_void_p, c_uint64, c_int)
copy_bytes = bound(library.strict_copy, None, c_int, c_void_p, c_void_p, c_void_p, c_uint64)
await_bytes = bound(library.strict_await, c_void_p, c_int, c_void_p, c_void_p, c_uint64)
delay = bound(library.strict_delay, None, c_double)
set_driver_device = bound(library.strict_set_device, None, c_int)
capture = bound(library.strict_capture, None, c_void_p)
new_capsule = bound(ctypes.pythonapi.PyCapsule_New, ctypes.py_object, c_void_p, c_char_p, c_void_p)
open_capsule = bound(ctypes.pythonapi.PyCapsule_GetPointer, c_void_p, ctypes.py_object, c_char_p)

uint8, strided = "torch.uint8", "torch.strided"
LEAD = 512  # a tensor lies this far into its allocation


class Thread(threading.local):
    device, stream, capturing, inference = 0, 0, False, False


here = Thread()
cache = {}
exportable = True
allocated = peak = 0


class Device(str):
    index = property(lambda self: int(self.partition(":")[2]))


class Tensor:
    __torch_dispatch__ = None
    dtype, layout, is_nested, requires_grad = uint8, strided, False, False

    def __init__(self, shape, device):
        global allocated, peak
        collect()
        self.shape, self.size, self.device = tuple(shape), math.prod(shape), Device(device)
        self.is_cpu, self.is_cuda = device == "cpu", device != "cpu"
        self.address, self.recorded, self.key = 0, [], None
        self.inference = here.inference
        if self.is_cpu:
            self.memory = ctypes.create_string_buffer(self.size + 1)
            self.address = ctypes.addressof(self.memory)
        elif self.size:
            key = self.device.index, self.size + LEAD, exportable, here.stream
            self.address, self.key = (cache.get(key) or [allocate_anew(*key[:3])]).pop() + LEAD, key
            allocated += self.size
            peak = max(peak, allocated)

    def __del__(self):
        global allocated
        if self.key and cache is not None:  # it is None as Python ends
            cache.setdefault(self.key, []).append(self.address - LEAD)
            allocated -= self.size

    def detach(self):
        return self

    def numel(self):
        return self.size

    def element_size(self):
        return 1

    def storage_offset(self):
        return 0

    def untyped_storage(self):
        return types.SimpleNamespace(nbytes=self.numel)

    def is_contiguous(self):
        return True

    def is_neg(self):
        return False

    def stride(self):
        return [math.prod(self.shape[i + 1 :]) for i in range(len(self.shape))]

    def data_ptr(self):
        return self.address

    def record_stream(self, stream):
        self.recorded.append(stream.cuda_stream)

    def reach(self):
        if self.is_cpu:
            return self.address
        return await_bytes(self.device.index, here.stream, self.address, self.size)

    def fill_(self, byte):
        set_bytes(self.device.index, here.stream, self.address, self.size, byte)
        return self

    def copy_(self, other):
        if self.is_cuda and other.is_cuda:
            copy_bytes(self.device.index, here.stream, self.address, other.address, self.size)
        elif self.size:
            ctypes.memmove(self.reach(), other.reach(), self.size)
        return self

    def summary(self):
        """Its device, and the one byte that it is full of."""
        data = ctypes.string_at(self.reach(), self.size)
        return self.device, data[0] if data.count(data[:1]) == self.size else "torn"


def allocate_anew(*arguments):
    if not (address := allocate(*arguments)):
        empty_cache()
    if not (address := address or allocate(*arguments)):
        raise RuntimeError("CUDA out of memory")
    return address


def empty_cache():
    collect()
    for (device, _, kind, _), addresses in list(cache.items()):
        while addresses:
            free(device, addresses.pop(), kind)


def empty(shape, dtype=uint8, device="cuda:0"):
    assert dtype == uint8
    return Tensor(shape, device)


def full(size, byte, device="cuda:0"):
    return empty([size], device=device).fill_(byte)


class Managed(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device", c_int * 2),
        ("ndim", c_int),
        ("dtype", c_uint8 * 4),
        ("shape", c_void_p),
        ("rest", c_void_p * 4),
    ]


exported = []


def collect():
    """Forgets the capsules that nobody else has. Python code cannot be their destructor."""
    exported[:] = [each for each in exported if sys.getrefcount(each[0]) > 2]


def to_dlpack(tensor):
    shape = (c_int64 * len(tensor.shape))(*tensor.shape)
    place = (2, tensor.device.index) if tensor.is_cuda else (1, 0)
    managed = Managed(tensor.address, place, len(shape), (1, 8, 1, 0), ctypes.addressof(shape))
    capsule = new_capsule(ctypes.addressof(managed), b"dltensor", None)
    exported.append((capsule, tensor, shape, managed))
    return capsule


def described_by(capsule):
    return Managed.from_address(open_capsule(capsule, b"dltensor"))


def from_dlpack(capsule):
    """Of one dimension. The capsule is kept unused, and frees the memory when it goes."""
    managed = described_by(capsule)
    tensor = Tensor([0], f"cuda:{managed.device[1]}")
    tensor.size = c_int64.from_address(managed.shape).value
    tensor.shape, tensor.address, tensor.capsule = (tensor.size,), managed.data, capsule
    return tensor


@contextlib.contextmanager
def side_stream():
    here.stream = new_stream(here.device)
    try:
        yield here.stream
    finally:
        here.stream = 0


@contextlib.contextmanager
def capturing():
    with side_stream() as stream:
        capture(stream)
        here.capturing = True
        try:
            yield
        finally:
            here.capturing = False
            capture(None)


@contextlib.contextmanager
def inference_mode(mode=True):
    before, here.inference = here.inference, mode
    try:
        yield
    finally:
        here.inference = before


utils = types.SimpleNamespace(dlpack=types.SimpleNamespace(to_dlpack=to_dlpack))
cuda = types.SimpleNamespace(
    is_available=lambda: True,
    is_initialized=lambda: True,
    device_count=lambda: len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")),
    current_device=lambda: here.device,
    current_stream=lambda device: types.SimpleNamespace(cuda_stream=here.stream),
    is_current_stream_capturing=lambda: here.capturing,
    empty_cache=empty_cache,
)


def install():
    sys.modules["torch"] = sys.modules[__name__]
    return sys.modules["torch"]
