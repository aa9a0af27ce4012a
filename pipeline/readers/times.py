"""The `time` column: the file's own numbers, or dates as seconds since 1970."""

import re
import unicodedata
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from slowloop.contract.spaces import Array
from slowloop.pipeline.problems import FileRefusedError
from slowloop.pipeline.readers import cells
from slowloop.pipeline.readers.cells import Column
from slowloop.pipeline.readers.raw import IN_MAPPING, DecimalMark, shown

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_CLOCK = re.compile(r"(?:(\d{1,6}) days?,? )?(\d{1,6}):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?")
_YEAR_LAST = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(\d{4}|\d\d)(?!\d)")
_ZONES = {"UTC": 0, "GMT": 0, "Z": 0}


def seconds(column: Column, date_order: str | None) -> Array:
    """NaN for a blank. A date with no offset is read as UTC, so that the result is the same on every machine."""
    data = column.data
    if pa.types.is_date(data.type):
        data = data.cast(pa.timestamp("ms"))
    if pa.types.is_temporal(data.type):
        ticks = data.cast(pa.int32() if data.type.bit_width == 32 else pa.int64()).to_numpy(zero_copy_only=False)
        whole, part = np.divmod(ticks, _PER_SECOND[data.type.unit])
        return np.asarray(whole + part / _PER_SECOND[data.type.unit])
    if not cells.is_text(data.type) or _holds_numbers(column):
        values = cells.numbers(column)[0].astype(np.float64, copy=False)
        column.refuse(np.isinf(values), "is not a time", "Write a number or a date.")
        return values
    for zone in (None, "UTC"):
        try:
            return seconds(Column(column.name, data.cast(pa.timestamp("us", zone)), column.lines), None)
        except pa.ArrowInvalid:
            continue
    words, codes = cells.distinct(data)
    words = [unicodedata.normalize("NFKC", word) for word in words]
    day_first = date_order == "day_first" if date_order else _days_come_first(words, codes, column)
    values = np.empty(len(words))
    for code, word in enumerate(words):
        try:
            values[code] = _parse(word, day_first)
        except (ValueError, ArithmeticError):
            remedy = f"Write a number or an ISO 8601 date, or set `columns: {{time: null}}` {IN_MAPPING}."
            column.refuse(codes == code, "is not a time", remedy)
    return values[codes]


def _holds_numbers(column: Column) -> bool:
    first = column.data.drop_null().slice(0, 5)
    try:
        cells.numbers(Column(column.name, first, column.lines, DecimalMark(".", is_set=True)))
    except FileRefusedError:
        return False
    return True


def _days_come_first(words: list[str], codes: Array, column: Column) -> bool:
    dates = [(code, found) for code, word in enumerate(words) if (found := _YEAR_LAST.match(word))]
    if any(int(found[1]) > 12 or found[2] == "." for _, found in dates):
        return True
    if not any(int(found[3]) > 12 for _, found in dates):
        for code, found in dates:
            if int(found[1]) != int(found[3]):
                raise column.refusal(
                    int(np.argmax(codes == code)),
                    f"The date {shown(words[code])} is ambiguous: the day or the month may come first.",
                    f"Set `date_order: day_first` or `date_order: month_first` {IN_MAPPING}.",
                )
    return False


def _parse(word: str, day_first: bool) -> float:
    from dateutil import parser

    if word.lower() in (*cells.BLANK_WORDS, "nat"):
        return np.nan
    if len(word) > 100:
        raise ValueError(word)
    if clock := _CLOCK.fullmatch(word):
        days, hours, minutes, rest = (float((part or "0").replace(",", ".")) for part in clock.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + rest
    if found := _YEAR_LAST.match(word):
        day, month = (found[1], found[3]) if day_first else (found[3], found[1])
        date = datetime(int(found[4]) + (2000 if len(found[4]) == 2 else 0), int(month), int(day))
        word = f"{date:%Y-%m-%d} {word[found.end() :].lstrip(', T')}"
        with suppress(ValueError):  # A hundred times as fast as dateutil.
            return _timestamp(datetime.fromisoformat(word.strip()))
    word = re.sub(r"(UTC|GMT)(?=[+-])", "", word)  # dateutil would turn the sign around.
    # Two defaults show up a date that leaves out its year, month or day.
    first, second = (parser.parse(word, default=datetime(n, n, n), tzinfos=_offset) for n in (1, 3))
    if first != second or not re.search(r"\d{4}|[A-Za-z]{3}", word):
        raise ValueError(word)
    return _timestamp(first)


def _timestamp(moment: datetime) -> float:
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _offset(zone: str | None, offset: int | None) -> int | None:
    if offset is None and zone is not None and zone not in _ZONES:
        raise ValueError(zone)  # CST, IST and their like each name several zones.
    return offset
