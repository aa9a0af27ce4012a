import numpy as np
import pandas as pd

from slowloop.pipeline import load_steps
from slowloop.pipeline.table import compaction
from slowloop.pipeline.table.compaction import compact
from slowloop.pipeline.workspace import Workspace
from tests.support.tables import deliver, deliver_episodes, logged_rows, new_workspace


def test_many_tiny_files_leave_few_parts(store):
    workspace = new_workspace(store)
    rows = deliver_episodes(workspace, 33, length=2)
    assert len(workspace.state.parts) == 3
    steps = load_steps(store)
    np.testing.assert_array_equal(np.stack(steps.obs), [row["obs"] for row in rows])
    assert steps.file.nunique() == 33


def test_parts_with_other_columns_read_the_same_once_joined(store, monkeypatch):
    workspace = new_workspace(store)
    variants = [{}, {"applied_action": 2, "gain": 1}, {"action_mask": [1, 1, 1], "gain": 0.5}, {"operator": "A"}]
    for episode, columns in enumerate(variants):
        deliver(workspace, logged_rows([3], first_episode=episode, **columns))
    before = load_steps(store)
    monkeypatch.setattr(compaction, "PARTS_PER_COMPACTION", 4)
    assert compact(workspace) == 4
    pd.testing.assert_frame_equal(load_steps(store), before)


def test_of_two_racing_compactions_one_counts(store, monkeypatch):
    workspace = new_workspace(store)
    deliver_episodes(workspace, 4)
    slower = Workspace.open(store)
    monkeypatch.setattr(compaction, "PARTS_PER_COMPACTION", 4)
    assert (compact(workspace), compact(slower)) == (4, 0)
    assert [part.rows for part in slower.state.parts] == [20]
