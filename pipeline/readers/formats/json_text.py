"""JSON Lines, and JSON as a list of rows or an object of columns.

Python parses the first lines, which shows the columns' types. Arrow parses the rest with those types, and any
block that it cannot read goes back to Python, which either reads it or places the fault.
"""

import json
import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from slowloop.contract.spaces import Array, Box, Dict, Space
from slowloop.pipeline.problems import FileIncompleteError
from slowloop.pipeline.readers import cells, limits
from slowloop.pipeline.readers.formats import records
from slowloop.pipeline.readers.formats.text import as_utf8, line_starts
from slowloop.pipeline.readers.objects import join_blocks, nesting
from slowloop.pipeline.readers.raw import RawTable, Request, refusal, shown
from slowloop.pipeline.readers.roles import Vocabulary

_FIRST_BLOCK_BYTES = 2**13
_BLOCK_BYTES = 2**22
_SKIPPED = ("#", "//", "```")
_LOOSE_PARTS = re.compile(r'("(?:[^"\\\n]+|\\.)*+"?)|//[^\n]*|^```\w*|,(?=\s*+[\]}])', re.MULTILINE)

Block = tuple[int, dict[str, pa.Array]]


class _RepeatedKeyError(Exception):
    pass


def read(data: bytes, request: Request) -> RawTable:
    data = as_utf8(data, request.mapping.encoding)
    starts = line_starts(data)
    table = _read_document(data, request) if _is_one_document(data, request) else _read_lines(data, starts, request)
    table.from_text = True
    return table


def _is_one_document(data: bytes, request: Request) -> bool:
    found = re.search(rb"^[ \t]*+(?!#|//|```)(\S[^\n]*)", data, re.MULTILINE)
    first = found[1].strip() if found else b""
    if first.startswith(b"{") and not first.rstrip(b",").endswith(b"}"):
        return first == b"{" or (
            request.key.lower().removesuffix(".gz").endswith(".json") and first.endswith((b"[", b",", b"{"))
        )
    return first.startswith(b"[")


def _read_document(data: bytes, request: Request) -> RawTable:
    text = data.decode()
    try:
        document = _loads(text, None)
    except json.JSONDecodeError as error:
        if (
            text.count("[") + text.count("{") > text.count("]") + text.count("}")
            and "\n" not in text[error.pos :].strip()
        ):
            raise FileIncompleteError("its JSON stops before the closing bracket") from None
        raise _not_json(error, error.lineno) from None
    return records.table_from_document(document, request)


def _read_lines(data: bytes, starts: Array, request: Request) -> RawTable:
    last, waiting = len(starts) - 1, None
    if not data.endswith(b"\n") and _is_cut_short(data[starts[-2] :].decode()):
        last, waiting = last - 1, f"line {last} is cut short"
        if not request.settled or not last:
            raise FileIncompleteError(waiting)
    blocks: list[Block] = []
    lines: list[Array] = [np.zeros(0, np.int64)]
    schema, first, vocabulary = None, 0, Vocabulary(request)
    while first < last:
        size = _BLOCK_BYTES if schema else _FIRST_BLOCK_BYTES
        end = min(max(int(np.searchsorted(starts, starts[first] + size)), first + 1), last)
        block, numbers = (
            _read_fast(data, starts[first : end + 1], schema) if schema else None,
            np.arange(first, end) + 1,
        )
        if block is None:
            parsed = _parse_lines(data[starts[first] : starts[end]].decode(), first + 1)
            if (
                not blocks
                and len(parsed) == 1
                and not data[starts[end] :].strip()
                and not records.is_row(parsed[0][1], vocabulary)
            ):
                return records.table_from_document(parsed[0][1], request)
            new_blocks, numbers = records.blocks_from_lines(parsed)
            new_blocks = [
                (
                    count,
                    {
                        name: _narrowed(column, request.spaces.get(_space_role(vocabulary, name)))
                        for name, column in columns.items()
                    },
                )
                for count, columns in new_blocks
            ]
            schema = (
                _widened(schema, new_blocks[0][1]) if len(numbers) == len(parsed) and len(new_blocks) == 1 else None
            )
            blocks += new_blocks
        else:
            blocks.append(block)
        lines.append(numbers)
        first = end
    return records.finish(RawTable(join_blocks(blocks), np.concatenate(lines), waiting=waiting))


