"""A process-control task with dead time, sensor noise and raw engineering units."""

from collections import deque
from itertools import product
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from slowloop.contract.spaces import Array

STEP_SECONDS = 10.0
EPISODE_STEPS = 120
DEAD_STEPS = 3  # Steam takes this long to reach the coil.
TANK_LITRES = 60.0
FULL_POWER_KW = 140.0
WATER_KJ_PER_LITRE_KELVIN = 4.18
SENSOR_NOISE_KELVIN = 0.15


class Heater(gymnasium.Env[Array, Array]):
    """Hold a steam-heated tank at its setpoint while the flow through it and the setpoint jump about.

    Observation: outlet, setpoint and inlet temperatures in kelvin, flow in litres an hour, and the last three valve
    commands. Action: the valve in percent. Reward: minus the measured error in kelvin.
    """

    def __init__(self) -> None:
        self.observation_space = Box(-np.inf, np.inf, (4 + DEAD_STEPS,), np.float32)
        self.action_space = Box(0.0, 100.0, (1,), np.float32)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._inlet = self.np_random.uniform(283, 293)
        self._setpoint, self._flow = self.np_random.uniform(323, 338), self.np_random.uniform(800, 1600)
        self._temperature = self._setpoint + self.np_random.uniform(-8, 8)
        self._pipe = deque([50.0] * DEAD_STEPS)
        self._steps = 0
        return self._observe(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._pipe.append(float(np.clip(action[0], 0, 100)))
        power = FULL_POWER_KW * (self._pipe.popleft() / 100) ** 1.3  # The valve is not linear.
        cooling = self._flow / 3600 * (self._temperature - self._inlet)
        self._temperature += STEP_SECONDS * (power / WATER_KJ_PER_LITRE_KELVIN - cooling) / TANK_LITRES
        self._steps += 1
        aimed_at = self._setpoint
        if self.np_random.random() < 1 / 40:
            self._flow = self.np_random.uniform(800, 1600)
        if self.np_random.random() < 1 / 60:
            self._setpoint = self.np_random.uniform(323, 338)
        observation = self._observe()
        return observation, -abs(float(observation[0]) - aimed_at), False, self._steps == EPISODE_STEPS, {}

    def _observe(self) -> Array:
        measured = self._temperature + self.np_random.normal(0, SENSOR_NOISE_KELVIN)
        return np.array([measured, self._setpoint, self._inlet, self._flow, *self._pipe], np.float32)


def pi_return(gain: float, reset_steps: float, episodes: int = 200) -> float:
    """The mean return of a PI controller with anti-windup."""
    heater, total = Heater(), 0.0
    for seed in range(episodes):
        observation, integral = heater.reset(seed=seed)[0], 50.0
        for _ in range(EPISODE_STEPS):
            error = float(observation[1] - observation[0])
            integral = min(max(integral + gain * error / reset_steps, 0.0), 100.0)
            observation, reward, *_ = heater.step(np.array([integral + gain * error]))
            total += reward
    return total / episodes


if __name__ == "__main__":  # Where the task's threshold comes from.
    score, gain, reset_steps = max((pi_return(*pair), *pair) for pair in product((2, 3, 4, 6), (8, 12, 16, 24)))
    print(f"The best PI controller returns {score:.0f}, with a gain of {gain} %/K and a reset of {reset_steps} steps.")
