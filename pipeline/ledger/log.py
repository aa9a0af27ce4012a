"""Reading and extending the ledger. Create-if-absent on the next number is the only coordination there is."""

import contextlib
import time
import uuid
from collections.abc import Callable

import msgspec

from slowloop.contract import keys
from slowloop.contract.bundle import sha256
from slowloop.contract.errors import StoreError, StoreUnreachableError, require_known_format
from slowloop.contract.store import Store
from slowloop.pipeline.ledger.records import LEDGER_FORMAT, AnyChange, Entry
from slowloop.pipeline.ledger.state import State

SNAPSHOT = f"{keys.LEDGER}/snapshot.json"
SNAPSHOT_FORMAT = 1
ENTRIES_PER_SNAPSHOT = 16


class _Format(msgspec.Struct):
    format: int | None = None


class _Snapshot(msgspec.Struct):
    format: int
    sha256: str
    state: msgspec.Raw


def entry_key(number: int) -> str:
    return f"{keys.LEDGER}/{number:06d}.json"


class Ledger:
    """`state` is as of the last `refresh` or `commit`, which replace it and never change it.

    With `until`, the ledger is replayed from its start up to that entry.
    """

    def __init__(self, store: Store, *, until: int | None = None) -> None:
        self.store = store
        self.state = State() if until is not None else self._read_snapshot()
        self._snapshot_number = self.state.number
        self.refresh(until=until)

    def refresh(self, *, until: int | None = None) -> State:
        state = self.state
        while state.number != until and (data := self.store.read_if_present(entry_key(state.number + 1))) is not None:
            entry = self._decode(state.number + 1, data)
            if entry.previous_sha256 != state.last_sha256:
                raise self._damaged(entry.number, "does not follow from the entry before it")
            if state is self.state:
                state = state.copy()
            state.apply(entry, sha256(data))
        self.state = state
        return state

    def read_entry(self, number: int) -> Entry:
        data = self.store.read_if_present(entry_key(number))
        if data is None:
            raise self._damaged(number, "is missing")
        return self._decode(number, data)

    def commit(self, plan: Callable[[State], AnyChange | None]) -> Entry | None:
        """Append what `plan` makes of the newest state. After a lost race it is asked again, and may give up."""
        while (change := plan(self.refresh())) is not None:
            entry = Entry(
                format=LEDGER_FORMAT,
                number=self.state.number + 1,
                transaction=uuid.uuid4().hex,
                previous_sha256=self.state.last_sha256,
                time=time.time(),
                change=change,
            )
            data = msgspec.json.encode(entry)
            if self._append(entry.number, data):
                state = self.state.copy()
                state.apply(self._decode(entry.number, data), sha256(data))
                self.state = state
                if state.number - self._snapshot_number >= ENTRIES_PER_SNAPSHOT:
                    with contextlib.suppress(StoreUnreachableError):  # Only a short cut; the next commit tries again.
                        self.write_snapshot()
                return entry
        return None

    def write_snapshot(self) -> None:
        state = msgspec.json.encode(self.state)
        self.store.write(SNAPSHOT, msgspec.json.encode(_Snapshot(SNAPSHOT_FORMAT, sha256(state), msgspec.Raw(state))))
        self._snapshot_number = self.state.number

    def _append(self, number: int, data: bytes) -> bool:
        key = entry_key(number)
        if self.store.info(entry_key(number + 1)) is not None and self.store.info(key) is None:
            raise self._damaged(number, "is missing, though later entries are there")
        try:
            if self.store.create(key, data):
                return True
        except StoreUnreachableError:
            if self.store.info(key) is None:
                raise
        return self.store.read(key) == data  # A write can succeed and report failure.

    def _read_snapshot(self) -> State:
        """A snapshot that is damaged, or of another format, is passed over: the entries say the same."""
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError, UnicodeError):
            snapshot = msgspec.json.decode(self.store.read(SNAPSHOT), type=_Snapshot)
            if snapshot.format == SNAPSHOT_FORMAT and sha256(bytes(snapshot.state)) == snapshot.sha256:
                state = msgspec.json.decode(snapshot.state, type=State)
                last = self.store.read_if_present(entry_key(state.number))
                if last is not None and sha256(last) == state.last_sha256:
                    return state
        return State()

    def _decode(self, number: int, data: bytes) -> Entry:
        try:
            found = msgspec.json.decode(data, type=_Format).format
            require_known_format(f"{self.store.url}/{entry_key(number)}", found, LEDGER_FORMAT)
            entry = msgspec.json.decode(data, type=Entry)
        except (msgspec.DecodeError, UnicodeError) as error:
            raise self._damaged(number, f"is damaged ({error})") from None
        if entry.number != number:
            raise self._damaged(number, f"holds entry {entry.number}")
        return entry

    def _damaged(self, number: int, fault: str) -> StoreError:
        return StoreError(
            f"{self.store.url}/{entry_key(number)} {fault}. Restore it from a backup, then run `slowloop verify`."
        )
