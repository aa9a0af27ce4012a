"""A policy behind its guards, one observation at a time."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slowloop.collector.rows import Row
from slowloop.collector.shortcut import Shortcut
from slowloop.contract.bundle import Bundle
from slowloop.contract.errors import DataError
from slowloop.contract.guards import Guards, flat_bounds, flat_values
from slowloop.contract.policy import Policy
from slowloop.contract.spaces import Array, Box, Dict, Space, to_batch, to_plain, to_user


@dataclass(frozen=True)
class Sight:
    """An observation, checked."""

    batch: Array | None  # None if a NaN or an impossible choice keeps the policy from reading it.
    plain: Any  # As it is recorded, with null for each such element.
    tripped: bool = False  # The fallback guard takes over.
    possible: bool = True  # It lies in the observation space. One that does not is kept out of training.


@dataclass(frozen=True)
class Choice:
    sent: Array  # What goes to the hardware, as a batch of one.
    next_state: Array | None
    guard: str | None  # The setting that changed the policy's action, if one did.
    columns: Row


class Actor:
    def __init__(self, bundle: Bundle, guards: Mapping[str, Any]) -> None:
        """`guards` replace those of the bundle, unless they are empty."""
        self.policy = Policy(bundle)
        self.version = bundle.version
        self.observation, self.action = self.policy.observation_space, self.policy.action_space
        self.guards = Guards.from_settings(guards or bundle.guards, self.observation, self.action)
        self.state_size = bundle.architecture.state_size
        self._possible = flat_bounds(self.observation)
        unguarded = self.guards.fallback is None and self.guards.max_change is None
        self._shortcut = Shortcut(bundle) if unguarded and Shortcut.fits(bundle) else None
        self._peek_generator = np.random.default_rng()

    def look(self, obs: Any) -> Sight:
        guarded = self.guards.fallback is not None
        try:
            batch = _one(self.observation, obs, "observation")
        except DataError:
            if not guarded:
                raise
            return Sight(None, _with_nulls(self.observation, obs), tripped=True, possible=False)
        plain = to_plain(to_user(self.observation, batch, single=True))
        if not guarded:
            return Sight(batch, plain)
        flat = flat_values(self.observation, batch)
        if self.guards.accepts(flat):
            return Sight(batch, plain)
        low, high = self._possible
        return Sight(batch, plain, tripped=True, possible=bool(((flat >= low) & (flat <= high)).all()))

    def choose(
        self, sight: Sight, generator: np.random.Generator | None, mask: Any, state: Any, previous: Array | None
    ) -> Choice:
        """The most likely action if there is no generator. `previous` is the action in force."""
        state = self.fitting(state)
        columns: Row = {"policy_version": self.version, "explore": generator is not None}
        decision = None if sight.batch is None else self._decide(sight.batch, generator, mask, state)
        if decision:
            action, columns["logp"], next_state = decision
        elif self.guards.fallback is not None:
            action, next_state, sight = self.guards.fallback, state, replace(sight, tripped=True, possible=False)
        else:
            raise DataError(f"Policy {self.version} gives no finite action for this observation. Check the sensor.")
        columns = self._step(sight, action, mask, state) | columns
        guard: str | None
        if sight.tripped and self.guards.fallback is not None:
            sent, guard = self.guards.fallback, "fallback_action"
        else:
            sent = self.guards.limit(action, previous)
            guard = "max_action_change" if sent is not action and (sent != action).any() else None
        if guard:
            columns["applied_action"] = self.plain(sent)
        return Choice(sent, next_state, guard, columns)

    def peek(self, obs: Any, explore: bool, mask: Any, state: Any, previous: Any) -> Any:
        generator = self._peek_generator if explore else None
        if self._shortcut and mask is None and (action := self._shortcut.act(obs, generator)) is not None:
            return action
        in_force = None if previous is None else self.checked(previous)
        return self.for_user(self.choose(self.look(obs), generator, mask, state, in_force).sent)

    def witness(self, sight: Sight, action: Any, mask: Any, state: Any) -> Choice:
        """Someone else's action. The policy still sees the observation, so that its memory has no hole."""
        sent, next_state = self.checked(action), (state := self.fitting(state))
        if self.state_size and sight.batch is not None:
            next_state = self.policy.batch_distribution(sight.batch, state=state).next_state
        columns = self._step(sight, sent, mask, state) | {"policy_version": None}
        return Choice(sent, next_state, None, columns)

    def checked(self, action: Any) -> Array:
        return _one(self.action, action, "action")

    def plain(self, action: Array) -> Any:
        return to_plain(self.for_user(action))

    def for_user(self, action: Array) -> Any:
        return to_user(self.action, action, single=True)

    def fitting(self, state: Any) -> Array | None:
        """An episode's state, or the initial one where the episode began under another kind of network."""
        if not self.state_size:
            return None
        fits = state is not None and np.size(state) == self.state_size
        return np.asarray(state, np.float64).ravel() if fits else np.zeros(self.state_size)

    def _decide(
        self, batch: Array, generator: np.random.Generator | None, mask: Any, state: Array | None
    ) -> tuple[Array, float, Array | None] | None:
        """The action, its log-probability and the next state; or None if the observation makes the network overflow."""
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                distribution = self.policy.batch_distribution(batch, mask=mask, state=state)
                action = self.policy.layout.clip(distribution.sample(generator)) if generator else distribution.mode()
                logp = float(distribution.log_prob(action)[0])
        except OverflowError:
            return None
        return (action, logp, distribution.next_state) if math.isfinite(logp) else None

    def _step(self, sight: Sight, action: Array, mask: Any, state: Array | None) -> Row:
        columns: Row = {"obs": sight.plain, "action": self.plain(action), "train": sight.possible}
        if mask is not None:
            allowed, layout = self.policy.checked_mask(mask, 1)[0], self.policy.layout
            # A mask does not bind an operator or the fallback, but ingest refuses a row that goes against its own.
            if allowed[layout.split(action)[1][0] + [part.start for part in layout.logit_slices]].all():
                columns["action_mask"] = allowed.tolist()
        if state is not None:
            columns["state"] = state.tolist()
        return columns


def _one(space: Space, value: Any, what: str) -> Array:
    with np.errstate(over="ignore"):  # A number past float32 becomes infinite, and is refused as that.
        batch, _ = to_batch(space, value, what)
    if len(batch) != 1:
        raise DataError(
            f"Give one {what}, not {len(batch)}. For several episodes at once, pass `episode` in each call."
        )
    return batch


def _with_nulls(space: Space, value: Any) -> Any:
    """An observation of the right shape, with null for what cannot be stored. A wrong shape is the caller's bug."""
    if isinstance(space, Dict):
        if not isinstance(value, Mapping) or set(value) != {key for key, _ in space.spaces}:
            raise DataError(f"The observation must be a dict with the keys {[key for key, _ in space.spaces]}.")
        return {key: _with_nulls(inner, value[key]) for key, inner in space.spaces}
    try:
        numbers = np.asarray(value, np.float64).reshape(space.size)
    except (TypeError, ValueError):
        raise DataError(f"The observation must be numbers of shape {list(space.shape)}, not {value!r:.80}.") from None
    with np.errstate(over="ignore", invalid="ignore"):
        stored = numbers.astype(space.dtype)
    wrong = ~np.isfinite(stored) if space.dtype.startswith("float") else stored != numbers
    if not isinstance(space, Box):
        wrong |= space.outside(numbers)
    return np.where(wrong, np.array(None), stored.astype(object)).reshape(space.shape).tolist()
