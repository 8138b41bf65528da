"""cloudpickle, extended for arrays, handles and the run's objects. No other module imports it."""

from __future__ import annotations

import functools
import importlib
import sys
import weakref
from pickle import PickleBuffer
from typing import TYPE_CHECKING, Any

import cloudpickle

from . import _core, _dtypes, _tensors
from ._client import Client
from ._errors import Invalid
from ._objects import Object, _open_again
from ._process import process

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._session import Session

CACHED = type(functools.cache(print))

# The classes that are pickled by value, and of which this process already has the full definition.
_complete: weakref.WeakSet[type] = weakref.WeakSet()


class Pieces(list[Any]):
    """A file object that collects what is written without copying it."""

    write = list.append


class Pickler(cloudpickle.CloudPickler):  # type: ignore[misc]
    """Keeps arrays out of the pickle, so that the engine sends them without a copy. The pickle
    holds an out-of-band buffer in place of each, which the receiver replaces by the array that
    arrived."""

    def __init__(self) -> None:
        self.pieces = Pieces()
        self.parts: list[Any] = []
        self.placeholders: dict[int, Any] = {}
        self.session: Session | None = None
        super().__init__(self.pieces, protocol=5, buffer_callback=self.on_buffer)

    def pack(self, session: Session, thing: Any) -> list[Any]:
        parts: list[Any] = [None]
        self.session, self.parts = session, parts
        try:
            self.dump(thing)
            parts[0] = b"".join(self.pieces)
        finally:
            self.parts = []
            self.pieces.clear()
            self.placeholders.clear()
            self.globals_ref.clear()
            self.clear_memo()
        return parts

    def on_buffer(self, buffer: PickleBuffer) -> bool:
        """Collects an out-of-band buffer. Returns true if it must go inside the pickle after
        all."""
        array = self.placeholders.pop(id(buffer), None)
        if array is None and (memory := buffer.raw()):
            array = _core.import_buffer(memory, _dtypes.NUMBERS["u8"])
        if array is not None:
            self.parts.append(array)
        return array is None

    def out_of_band(self, array: Any) -> PickleBuffer:
        placeholder = PickleBuffer(bytearray())
        self.placeholders[id(placeholder)] = array
        return placeholder

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if thing is _same:  # it is pickled by name, which cloudpickle is slow to find out
            return NotImplemented
        if isinstance(thing, type):
            return self.reduce_class(thing)
        if kind.__module__ == "numpy" and kind.__name__ == "ndarray":
            plain = thing.dtype.isbuiltin == 1 and thing.dtype.char in _dtypes.FORMATS
            if plain and thing.size and 0 < thing.ndim <= 16 and not thing.flags.fnc:
                return _same, (self.out_of_band(thing),)
        elif kind.__module__ == "torch" and kind.__name__ == "Tensor":
            return self.reduce_torch(thing)
        elif kind is functools.cached_property:  # it holds a lock
            return kind, (thing.func,), {"attrname": thing.attrname}
        elif kind is CACHED and not _is_importable(thing):
            return _cached, (thing.__wrapped__, thing.cache_parameters())
        elif kind is _core.Tensor:
            return _as_own_tensor, (self.out_of_band(thing),)
        elif self.session and hasattr(kind, "_coord_reduce"):  # a handle on an actor
            return thing._coord_reduce(self.session.origin)
        elif isinstance(thing, Object) and self.shares_run(thing._session):
            return _open, (thing._kind, thing.name)
        elif kind is Client and self.shares_run(thing._session):
            return _own_client, ()
        return super().reducer_override(thing)

    def shares_run(self, other: Session) -> bool:
        assert self.session
        return other.origin == self.session.origin

    def reduce_torch(self, tensor: Any) -> Any:
        torch = sys.modules["torch"]
        if tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_meta):
            _tensors.check_storage(tensor)
        if tensor.ndim > 16 or vars(tensor):
            return NotImplemented
        try:
            _tensors.plain_torch(torch, tensor)
        except Invalid:
            return NotImplemented
        return _as_torch, (self.out_of_band(tensor), tensor.requires_grad)

    def reduce_class(self, kind: type) -> Any:
        """The module's name for a remote class refers to its `RemoteClass`, so pickle cannot find
        the class itself by name."""
        module = sys.modules.get(kind.__module__) if kind.__module__ != "__main__" else None
        named = _lookup(module, kind.__qualname__)
        if getattr(named, "__dict__", {}).get("_coord_class") is kind:
            return _plain_class, (kind.__module__, kind.__qualname__)
        reduced = super().reducer_override(kind)
        if not isinstance(reduced, tuple) or len(reduced) != 6:
            return reduced
        _complete.add(kind)
        make, args, state, _, _, fill = reduced
        return make, args, (fill, state), None, None, _fill_once


def _lookup(thing: Any, qualified: str) -> Any:
    for name in qualified.split("."):
        thing = getattr(thing, name, None)
    return thing


def _is_importable(thing: Any) -> bool:
    module = sys.modules.get(thing.__module__)
    return thing.__module__ != "__main__" and _lookup(module, thing.__qualname__) is thing


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _plain_class(module: str, qualified: str) -> Any:
    return _lookup(importlib.import_module(module), qualified)._coord_class


def _fill_once(kind: type, filling: tuple[Callable[[type, Any], object], Any]) -> None:
    """Fills in a class only the first time that it arrives. Otherwise a class that comes back would
    have its methods replaced by copies that no longer share their module's globals."""
    if kind not in _complete:
        _complete.add(kind)
        filling[0](kind, filling[1])


def _same(array: Any) -> Any:
    if isinstance(array, _core.Tensor):
        raise ModuleNotFoundError("an array has been sent, and there is no NumPy", name="numpy")
    return array


def _as_torch(array: Any, requires_grad: bool) -> Any:
    import torch

    if not isinstance(array, torch.Tensor):  # it arrived before PyTorch was imported
        if isinstance(array, _core.Tensor):
            array = _tensors.deliver(array, True, int(array.device.partition(":")[2] or -1))
        else:
            array = torch.from_numpy(array)
    return array.requires_grad_(requires_grad)


def _as_own_tensor(array: Any) -> _core.Tensor:
    return array if isinstance(array, _core.Tensor) else _tensors.as_tensor(array)


def _open(kind: str, name: Any) -> Object:
    return _open_again(process.current().origin, kind, name)


def _own_client() -> Client:
    return Client(process.current())
