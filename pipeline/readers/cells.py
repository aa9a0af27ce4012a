"""One value from each cell of a column, however it is spelled."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from slowloop.contract.spaces import Array
from slowloop.pipeline.problems import FileRefusedError
from slowloop.pipeline.readers.raw import IN_MAPPING, DecimalMark, RawTable, refusal, refuse_rows, shown

TRUE_WORDS = ("true", "yes", "y", "t", "on", "wahr", "vrai", "verdadero", "vero", "waar")
FALSE_WORDS = ("false", "no", "n", "f", "off", "falsch", "faux", "falso", "onwaar")
BLANK_WORDS = ("", "null", "none", "na", "n/a", "<na>")
NUMBER = re.compile(r"[+-]?([0-9]++(\.[0-9]*+)?|\.[0-9]+)(e[+-]?[0-9]+)?|[+-]?(nan|inf|infinity)", re.IGNORECASE)
EITHER_MARK = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,234 or 1.234
_GROUPED = re.compile(r"([+-]?[1-9][0-9]{0,2}([ ,.'_])[0-9]{3}(?:\2[0-9]{3})*)(?:(?!\2)[.,]([0-9]+))?")
_WITH_DECIMALS = re.compile(r"[-+\u2212]?[0-9 .,]*?([.,])[0-9]+([eE][-+]?[0-9]+)?")
_EXACT_INTEGERS = 2**53


@dataclass(frozen=True)
class Column:
    name: str
    data: pa.Array
    lines: Array
    decimal: DecimalMark = field(default_factory=DecimalMark)
    per_row: int = 1  # More than one for the elements of a vector, laid end to end.

    def refusal(self, index: int, cause: str, remedy: str) -> FileRefusedError:
        return refusal(cause, remedy, self.lines[index // self.per_row], self.name)

    def refuse(self, wrong: Array, fault: str, remedy: str) -> None:
        """Refuse the file if any cell is flagged. `fault` completes a sentence that begins with the cell's value."""
        if wrong.any():
            lines = np.repeat(self.lines, self.per_row)
            refuse_rows(wrong, lines, lambda index: f"{shown(self.data[index].as_py())} {fault}.", remedy, self.name)


def column_of(table: RawTable, name: str) -> Column:
    return Column(name, single_values(table.columns[name].combine_chunks()), table.lines, table.decimal)


def is_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def unwrapped(data: pa.Array) -> pa.Array:
    """Without the encodings that Arrow can put around values."""
    if isinstance(data, pa.ExtensionArray):
        data = data.storage
    if pa.types.is_dictionary(data.type):
        data = data.dictionary_decode()
    return data.cast(pa.large_string()) if pa.types.is_string_view(data.type) else data


def single_values(data: pa.Array) -> pa.Array:
    """Lists of one value, as a vector environment gives them, stand for that value."""
    data = unwrapped(data)
    while is_list(data.type) and pc.all(pc.equal(pc.list_value_length(data), 1)).as_py():
        data = unwrapped(pc.list_element(data, 0))
    return data


def nulls(data: pa.Array) -> Array:
    return np.asarray(data.is_null().to_numpy(zero_copy_only=False)) if data.null_count else np.zeros(len(data), bool)


def numbers(column: Column) -> tuple[Array, Array]:
    """The values, in the column's own dtype where it has one, and which cells are blank. A blank reads as NaN."""
    data, kind = column.data, column.data.type
    if is_text(kind):
        data = _parse_numbers(column)
    elif data.null_count == len(data):
        data = pa.nulls(len(data), pa.float64())
    elif pa.types.is_boolean(kind):
        data = data.cast(pa.uint8())
    elif pa.types.is_decimal(kind):
        data = data.cast(pa.string()).cast(pa.float64())
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        column.refuse(~nulls(data), "is not a number", "Write one number in each cell.")
    return data.to_numpy(zero_copy_only=False), nulls(data)


def whole_numbers(column: Column, least: int, most: int) -> tuple[Array, Array]:
    """As int64, with 0 for a blank."""
    values, blank = numbers(column)
    if values.dtype.kind == "f":
        blank = np.isnan(values)
        values = np.where(blank, 0, values).astype(np.float64)
        column.refuse(values != np.floor(values), "is not a whole number", "Write a whole number.")
    column.refuse(
        ((values < least) | (values > most)) & ~blank, "is out of range", f"Write {max(least, 0)} to {most:,}."
    )
    return values.astype(np.int64, copy=False), blank


def flags(column: Column, default: bool) -> Array:
    data = column.data
    if pa.types.is_boolean(data.type):
        return np.asarray((data.fill_null(default) if data.null_count else data).to_numpy(zero_copy_only=False))
    remedy = "Write true or false, or 1 or 0."
    if is_text(data.type):
        words, codes = distinct(data)
        values = np.array([_flag(word, default) for word in words])[codes]
    else:
        values, blank = numbers(column)
        values = np.where(blank, default, values)
    column.refuse((values != 0) & (values != 1), "is not a flag", remedy)
    return np.asarray(values == 1)


