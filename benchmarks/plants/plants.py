"""Simulated plants that already have a controller. `strength` scales what each actuator delivers."""

import contextlib
import io
import random
from collections import deque
from typing import Any, ClassVar

import numpy as np

from benchmarks.real_steps.heater import Heater as SteamHeater
from slowloop.contract.spaces import Array


class Plant:
    """An observation is the measured values, then their setpoints, then the measured disturbances."""

    measured: ClassVar[list[str]]
    disturbances: ClassVar[list[str]] = []
    actions: ClassVar[list[str]]
    low: ClassVar[float] = 0.0
    high: ClassVar[float] = 100.0
    move_cost: ClassVar[float] = 0.0  # For each unit that an actuator moves.
    episode_steps: ClassVar[int]
    logged_episodes: ClassVar[int]
    gains: ClassVar[tuple[float, ...]]  # The grid of PI controllers.
    resets: ClassVar[tuple[float, ...]]  # In steps.
    detuned: ClassVar[tuple[float, float]]  # The gain and reset that wrote the log.

    def __init__(self, seed: int, strength: float = 1.0) -> None:
        self.random, self.strength = np.random.default_rng(seed), strength
        self.setpoints = self.new_setpoints()

    def new_setpoints(self) -> list[float]:
        raise NotImplementedError

    def advance(self, action: Array) -> None:
        raise NotImplementedError

    def observe(self) -> Array:
        raise NotImplementedError

    def now_and_then(self, every: float) -> bool:
        return bool(self.random.random() < 1 / every)

    @classmethod
    def settings(cls) -> dict[str, Any]:
        setpoints = [f"{name}_setpoint" for name in cls.measured]
        names = [*cls.measured, *setpoints, *cls.disturbances]
        costs = [f"abs(next.{name} - {name}_setpoint)" for name in cls.measured]
        costs += [f"{cls.move_cost} * abs({name} - previous.{name})" for name in cls.actions if cls.move_cost]
        return {
            "observation": {"type": "box", "shape": [len(names)], "names": names},
            "action": {
                "type": "box",
                "shape": [len(cls.actions)],
                "names": cls.actions,
                "low": cls.low,
                "high": cls.high,
            },
            "signals": {"setpoints": setpoints, "disturbances": cls.disturbances},
            "reward_formula": "-" + " - ".join(costs),
        }


class Heater(Plant):
    """The real-steps benchmark's heated tank, without its memory of the valve. Its gain changes with load."""

    measured, disturbances, actions = ["outlet"], ["inlet", "flow"], ["valve"]
    episode_steps, logged_episodes = 120, 25
    gains, resets, detuned = (2, 3, 4, 6), (8, 12, 16, 24), (1.5, 24)

    def __init__(self, seed: int, strength: float = 1.0) -> None:
        self.strength, self.tank = strength, SteamHeater()
        self.reading = self.tank.reset(seed=seed)[0]

    def advance(self, action: Array) -> None:
        self.reading = self.tank.step(action * self.strength ** (1 / 1.3))[0]

    def observe(self) -> Array:
        return self.reading[:4]


class Exchanger(Plant):
    """A heat exchanger with five steps of dead time, whose valve costs something to move."""

    measured, disturbances, actions = ["outlet"], ["flow", "inlet"], ["valve"]
    move_cost, episode_steps, logged_episodes = 0.05, 1000, 4
    gains, resets, detuned = (1.2, 1.6, 2.0, 2.5), (10, 14, 20, 28), (0.3, 20)

    def __init__(self, seed: int, strength: float = 1.0) -> None:
        super().__init__(seed, strength)
        self.outlet, self.wall, self.inlet, self.flow, self.demand = 70.0, 50.0, 20.0, 10.0, 10.0
        self.pipe = deque([50.0] * 5)

    def new_setpoints(self) -> list[float]:
        return [self.random.uniform(64, 76)]

    def advance(self, action: Array) -> None:
        self.pipe.append(self.strength * float(action[0]))
        self.wall += (self.pipe.popleft() - self.wall) / 3
        self.outlet += (self.inlet + self.wall * 10 / self.flow - self.outlet) / 12
        self.demand = self.random.uniform(8.5, 11.5) if self.now_and_then(100) else self.demand
        self.flow += (self.demand - self.flow) / 4
        self.inlet += (20 - self.inlet) / 200 + self.random.normal(0, 0.1)
        self.setpoints = self.new_setpoints() if self.now_and_then(200) else self.setpoints

    def observe(self) -> Array:
        values = [self.outlet, *self.setpoints, self.flow, self.inlet]
        return np.asarray(values + self.random.normal(0, [0.15, 0, 0.04, 0.1]))


