"""What a policy practises in the model: where runs start, how their plants differ, and what each step is worth."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from slowloop.contract.spaces import Array
from slowloop.ppo_core.plant_model.imagination import Runs, outcomes_of, still_running
from slowloop.ppo_core.plant_model.log import MEMBERS, Past
from slowloop.ppo_core.plant_model.model import PlantModel
from slowloop.ppo_core.plant_model.outcomes import Moves
from slowloop.ppo_core.plant_model.player import policy_features
from slowloop.ppo_core.plant_model.regression import Scale

_EPISODE_START_ODDS = 10.0  # Against any other row, as the start of a run.
OTHER_SETPOINTS = 0.3  # The share of runs that replay the setpoints of another time.
SCORED_RUNS, SCORED_STEPS, _STEPS_AT_ONCE = 40 * MEMBERS, 160, 16
# How far beyond the logged values a run may go for free, and the cost in typical rewards of each logged range more.
CAUTIOUS, BOLD = (0.05, 5.0), (0.3, 2.0)


class Practice:
    """If `cautious`, no live step will follow to correct the model, so runs are kept near what was logged."""

    def __init__(self, model: PlantModel, history: int, centre: Array, *, cautious: bool) -> None:
        """For policies with this `network.history` and `action.centre`."""
        self.model, self.history, self._centre, log = model, history, centre, model.log
        self._margin, self._straying_cost = CAUTIOUS if cautious else BOLD
        self._obs = Scale.of(log.obs)
        self._nothing_to_gain = not (
            cautious or log.plant.formula or np.ptp(log.reward[log.steps]) or log.terminated.any()
        )

    def features(self, past: Past) -> Array:
        return policy_features(past, self.history, self._centre)

    def starts(self, count: int, generator: np.random.Generator, among: Array | None = None) -> Runs:
        """Each on a plant whose actuators are weaker or stronger, which only integral action fully makes up for."""
        model, layout = self.model, self.model.log.plant.layout
        among = model.fitted_steps if among is None else among
        odds = np.where(model.log.age[among] == 0, _EPISODE_START_ODDS, 1.0)
        rows, others = generator.choice(among, (2, count), p=odds / odds.sum())
        gain = 1 + model.settings.wear * generator.uniform(-1, 1, (count, layout.continuous_count))
        runs = Runs.start(model, rows, self.history).with_gain(gain, about=np.clip(0, layout.low, layout.high))
        return replace(runs, setpoint_row=np.where(generator.random(count) < OTHER_SETPOINTS, others, rows))

    def worth(self, moves: Moves, reward: Array) -> Array:
        """The reward, less the costs of crossing a limit and of straying to where the model knows nothing."""
        log, columns, obs = self.model.log, self.model.dynamics.columns, moves.next_obs
        if self._nothing_to_gain:  # Every step so far earned the same, so go and see something new.
            reward = log.typical_reward * np.abs(self._obs.standard(obs)[..., columns.predicted]).mean(axis=-1)
        cost = self._straying_cost * (columns.beyond_the_log(obs) - self._margin).clip(min=0).sum(axis=-1)
        if (outside := log.plant.outside_limits(obs)).any():
            crossing = self._obs.standard(obs) - self._obs.standard(obs.clip(log.plant.low, log.plant.high))
            cost += self.model.settings.limit_cost * (outside + np.abs(crossing).sum(axis=-1))
        return np.asarray(reward - log.typical_reward * cost)

    def scores(self, act: Callable[[Runs], Array], seed: int, *, starts: int = SCORED_RUNS, each: int = 1) -> Array:
        """The mean worth of a step, from starts that include the held-out ones. The seed fixes all the luck.

        Each start is played `each` times in a row, for `act` to try as many controllers.
        """
        generator = np.random.default_rng([seed, 3])
        runs = self.starts(starts, generator, self.model.log.steps).take(np.arange(starts).repeat(each))
        total, alive = np.zeros(starts * each), np.ones(starts * each, bool)
        for _ in range(SCORED_STEPS // _STEPS_AT_ONCE):
            moves = []
            for draws in generator.standard_normal((_STEPS_AT_ONCE, starts, len(self.model.dynamics.leftover))):
                runs, move = runs.step(act(runs), draws.repeat(each, axis=0))
                moves.append(move)
            luck = generator.random((starts, _STEPS_AT_ONCE)).repeat(each, axis=0)
            whole, reward, ended = outcomes_of(self.model, moves, luck)
            total += alive * (self.worth(whole, reward) * still_running(ended)).sum(axis=1)
            alive &= ~ended.any(axis=1)
        return np.asarray(total.reshape(starts, each).mean(axis=0) / SCORED_STEPS)
