"""Text in any usual encoding, as UTF-8 lines."""

import codecs

import numpy as np

from slowloop.contract.spaces import Array
from slowloop.pipeline.problems import FileIncompleteError
from slowloop.pipeline.readers import limits
from slowloop.pipeline.readers.raw import IN_MAPPING, refusal

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_SCAN_BYTES = 2**20


def as_utf8(data: bytes, encoding: str | None) -> bytes:
    """With no byte-order mark, and with LF or CRLF line ends. A character cut off at the end is dropped."""
    if any(mark.startswith(data) for mark in _MARKS):
        raise FileIncompleteError("it is empty")
    encoding = next((name for mark, name in _MARKS.items() if data.startswith(mark)), encoding) or _utf16_order(data)
    if encoding or not data.isascii():
        data = _decode(data, encoding).replace("\ufeff", "").encode()
    data = data.rstrip(b"\0\x1a")  # What a power cut, or DOS, leaves at the end of a file.
    if b"\r" in data and data.count(b"\r") != data.count(b"\r\n"):
        data = data.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not data or data.isspace():
        raise FileIncompleteError("it is empty")
    return data


def line_starts(data: bytes) -> Array:
    """Where each line starts, and lastly where the data ends."""
    codes, parts, count = np.frombuffer(data, np.uint8), [np.zeros(1, np.int64)], 0
    for start in range(0, len(codes), _SCAN_BYTES):
        parts.append(np.flatnonzero(codes[start : start + _SCAN_BYTES] == ord("\n")) + (start + 1))
        limits.check_table_size(count := count + len(parts[-1]), 0)
    starts = np.concatenate(parts if data.endswith(b"\n") else [*parts, np.array([len(data)])])
    lengths = np.diff(starts)
    limits.check_line_length(int(lengths.max()), int(lengths.argmax()) + 1)
    return starts


def _utf16_order(data: bytes) -> str | None:
    head = data[:200]
    for name, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if high_bytes.count(0) > len(head) * 0.4 and head.count(0) < len(head) * 0.6:
            return name
    return None


def _decode(data: bytes, encoding: str | None) -> str:
    try:
        return codecs.getincrementaldecoder(encoding or "utf-8")().decode(data)
    except UnicodeError as error:
        if encoding is None:  # Windows' usual code page. Numbers are the same in all of its kind.
            return data.decode("cp1252", errors="replace")
        row = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise refusal(
            f"The text is not valid {encoding}.", f"Save it as UTF-8, or set `encoding` {IN_MAPPING}.", row
        ) from None
