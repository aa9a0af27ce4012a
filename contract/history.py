"""What a policy with `network.history` sees of the steps before this one. The rig and the trainer share it.

    the network's input = [observation(t), observation(t-1), action(t-1), observation(t-2), action(t-2), ...]

Observations are encoded features. Actions are the applied ones: their continuous elements in the user's units and
within their bounds, then a one-hot for each choice. Where the past is too short, the oldest known observation is
repeated, and the action is the resting one: `action.centre`, with no choice set.

A state is [how many earlier steps are known, those steps], so zeros start an episode. Arrays have the batch first.
"""

import numpy as np

from slowloop.contract.architecture import Architecture
from slowloop.contract.encoding import ActionLayout, ObservationEncoder
from slowloop.contract.guards import flat_bounds
from slowloop.contract.spaces import Array, Space, leaf_values, leaves


class History:
    def __init__(self, architecture: Architecture, centre: Array) -> None:
        """`centre` is the policy's `action.centre`."""
        self._architecture, self._centre = architecture, centre
        self._layout = layout = ActionLayout(architecture.action)
        self.encoder, self.lags = ObservationEncoder(architecture.observation), architecture.history - 1
        of_action = np.repeat([True, False], [layout.continuous_count, layout.logit_count])
        of_step = np.concatenate([self.encoder.is_measured, of_action])
        self.step_size = len(of_step)
        self.is_measured: Array = np.concatenate([self.encoder.is_measured, np.tile(of_step, self.lags)])
        self._believable = believable_bounds(architecture.observation) if self.lags else None

    def inputs(self, features: Array, earlier: Array, known: Array) -> Array:
        """`earlier` is [batch, lags, step_size], newest first. Only the first `known` steps of each row are read."""
        if (known < self.lags).any():
            observations = np.concatenate([features[:, None], earlier[..., : features.shape[1]]], axis=1)
            oldest = observations[np.arange(len(known)), np.minimum(known, self.lags).astype(np.int64)]
            is_known = np.arange(self.lags) < known[:, None]
            earlier = np.where(is_known[..., None], earlier, self._resting_step(oldest)[:, None])
        return np.concatenate([features, earlier.reshape(len(features), self.lags * self.step_size)], axis=1)

    def inputs_from_state(self, features: Array, state: Array | None) -> Array:
        state = self._start(len(features)) if state is None else state
        if len(state) == 1 and state[0, 0] >= self.lags:
            return np.concatenate([features, state[:, 1:]], axis=1)
        return self.inputs(features, state[:, 1:].reshape(len(state), self.lags, self.step_size), state[:, 0])

    def steps(self, observations: Array, applied: Array) -> Array:
        """[batch, step_size]"""
        return np.concatenate([self.encoder.features(observations), self.action_features(applied)], axis=1)

    def action_features(self, actions: Array) -> Array:
        continuous, choices = self._layout.split(actions)
        hot = [choices[:, at, None] == np.arange(count) for at, count in enumerate(self._layout.choice_counts)]
        return np.concatenate([self._layout.inside(continuous), *hot], axis=1)

    def believes(self, observations: Array) -> Array:
        """Which of them are remembered. After any other, such as a sensor's -9999, the history starts again."""
        assert self._believable is not None
        space, (low, high) = self._architecture.observation, self._believable
        flat = np.hstack([leaf_values(observations, path).reshape(-1, leaf.size) for path, leaf in leaves(space)])
        return np.asarray(~((flat < low) | (flat > high)).any(axis=1))

    def next_state(self, state: Array | None, observations: Array, applied: Array) -> Array:
        state = self._start(len(observations)) if state is None else state
        known = np.minimum(state[:, :1] + 1, self.lags)
        after = np.concatenate([known, self.steps(observations, applied), state[:, 1 : -self.step_size]], axis=1)
        return np.where(self.believes(observations)[:, None], after, 0.0)

    def with_last_action(self, state: Array, applied: Array) -> Array:
        """For when the plant turns out to have got another action than the state holds."""
        amended = state.copy()
        amended[:, 1 + self.encoder.feature_count : 1 + self.step_size] = self.action_features(applied)
        return amended

    def logged_states(self, observations: Array, applied: Array, follows: Array) -> Array:
        """The state before each logged step. `follows` marks the rows whose step comes right after the row before."""
        known = np.minimum(steps_before(follows & np.roll(self.believes(observations), 1)), self.lags)
        earlier = self.steps(observations, applied)[earlier_rows(np.arange(len(known)), known, self.lags)]
        return np.column_stack([known, earlier.reshape(len(known), self.lags * self.step_size)])

    def _resting_step(self, features: Array) -> Array:
        count = len(features)
        action = np.broadcast_to(self._centre, (count, len(self._centre)))
        return np.concatenate([features, action, np.zeros((count, self._layout.logit_count))], axis=1)

    def _start(self, count: int) -> Array:
        return np.zeros((count, self._architecture.state_size))


def steps_before(follows: Array) -> Array:
    """For each row, how many rows lead up to it without a break."""
    rows = np.arange(len(follows))
    return np.asarray(rows - np.maximum.accumulate(np.where(follows, 0, rows)))


def earlier_rows(rows: Array, known: Array, lags: int) -> Array:
    """[row, lags] row numbers, newest first. Past the `known` ones, the oldest is repeated."""
    return np.asarray(rows[:, None] - np.minimum(np.arange(1, lags + 1), known[:, None]))


def believable_bounds(observation: Space) -> tuple[Array, Array]:
    """The space's bounds, widened by their range: a reading a little past its limit is still a reading."""
    low, high = flat_bounds(observation)
    return low - (high - low), high + (high - low)
