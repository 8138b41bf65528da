"""The worker of one model in a serving run: `python -m coord.serving`. It needs PyTorch.

It runs ranges of the model's segments, and keeps a query's activation from one range to the next.
`serving.models.worker` in Lua makes its configuration.
"""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Iterable
from typing import Any

import torch

import coord

__all__: list[str] = []


def _cut(modules: Iterable[Any], count: int) -> list[Any]:
    """Consecutive segments, whose numbers of modules differ by one at most."""
    modules = list(modules)
    if len(modules) < count:
        raise coord.Invalid(f"{len(modules)} modules cannot be cut into {count} segments")
    edges = [len(modules) * i // count for i in range(count + 1)]
    return [torch.nn.Sequential(*modules[a:b]) for a, b in itertools.pairwise(edges)]


def _build(model: dict[str, Any], seed: int) -> list[Any]:
    module, _, function = model["build"].partition(":")
    if not function:
        raise coord.Invalid(f"`build` of {model['name']} is 'module:function', not {module!r}")
    torch.manual_seed(seed)
    return _cut(getattr(importlib.import_module(module), function)(), model["segments"])


class _Worker:
    def __init__(self, model: dict[str, Any], device: str, seed: int) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise coord.Invalid("this PyTorch finds no CUDA device; pass device=cpu")
        self.model, self.device = model, device
        self.dtype = torch.from_dlpack(coord.tensor(model["dtype"], [1])).dtype
        self.segments = [each.to(device).eval() for each in _build(model, seed)]
        self.begun: dict[Any, tuple[int, Any]] = {}
        """For each query, its next segment and that segment's input."""

    def shape(self, batch: int, length: int | None) -> list[int]:
        return [batch, *([length] if length else []), *self.model["shape"]]

    def warm(self) -> None:
        """Warms the model up. The first run is slow, and on CUDA so is the first of each shape."""
        sizes = sorted(itertools.product(self.model["batches"], self.model["lengths"]))
        for batch, length in sizes if self.device == "cuda" else sizes[:1]:
            x = torch.zeros(self.shape(batch, length), dtype=self.dtype)
            whole = {"first": 0, "last": len(self.segments), "batch": batch, "length": length}
            self.run(whole | {"input": x}, "")

    def input(self, part: dict[str, Any]) -> Any:
        name, shape = self.model["name"], self.shape(part["batch"], part.get("length"))
        if not hasattr(part.get("input"), "__dlpack__"):
            raise coord.Invalid(f"a query for {name} begins with a tensor as its `input`")
        x = torch.from_dlpack(part["input"])
        if list(x.shape) != shape or x.is_floating_point() != self.dtype.is_floating_point:
            raise coord.Invalid(f"{name} takes {self.dtype}{shape}, not {x.dtype}{list(x.shape)}")
        return x.to(self.device, self.dtype)

    def run(self, part: dict[str, Any], caller: str) -> Any:
        """Returns the output after the last segment. A failure discards the activation."""
        query, first, last = part.get("query"), part["first"], part["last"]
        name, count = self.model["name"], len(self.segments)
        reached, x = self.begun.pop(query, (0, None))
        if not 0 <= first < last <= count:
            raise coord.Invalid(f"{name} has segments 0 to {count}, not {first} to {last}")
        if first == 0:
            x = self.input(part)
        elif reached == 0:
            return {"forgotten": True}
        elif first != reached:
            raise coord.Invalid(f"query {query} of {name} is at segment {reached}, not {first}")
        with torch.inference_mode():
            for segment in self.segments[first:last]:
                x = segment(x)
        if self.device == "cuda":
            torch.cuda.synchronize()  # a group ends when its work has, not when that is queued
        if last == count:
            return x.cpu() if isinstance(x, torch.Tensor) else x
        self.begun[query] = last, x
        return None

    def forget(self, args: dict[str, Any] | None, caller: str) -> int:
        """Drops one query's activation, or all. Returns how many are left."""
        if args and "query" in args:
            self.begun.pop(args["query"], None)
        else:
            self.begun.clear()
        return len(self.begun)


def _main() -> None:
    config = coord.self().config
    if not isinstance(config, dict) or "model" not in config:
        raise coord.Invalid("start this worker with the fields that serving.models.worker returns")
    torch.set_num_threads(config["threads"])
    worker = _Worker(config["model"], config["device"], config["seed"])
    worker.warm()
    coord.handle("run", worker.run)
    coord.handle("forget", worker.forget)
    coord.ready()
    coord.serve()


if __name__ == "__main__":
    _main()
