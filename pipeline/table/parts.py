"""Writing parts, and reading rows from them a row group at a time."""

import bisect
import contextlib
import io
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from slowloop.contract import keys
from slowloop.contract.bundle import read_checked, sha256
from slowloop.contract.errors import StoreError
from slowloop.contract.settings import Experiment
from slowloop.contract.spaces import Array, Box
from slowloop.contract.store import Store
from slowloop.pipeline.ledger.records import Part
from slowloop.pipeline.steps import Steps
from slowloop.pipeline.table import schema

ROW_GROUP_BYTES = 8 * 2**20
_FETCHED_WHOLE_BELOW_BYTES = 2**20
_COUNTERS = ("row", "line", "episode", "step")


class Table:
    """The index is the table without its observations and actions: small enough to hold in memory."""

    def __init__(self, store: Store, experiment: Experiment) -> None:
        self._store = store
        self._spaces = (experiment.observation, experiment.action)
        self._indexes: dict[str, Steps] = {}

    def write(self, steps: Steps) -> Part:
        """The part does not exist until a ledger entry names it."""
        table = schema.to_arrow(steps, *self._spaces)
        sink = pa.BufferOutputStream()
        rows_per_group = max(1, ROW_GROUP_BYTES * len(table) // table.nbytes)
        pq.write_table(table, sink, row_group_size=rows_per_group, **_encodings(table.schema))
        data = sink.getvalue().to_pybytes()
        first_row = int(steps.row[0])
        key = f"{keys.TABLE}/{first_row:012d}-{uuid.uuid4().hex[:12]}.parquet"
        self._store.write(key, data)
        episodes = episode_spans(steps)
        return Part(
            key=key, first_row=first_row, rows=len(steps), size_bytes=len(data), sha256=sha256(data), episodes=episodes
        )

    def index(self, parts: Sequence[Part]) -> Steps:
        for part in parts:
            if part.key not in self._indexes:
                with self._opened(part) as file:
                    columns = file.read(columns=list(schema.INDEX_COLUMNS), use_threads=False)
                self._indexes[part.key] = schema.from_arrow(columns, *self._spaces)
        return Steps.concat([self._indexes[part.key] for part in parts] or [index_of(self.empty())])

    def read(self, parts: Sequence[Part], rows: Array, columns: Sequence[str] | None = None) -> Steps:
        """The given rows, in the given order. `columns` limits what is read beyond the index."""
        wanted, places = np.unique(rows, return_inverse=True)
        steps = Steps.concat([*self.scan(parts, wanted, columns)] or [self.empty()])
        return steps if np.array_equal(wanted, rows) else steps.take(places)

    def scan(self, parts: Sequence[Part], rows: Array, columns: Sequence[str] | None = None) -> Iterator[Steps]:
        """As `read`, for rows in rising order, in blocks of bounded size."""
        starts, done = [part.first_row for part in parts], 0
        while done < len(rows):
            part = parts[bisect.bisect_right(starts, rows[done]) - 1]
            if rows[done] >= part.first_row + part.rows:
                raise IndexError(f"The table has no row {rows[done]}.")
            with self._opened(part) as file:
                names = [
                    name
                    for name in file.schema_arrow.names
                    if columns is None or name in columns or name in schema.INDEX_COLUMNS
                ]
                start = part.first_row
                for group in range(file.num_row_groups):
                    end = start + file.metadata.row_group(group).num_rows
                    upto = int(np.searchsorted(rows, end))
                    if upto > done:
                        block = schema.from_arrow(file.read_row_group(group, names, use_threads=False), *self._spaces)
                        yield block if upto - done == len(block) else block.take(rows[done:upto] - start)
                    start, done = end, upto

    def empty(self) -> Steps:
        return Steps.build(0, *self._spaces, sources=())

    @contextlib.contextmanager
    def _opened(self, part: Part) -> Iterator[pq.ParquetFile]:
        """A large part is read in ranges, and the checksums of its pages stand in for that of the file."""
        where = f"{self._store.url}/{part.key}"
        if part.size_bytes < _FETCHED_WHOLE_BELOW_BYTES:
            source: Any = pa.BufferReader(read_checked(self._store, part.key, part.sha256))
        else:
            source = _RangeReader(self._store, part)
        try:
            file = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False)
            schema.require_known_table_format(file.schema_arrow, where)
            yield file
        except (pa.ArrowException, OSError) as error:
            raise StoreError(f"{where} is damaged or missing ({error}). Run `slowloop verify` on the store.") from None


class _RangeReader(io.RawIOBase):
    def __init__(self, store: Store, part: Part) -> None:
        self._store, self._part, self._position = store, part, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._part.size_bytes)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        left = self._part.size_bytes - self._position
        data = self._store.read_range(self._part.key, self._position, left if size < 0 else min(size, left))
        self._position += len(data)
        return data


def index_of(steps: Steps) -> Steps:
    columns = {name: getattr(steps, name) for name in schema.INDEX_COLUMNS}
    return replace(Steps.build(len(steps), Box((0,)), Box((0,)), **columns), sources=steps.sources)


def episode_spans(steps: Steps) -> dict[str, tuple[int, int]]:
    limits = np.iinfo(np.int64)
    lowest, highest = np.full(len(steps.sources), limits.max), np.full(len(steps.sources), limits.min)
    np.minimum.at(lowest, steps.source, steps.episode)
    np.maximum.at(highest, steps.source, steps.episode)
    spans = zip(steps.sources, lowest.tolist(), highest.tolist(), strict=True)
    return {source: (low, high) for source, low, high in spans if low <= high}


def _encodings(fields: pa.Schema) -> dict[str, Any]:
    floats = [
        f"{field.name}.list.element"
        for field in fields
        if field.name in schema.VALUE_COLUMNS
        and pa.types.is_fixed_size_list(field.type)
        and pa.types.is_floating(field.type.value_type)
    ]
    return {
        "compression": "zstd",
        "compression_level": 1,
        "use_dictionary": [field.name for field in fields if pa.types.is_dictionary(field.type)],
        "column_encoding": dict.fromkeys(floats, "BYTE_STREAM_SPLIT") | dict.fromkeys(_COUNTERS, "DELTA_BINARY_PACKED"),
        "write_statistics": ["row", "episode", "policy_version"],
        "write_page_checksum": True,
    }
