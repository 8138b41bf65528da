"""The state of an elastic optimizer: gathering it, copying it between members, and loading it.

A copy arrives in new tensors, and is loaded only once it is whole and fits. So a copy that is cut
short or refused changes nothing.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ._errors import Invalid, Mismatch

FORMAT = 1


def _walk(value: Any, path: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield path, value
    elif isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _walk(item, f"{path}.{key}" if path else str(key))


def names(optimizer: Any, model: Any) -> dict[torch.Tensor, str]:
    """The name of each parameter that is optimized, in order. It need not be the model's."""
    known = {parameter: name for name, parameter in model.named_parameters()}
    return {
        parameter: known.get(parameter, f"param_groups.{number}.{index}")
        for number, group in enumerate(optimizer.param_groups)
        for index, parameter in enumerate(group["params"])
    }


def gather(optimizer: Any, model: Any, extra: Sequence[Any]) -> dict[str, Any]:
    weights, named = model.state_dict(), names(optimizer, model)
    tensors = [*model.named_buffers(), *((name, tensor) for tensor, name in named.items())]
    groups = [[named[each] for each in group["params"]] for group in optimizer.param_groups]
    return {
        "format": FORMAT,
        "model": weights,
        "others": {name: tensor.detach() for name, tensor in tensors if name not in weights},
        "class": type(optimizer).__name__,
        "groups": groups,
        "optimizer": optimizer.state_dict(),
        "extra": [thing.state_dict() for thing in extra],
    }


def _structure(state: Mapping[str, Any]) -> dict[str, str]:
    """What must be the same in two states. The optimizer's own state may not exist yet."""
    parts = {"the optimizer": state["class"], "the length of `extra`": str(len(state["extra"]))}
    parts |= _shapes({**state["model"], **state["others"]})
    for number, group in enumerate(state["groups"]):
        for index, name in enumerate(group):
            parts[f"parameter {index} of group {number}"] = f"'{name}'"
    return parts


def _shapes(value: Any) -> dict[str, str]:
    return {
        f"the tensor '{path}'": f"{tensor.dtype}{list(tensor.shape)}".removeprefix("torch.")
        for path, tensor in _walk(value)
    }


def _check(own: Mapping[str, Any], state: Mapping[str, Any], origin: str) -> None:
    if not isinstance(state, Mapping) or "format" not in state:
        raise Invalid(
            "this is not the state_dict of a coord.elastic.Optimizer: "
            "load a plain optimizer's into the one that is wrapped"
        )
    if state["format"] != FORMAT:
        raise Invalid(f"{origin} has format {state['format']}, and this coord reads {FORMAT}")
    here, there = _structure(own), _structure(state)
    extra_here, extra_there = (_shapes({"extra": each["extra"]}) for each in (own, state))
    for part in filter(extra_there.__contains__, extra_here):  # these too may start out empty
        here[part], there[part] = extra_here[part], extra_there[part]
    for part in here | there:
        mine, theirs = here.get(part, "missing"), there.get(part, "missing")
        if mine != theirs:
            raise Mismatch(f"{part} is {mine} here, and {theirs} in {origin}")


def load(
    optimizer: Any, model: Any, extra: Sequence[Any], state: Mapping[str, Any], origin: str
) -> None:
    own = gather(optimizer, model, extra)
    _check(own, state, origin)
    for thing, saved in zip(extra, state["extra"], strict=True):
        try:
            thing.load_state_dict(saved)
        except (RuntimeError, KeyError) as problem:
            kind = type(thing).__name__
            raise Mismatch(f"the {kind} in `extra` differs in {origin}: {problem}") from problem
    model.load_state_dict(state["model"])
    for name, tensor in own["others"].items():
        tensor.copy_(state["others"][name])
    optimizer.load_state_dict(state["optimizer"])
    # PyTorch casts the state to each parameter's dtype, which would change its bits.
    for index, parameter in enumerate(names(optimizer, model)):
        for key, saved in state["optimizer"]["state"].get(index, {}).items():
            if isinstance(saved, torch.Tensor):
                loaded = optimizer.state[parameter][key]
                if loaded.dtype != saved.dtype:
                    optimizer.state[parameter][key] = saved.to(loaded.device)


def _bytes_of(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    """The memory of a dense tensor whose dimensions lie in that order, or a copy of another's."""
    dense = tensor.detach().permute(order).contiguous()
    return dense.as_strided([dense.numel()], [1]).view(torch.uint8)


class _Pickler(pickle.Pickler):
    """Leaves the elements of tensors out, so that they are sent from where they lie."""

    def __init__(self, file: io.BytesIO, state: Mapping[str, Any]) -> None:
        super().__init__(file)
        self.memory: list[torch.Tensor] = []
        # The rest arrive in CPU memory, and the model and the optimizer move them when they load.
        placed = _walk([state["extra"], state["optimizer"]["param_groups"]])
        self.on_gpu = {id(tensor) for _, tensor in placed if tensor.is_cuda}

    def persistent_id(self, thing: Any) -> Any:
        if type(thing) is not torch.Tensor or thing.layout != torch.strided or thing.is_quantized:
            return None
        order = sorted(range(thing.dim()), key=thing.stride, reverse=True)
        self.memory.append(_bytes_of(thing, order))
        return thing.dtype, list(thing.shape), order, id(thing) in self.on_gpu


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, gpu: torch.device) -> None:
        super().__init__(file)
        self.gpu = gpu
        self.memory: list[torch.Tensor] = []

    def persistent_load(self, description: Any) -> torch.Tensor:
        dtype, shape, order, on_gpu = description
        device = self.gpu if on_gpu else "cpu"
        tensor = torch.empty_permuted(shape, order, dtype=dtype, device=device)
        self.memory.append(_bytes_of(tensor, order))
        return tensor


def _pass_on(team: Any, ranks: list[int], messages: list[Any]) -> None:
    """The ranks form a binary tree, so that the first does not send to a whole new team."""
    first = 2 * ranks.index(team.rank) + 1
    for child in ranks[first : first + 2]:
        for message in messages:
            team.send(child, message)


def send(team: Any, ranks: list[int], state: Mapping[str, Any]) -> None:
    """Sends the state from the first of `ranks` to the others, who call `receive`."""
    file = io.BytesIO()
    pickler = _Pickler(file, state)
    pickler.dump(state)
    outline = torch.frombuffer(file.getbuffer(), dtype=torch.uint8)
    _pass_on(team, ranks, [torch.tensor(len(outline), device="cpu"), outline, pickler.memory])


def receive(team: Any, ranks: list[int], gpu: torch.device) -> dict[str, Any] | None:
    """Returns the state, or None if the step has failed."""
    parent, length = ranks[(ranks.index(team.rank) - 1) // 2], torch.tensor(0, device="cpu")
    if not team.recv(parent, length):
        return None
    pickled = bytearray(int(length))
    outline = torch.frombuffer(pickled, dtype=torch.uint8)
    if not team.recv(parent, outline):
        return None
    unpickler = _Unpickler(io.BytesIO(pickled), gpu)
    state: dict[str, Any] = unpickler.load()
    if not team.recv(parent, unpickler.memory):
        return None
    _pass_on(team, ranks, [length, outline, unpickler.memory])
    return state
