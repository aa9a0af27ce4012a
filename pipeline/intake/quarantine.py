"""Copies of refused files, each beside its reason."""

import hashlib
from collections.abc import Sequence

import msgspec

from slowloop.contract import keys
from slowloop.contract.store import Store
from slowloop.pipeline.intake.archiving import keep_under_free_name
from slowloop.pipeline.intake.arrivals import Arrival
from slowloop.pipeline.problems import Problem

REASON_FORMAT = 1
REASON_SUFFIX = ".reason.json"
_LONGEST_NAME_BYTES = 220  # File systems allow 255, and a checksum and the suffix may be added.


def keep_copy(store: Store, arrival: Arrival, data: bytes | None, problems: Sequence[Problem]) -> str:
    """Returns the copy's key. A file that could not be read gets its reason alone, and "" is returned."""
    key = "/".join([keys.QUARANTINE, *map(_storable, arrival.name.split("/"))])
    if data is not None:
        key = keep_under_free_name(store, key, data)
    reason = {
        "format": REASON_FORMAT,
        "file": arrival.key,
        "message": "\n".join(problem.describe(arrival.name) for problem in problems),
        "problems": [msgspec.structs.asdict(problem) for problem in problems],
    }
    store.write(key + REASON_SUFFIX, msgspec.json.format(msgspec.json.encode(reason)))
    return "" if data is None else key


def _storable(name: str) -> str:
    if name in ("", ".", ".."):
        return name.replace(".", "_") + "_"
    if len(name.encode()) > _LONGEST_NAME_BYTES:
        return f"{hashlib.sha256(name.encode()).hexdigest()[:12]}-{name[-40:]}"
    return name
