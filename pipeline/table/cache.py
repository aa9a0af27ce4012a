"""Decoded rows on the local disk, in a file that has no name and so cannot outlive its process."""

import contextlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from slowloop.contract.errors import StoreUnreachableError
from slowloop.contract.spaces import Array

_NOWHERE = -1
_DISK_BACKED_FOLDER = "/var/tmp"  # Many systems keep /tmp in memory.


def cache_folder() -> str:
    if "TMPDIR" not in os.environ and os.access(_DISK_BACKED_FOLDER, os.W_OK):
        return _DISK_BACKED_FOLDER
    return tempfile.gettempdir()


class RowCache:
    """A ring of equal slots for the rows numbered 0 to `count`: a new row takes the place of the oldest.

    Rows are read with system calls, since the pages of a memory map would count as the process's own memory.
    """

    def __init__(self, count: int, row_bytes: int, max_bytes: float) -> None:
        self._row_bytes, self._folder = row_bytes, cache_folder()
        with self._errors():
            room = min(max_bytes, shutil.disk_usage(self._folder).free / 2)
            self._file = tempfile.TemporaryFile(prefix="slowloop-", dir=self._folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._row_in = np.full(max(1, min(count, int(room // row_bytes))), _NOWHERE)
        self._slot_of = np.full(count, _NOWHERE)
        self._next_slot = 0

    def holds(self, rows: Array) -> Array:
        return np.asarray(self._slot_of[rows] != _NOWHERE)

    def put(self, rows: Array, data: Array) -> None:
        """`data` is [len(rows), row_bytes] bytes, for distinct rows that it does not hold."""
        while len(rows):
            slots = np.arange(self._next_slot, min(self._next_slot + len(rows), len(self._row_in)))
            evicted = self._row_in[slots]
            self._slot_of[evicted[evicted != _NOWHERE]] = self._row_in[slots] = _NOWHERE
            with self._errors():
                self._file.seek(self._next_slot * self._row_bytes)
                left = data[: len(slots)].reshape(-1)
                while len(left):
                    left = left[self._file.write(left.data) :]
            self._row_in[slots], self._slot_of[rows[: len(slots)]] = rows[: len(slots)], slots
            self._next_slot = (self._next_slot + len(slots)) % len(self._row_in)
            rows, data = rows[len(slots) :], data[len(slots) :]

    def get(self, rows: Array, out: Array, places: Array) -> None:
        """Fill `out[places]` with rows that it holds, one read for each run of neighbours."""
        slots = self._slot_of[rows]
        starts = np.flatnonzero((np.diff(slots, prepend=-2) != 1) | (np.diff(places, prepend=-2) != 1))
        runs = zip(
            slots[starts].tolist(), places[starts].tolist(), np.diff(starts, append=len(rows)).tolist(), strict=True
        )
        with self._errors():
            for slot, place, length in runs:
                self._file.seek(slot * self._row_bytes)
                left = out[place : place + length].reshape(-1)
                while len(left):
                    if not (count := self._file.readinto(left.data)):
                        raise OSError("its file was cut short")
                    left = left[count:]

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreUnreachableError(
                f"The local cache in {self._folder} failed: {error.strerror or error}. "
                "Free some disk space, lower `cache_gb`, or set TMPDIR to another folder."
            ) from error
