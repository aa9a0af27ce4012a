"""The collector's contact with its store: rows go up, policies come down, and a fault costs only time."""

import logging
import math
import queue
import threading
import time
from dataclasses import dataclass

from slowloop.collector import outbox
from slowloop.collector.cache import PolicyCache, StoreFellBackError
from slowloop.collector.database import Database
from slowloop.contract.bundle import Pointer
from slowloop.contract.errors import SlowloopError, StoreError, StoreUnreachableError, UsageError
from slowloop.contract.store import Store

PATIENCE_SECONDS = 20.0

logger = logging.getLogger("slowloop.collector")


@dataclass(frozen=True)
class SyncResult:
    policy_version: int  # That new episodes will use.
    unsent_steps: int  # Safe in the workdir, for a later sync.
    problem: str | None  # None if all went well.


class Link:
    def __init__(self, store: Store, database: Database, cache: PolicyCache) -> None:
        self.store = store
        self._database, self._cache = database, cache

    @property
    def problem(self) -> str | None:
        """What the last sync ran into, in this process or another."""
        problem: str | None = (self._database.fact("last_sync") or {}).get("problem")
        return problem

    @property
    def seconds_since_sync(self) -> float:
        """Since the last try."""
        last = self._database.fact("last_sync")
        return abs(time.time() - float(last["time"])) if last else math.inf

    def fetch(self, patience: float = PATIENCE_SECONDS) -> None:
        before = self._cache.published()
        self._cache.follow(self.store, self._reach(patience), switch_open_episodes=False)
        self._report_settings(unless=before.settings_fault if before else None)

    def sync(self, *, switch_open_episodes: bool, patience: float = PATIENCE_SECONDS) -> SyncResult:
        """A fault of the store is reported, and raised only if there is no policy to go on with."""
        faults: list[SlowloopError] = []
        try:
            pointer = self._reach(patience)
            try:  # First, so that a rollback does not queue behind a week's backlog.
                self._cache.follow(self.store, pointer, switch_open_episodes=switch_open_episodes)
            except StoreFellBackError:
                raise
            except StoreError as error:
                faults.append(error)
            outbox.upload(self._database, self.store)
        except (StoreError, UsageError) as error:
            faults.append(error)
        before, problem = self.problem, " ".join(map(str, faults)) or None
        with self._database.transaction():
            self._database.set_fact("last_sync", {"time": time.time(), "problem": problem})
        published = self._cache.published()
        if published is None or (faults and isinstance(faults[-1], UsageError)):
            raise faults[-1]
        if before and not problem:
            logger.info(f"In touch with {self.store.url} again.")
        self.report()
        return SyncResult(published.pointer.policy.version, outbox.unsent_steps(self._database), problem)

    def report(self) -> None:
        self._report_settings()
        if (problem := self.problem) and (published := self._cache.published()):
            logger.warning(
                f"Could not sync: {problem} Going on with the cached policy {published.pointer.policy.version}. "
                f"Steps spooled in {self._database.folder} for a later sync: {outbox.unsent_steps(self._database):,}."
            )

    def _report_settings(self, unless: str | None = None) -> None:
        if (published := self._cache.published()) and published.settings_fault not in (None, unless):
            logger.warning(f"{published.settings_fault} The collector keeps the settings and the guards that it had.")

    def _reach(self, patience: float) -> Pointer:
        """Comes before any upload: a share that is not mounted looks like an empty folder, and would take the files."""
        pointer = read_pointer(self.store, patience)
        self._cache.require_same_experiment(self.store, pointer)
        return pointer


def read_pointer(store: Store, patience: float) -> Pointer:
    """In a thread that can be left behind, since a dead mount or a silent server may never answer."""
    answers: queue.SimpleQueue[Pointer | Exception] = queue.SimpleQueue()

    def ask() -> None:
        try:
            answers.put(Pointer.read(store))
        except Exception as error:
            answers.put(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        answer = answers.get(timeout=patience)
    except queue.Empty:
        raise StoreUnreachableError(f"{store.url} gave no answer in {patience:.0f} s. Check the network.") from None
    if isinstance(answer, Exception):
        raise answer
    return answer
