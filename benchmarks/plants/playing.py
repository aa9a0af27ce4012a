"""Playing a plant's episodes side by side, under a PI controller or a policy."""

from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

import numpy as np

from benchmarks.plants.plants import Plant
from slowloop.contract.spaces import Array

Controller = Callable[[Array], Array]  # From each episode's observation to its action. It may keep state.


class Episodes(NamedTuple):
    obs: Array  # [episode, step + 1, column]
    action: Array
    reward: Array


def play(kind: type[Plant], controller: Controller, seeds: Iterable[int], strength: float = 1.0) -> Episodes:
    plants = [kind(seed, strength) for seed in seeds]
    observations, actions = [np.float32([plant.observe() for plant in plants])], []
    for _ in range(kind.episode_steps):
        actions.append(np.clip(controller(observations[-1]), kind.low, kind.high).astype(np.float32))
        for plant, action in zip(plants, actions[-1], strict=True):
            plant.advance(action)
        observations.append(np.float32([plant.observe() for plant in plants]))
    obs, action = np.stack(observations, axis=1), np.stack(actions, axis=1)
    return Episodes(obs, action, rewards_of(kind, obs, action))


def rewards_of(kind: type[Plant], obs: Array, action: Array) -> Array:
    loops = len(kind.actions)
    errors = np.abs(obs[:, 1:, :loops] - obs[:, :-1, loops : 2 * loops])
    moves = np.abs(np.diff(action, axis=1, prepend=action[:, :1]))
    return -(errors + kind.move_cost * moves).sum(axis=2, dtype=np.float64)


class PI:
    """One loop for each action, with anti-windup. A probe is its size and how many steps each draw is held."""

    def __init__(self, kind: type[Plant], gain: float, reset: float, probe: tuple[float, int] = (0, 1)) -> None:
        self._kind, self._gain, self._reset, self._probe = kind, gain, reset, probe
        self._integral: Array | float = (kind.low + kind.high) / 2
        self._random, self._steps, self._push = np.random.default_rng(0), 0, np.zeros(1)

    def __call__(self, obs: Array) -> Array:
        loops = len(self._kind.actions)
        error = obs[:, loops : 2 * loops].astype(np.float64) - obs[:, :loops]
        self._integral = np.clip(self._integral + self._gain * error / self._reset, self._kind.low, self._kind.high)
        if self._steps % self._probe[1] == 0:
            self._push = self._probe[0] * self._random.choice([-1, 1], error.shape)
        self._steps += 1
        return np.asarray(self._integral + self._gain * error + self._push)


def best_pi(kind: type[Plant], seeds: Iterable[int]) -> tuple[float, float, float]:
    """The grid's best reward for a step, with its gain and reset."""
    grid = product(kind.gains, kind.resets)
    return max((float(play(kind, PI(kind, *pair), seeds).reward.mean()), *pair) for pair in grid)
