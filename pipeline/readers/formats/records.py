"""Parsed JSON as columns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from slowloop.contract.spaces import Array
from slowloop.pipeline.readers import limits
from slowloop.pipeline.readers.objects import from_values, join_blocks
from slowloop.pipeline.readers.raw import RawTable, Request, refusal
from slowloop.pipeline.readers.roles import Vocabulary

Block = tuple[int, dict[str, pa.Array]]


def is_row(record: dict[str, Any], vocabulary: Vocabulary) -> bool:
    return True


def blocks_from_lines(parsed: Sequence[tuple[int, dict[str, Any]]]) -> tuple[list[Block], Array]:
    return [block_of([record for _, record in parsed])], np.array([line for line, _ in parsed], np.int64)


def block_of(rows: Sequence[dict[str, Any]]) -> Block:
    names = dict.fromkeys(name for row in rows for name in row)
    limits.check_table_size(len(rows), len(names))
    return len(rows), {name: from_values([row.get(name) for row in rows]) for name in names}


def table_from_document(document: Any, request: Request) -> RawTable:
    if not isinstance(document, list) or not all(isinstance(row, dict) for row in document):
        raise refusal("The JSON is not a list of objects.", "Write one object for each step.")
    return RawTable(join_blocks([block_of(document)]), np.arange(1, len(document) + 1))


def finish(table: RawTable) -> RawTable:
    return table
