"""What counts as a wild value, and what is left of one in training. Numpy only.

A value is wild if a wide gap parts it from all the ordinary ones. A signal that grows, however far, leaves no gap.
"""

from dataclasses import dataclass

import numpy as np

from slowloop.contract.spaces import Array

GAP = 20.0  # A wild value is this many times further from the median than any ordinary one.
FEWEST_READINGS = 10  # Fewer say nothing about how far a signal moves.
RARE_COUNT, RARE_SHARE = 3, 0.002  # What comes more often than both is the plant's own way.
LONE_REWARDS = 2  # A penalty that comes more often is real, and is learnt at its full size.
_LONE_REWARD_IN_ORDINARY = 3.0


@dataclass(frozen=True)
class Ordinary:
    """A signal's ordinary values lie within `reach` of `centre`."""

    centre: float
    reach: float

    def is_far(self, values: Array, gap: float = GAP) -> Array:
        return np.asarray(np.abs(values - self.centre) > gap * self.reach)

    def clip(self, values: Array, reaches: float = 1.0) -> Array:
        return np.asarray(values.clip(self.centre - reaches * self.reach, self.centre + reaches * self.reach))


def rare_among(count: int) -> int:
    return max(RARE_COUNT, int(RARE_SHARE * count))


def ordinary_part(values: Array, most_wild: int) -> Ordinary | None:
    """Of a signal that has wild values, up to `most_wild` of them. None if it has none. NaN is no reading."""
    values = values[~np.isnan(values)] if np.isnan(values).any() else values
    if len(values) <= FEWEST_READINGS or _is_too_compact_for_a_gap(values, most_wild):
        return None
    most_wild = min(most_wild, len(values) - FEWEST_READINGS)
    centre = float(np.median(values))
    distances = np.partition(np.abs(values - centre), -most_wild - 1)
    inner, outer = distances[:-most_wild], np.sort(distances[-most_wild - 1 :])
    # A signal that is nearly always 0 has no scale: its first pulse may have any size.
    reaches = outer[:-1] if np.count_nonzero(inner) >= FEWEST_READINGS else np.zeros(most_wild)
    gaps = (outer[1:] > GAP * outer[:-1]) & (outer[1:] > 0)
    if gaps.any() and len(np.unique(inner)) < FEWEST_READINGS:  # A setpoint or a switch: go by its size.
        reaches = np.maximum(reaches, abs(centre))
    gaps &= (reaches > 0) & (outer[1:] > GAP * reaches)
    return Ordinary(centre, float(reaches[gaps.argmax()])) if gaps.any() else None


def _is_too_compact_for_a_gap(values: Array, most_wild: int) -> bool:
    """Wherever the median lies, one of two well filled tails is at least half their distance from it."""
    sample = np.sort(values[:: 1 + len(values) // 256])
    low, high = float(sample[len(sample) // 4]), float(sample[-1 - len(sample) // 4])
    are_filled = min(np.count_nonzero(values <= low), np.count_nonzero(values >= high)) > most_wild
    return bool(are_filled and float(values.max()) - float(values.min()) < GAP / 2 * (high - low))


def may_have_wild(values: Array) -> Array:
    """The columns of [rows, columns] that are worth the exact test."""
    sample = values[:: 1 + len(values) // 256]
    low, high = np.quantile(sample, [0.25, 0.75], axis=0, method="nearest")
    extent = values.max(axis=0).astype(np.float64) - values.min(axis=0)
    return np.flatnonzero(~(extent <= GAP / 2 * (high - low)))  # Those with NaN too.


def without_wild(features: Array) -> Array:
    """[rows, features], with each rare wild value moved to the edge of its feature's ordinary ones."""
    tamed = features.copy()
    for feature in may_have_wild(features):
        if ordinary := ordinary_part(features[:, feature], rare_among(len(features))):
            wild = ordinary.is_far(features[:, feature])
            tamed[wild, feature] = ordinary.clip(features[wild, feature])
    return tamed


def capped_rewards(reward: Array, terminated: Array) -> Array:
    """A lone reward of a wild size stays the worst or the best by far, but cannot drown all the others.

    One that ends a task may well be its whole point, and may count for as much as all the others together.
    """
    found = ordinary_part(reward, LONE_REWARDS)
    if found is None:
        return reward
    ordinary = Ordinary(found.centre, max(found.reach, abs(found.centre)))
    wild = ordinary.is_far(reward)
    together = float(np.nansum(np.abs(reward[~wild]))) / ordinary.reach
    at_the_end = ordinary.clip(reward, max(together, GAP))
    return np.where(wild, np.where(terminated, at_the_end, ordinary.clip(reward, _LONE_REWARD_IN_ORDINARY)), reward)
