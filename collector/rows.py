"""The rows that a collector writes, and the files that carry them to the inbox."""

import json
import os
import re
from collections.abc import Iterable
from typing import Any

from slowloop.contract import keys
from slowloop.contract.bundle import sha256

ROW_FORMAT = 1
MAX_FILE_BYTES = 8 * 2**20

Row = dict[str, Any]
EpisodeId = int | str

encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def make_row(source: str, episode: EpisodeId, step: int, **columns: Any) -> Row:
    return {"format": ROW_FORMAT, "source": source, "episode": episode, "step": step, **columns}


def unique_source(name: str) -> str:
    readable = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-_")[:60]
    return f"{readable or 'rig'}-{os.urandom(5).hex()}"


def fold(rows: Iterable[Row]) -> list[Row]:
    """One source's rows, with each reward and each amended step written into the step where that is among them."""
    folded: list[Row] = []
    steps: dict[tuple[EpisodeId, int], Row] = {}
    for row in rows:
        identity = (row["episode"], row["step"])
        closing = "obs" in row and "action" not in row
        if identity in steps and not closing:
            steps[identity].update(row)
            continue
        folded.append(row)
        if "action" in row:
            steps[identity] = row
    return folded


def pack(source: str, sequence: int, lines: Iterable[str]) -> tuple[str, bytes]:
    """The key and the content of an inbox file."""
    data = "".join(f"{line}\n" for line in lines).encode()
    return keys.collector_file(source, sequence, sha256(data)), data
