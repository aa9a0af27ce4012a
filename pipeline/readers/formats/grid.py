"""Rows of text cells under a header, as CSV files and worksheets have them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa

from slowloop.pipeline.problems import Problem
from slowloop.pipeline.readers import cells, limits
from slowloop.pipeline.readers.raw import PROBLEMS_SHOWN, RawTable, named_columns, refusal
from slowloop.pipeline.readers.roles import Vocabulary

HEAD_ROWS = 200  # The header is looked for in this many rows.
SAMPLE_ROWS = 20  # These show how numbers are written.
NEEDED_NAMES = 3  # An observation, an action and a reward.
_ROWS_AT_ONCE = 20_000
_NUMERIC_ROLES = ("obs", "action", "reward", "next_obs", "step")
_COMMENT_MARKS = ("#", "//", "%", "```")
_SPREADSHEET_ERROR = re.compile(r"#([A-Z/0]+[!?]|N/A|#+)")
_SUMMARIES = ("total", "totals", "grand total", "sum", "subtotal", "average", "mean")
_HAS_VALUE = re.compile(
    r"^[\s\[({+\u2212-]*[.,]?\d(?!/[a-z])|^(true|false|nan)$|^(array|tensor|np\.\w+)\(", re.IGNORECASE
)

Row = tuple[int, list[str]]  # Its line number, and its cells.


@dataclass(frozen=True)
class Header:
    line: int
    names: list[str]
    roles: list[str | None]  # As far as the names alone tell.
    last_line: int  # Of the header and any rows of units under it.
    score: tuple[int, int]  # To choose among separators, or among worksheets.


def find_header(head: Sequence[Row], vocabulary: Vocabulary) -> Header | None:
    """The row with the most known names; failing that, the widest row of words that has numbers under it."""
    best: tuple[tuple[int, int], int] | None = None
    for position, (_, row) in enumerate(head):
        if best and best[0][0] >= NEEDED_NAMES and position > best[1] + SAMPLE_ROWS:
            break
        filled = [cell for cell in row if cell.strip()]
        limits.check_table_size(0, len(row))
        if not filled or 2 * sum(_is_value(cell) for cell in filled[:50]) > min(len(filled), 50):
            continue
        known = vocabulary.count_known(filled[:50] + filled[50:][-50:])
        score = (known if known > 1 else 0, len(filled))
        if best is None or (score[0] > best[0][0] if best[0][0] else score > best[0]):
            best = score, position
    if best is None:
        return None
    score, position = best
    line, row = head[position]
    names = [cell.strip() for cell in row]
    names[0] = names[0].lstrip("#%").strip() or names[0]  # numpy.savetxt writes its header as a comment.
    roles = [vocabulary.role_of(name) for name in names]
    numeric = [index for index, role in enumerate(roles) if role in _NUMERIC_ROLES]
    last_line, unit_rows = line, 0
    for below_line, below in head[position + 1 :]:
        if not is_filler(below):
            holds_values = any(_is_value(below[index]) for index in numeric or range(len(below)) if index < len(below))
            if holds_values or unit_rows == 2 or sum(map(_is_value, below)) > 1:
                break
            unit_rows += 1
        last_line = below_line
    return Header(line, names, roles, last_line, score)


def is_filler(row: list[str]) -> bool:
    """An empty row, a rule, or a comment that could not be taken for data."""
    if row and row[0].lstrip().startswith(_COMMENT_MARKS):
        return sum(map(_is_value, row[1:20])) < 2
    return not "".join(row).strip(" \t\xa0-=")


def decimal_mark(header: Header, rows: Iterable[Row]) -> str | None:
    wanted = [index for index, role in enumerate(header.roles[:200]) if role in _NUMERIC_ROLES]
    return cells.shown_decimal_mark(
        row[index].strip() for _, row in rows for index in wanted or range(len(row)) if index < len(row)
    )


def table_from_rows(header: Header, rows: Iterable[Row]) -> RawTable:
    """`rows` are those below the header."""
    width, warnings, lines = len(header.names), [], []

    def data_rows() -> Iterable[list[str]]:
        first_is_marked = None
        for line, row in rows:
            if is_filler(row) or (row[1:] and [cell.strip() for cell in row[1:]] == header.names[1:]):
                continue  # A logger that restarts may write its header again.
            is_marked = row[0].lstrip().startswith(_COMMENT_MARKS) and not _SPREADSHEET_ERROR.fullmatch(row[0])
            if is_marked and len(row) != width:
                continue
            first_is_marked = is_marked if first_is_marked is None else first_is_marked
            # A source, a note, or the episodes of a whole file may be written as #3.
            if is_marked and header.roles[0] not in (None, "source", *["episode"] * first_is_marked):
                warnings.append(Problem("The row is commented out, and is skipped.", "", line))
                continue
            if _is_summary(row, header):
                warnings.append(Problem("The row looks like a summary of the others, and is skipped.", "", line))
                continue
            if len(row) != width and ("".join(row[width:]).strip() or "".join(header.names[len(row) :])):
                raise refusal(
                    f"The row has {len(row)} cells, and the header on row {header.line} has {width}.",
                    "Mend the row. Put quotes around a cell that holds the separator.",
                    line,
                )
            lines.append(line)
            yield row[:width] + [""] * (width - len(row))

    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    remaining = iter(data_rows())
    while block := list(islice(remaining, _ROWS_AT_ONCE)):
        limits.check_table_size(len(lines), width)
        for chunk, column in zip(chunks, zip(*block, strict=True), strict=True):
            chunk.append(pa.array([cell.strip() or None for cell in column], pa.string()))
    columns = with_names(header, [pa.chunked_array(chunk, pa.string()) for chunk in chunks])
    return RawTable(
        columns, np.array(lines, np.int64), from_text=True, untyped=True, warnings=warnings[:PROBLEMS_SHOWN]
    )


def with_names(header: Header, columns: Sequence[pa.ChunkedArray]) -> dict[str, pa.ChunkedArray]:
    """A column with no name is dropped if it is empty, and otherwise named by its place."""
    kept = [index for index, name in enumerate(header.names) if name or columns[index].null_count < len(columns[index])]
    names = [header.names[index] or f"column_{index + 1}" for index in kept]
    return named_columns(names, [columns[index] for index in kept], header.line)


def _is_summary(row: list[str], header: Header) -> bool:
    """A row that begins with a word such as "Total", unless that may be a source or a note on a real step."""
    if next((cell for cell in row if cell), "").strip(" :").lower() not in _SUMMARIES:
        return False
    filled = {role for role, cell in zip(header.roles, row, strict=False) if _is_value(cell)}
    return not filled >= {"obs", "step", "episode"} & set(header.roles) or header.roles[0] not in (None, "source")


def _is_value(cell: str) -> bool:
    return _HAS_VALUE.match(cell.strip()) is not None
