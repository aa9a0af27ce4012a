"""(source, episode, step) as one small number, so that rows are joined by indexing."""

import functools
from typing import NamedTuple

import numpy as np

from slowloop.contract.spaces import Array
from slowloop.pipeline.table.steps import Steps, merge_sources

ABSENT = -1


class Identities(NamedTuple):
    episode: Array  # Counts episodes from 0, in the order in which they first appear.
    key: Array  # Orders rows by episode and step. The next step's key, and no other, is one more.


def identities(*blocks: Steps) -> list[Identities]:
    """One for each block, numbered alike."""
    _, source = merge_sources([(block.sources, block.source) for block in blocks])
    number, step = (np.concatenate([getattr(block, name) for block in blocks]) for name in ("episode", "step"))
    # Rows mostly come in long runs of one episode, so the sorting is done on the runs.
    changes = np.ones(len(source), bool)
    changes[1:] = (source[1:] != source[:-1]) | (number[1:] != number[:-1])
    starts = np.flatnonzero(changes)
    lengths, of_run = np.diff(starts, append=len(source)), _number_episodes(source[starts], number[starts])
    episode = np.repeat(of_run, lengths)

    count, limits = int(of_run.max(initial=-1)) + 1, np.iinfo(np.int64)
    lowest, highest = np.full(count, limits.max), np.full(count, limits.min)
    np.minimum.at(lowest, of_run, np.minimum.reduceat(step, starts))
    np.maximum.at(highest, of_run, np.maximum.reduceat(step, starts))
    if (highest.astype(np.float64) - lowest).sum() <= 2 * len(step):
        widths = highest - lowest + 2
        key = step + np.repeat((np.cumsum(widths) - widths - lowest)[of_run], lengths)
    else:
        key = _keys_without_wide_gaps(episode, step)
    ends = np.cumsum([len(block) for block in blocks])[:-1]
    return [Identities(*pair) for pair in zip(np.split(episode, ends), np.split(key, ends), strict=True)]


class Lookup:
    """Finds rows by key among those that `among` selects. Where a key repeats, rows count in their given order."""

    def __init__(self, key: Array, among: Array) -> None:
        self._rows = np.flatnonzero(among)
        self._keys = key[self._rows]
        self._last = self._by_key(self._keys, self._rows)

    @functools.cached_property
    def lasts(self) -> Array:
        """The last row of each key, in the order of the keys."""
        return np.asarray(self._last[self._last != ABSENT])

    def first(self, wanted: Array) -> Array:
        repeats = len(self.lasts) < len(self._rows)
        table = self._by_key(self._keys[::-1], self._rows[::-1]) if repeats else self._last
        return table.take(wanted, mode="clip")

    def last(self, wanted: Array) -> Array:
        return self._last.take(wanted, mode="clip") if len(self._rows) else np.full(len(wanted), ABSENT)

    @staticmethod
    def _by_key(keys: Array, rows: Array) -> Array:
        table = np.full(int(keys.max(initial=-1)) + 2, ABSENT)  # The spare entry answers for every higher key.
        table[keys] = rows
        return table


def pick(column: Array, rows: Array, default: float) -> Array:
    """The column's values at rows that a `Lookup` gave."""
    absent = rows == ABSENT
    if absent.all():
        return np.full(len(rows), default, column.dtype)
    values = column.take(rows)
    np.putmask(values, absent, default)
    return values


def _number_episodes(source: Array, number: Array) -> Array:
    distinct, rank = np.unique(number, return_inverse=True)
    _, first, places = np.unique(source.astype(np.int64) * len(distinct) + rank, return_index=True, return_inverse=True)
    return np.asarray(np.argsort(np.argsort(first))[places])


def _keys_without_wide_gaps(episode: Array, step: Array) -> Array:
    order = np.lexsort((step, episode))
    step, apart = step[order], np.diff(episode[order]) != 0
    rises = np.where(apart, 2, (step[1:] != step[:-1]) * (1 + (step[1:] - 1 != step[:-1])))
    key = np.zeros(len(step), np.int64)
    key[order[1:]] = np.cumsum(rises)
    return key
