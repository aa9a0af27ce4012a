"""Opening one part in the store without fetching more of it than is read."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from slowloop.contract.bundle import read_checked
from slowloop.contract.errors import StoreError
from slowloop.contract.store import Store
from slowloop.pipeline.ledger.records import Part
from slowloop.pipeline.table import schema

FETCHED_WHOLE_BELOW_BYTES = 2**20
_LEAST_FETCH_BYTES = 2**16  # A row group's narrow columns lie side by side, so one request brings them all.


@contextlib.contextmanager
def opened(store: Store, part: Part) -> Iterator[pq.ParquetFile]:
    """A large part is read in ranges, and the checksums of its pages stand in for that of the file."""
    where = f"{store.url}/{part.key}"
    if part.size_bytes < FETCHED_WHOLE_BELOW_BYTES:
        source: Any = pa.BufferReader(read_checked(store, part.key, part.sha256))
    else:
        source = _RangeReader(store, part)
    try:
        file = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False)
        schema.require_known_table_format(file.schema_arrow, where)
        if file.metadata.num_rows != part.rows:
            raise OSError(f"it has {file.metadata.num_rows} rows, and the ledger says {part.rows}")
        yield file
    except (pa.ArrowException, OSError) as error:
        raise StoreError(f"{where} is damaged or missing ({error}). Run `slowloop verify` on the store.") from None


class _RangeReader(io.RawIOBase):
    def __init__(self, store: Store, part: Part) -> None:
        self._store, self._part, self._position = store, part, 0
        self._fetched, self._fetched_at = b"", 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._part.size_bytes)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._part.size_bytes - self._position
        size = left if size < 0 else min(size, left)
        if not 0 <= self._position - self._fetched_at <= len(self._fetched) - size:
            length = min(max(size, _LEAST_FETCH_BYTES), left)
            self._fetched, self._fetched_at = (
                self._store.read_range(self._part.key, self._position, length),
                self._position,
            )
        offset = self._position - self._fetched_at
        data = self._fetched[offset : offset + size]
        self._position += len(data)
        return data
