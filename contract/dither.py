"""Exploration that an actuator can live with: a random draw every `hold` steps, and a smooth way between draws.

The way is cos(angle) * one draw + sin(angle) * the next, so each step's noise is still a standard normal, and its
log-probability is as it would be without smoothing.
"""

import math

import numpy as np

from slowloop.contract.spaces import Array


def next_noise(
    state: list[float] | None, hold: int, count: int, generator: np.random.Generator
) -> tuple[Array, list[float]]:
    """[1, count] noise, and the next state: the steps since the last draw, that draw and the one after it."""
    if state is None or len(state) != 1 + 2 * count:
        state = [0, *generator.standard_normal(2 * count).tolist()]
    if state[0] >= hold:
        state = [0, *state[1 + count :], *generator.standard_normal(count).tolist()]
    angle, (first, second) = math.pi / 2 * state[0] / hold, np.reshape(state[1:], (2, 1, count))
    return math.cos(angle) * first + math.sin(angle) * second, [state[0] + 1, *state[1:]]