def _read_fast(data: bytes, starts: Array, schema: pa.Schema) -> Block | None:
    if (np.frombuffer(data, np.uint8)[starts[:-1]] != ord("{")).any():
        return None
    try:
        table = arrow_json.read_json(
            pa.BufferReader(pa.py_buffer(memoryview(data)[starts[0] : starts[-1]])),
            arrow_json.ReadOptions(use_threads=False, block_size=int(starts[-1] - starts[0]) + 1),
            arrow_json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
        table.validate(full=True)
    except pa.ArrowException:
        return None
    if len(table) != len(starts) - 1:
        return None
    return len(table), {name: table[name].combine_chunks() for name in table.column_names}


def _parse_lines(text: str, first_line: int) -> list[tuple[int, dict[str, Any]]]:
    parsed = []
    for line, content in enumerate(text.split("\n"), first_line):
        content = content.strip().removesuffix(",")
        if not content or content.startswith(_SKIPPED):
            continue
        try:
            record = _loads(content, line)
        except json.JSONDecodeError as error:
            raise _not_json(error, line) from None
        if not isinstance(record, dict):
            raise refusal(
                f"{shown(record)} is not a JSON object.", "Write each step as one {...} on its own line.", line
            )
        parsed.append((line, record))
    return parsed


def _loads(text: str, line: int | None) -> Any:
    if text.count("[") + text.count("{") > limits.MAX_NESTING:
        limits.check_nesting(nesting(text), line)
    try:
        try:
            return _DECODER.decode(text)
        except json.JSONDecodeError:  # Perhaps for a comment, or for a comma before a closing bracket.
            return _DECODER.decode(_LOOSE_PARTS.sub(lambda part: part[1] or "", text))
    except _RepeatedKeyError as error:
        raise refusal("An object has this key twice.", "Keep one.", line, error.args[0]) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        raise _RepeatedKeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)


def _is_cut_short(text: str) -> bool:
    if not text.lstrip().startswith("{"):
        return False
    bare = re.sub(r'"(?:[^"\\]+|\\.)*+"?', "", text)
    return bare.count("{") > bare.count("}")


def _not_json(error: json.JSONDecodeError, line: int) -> Exception:
    cause = f"The text is not valid JSON ({error.msg}, at character {error.colno})."
    return refusal(cause, "Mend the line, or remove it.", line)


def _widened(schema: pa.Schema | None, columns: dict[str, pa.Array]) -> pa.Schema | None:
    seen = pa.schema({name: column.type for name, column in columns.items()})
    try:
        return pa.unify_schemas([schema, seen], promote_options="permissive") if schema else seen
    except pa.ArrowException:
        return seen


def _space_role(vocabulary: Vocabulary, name: str) -> str:
    return "obs" if vocabulary.role_of(name) in ("obs", "next_obs") else ""


def _narrowed(column: pa.Array, space: Space | None) -> pa.Array:
    """Pixels as bytes, not as int64."""
    try:
        return column if space is None else column.cast(_narrow_type(column.type, space))
    except pa.ArrowException:
        return column


def _narrow_type(kind: pa.DataType, space: Space | None) -> pa.DataType:
    if pa.types.is_struct(kind) and isinstance(space, Dict):
        return pa.struct({field.name: _narrow_type(field.type, dict(space.spaces).get(field.name)) for field in kind})
    if cells.is_list(kind):
        return pa.list_(_narrow_type(kind.value_type, space))
    return pa.uint8() if isinstance(space, Box) and space.dtype == "uint8" and kind == pa.int64() else kind
