"""What each call records, and what it refuses."""

import numpy as np
import pytest

from slowloop.contract import DataError, Policy, UsageError
from tests.support.rigs import THREE, publish, random_bundle, uploaded_rows, uploaded_steps


def column(store, name):
    return [step.get(name) for step in uploaded_steps(store)]


def test_a_step_holds_the_action_that_was_returned_and_the_reward_that_followed(store, open_rig):
    policy = Policy(publish(store))
    with open_rig() as rig:
        actions = [rig.act([0, 1]), rig.act([1, 2], reward=0.5, train=False), rig.act([2, 3], 1.5, explore=False)]
        rig.end_episode([3, 4], reward=np.float32([2.5]), truncated=True)
    assert column(store, "action") == [action.tolist() for action in actions]
    assert column(store, "reward") == [0.5, 1.5, 2.5]
    assert (column(store, "train"), column(store, "explore")) == ([True, False, True], [True, True, False])
    assert column(store, "logp") == pytest.approx(policy.log_prob(column(store, "obs"), actions))
    assert actions[2] == policy.act([2, 3])
    closing = uploaded_rows(store)[-1]
    assert closing.items() >= {"step": 3, "obs": [3, 4], "truncated": True, "interrupted": False}.items()
    assert "action" not in closing


def test_two_episodes_are_never_spliced(store, open_rig):
    publish(store)
    open_rig().act([0, 0])
    with open_rig() as rig:
        with pytest.raises(UsageError, match=r"pass that reward.*abandon_episode.*--new-episode"):
            rig.act([5, 5])
        rig.abandon_episode()
        rig.abandon_episode()
        rig.act([5, 5])
        rig.act([6, 6], new_episode=True)
    assert [(step["episode"], step["step"]) for step in uploaded_steps(store)] == [(0, 0), (1, 0), (2, 0)]
    closings = [row for row in uploaded_rows(store) if "action" not in row]
    assert [(row["obs"], row["truncated"], row["interrupted"]) for row in closings] == [(None, True, True)] * 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rig: rig.act([np.nan, 0], reward=1), "NaN"),
        (lambda rig: rig.act([1e39, 0], reward=1), "infinity"),
        (lambda rig: rig.act([1, 2, 3], reward=1), "shape"),
        (lambda rig: rig.act([[1, 2], [3, 4]], reward=1), "one observation, not 2"),
        (lambda rig: rig.act([1, 2], reward=np.inf), "finite number"),
        (lambda rig: rig.act([1, 2], reward=1e200), "too large"),
        (lambda rig: rig.act([1, 2], reward=[1, 2]), "finite number"),
        (lambda rig: rig.act([1, 2], reward=1, time="noon"), "time must be"),
        (lambda rig: rig.act([1, 2], reward=1, mask=[0, 0, 0]), "allows no value"),
        (lambda rig: rig.act([1, 2], reward=1, new_episode=True), "no previous action"),
        (lambda rig: rig.act([1, 2], reward=1, episode="other"), "'other' is not open"),
        (lambda rig: rig.act([1, 2], episode=1.5), "whole number, or a text"),
        (lambda rig: rig.log_action([1, 2], 3, reward=1), "from 0 to 2"),
        (lambda rig: rig.end_episode([1, 2], reward=1), "how the episode ended"),
        (lambda rig: rig.end_episode([1, 2], terminated=True), "no reward"),
        (lambda rig: rig.end_episode(reward=1, truncated=True), "final observation"),
        (lambda rig: rig.end_episode([1, 2], reward=1, terminated=True, episode=7), "none to end"),
        (lambda rig: rig.reward(1, step=1), "steps are 0 to 0"),
        (lambda rig: rig.reward(1, step=0.5), "whole number"),
        (lambda rig: rig.reward(1, episode="other"), "no episode 'other'"),
    ],
)
def test_a_refused_call_records_nothing(call, message, store, open_rig):
    publish(store, random_bundle(action=THREE))
    with open_rig() as rig:
        rig.act([0, 0])
        with pytest.raises((DataError, UsageError), match=message):
            call(rig)
        rig.act([1, 1], reward=2)
    assert [(row["step"], row["reward"]) for row in uploaded_rows(store)] == [(0, 2), (1, None)]


def test_late_rewards_are_filled_once_and_in_any_order(store, open_rig):
    publish(store, rewards="late")
    with open_rig() as rig:
        for step in range(3):
            rig.act([step, 0], episode="batch-7")
        rig.end_episode([3, 0], terminated=True, episode="batch-7")
        rig.reward(30, episode="batch-7")
        rig.sync()
        rig.reward(10, step=0, episode="batch-7")
        for step in (0, 2):
            with pytest.raises(UsageError, match="given once"):
                rig.reward(99, step=step, episode="batch-7")
        with pytest.raises(UsageError, match="Use a new id"):
            rig.act([0, 0], episode="batch-7")
    assert column(store, "reward") == [10, None, 30]
    assert uploaded_rows(store)[-1].keys() == {"format", "source", "episode", "step", "reward"}


