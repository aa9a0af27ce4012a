import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest

from slowloop.contract.errors import UsageError
from slowloop.pipeline import load_steps
from slowloop.pipeline.table import opening, parts
from tests.support.tables import CAMERA_AND_GAUGES, IMAGE, count_reads, deliver, logged_rows, new_workspace


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    workspace = new_workspace(tmp_path_factory.mktemp("store"))
    first = logged_rows([5, 4], operator="A")
    second = logged_rows([3, 6], first_episode=2, operator="B", policy_version=None, applied_action=1)
    deliver(workspace, first)
    deliver(workspace, second)
    return workspace.store.url, pd.DataFrame(first + second)


def test_the_frame_holds_what_was_logged(logged):
    store, expected = logged
    steps = load_steps(store)
    assert list(steps.columns[:6]) == ["source", "episode", "step", "obs", "action", "reward"]
    for name in ("source", "episode", "step", "action", "reward", "terminated", "truncated", "operator"):
        assert steps[name].tolist() == expected[name].tolist(), name
    for name in ("obs", "next_obs"):
        np.testing.assert_array_equal(np.stack(steps[name]), expected[name].tolist())
    assert steps.policy_version.isna().tolist() == expected.policy_version.isna().tolist()
    assert steps.status.tolist() == ["fresh"] * 9 + ["excluded:demonstration"] * 9
    assert steps.applied_action.tolist() == expected.applied_action.fillna(expected.action).tolist()


def test_each_column_alone_is_as_in_the_whole(logged):
    whole = load_steps(logged[0])
    for name in whole:
        pd.testing.assert_frame_equal(load_steps(logged[0], [name]), whole[[name]])
    assert list(load_steps(logged[0], "reward")) == ["reward"]
    assert list(load_steps(logged[0], ["reward", "step"])) == ["reward", "step"]


@pytest.mark.parametrize(
    ("filters", "query"),
    [
        ([("reward", ">", 0), ("episode", "in", [0, 3])], "reward > 0 and episode in [0, 3]"),
        ([[("step", "=", 0)], [("terminated", "=", True)]], "step == 0 or terminated"),
        ([("operator", "=", "B"), ("step", "<", 2)], "operator == 'B' and step < 2"),
        ([("file", "=", "inbox/00000.jsonl"), ("line", ">", 5)], "episode == 1"),
        ([("status", "=", "fresh")], "policy_version == 0"),
        (pc.field("step") > 3, "step > 3"),
        ([("episode", ">", 99)], "episode > 99"),
        ([], "step >= 0"),
    ],
)
def test_filters_agree_with_pandas(logged, filters, query):
    store, expected = logged
    steps, wanted = load_steps(store, filters=filters), expected.query(query)
    assert steps.reward.tolist() == wanted.reward.tolist()
    assert [each.tolist() for each in steps.next_obs] == wanted.next_obs.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["rewrd"]}, "reward"),
        ({"filters": [("obs", ">", 0)]}, "no column of single values is named 'obs'"),
        ({"filters": [("colour", "=", 0)]}, "named 'colour'"),
        ({"filters": [("step", "~", 0)]}, "cannot be applied"),
        ({"filters": [("step", "=", "one")]}, "cannot be applied"),
        ({"filters": "step > 1"}, "Write them as"),
    ],
)
def test_mistakes_are_explained(logged, options, message):
    with pytest.raises(UsageError, match=message):
        load_steps(logged[0], **options)


def test_an_empty_table_has_the_columns(store):
    new_workspace(store)
    assert {"obs", "action", "reward", "next_obs"} <= set(load_steps(store))
    assert load_steps(store, ["obs", "file"], [("operator", "=", "A")]).shape == (0, 2)


def test_late_rewards_are_filled_in_and_nothing_is_invented(store):
    workspace = new_workspace(store)
    rows = logged_rows([4], next_obs=None, terminated=False)
    rows[0]["reward"] = rows[1]["reward"] = None
    rows[2] |= {"train": False, "obs": [None] * 3}
    deliver(workspace, rows)
    deliver(workspace, [{"source": "rig", "episode": 0, "step": 0, "reward": 7.0}])
    steps = load_steps(store)
    assert (steps.reward[0], np.isnan(steps.reward[1])) == (7.0, True)
    assert steps.obs.isna().tolist() == [False, False, True, False]
    assert steps.next_obs.isna().tolist() == [False, True, False, True]


def test_a_dict_observation_is_a_dict_of_arrays(store):
    deliver(new_workspace(store, CAMERA_AND_GAUGES), rows := logged_rows([3], CAMERA_AND_GAUGES))
    found = load_steps(store).obs[2]
    assert (found["camera"].shape, found["camera"].dtype) == ((12, 12, 3), np.uint8)
    assert {key: value.ravel().tolist() for key, value in found.items()} == rows[2]["obs"]


def test_only_the_columns_and_rows_asked_for_are_fetched(store, monkeypatch):
    monkeypatch.setattr(parts, "ROW_GROUP_BYTES", 50_000)
    monkeypatch.setattr(opening, "FETCHED_WHOLE_BELOW_BYTES", 0)
    monkeypatch.setattr(opening, "_LEAST_FETCH_BYTES", 0)
    image = IMAGE | {"shape": [48, 48, 3]}
    workspace = new_workspace(store, image)
    deliver(workspace, logged_rows([20] * 6, image, next_obs=None))
    for options in ({"columns": ["reward", "action"]}, {"filters": [("episode", "=", 1), ("step", "<", 3)]}):
        reads = count_reads(store, monkeypatch)
        load_steps(store, **options)
        assert 0 < sum(reads) < workspace.state.parts[0].size_bytes / 2
