import pytest

from slowloop.pipeline.ledger import log
from slowloop.pipeline.table import compaction


@pytest.fixture(autouse=True)
def _eager_housekeeping(monkeypatch):
    """So that a short history has compactions and snapshots."""
    monkeypatch.setattr(compaction, "PARTS_PER_COMPACTION", 2)
    monkeypatch.setattr(log, "ENTRIES_PER_SNAPSHOT", 2)
