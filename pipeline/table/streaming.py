"""Observations that are too many for memory, read from the store on demand through a bounded local cache."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from slowloop.contract.settings import Experiment
from slowloop.contract.spaces import Array, item_dtype
from slowloop.pipeline.ledger.records import Part
from slowloop.pipeline.progress import Progress
from slowloop.pipeline.table.cache import RowCache
from slowloop.pipeline.table.parts import Table
from slowloop.pipeline.table.steps import Steps
from slowloop.ppo_core.rollout import Rows

IN_MEMORY_BYTES = 64 * 2**20
# These two decide the order of minibatches, and so the weights. They must not follow the cache or the machine.
SHUFFLED_WHOLE_BYTES = 2**30
BLOCK_BYTES = 32 * 2**20


def read_streaming(
    table: Table, experiment: Experiment, parts: Sequence[Part], rows: Array, columns: Sequence[str]
) -> tuple[Steps, Rows]:
    """These columns of these rows, and their observations: an array if they are few, or else read on demand."""
    if len(rows) * item_dtype(experiment.observation).itemsize <= IN_MEMORY_BYTES:
        steps = table.read(parts, rows, ("obs", *columns))
        return steps, steps.obs
    return table.read(parts, rows, columns), StoredObservations(table, experiment, parts, rows)


def shuffle_blocks(experiment: Experiment, rows: Array) -> Array | None:
    """For each row, a number that it shares with its neighbours in the table. None if the rows are few enough."""
    row_bytes = item_dtype(experiment.observation).itemsize
    if len(rows) * row_bytes <= SHUFFLED_WHOLE_BYTES:
        return None
    return np.asarray(np.unique(rows, return_inverse=True)[1] // max(1, BLOCK_BYTES // row_bytes))


class StoredObservations:
    """Indexed like the array of the observations in these table rows. Each process has a cache of its own."""

    def __init__(self, table: Table, experiment: Experiment, parts: Sequence[Part], rows: Array) -> None:
        self._table, self._parts, self._dtype = table, parts, item_dtype(experiment.observation)
        self._rows, self._rank = np.unique(rows, return_inverse=True)
        self.cache_bytes = experiment.cache_gb * 1e9
        self._caches: dict[int, RowCache] = {}  # By process: a forked child must not move its parent's file position.
        self._served = 0
        self._progress = self._progress_of(0)

    def __len__(self) -> int:
        return len(self._rank)

    def __getitem__(self, indices: Array, /) -> Array:
        wanted, cache = self._rank[indices], self._cache()
        batch = np.empty(len(wanted), self._dtype)
        out, held = self._bytes_of(batch), cache.holds(wanted)
        cache.get(wanted[held], out, np.flatnonzero(held))
        missing = np.flatnonzero(~held)
        missing = missing[np.argsort(wanted[missing], kind="stable")]
        missing_rows = self._rows[wanted[missing]]
        for start, values in self._table.observations(self._parts, missing_rows):
            data, span = self._bytes_of(values), (start, start + len(values))
            here = slice(*np.searchsorted(missing_rows, span))
            out[missing[here]] = data[missing_rows[here] - start]
            neighbours = np.arange(*np.searchsorted(self._rows, span))
            new = neighbours[~cache.holds(neighbours)]
            cache.put(new, data if len(new) == len(data) else data[self._rows[new] - start])
        self._count(len(wanted))
        return batch

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_caches": {}}

    def _cache(self) -> RowCache:
        if os.getpid() not in self._caches:
            self._caches = {os.getpid(): RowCache(len(self._rows), self._dtype.itemsize, self.cache_bytes)}
        return self._caches[os.getpid()]

    def _bytes_of(self, batch: Array) -> Array:
        return np.ascontiguousarray(batch).reshape(-1).view(np.uint8).reshape(len(batch), self._dtype.itemsize)

    def _count(self, rows: int) -> None:
        self._served += rows
        passes, rest = divmod(self._served, len(self))
        if rest < rows:
            self._progress = self._progress_of(passes)
        self._progress(rest / len(self))

    def _progress_of(self, passes: int) -> Progress:
        return Progress(f"Pass {passes + 1} over {len(self) * self._dtype.itemsize / 1e9:.1f} GB of observations")
