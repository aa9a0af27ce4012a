"""Limits that stand between a policy and the hardware. The collector and every export apply the same ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from slowloop.contract.encoding import ActionLayout
from slowloop.contract.errors import DataError, UsageError
from slowloop.contract.space_specs import suggestion
from slowloop.contract.spaces import Array, Box, Dict, Space, leaf_values, leaves, to_batch
from slowloop.contract.trim import Trim, within

SETTINGS = ("max_action_change", "initial_action", "fallback_action", "observation_low", "observation_high", "trim")


@dataclass(frozen=True)
class Guards:
    """Actions are batches of one. Observation bounds are flat: leaf by leaf, in key order."""

    layout: ActionLayout
    max_change: Array | None  # For each continuous element; infinite where there is no limit.
    initial: Array | None  # The action in force when an episode starts.
    fallback: Array | None
    low: Array  # An observation outside these gets the fallback, if there is one.
    high: Array
    trim: Trim | None = None

    @classmethod
    def from_settings(cls, plain: Mapping[str, Any] | None, observation: Space, action: Space) -> Self:
        given = {key: value for key, value in (plain or {}).items() if value is not None}
        for key in given.keys() - set(SETTINGS):
            raise UsageError(f"guards: there is no setting {key!r}. {suggestion(key, SETTINGS)}")
        for key, needed in (
            ("initial_action", "max_action_change"),
            ("observation_low", "fallback_action"),
            ("observation_high", "fallback_action"),
        ):
            if key in given and needed not in given and not (needed == "fallback_action" and "trim" in given):
                raise UsageError(f"guards.{key} does nothing without guards.{needed}. Set that too.")
        layout = ActionLayout(action)
        initial, fallback = (_action(given.get(key), layout, key) for key in ("initial_action", "fallback_action"))
        low, high = flat_bounds(observation)
        low = np.maximum(low, _spread(given.get("observation_low"), observation, -np.inf, "observation_low"))
        high = np.minimum(high, _spread(given.get("observation_high"), observation, np.inf, "observation_high"))
        if (low > high).any():
            raise UsageError("guards: no observation lies between observation_low and observation_high. Widen them.")
        trim = Trim.from_settings(given["trim"], observation, layout) if "trim" in given else None
        return cls(layout, _max_change(given.get("max_action_change"), action), initial, fallback, low, high, trim)

    def accepts(self, flat_observation: Array) -> bool:
        inside = np.isfinite(flat_observation) & (flat_observation >= self.low) & (flat_observation <= self.high)
        return bool(inside.all())

    def limit(self, action: Array, previous: Array | None) -> Array:
        """The nearest action that may follow `previous`, which is None at the start of an episode."""
        if self.max_change is None or (previous := self.initial if previous is None else previous) is None:
            return action
        wanted, choices = self.layout.split(action)
        last = self.layout.inside(self.layout.continuous(previous))
        return self.layout.join(within(wanted, last, self.max_change), choices)


def tighter(old: Mapping[str, Any], new: Mapping[str, Any], observation: Space, action: Space) -> dict[str, Any]:
    """Settings with each limit as tight as either has it. An action is `new`'s, where that gives one."""

    def limit(key: str, first: Any, second: Any, space: Space) -> Any:
        if isinstance(space, Dict):
            sides = [
                side if isinstance(side, Mapping) else dict.fromkeys(dict(space.spaces), side)
                for side in (first, second)
            ]
            return {name: limit(key, sides[0].get(name), sides[1].get(name), inner) for name, inner in space.spaces}
        if key == "max_action_change" and not isinstance(space, Box):
            return None
        pick = np.fmax if key == "observation_low" else np.fmin
        picked = pick(np.array(first, float).ravel(), np.array(second, float).ravel())
        return np.where(np.isnan(picked), np.array(None), picked).tolist()

    spaces = {"max_action_change": action, "observation_low": observation, "observation_high": observation}
    trims: dict[str, Any] = {}
    if "trim" in old and "trim" in new:
        trims["trim"] = {**old["trim"], "by": limit("by", old["trim"]["by"], new["trim"]["by"], Box((1,)))}
    return {**old, **new, **trims} | {
        key: limit(key, old[key], new[key], spaces[key]) for key in spaces.keys() & old.keys() & new.keys()
    }


def flat_values(space: Space, batch: Array) -> Array:
    """The elements of a batch of one, leaf by leaf."""
    if not isinstance(space, Dict):
        return batch.ravel()
    return np.concatenate([leaf_values(batch, path).ravel() for path, _ in leaves(space)])


def flat_bounds(space: Space) -> tuple[Array, Array]:
    """The least and the greatest value of each element, leaf by leaf."""
    lows, highs = [], []
    for _, leaf in leaves(space):
        low, high = leaf.bounds() if isinstance(leaf, Box) else (leaf.starts, np.add(leaf.starts, leaf.counts) - 1)
        lows.append(low)
        highs.append(high)
    return np.concatenate(lows, dtype=np.float64), np.concatenate(highs, dtype=np.float64)


def _max_change(value: Any, action: Space) -> Array | None:
    if value is None:
        return None
    continuous = np.concatenate([np.full(leaf.size, isinstance(leaf, Box)) for _, leaf in leaves(action)])
    limits = _spread(value, action, np.inf, "max_action_change")
    if not continuous.any() or (isinstance(value, Mapping) and np.isfinite(limits[~continuous]).any()):
        raise UsageError("guards.max_action_change limits continuous actions, not discrete ones. Leave it out.")
    if (limits <= 0).any():
        raise UsageError("guards.max_action_change must be above 0, or the action could never move.")
    return np.asarray(limits[continuous])


def _action(value: Any, layout: ActionLayout, key: str) -> Array | None:
    if value is None:
        return None
    if isinstance(layout.space, Box) and isinstance(value, int | float):
        value = [value] * layout.space.size
    try:
        batch, single = to_batch(layout.space, value, "action")
    except DataError as error:
        raise UsageError(f"guards.{key}: {error}") from None
    if not single:
        raise UsageError(f"guards.{key} holds {len(batch)} actions. Give one.")
    if (layout.clip(batch) != batch).any():
        raise UsageError(f"guards.{key}: {value} is outside the action's low and high. Give an action inside them.")
    return batch


def _spread(value: Any, space: Space, absent: float, key: str) -> Array:
    """One number for each element, from one for all, a list with null for "none", or a dict of those."""
    if isinstance(space, Dict):
        inner = dict(space.spaces)
        parts = value if isinstance(value, Mapping) else dict.fromkeys(inner, value)
        for name in parts.keys() - inner.keys():
            raise UsageError(f"guards.{key}: the space has no key {name!r}. {suggestion(name, inner)}")
        return np.concatenate([_spread(parts.get(name), inner[name], absent, f"{key}.{name}") for name in inner])
    try:
        numbers = np.array([absent if item is None else float(item) for item in np.array(value, object).ravel()])
    except (TypeError, ValueError):
        numbers = np.zeros(0)
    if len(numbers) not in (1, space.size) or np.isnan(numbers).any():
        raise UsageError(f"guards.{key}: give one number, or a list of {space.size}, not {value!r:.80}.")
    if space.dtype == "float32":  # Rounded as the values are, so that one exactly on a limit is inside it.
        with np.errstate(over="ignore"):
            numbers = numbers.astype(np.float32).astype(np.float64)
    return np.broadcast_to(numbers, space.size)