def test_with_a_reward_only_at_the_end_the_other_steps_get_zero(store, open_rig):
    publish(store, rewards="episode_end")
    with open_rig() as rig:
        for step in range(3):
            rig.act([step, 0])
            rig.sync()
        rig.end_episode(reward=7, terminated=True)
    assert column(store, "reward") == [0, 0, 7]


def test_several_episodes_run_at_once_and_a_reused_id_starts_a_new_one(store, open_rig):
    publish(store)
    with open_rig() as rig:
        for name in ("a", 1, None):
            rig.act([0, 0], episode=name)
        assert rig.open_episodes == ["a", 1, None]
        rig.act([0, 0], reward=1, episode="1")
        rig.end_episode([0, 0], reward=2, terminated=True, episode="a")
        rig.act([0, 0], episode="a")
        rig.reward(3, episode="a")
    found = [(step["episode"], step["step"], step["reward"]) for step in uploaded_steps(store)]
    assert found == [("a", 0, 2), (1, 0, 1), (2, 0, None), (1, 1, None), ("a#3", 0, 3)]


def test_actions_that_are_not_the_policys_own(store, open_rig):
    publish(store)
    with open_rig() as rig:
        chosen = rig.act([0, 0])
        rig.sync()
        rig.applied_action([0.25])
        rig.log_action([1, 1], [1.5], reward=1)
        rig.act([2, 2], reward=2, applied_action=[1.0])
        rig.reward(3)
        with pytest.raises(UsageError, match="it is final"):
            rig.applied_action([0.125])
    assert column(store, "action")[:2] == [chosen.tolist(), [1.5]]
    assert column(store, "applied_action") == [[0.25], [1.0], None]
    assert column(store, "policy_version") == [0, None, 0]


def test_a_repeated_request_gets_the_same_answer_and_records_nothing(store, open_rig):
    publish(store)
    first = open_rig().act([0, 0], request_id="a")
    with open_rig() as rig:
        assert rig.act([0, 0.01], request_id="a") == first  # Measured again after the crash.
        for _ in range(2):
            rig.act([1, 1], reward=1, request_id="b")
            rig.end_episode([2, 2], reward=2, terminated=True, request_id="c")
        assert rig.act(np.zeros(2), request_id="a") == first
        with pytest.raises(UsageError, match="used before"):
            rig.act([9, 9], request_id="a")
    assert len(uploaded_rows(store)) == 3


def test_the_callers_clock_is_not_mixed_with_the_machines(store, open_rig):
    publish(store)
    with open_rig() as rig:
        rig.act([0, 0], time=12.5)
        rig.end_episode([0, 0], reward=1, terminated=True)
        rig.act([0, 0])
    times = [row["time"] for row in uploaded_rows(store)]
    assert times[:2] == [12.5, None]
    assert times[2] > 1e9


@pytest.mark.parametrize("seed", [None, 3])
def test_fresh_collectors_never_repeat_each_others_draws(seed, store, open_rig):
    bundle = random_bundle(action={"type": "box", "shape": [1]})
    publish(store, bundle)
    draws = {
        workdir: [open_rig(workdir, seed=seed).act([0, 0], 0, new_episode=not step % 3).item() for step in range(9)]
        for workdir in ("one", "two")
    }
    assert len(set(draws["one"])) == 9
    assert len({*draws["one"], *draws["two"]}) == (18 if seed is None else 9)


def test_the_change_of_an_action_is_limited_across_processes_and_overrides(store, open_rig):
    publish(store, random_bundle(guards={"max_action_change": 0.1, "initial_action": -2}))
    sent = [open_rig().act([0, 0], reward=0, explore=False).item() for _ in range(3)]
    with open_rig() as rig:
        sent.append(rig.act([0, 0], reward=0, explore=False, applied_action=[-2]).item())
        assert rig.last.guard == "max_action_change"
    assert sent == pytest.approx([-1.9, -1.8, -1.7, -1.9])
    assert np.ravel(column(store, "applied_action")) == pytest.approx([-1.9, -1.8, -2, -1.9])
    assert column(store, "action") == [Policy.load(store).act([0, 0]).tolist()] * 4


def test_a_broken_or_out_of_range_observation_gets_the_fallback(store, open_rig, caplog):
    observation = {"type": "box", "shape": [2], "low": -100, "high": 100}
    publish(store, random_bundle(observation), guards={"fallback_action": -1.5, "observation_high": 10})
    with open_rig() as rig:
        for obs in ([np.nan, 1], [None, np.inf], [9999, 1], [11, 1]):
            assert rig.act(obs, reward=0) == -1.5
        with pytest.raises(DataError, match="shape"):
            rig.act([1, 2, 3], reward=0)
        rig.end_episode([np.nan, 0], reward=0, truncated=True)
    assert column(store, "obs") == [[None, 1], [None, None], [9999, 1], [11, 1]]
    assert column(store, "train") == [False, False, False, True]
    assert column(store, "applied_action") == [[-1.5]] * 4
    assert uploaded_rows(store)[-1]["obs"] is None
    assert "fallback" in caplog.text
