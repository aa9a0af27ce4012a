"""Moving files out of the inbox once their rows are in the table, so that its listing stays short."""

import posixpath
import time

from slowloop.contract import keys
from slowloop.contract.bundle import sha256
from slowloop.contract.store import ObjectInfo, Store
from slowloop.pipeline.intake.arrivals import short_name
from slowloop.pipeline.workspace import Workspace


def archive(workspace: Workspace, listing: list[ObjectInfo]) -> int:
    """A Collector's files go at once. Others stay, since a logger may have them open, unless `archive_after` is set."""
    store, wait, moved = workspace.store, workspace.experiment.archive_after, 0
    for info in listing:
        record = workspace.state.files.get(info.key)
        if record is None or record.outcome not in ("accepted", "duplicate") or record.waiting:
            continue
        old_enough = wait is not None and time.time() - info.modified >= wait
        if record.fingerprint != info.fingerprint or not (old_enough or keys.is_collector_file(info.key)):
            continue
        data = store.read_if_present(info.key)
        if data is None or sha256(data) != record.sha256:
            continue
        keep_under_free_name(store, archive_key(info.key), data)
        latest = store.info(info.key)
        if latest is not None and latest.fingerprint == info.fingerprint:
            store.delete(info.key)
            moved += 1
    return moved


def archive_key(key: str) -> str:
    return f"{keys.ARCHIVE}/{short_name(key)}"


def with_checksum(key: str, checksum: str) -> str:
    folder, name = posixpath.split(key)
    stem, dot, extensions = name.partition(".")
    return f"{folder}/{stem}-{checksum[:12]}{dot}{extensions}"


def keep_under_free_name(store: Store, key: str, data: bytes) -> str:
    """Other bytes that already lie under the key are never replaced."""
    if not store.create(key, data) and store.read(key) != data:
        key = with_checksum(key, sha256(data))
        store.write(key, data)
    return key
