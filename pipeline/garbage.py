"""Removing the files that no ledger entry names. Whatever is not recognised as one of slowloop's own stays."""

import bisect
import contextlib
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from slowloop.contract import keys
from slowloop.contract.bundle import MANIFEST, WEIGHTS, Pointer, read_checked
from slowloop.contract.errors import StoreError, UsageError
from slowloop.contract.store import FolderStore, ObjectInfo, Store
from slowloop.contract.store.folder import TEMPORARY_PREFIX
from slowloop.pipeline.ledger import State
from slowloop.pipeline.ledger.log import entry_key, entry_numbers
from slowloop.pipeline.ledger.records import Compact, Part
from slowloop.pipeline.releases.candidates import ARTIFACTS, LEARNER_STATE
from slowloop.pipeline.workspace import Workspace, WorkspaceLike

DEFAULT_GRACE_SECONDS = 24 * 3600.0

_PART = re.compile(rf"{keys.TABLE}/(\d{{12}})-[0-9a-f]{{12}}\.parquet")
_BUNDLE_NAMES = "|".join([*map(re.escape, (MANIFEST, WEIGHTS, LEARNER_STATE)), f"{ARTIFACTS}/[^/]+"])
_BUNDLE_FILE = re.compile(rf"({keys.POLICIES}/\d{{6,}}-[0-9a-f]{{12}})/(?:{_BUNDLE_NAMES})")
_TEMPORARY = re.compile(rf".*/{re.escape(TEMPORARY_PREFIX)}[0-9a-f]{{16}}|{keys.LEDGER}/probe-[0-9a-f]{{32}}")

GarbageKind = Literal["part", "bundle", "temporary"]


class Garbage(NamedTuple):
    key: str
    size_bytes: int
    kind: GarbageKind


@dataclass(frozen=True)
class GarbageReport:
    removed: tuple[Garbage, ...]  # In a dry run, what would be.
    spared: tuple[Garbage, ...]  # Nothing names these either, but they are within the grace period.


def collect_garbage(
    store: WorkspaceLike, *, dry_run: bool = False, grace_seconds: float = DEFAULT_GRACE_SECONDS
) -> GarbageReport:
    """A run writes its files before the entry that names them, so `grace_seconds` must outlast any run in progress."""
    if not grace_seconds >= 0:
        raise UsageError(f"The grace period is {grace_seconds} seconds. Give 0 or more.")
    workspace = Workspace.open(store)
    opened, cutoff = workspace.store, time.time() - grace_seconds
    listing = {info.key: info for folder in (keys.TABLE, keys.POLICIES, keys.LEDGER) for info in opened.list(folder)}
    state = _whole_ledger(workspace, listing)
    unnamed = [
        *_unnamed_parts(workspace, listing, cutoff),
        *_unnamed_bundles(state, listing),
        *((info, "temporary", info.modified) for info in listing.values() if _TEMPORARY.fullmatch(info.key)),
    ]
    found = [(Garbage(info.key, info.size, kind), last_used) for info, kind, last_used in unnamed]
    removed = tuple(garbage for garbage, last_used in found if last_used <= cutoff)
    _require_sound_replacements(opened, state, removed)
    if not dry_run:
        for garbage in removed:
            opened.delete(garbage.key)
        _remove_emptied_folders(opened, removed)
    return GarbageReport(removed, tuple(garbage for garbage, last_used in found if last_used > cutoff))


_Unnamed = tuple[ObjectInfo, GarbageKind, float]  # With the last time that a run may have had a use for it.


def _whole_ledger(workspace: Workspace, listing: dict[str, ObjectInfo]) -> State:
    """Read after the listing, so that it names all that is committed there. If cut short, it would disown data."""
    store = workspace.store
    reached = max(entry_numbers(listing), default=0)
    if (current := store.read_if_present(keys.CURRENT)) is not None:
        with contextlib.suppress(StoreError):  # The next run writes a damaged one anew.
            reached = max(reached, Pointer.from_bytes(current, keys.CURRENT).ledger)
    state = workspace.ledger.refresh()
    if state.number < reached:
        raise StoreError(
            f"{store.url}/{entry_key(state.number + 1)} is missing, so nothing was removed. "
            "Restore it from a backup, then run `slowloop verify`."
        )
    return state


def _unnamed_parts(workspace: Workspace, listing: dict[str, ObjectInfo], cutoff: float) -> Iterator[_Unnamed]:
    named = {part.key for part in workspace.state.parts}
    unnamed = {key: int(match[1]) for key in listing if key not in named and (match := _PART.fullmatch(key))}
    compactions = list(_compactions_since(workspace, listing, cutoff)) if unnamed else []
    for key, row in unnamed.items():
        replaced = (when for part, when in compactions if part.first_row <= row < part.first_row + part.rows)
        yield listing[key], "part", max([listing[key].modified, *replaced])


def _compactions_since(
    workspace: Workspace, listing: dict[str, ObjectInfo], cutoff: float
) -> Iterator[tuple[Part, float]]:
    """An entry counts from the later of its writer's clock and the store's."""
    for number in range(workspace.state.number, 0, -1):
        entry, info = workspace.ledger.read_entry(number), listing.get(entry_key(number))
        when = max(entry.time, info.modified if info else time.time())
        if when <= cutoff:
            return
        if isinstance(entry.change, Compact):
            yield entry.change.part, when


def _unnamed_bundles(state: State, listing: dict[str, ObjectInfo]) -> Iterator[_Unnamed]:
    named = {version.bundle.folder for version in state.versions}
    folders = defaultdict(list)
    for info in listing.values():
        if (match := _BUNDLE_FILE.fullmatch(info.key)) and match[1] not in named:
            folders[match[1]].append(info)
    for files in folders.values():
        newest = max(info.modified for info in files)
        yield from ((info, "bundle", newest) for info in files)


def _require_sound_replacements(store: Store, state: State, removed: tuple[Garbage, ...]) -> None:
    """If the part that now holds its rows is damaged, an unnamed one may be their last good copy."""
    starts = [part.first_row for part in state.parts]
    rows = {int(match[1]) for garbage in removed if (match := _PART.fullmatch(garbage.key))}
    for place in sorted({bisect.bisect_right(starts, row) - 1 for row in rows if row < state.row_count}):
        read_checked(store, state.parts[place].key, state.parts[place].sha256)


def _remove_emptied_folders(store: Store, removed: tuple[Garbage, ...]) -> None:
    if not isinstance(store, FolderStore):
        return
    bundles = {match[1] for garbage in removed if (match := _BUNDLE_FILE.fullmatch(garbage.key))}
    for folder in (f"{bundle}/{inner}" for bundle in bundles for inner in (ARTIFACTS, "")):
        with contextlib.suppress(OSError):  # Something else lies in it.
            os.rmdir(os.path.join(store.url, folder))
