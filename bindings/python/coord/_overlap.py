"""Whether strided arrays share memory. The engine sees only their contiguous copies."""

from __future__ import annotations

from math import gcd, prod

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

# The search gives up after this many steps and reports an overlap. Views of one array need few.
MAX_STEPS = 10_000


class Region:
    """The bytes of an array, whose `strides` are in bytes."""

    def __init__(
        self, device: str, address: int, itemsize: int, shape: Iterable[int], strides: Iterable[int]
    ) -> None:
        dims = list(zip(strides, shape, strict=True))
        self.device, self.itemsize = device, itemsize
        self.empty = prod(size for _, size in dims) == 0
        self.start = address + sum(stride * (size - 1) for stride, size in dims if stride < 0)
        self.steps = sorted((abs(stride), size - 1) for stride, size in dims if size > 1)
        """Each stride, and how often it is taken."""
        self.end = self.start + sum(stride * most for stride, most in self.steps) + itemsize

    def overlaps_itself(self) -> bool:
        """Whether two elements may share memory, because a stride is less than the smaller ones
        span."""
        span = self.itemsize
        for stride, most in self.steps:
            if stride < span:
                return not self.empty
            span += stride * most
        return False

    def overlaps(self, other: Region) -> bool:
        """They overlap if some element, counted from this region's start, meets one counted back
        from the other's end."""
        steps: dict[int, int] = {}
        for stride, most in self.steps + other.steps:
            steps[stride] = steps.get(stride, 0) + most
        high = other.end - 1 - self.start
        low = high - (self.itemsize - 1) - (other.itemsize - 1)
        return _can_reach(sorted(steps.items(), reverse=True), low, high)


def _can_reach(steps: list[tuple[int, int]], low: int, high: int) -> bool:
    """Whether the strides, each taken at most its number of times, can sum to a value from `low` to
    `high`."""
    due, budget = [(0, 0)], MAX_STEPS
    while due:
        at, reached = due.pop()
        if at == len(steps):
            if low <= reached <= high:
                return True
            continue
        unit = gcd(*(stride for stride, _ in steps[at:]))
        if (high - reached) // unit * unit < low - reached:
            continue
        stride, most = steps[at]
        rest = sum(each * times for each, times in steps[at + 1 :])
        fewest = max(-((reached + rest - low) // stride), 0)
        choices = range(fewest, min((high - reached) // stride, most) + 1)
        budget -= len(choices)
        if budget < 0:
            return True
        due += [(at + 1, reached + stride * times) for times in choices]
    return False


def any_overlap(strided: list[Region], contiguous: list[Region]) -> bool:
    """Whether one of `strided` shares memory with any other. None of those overlaps itself."""
    regions = [(each, True) for each in strided] + [(each, False) for each in contiguous]
    regions = [entry for entry in regions if not entry[0].empty]
    regions.sort(key=lambda entry: (entry[0].device, entry[0].start))
    open_ones: list[tuple[Region, bool]] = []
    for region, is_strided in regions:
        open_ones = [
            entry
            for entry in open_ones
            if entry[0].device == region.device and entry[0].end > region.start
        ]
        if any((is_strided or also) and other.overlaps(region) for other, also in open_ones):
            return True
        open_ones.append((region, is_strided))
    return False
