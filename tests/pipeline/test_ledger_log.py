import json

import msgspec
import pytest

from slowloop.contract.errors import StoreError
from slowloop.pipeline.ledger import Ledger
from slowloop.pipeline.ledger.log import ENTRIES_PER_SNAPSHOT, SNAPSHOT, entry_key
from slowloop.pipeline.ledger.records import Ingest
from slowloop.pipeline.ledger.tally import Tally
from tests.support.faults import Intercepted, MemoryStore

ONE_EPISODE = Ingest(tally=Tally(episodes=1))


def with_entries(count):
    ledger = Ledger(MemoryStore())
    for _ in range(count):
        ledger.commit(lambda state: ONE_EPISODE)
    return ledger.store


def test_opening_reads_the_snapshot_and_the_tail_alone():
    store = Intercepted(with_entries(10 * ENTRIES_PER_SNAPSHOT + 3))
    assert Ledger(store).state == Ledger(store._real, until=10 * ENTRIES_PER_SNAPSHOT + 3).state
    assert len(store.calls) == 7


@pytest.mark.parametrize("content", [b"", b"{}", b"\xff", b'{"format": 2, "sha256": "", "state": {}}'])
def test_a_snapshot_that_cannot_be_used_is_passed_over(content):
    store = with_entries(20)
    store.write(SNAPSHOT, content)
    assert Ledger(store).state.tally.episodes == 20


@pytest.mark.parametrize("lost", [ENTRIES_PER_SNAPSHOT, ENTRIES_PER_SNAPSHOT + 2])
def test_a_lost_entry_is_not_taken_for_the_end(lost):
    store = with_entries(20)
    store.delete(entry_key(lost))
    with pytest.raises(StoreError, match=f"{entry_key(lost)} is missing"):
        Ledger(store)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b'"episodes":1', b'"episodes":2', "checksum"), (b'"format":1', b'"format":9', "format 9.*Upgrade")],
)
def test_an_edited_or_newer_last_entry_is_refused(old, new, message):
    store = with_entries(2)
    store.write(entry_key(2), store.read(entry_key(2)).replace(old, new))
    with pytest.raises(StoreError, match=message):
        Ledger(store)


def test_a_plan_is_committed_only_on_the_state_that_it_saw():
    ledger, seen = Ledger(with_entries(1)), []

    def plan(state):
        seen.append(state.number)
        if len(seen) == 1:
            Ledger(ledger.store).commit(lambda state: ONE_EPISODE)
            ledger.refresh()
        return ONE_EPISODE

    assert ledger.commit(plan).number == 3
    assert seen == [1, 2]


def test_an_entry_that_could_not_be_read_back_is_never_written():
    store = with_entries(1)
    with pytest.raises(msgspec.ValidationError):
        Ledger(store).commit(lambda state: Ingest(tally=Tally(reward_sum=float("inf"))))
    assert [json.loads(store.read(info.key))["number"] for info in store.list("ledger")] == [1]
