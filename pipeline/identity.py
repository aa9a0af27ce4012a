"""(source, episode, step) as one sortable number, so that rows are joined by searching."""

from typing import NamedTuple

import numpy as np

from slowloop.contract.spaces import Array
from slowloop.pipeline.steps import Steps, merge_sources

ABSENT = -1


class Identities(NamedTuple):
    episode: Array  # Counts episodes from 0, in the order in which they first appear.
    key: Array  # Orders rows by episode and step. The next step's key, and no other, is one more.


def identities(*blocks: Steps) -> list[Identities]:
    """One for each block, numbered alike."""
    _, source = merge_sources([(block.sources, block.source) for block in blocks])
    episode = _number_episodes(source, np.concatenate([block.episode for block in blocks]))
    step = np.concatenate([block.step for block in blocks])
    if len(step) and (int(step.max()) - int(step.min())) * len(step) >= 2**61:  # Close up the gaps.
        values, places = np.unique(step, return_inverse=True)
        step = np.cumsum(np.concatenate([[0], 1 + (values[1:] - 1 != values[:-1])]))[places]
    offset = step - (step.min() if len(step) else 0)
    key = episode * (offset.max(initial=0) + 2) + offset
    ends = np.cumsum([len(block) for block in blocks])[:-1]
    return [Identities(*pair) for pair in zip(np.split(episode, ends), np.split(key, ends), strict=True)]


class Lookup:
    """Finds rows by key among those that `among` selects. Where a key repeats, rows count in their given order."""

    def __init__(self, key: Array, among: Array) -> None:
        rows = np.flatnonzero(among)
        rows = rows[np.argsort(key[rows], kind="stable")]
        changes = np.ones(len(rows) + 1, bool)
        changes[1:-1] = np.diff(key[rows]) != 0
        self._firsts, self.lasts = rows[changes[:-1]], rows[changes[1:]]
        self._keys = key[self.lasts]

    def first(self, wanted: Array) -> Array:
        return self._find(self._firsts, wanted)

    def last(self, wanted: Array) -> Array:
        return self._find(self.lasts, wanted)

    def _find(self, rows: Array, wanted: Array) -> Array:
        if not len(rows):
            return np.full(len(wanted), ABSENT)
        places = np.searchsorted(self._keys, wanted).clip(max=len(rows) - 1)
        return np.where(self._keys[places] == wanted, rows[places], ABSENT)


def pick(column: Array, rows: Array, default: float) -> Array:
    """The column's values at rows that a `Lookup` gave."""
    return np.append(column, np.array(default, column.dtype))[rows]


def _number_episodes(source: Array, episode: Array) -> Array:
    starts = np.ones(len(source), bool)
    starts[1:] = (source[1:] != source[:-1]) | (episode[1:] != episode[:-1])
    distinct, rank = np.unique(episode[starts], return_inverse=True)
    pairs = source[starts].astype(np.int64) * len(distinct) + rank
    _, first, places = np.unique(pairs, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first))[places][np.cumsum(starts) - 1])
