import pytest

from slowloop.collector import Collector


@pytest.fixture
def open_rig(store, tmp_path):
    """Opens collectors on `store`, and closes them after the test."""
    opened = []

    def open_one(workdir="rig", on=store, **options):
        opened.append(Collector(on, tmp_path / workdir, **options))
        return opened[-1]

    yield open_one
    for rig in opened:
        rig.close()
