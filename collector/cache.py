"""The workdir's copy of what the store has published."""

import logging
import time
from dataclasses import asdict, dataclass

from slowloop.collector.actor import Actor
from slowloop.collector.database import Database
from slowloop.collector.journal import Journal
from slowloop.collector.published import RigSettings, offered
from slowloop.contract import keys
from slowloop.contract.bundle import (
    MANIFEST,
    WEIGHTS,
    Bundle,
    BundleRef,
    Pointer,
    read_checked,
    require_checksum,
    sha256,
)
from slowloop.contract.errors import StoreError, UsageError
from slowloop.contract.guards import Guards
from slowloop.contract.store import Store

logger = logging.getLogger("slowloop.collector")


@dataclass(frozen=True)
class Published:
    pointer: Pointer
    settings: RigSettings
    settings_sha256: str | None
    url: str
    checked: float  # When the store last confirmed all this, in seconds since 1970.

    @property
    def is_too_old(self) -> bool:
        limit = self.settings.max_policy_age
        return limit is not None and abs(time.time() - self.checked) > limit  # A clock that fell back proves nothing.


class PolicyCache:
    def __init__(self, database: Database, journal: Journal) -> None:
        self._database, self._journal = database, journal
        self._actors: dict[tuple[str, str], Actor] = {}

    def published(self) -> Published | None:
        record = self._database.fact("published")
        if record is None:
            return None
        pointer = Pointer.from_bytes(record.pop("pointer").encode(), self._database.path)
        return Published(pointer, RigSettings(**record.pop("settings")), **record)

    def actor(self, checksum: str, settings: RigSettings) -> Actor | None:
        """None if the bundle is not here, or is damaged."""
        key = (checksum, repr(settings.guards))
        if key not in self._actors:
            bundle = self._bundle(checksum)
            if bundle is None:
                return None
            self._actors = dict([*self._actors.items()][-7:]) | {key: Actor(bundle, settings.guards)}
        return self._actors[key]

    def any_actor(self) -> Actor | None:
        """For the spaces, which all of an experiment's policies share."""
        return next(iter(self._actors.values()), None)

    def require_same_experiment(self, store: Store, pointer: Pointer) -> None:
        known = self.published()
        if known and known.pointer.experiment_id != pointer.experiment_id:
            raise UsageError(
                f"{self._database.folder} belongs to another experiment than the one now at {store.url}: it was made "
                f"for one at {known.url}. Use a new workdir for each experiment."
            )

    def follow(self, store: Store, pointer: Pointer, *, switch_open_episodes: bool) -> None:
        """Take over what the pointer names. Nothing changes unless all of it arrives undamaged."""
        known = self.published()
        if known and pointer.ledger < known.pointer.ledger:
            raise StoreError(
                f"{store.url}/{keys.CURRENT} is at ledger entry {pointer.ledger}, behind the {known.pointer.ledger} "
                "that this workdir has seen. If the store was restored from a backup, use a new workdir."
            )
        bundles = {ref.sha256: self._bundle(ref.sha256) for ref in offered(pointer)}
        downloads = {ref.sha256: _download(store, ref) for ref in offered(pointer) if bundles[ref.sha256] is None}
        bundle = bundles[pointer.policy.sha256] or Bundle.from_files(downloads[pointer.policy.sha256], store.url)
        published = Published(pointer, *_settings(store, bundle, known), store.url, time.time())
        with self._database.transaction():
            self.require_same_experiment(store, pointer)
            if (known := self.published()) and pointer.ledger < known.pointer.ledger:  # A racing sync saw more.
                return
            for checksum, files in downloads.items():
                self._database.run("REPLACE INTO bundles VALUES (?, ?, ?)", checksum, files[MANIFEST], files[WEIGHTS])
            self._database.set_fact("published", asdict(published) | {"pointer": pointer.to_bytes().decode()})
            self._move_episodes(pointer, known.pointer if known else None, switch_open_episodes)

    def _move_episodes(self, pointer: Pointer, before: Pointer | None, switch: bool) -> None:
        """An episode keeps its policy to its end, unless the caller asks or a rollback has withdrawn that policy."""
        needed = {ref.sha256 for ref in offered(pointer)}
        rolled_back = before is not None and pointer.policy.version < before.policy.version
        for episode in self._journal.open_episodes():
            if episode.policy in needed:
                continue
            bundle = self._bundle(episode.policy)
            if switch or rolled_back or bundle is None or bundle.version > pointer.policy.version:
                episode.policy = pointer.policy.sha256
                self._journal.save(episode)
            elif before and before.policy != pointer.policy and pointer.policy.version - bundle.version > 1:
                logger.warning(
                    f"Episode {episode.id!r} still plays policy {bundle.version}, and {pointer.policy.version} is out. "
                    "If the task never ends, call sync() or pass --sync to switch."
                )
        needed |= {episode.policy for episode in self._journal.open_episodes()}
        for (checksum,) in self._database.run("SELECT sha256 FROM bundles"):
            if checksum not in needed:
                self._database.run("DELETE FROM bundles WHERE sha256 = ?", checksum)

    def _bundle(self, checksum: str) -> Bundle | None:
        for manifest, weights in self._database.run("SELECT manifest, weights FROM bundles WHERE sha256 = ?", checksum):
            try:
                files = {MANIFEST: require_checksum(MANIFEST, manifest, checksum), WEIGHTS: weights}
                return Bundle.from_files(files, self._database.path)
            except StoreError:
                break
        return None


def _download(store: Store, ref: BundleRef) -> dict[str, bytes]:
    files = {
        MANIFEST: read_checked(store, f"{ref.folder}/{MANIFEST}", ref.sha256),
        WEIGHTS: store.read_if_present(f"{ref.folder}/{WEIGHTS}") or b"",
    }
    Bundle.from_files(files, f"{store.url}/{ref.folder}")  # Checks the weights and the format.
    return files


def _settings(store: Store, bundle: Bundle, known: Published | None) -> tuple[RigSettings, str | None]:
    """A slip in experiment.yaml must not stop a running rig, nor lift its guards."""
    data = store.read_if_present(keys.SETTINGS)
    checksum = data and sha256(data)
    if known and checksum and checksum == known.settings_sha256:
        return known.settings, known.settings_sha256
    try:
        settings = RigSettings.from_yaml(data)
        Guards.from_settings(settings.guards, bundle.architecture.observation, bundle.architecture.action)
    except UsageError as error:
        if known is None:
            raise UsageError(f"{store.url}: {error}") from None
        logger.warning(f"{store.url}: {error} The collector keeps the settings that it had.")
        return known.settings, None
    return settings, checksum or None