class TCLab(Plant):
    """The `tclab` package's simulator: two heaters that warm each other, with a step of 10 seconds."""

    measured, actions = ["t1", "t2"], ["q1", "q2"]
    episode_steps, logged_episodes = 300, 10
    gains, resets, detuned = (10, 16, 24, 36), (5, 8, 12, 20), (2, 25)

    def __init__(self, seed: int, strength: float = 1.0) -> None:
        import tclab

        super().__init__(seed, strength)
        random.seed(seed)  # Its sensors draw their noise from there.
        with contextlib.redirect_stdout(io.StringIO()):
            self.lab = tclab.TCLabModel(synced=False)
        self.lab.tlast, self.lab.maxstep, self.seconds = 0, 1.0, 0

    def new_setpoints(self) -> list[float]:
        first = self.random.uniform(35, 55)
        return [first, 21 + 0.2 * (first - 21) + self.random.uniform(5, 16)]

    def advance(self, action: Array) -> None:
        self.lab.Q1(self.strength * float(action[0]))
        self.lab.Q2(self.strength * float(action[1]))
        self.seconds += 10
        self.lab.update(self.seconds)
        self.setpoints = self.new_setpoints() if self.now_and_then(75) else self.setpoints

    def observe(self) -> Array:
        return np.array([self.lab.T1, self.lab.T2, *self.setpoints])


class Reactor(Plant):
    """`pcgym`'s stirred tank. A warmer jacket leaves less reactant, so the gain is negative. It is far from linear."""

    measured, disturbances, actions = ["reactant"], ["feed_temperature"], ["jacket"]
    low, high, episode_steps, logged_episodes = 290.0, 302.0, 300, 10
    gains, resets, detuned = (-0.16, -0.25, -0.4, -0.6), (8, 14, 24, 40), (-0.02, 10)

    def __init__(self, seed: int, strength: float = 1.0) -> None:
        from pcgym.model_classes import cstr

        super().__init__(seed, strength)
        self.equations, self.state, self.feed = cstr(int_method="casadi"), np.array([0.92, 319.0]), 350.0

    def new_setpoints(self) -> list[float]:
        return [self.random.uniform(890, 935)]

    def advance(self, action: Array) -> None:
        inputs = np.array([self.low + self.strength * (action[0] - self.low), self.feed, 1.0])
        for _ in range(4):
            self.state = self.state + 0.05 * np.array(self.equations(self.state, inputs))
        self.feed = self.random.uniform(348.5, 351.5) if self.now_and_then(80) else self.feed
        self.setpoints = self.new_setpoints() if self.now_and_then(75) else self.setpoints

    def observe(self) -> Array:
        return np.array([1000 * self.state[0] + self.random.normal(0, 0.4), *self.setpoints, self.feed])


class FourTanks(Plant):
    """`pcgym`'s four tanks, with 70% of each pump's flow going to its own tank and the rest above the other's."""

    measured, actions = ["level1", "level2"], ["pump1", "pump2"]
    high, episode_steps, logged_episodes = 16.0, 300, 10
    gains, resets, detuned = (0.4, 0.8, 1.6, 3.2), (3, 5, 8, 14), (0.15, 12)

    def __init__(self, seed: int, strength: float = 1.0) -> None:
        from pcgym.model_classes import four_tank

        super().__init__(seed, strength)
        self.equations = four_tank(gamma_1=0.7, gamma_2=0.7, int_method="casadi")
        self.state = np.array([0.21, 0.31, 0.066, 0.034])

    def new_setpoints(self) -> list[float]:
        both = self.random.uniform(0.7, 1.3)
        return [21 * both * self.random.uniform(0.9, 1.1), 31 * both * self.random.uniform(0.9, 1.1)]

    def advance(self, action: Array) -> None:
        for _ in range(3):
            self.state = (self.state + 5 * np.array(self.equations(self.state, self.strength * action))).clip(min=0)
        self.setpoints = self.new_setpoints() if self.now_and_then(75) else self.setpoints

    def observe(self) -> Array:
        return np.array([*(100 * self.state[:2] + self.random.normal(0, 0.1, 2)), *self.setpoints])


class Steady(Exchanger):
    """Its setpoint never changes, so the valve only ever answers the plant."""

    def new_setpoints(self) -> list[float]:
        return [70.0]


class Unmeasured(Exchanger):
    """The flow and the inlet are not logged."""

    disturbances: ClassVar[list[str]] = []

    def observe(self) -> Array:
        return super().observe()[:2]


class SteadyUnmeasured(Steady, Unmeasured):
    """Both at once, and logged to one decimal, while the controller saw every digit."""


class Saturated(Exchanger):
    """Most of its setpoints are out of reach, so the valve is mostly wide open."""

    def new_setpoints(self) -> list[float]:
        return [self.random.uniform(115, 135)]


class Short(Exchanger):
    episode_steps, logged_episodes = 150, 1


PLANTS: dict[str, type[Plant]] = {each.__name__: each for each in (Heater, Exchanger, TCLab, Reactor, FourTanks)}
MISLEADING: dict[str, type[Plant]] = {
    each.__name__: each for each in (Steady, Unmeasured, SteadyUnmeasured, Saturated, Short)
}
