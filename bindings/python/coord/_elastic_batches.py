"""Dealing the indices of a data set out to an elastic team, whatever its size in each step."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence

import torch


class Loop:
    """One call of `batches`. It ends when `end` indices of its count and seed are committed."""

    def __init__(self, count: int, batch_size: int, seed: int, end: int, steps: int | None) -> None:
        self.count, self.batch_size, self.seed = count, batch_size, seed
        self.key, self.end, self.steps = (count, seed), end, steps
        self.epoch, self.order = -1, torch.empty(0)

    def __repr__(self) -> str:
        return f"({self.count}, batch_size={self.batch_size}, seed={self.seed})"

    def shares(self, used: int, size: int) -> Sequence[torch.Tensor]:
        """The next batches, by rank. At the end of an epoch there may be fewer than `size`."""
        epoch, start = divmod(used, self.count)
        if epoch != self.epoch:
            generator = torch.Generator().manual_seed(zlib.crc32(b"%d %d" % (self.seed, epoch)))
            self.epoch = epoch
            self.order = torch.randperm(self.count, generator=generator, device="cpu")
        # A short step is spread evenly. BatchNorm refuses a batch of one, so none is left or made.
        end = start + size * self.batch_size
        indices = self.order[start : end - (end == self.count - 1 and self.batch_size > 2)]
        busy = max(math.ceil(len(indices) / self.batch_size), min(size, len(indices) // 2))
        return tuple(indices.tensor_split(busy))
