"""CartPole, for many policies at once."""

from typing import TypeAlias

import numpy
from numpy.typing import NDArray

Array: TypeAlias = NDArray[numpy.float64]

LONGEST = 500
GRAVITY, CART, POLE, HALF_LENGTH, FORCE, STEP = 9.8, 1.0, 0.1, 0.5, 10.0, 0.02
TRACK, TILT = 2.4, numpy.radians(12)


def returns(weights: Array, random: numpy.random.Generator) -> Array:
    """The steps that each row of `weights`, as a linear policy, keeps its pole up for."""
    state = random.uniform(-0.05, 0.05, weights.shape)
    upright, steps = numpy.ones(len(weights), bool), numpy.zeros(len(weights))
    while upright.any() and steps.max() < LONGEST:
        _, speed, angle, spin = state.T
        force = numpy.where((state * weights).sum(axis=1) > 0, FORCE, -FORCE)
        sin, cos = numpy.sin(angle), numpy.cos(angle)
        push = (force + POLE * HALF_LENGTH * spin**2 * sin) / (CART + POLE)
        inertia = HALF_LENGTH * (4 / 3 - POLE * cos**2 / (CART + POLE))
        turn = (GRAVITY * sin - cos * push) / inertia
        change = [speed, push - POLE * HALF_LENGTH * turn * cos / (CART + POLE), spin, turn]
        state += STEP * numpy.stack(change, axis=1) * upright[:, None]
        steps += upright
        upright &= (abs(state[:, 0]) < TRACK) & (abs(state[:, 2]) < TILT)
    return steps
