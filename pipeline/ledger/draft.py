"""Changes that are tried out in memory, and then committed together or not at all."""

import contextlib

from slowloop.contract.errors import StoreError
from slowloop.pipeline.ledger.log import Ledger, decode_entry
from slowloop.pipeline.ledger.records import Entry, Ingest
from slowloop.pipeline.ledger.state import State


class Draft(Ledger):
    """The parts that its entries name are written to the store, where nothing reads them yet."""

    def __init__(self, ledger: Ledger) -> None:
        self._real, self.store, self.state = ledger, ledger.store, ledger.refresh()
        self._snapshot_number = self.state.number
        self._entries: list[Entry] = []

    def refresh(self, *, until: int | None = None) -> State:
        return self.state

    def write_snapshot(self) -> None:
        """A draft has none."""

    def submit(self) -> int:
        """Returns how many entries were committed: fewer than all, if another run's came between."""
        for count, entry in enumerate(self._entries):
            if not self._commit_unchanged(entry):
                self.discard(count)
                return count
        return len(self._entries)

    def discard(self, start: int = 0) -> None:
        for entry in self._entries[start:]:
            if isinstance(entry.change, Ingest) and entry.change.part:
                with contextlib.suppress(StoreError):  # Then it is left to `gc`.
                    self.store.delete(entry.change.part.key)

    def _commit_unchanged(self, entry: Entry) -> Entry | None:
        return self._real.commit(lambda state: entry.change if state.number + 1 == entry.number else None)

    def _append(self, number: int, data: bytes) -> bool:
        self._entries.append(decode_entry(self.store, number, data))
        return True
