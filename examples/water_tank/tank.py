"""A simulated tank. Your instrument driver goes in its place."""

import math
import random


class Tank:
    def __init__(self, seed: int | None = None) -> None:
        self._random = random.Random(seed)
        self._level = self._target = 0.0

    def reset(self) -> None:
        self._level, self._target = self._random.uniform(20, 80), self._random.uniform(20, 80)

    def read_sensors(self) -> tuple[float, float]:
        """The level and its target, in centimetres."""
        return self._level + self._random.gauss(0, 0.2), self._target

    def run_pump(self, percent: float) -> None:
        """For one minute, while the drain runs too."""
        self._level = max(self._level + 0.15 * percent - math.sqrt(self._level), 0)
