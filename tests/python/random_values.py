"""Random values, and a comparison that tells apart all that coord does."""

import random

import numpy

TEXTS = ["", "a", "1", "é\0", "x" * 1500]
NUMBERS = [0, 1, 2, -1, 2**63 - 1, -(2**63), 1.0, 2.0, -0.0, 0.5, float("inf")]


def _scalar(rng):
    text = rng.choice(TEXTS)
    return rng.choice([True, False, text, text.encode(), b"\xff", float("nan"), *NUMBERS])


def _value(rng, depth):
    size, kind = rng.randrange(5), rng.randrange(9 if depth else 4)
    if kind == 0:
        return None
    if kind == 1:
        dtype = rng.choice(["bool", "int8", "uint64", "float16", "float64"])
        return numpy.arange(size * rng.choice([1, 1500])).astype(dtype)
    if kind < 4:
        return _scalar(rng)
    if kind < 6:
        return [_value(rng, depth - 1) for _ in range(size)]
    keys = range(1, size + 1) if kind == 6 else [_scalar(rng) for _ in range(size)]
    return {key: _value(rng, depth - 1) for key in keys}


def draw(seed):
    return _value(random.Random(seed), 3)


def spelled(value, order=list):
    """Its types, bits and, unless `order` is `sorted`, the order of its keys."""
    if isinstance(value, dict):
        entries = (f"{spelled(key)}: {spelled(each, order)}" for key, each in value.items())
        return f"{{{', '.join(order(entries))}}}"
    if isinstance(value, list):
        return f"[{', '.join(spelled(each, order) for each in value)}]"
    if isinstance(value, numpy.ndarray):
        return f"{value.dtype}{value.shape}{value.tobytes().hex()}"
    return repr(value)


def same_but_for_order(one, other):
    return spelled(one, sorted) == spelled(other, sorted)