def labels(column: Column) -> tuple[list[str], Array]:
    """The column's distinct values as text, "" for a blank, and each row's index among them."""
    data = column.data
    if pa.types.is_nested(data.type):
        column.refuse(~nulls(data), "is not a name or a number", "Write one value in each cell.")
        data = pa.nulls(len(data))
    if pa.types.is_floating(data.type):
        values, _ = numbers(column)
        exact = _EXACT_INTEGERS if values.dtype == np.float64 else 2**24
        column.refuse(np.abs(values) > exact, "has lost digits as a float", "Store this column as integers or text.")
        words, codes = distinct(pa.array(values.astype(np.float64), from_pandas=True))
        return [word.removesuffix(".0") for word in words], codes
    return distinct(data)


def distinct(data: pa.Array) -> tuple[list[str], Array]:
    if data.null_count == len(data):
        return [""], np.zeros(len(data), np.int32)
    encoded = data.dictionary_encode(null_encoding="encode")
    words = [
        "" if word is None else unicodedata.normalize("NFC", str(word).strip())
        for word in encoded.dictionary.to_pylist()
    ]
    return words, encoded.indices.to_numpy()


def integer_in(word: str) -> int | None:
    """The int64 that a label spells, if it does."""
    found = re.fullmatch(r"([+-]?[0-9]{1,19})([.,]0{1,2}|\.0+)?", unicodedata.normalize("NFKC", word))
    if found:
        return int(found[1]) if abs(int(found[1])) < 2**63 else None
    if re.fullmatch(r"[0-9]\.[0-9]{1,20}[eE]\+[0-9]{2}", word) and (number := Decimal(word)) < _EXACT_INTEGERS:
        return int(number) if number % 1 == 0 else None  # As numpy.savetxt writes it.
    return None


def shown_decimal_mark(words: Iterable[str]) -> str | None:
    """The decimal mark, if some number shows it beyond doubt and none shows the other."""
    marks = {
        found[1]
        for word in words
        if not EITHER_MARK.fullmatch(word)
        and (found := _WITH_DECIMALS.fullmatch(word[:60]))
        and word.count(found[1]) == 1
    }
    return marks.pop() if len(marks) == 1 else None


def number_as_text(value: float) -> str:
    """With its point beyond doubt."""
    return repr(value) + "0" * bool(EITHER_MARK.fullmatch(repr(value)))


def _flag(word: str, default: bool) -> float:
    word = unicodedata.normalize("NFKC", word).lower()
    if word in BLANK_WORDS:
        return default
    if word in TRUE_WORDS or word in FALSE_WORDS:
        return word in TRUE_WORDS
    return float(word.replace(",", ".")) if NUMBER.fullmatch(word.replace(",", ".")) else np.nan


def _parse_numbers(column: Column) -> pa.Array:
    text = pc.utf8_trim_whitespace(column.data)
    text = pc.if_else(pc.equal(text, ""), pa.scalar(None, text.type), text)
    try:
        if column.decimal.mark != ",":
            return text.cast(pa.float64())
        if not pc.any(pc.match_substring(text, ".")).as_py():
            return pc.replace_substring(text, ",", ".").cast(pa.float64())
    except pa.ArrowInvalid:
        pass
    words = text.to_pylist()
    # The other mark groups thousands only on the mapping's word, or where this very column bears that out.
    own_mark = shown_decimal_mark(filter(None, words))
    if column.decimal.mark is None:
        column = replace(column, decimal=DecimalMark(own_mark))
    sure = column.decimal.is_set or (own_mark is not None and own_mark == column.decimal.mark)
    return pa.array([_parse_number(word, index, column, sure) for index, word in enumerate(words)], pa.float64())


def _parse_number(cell: str | None, index: int, column: Column, sure_of_mark: bool) -> float | None:
    text = unicodedata.normalize("NFKC", cell or "").replace("\u2212", "-").lower()
    if text in BLANK_WORDS:
        return None
    if text in ("true", "false"):
        return float(text == "true")
    if EITHER_MARK.fullmatch(text) and (column.decimal.mark or ".") not in text:
        if not sure_of_mark:
            raise column.refusal(
                index,
                f"{shown(cell)} is ambiguous: its mark may begin the decimals, or may group thousands.",
                f'Set `decimal: ","` or `decimal: "."` {IN_MAPPING}.',
            )
        return float(re.sub("[.,]", "", text))
    if NUMBER.fullmatch(text.replace(",", ".")):
        return float(text.replace(",", "."))
    if grouped := _GROUPED.fullmatch(text):
        return float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")
    raise column.refusal(index, f"{shown(cell)} is not a number.", "Write a plain number, with no unit.")
