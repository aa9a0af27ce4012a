"""From bytes to text, for settings and trajectory files alike."""

import codecs
import json

# A byte that is not UTF-8 is read in Windows' usual code page, as Notepad and Excel write a degree sign.
_AS_WINDOWS = "slowloop.windows-1252"
codecs.register_error(_AS_WINDOWS, lambda e: (e.object[e.start : e.end].decode("cp1252", "replace"), e.end))  # type: ignore[union-attr]


def decode(data: bytes, encoding: str | None = None, *, whole: bool = True) -> str:
    """A byte-order mark outranks `encoding`. Unless the data is `whole`, a character cut off at its end is dropped.

    Raises UnicodeError for bytes that do not fit the mark or the encoding.
    """
    found = json.detect_encoding(data)
    name, errors = (found, "strict") if found != "utf-8" else (encoding, "strict") if encoding else (found, _AS_WINDOWS)
    return codecs.getincrementaldecoder(name)(errors).decode(data, whole)
