import json

import numpy as np
import pytest
import torch

from slowloop.cli.main import main
from slowloop.contract import Policy
from slowloop.contract.errors import DataError, UsageError
from slowloop.pipeline.pretraining import hold_out, pretrain
from slowloop.pipeline.releases.candidates import read_learner_state
from slowloop.pipeline.table import streaming
from slowloop.pipeline.training import train
from slowloop.ppo_core.learner import Learner
from tests.support.logs import checked_status, deliver, episode, experiment

QUICK = {"pretrain": {"minibatches": 300, "learning_rate": 0.01}, "network": {"hidden": [16]}}
VALVE = {"type": "box", "shape": [1], "low": 0, "high": 100}
PROBES = np.random.default_rng(9).normal(size=(100, 2))


def shown(act, episodes=20, length=20, **options):
    rows = [row for number in range(episodes) for row in episode(number, length, version=None, **options)]
    return [row | {"action": act(np.array(row["obs"]))} for row in rows]


def pretrained(store, rows, method="bc", **settings):
    workspace = experiment(store, **QUICK | settings)
    deliver(workspace, "shown.jsonl", rows)
    return workspace, pretrain(workspace, method), Policy.load(store)


def sign(obs):
    return int(obs[0] > obs[1])


def test_it_clones_publishes_and_leaves_the_counts_alone(store):
    workspace, update, policy = pretrained(store, shown(sign))
    assert np.mean(policy.act(PROBES) == [sign(obs) for obs in PROBES]) > 0.95
    assert (policy.version, update.version.origin, update.version.rows) == (1, "pretrain", (0, 400))
    assert update.metrics["held_out_steps"] == 40
    assert update.metrics["held_out_accuracy"] > 0.9 > update.metrics["held_out_majority_share"]
    report = checked_status(workspace)
    assert (report["excluded_by_reason"], report["notices"]) == ({"demonstration": 400}, [])
    assert np.median(np.exp(policy.log_prob(PROBES, 1 - policy.act(PROBES)))) > 0.02  # It still explores.

    deliver(workspace, "played.jsonl", episode(0, 8, version=1))
    assert train(workspace).update.metrics["window_steps"] == 8


def test_the_score_is_not_fooled_by_memorising(store):
    generator = np.random.default_rng(0)
    _, update, _ = pretrained(store, shown(lambda obs: int(generator.integers(2)), 10), network={"hidden": [64, 64]})
    assert update.metrics["held_out_accuracy"] < 0.75


@pytest.mark.parametrize("space", [VALVE, {"type": "box", "shape": [1]}], ids=["bounded", "unbounded"])
def test_continuous_actions_far_from_zero_and_their_exploration(store, space):
    _, update, policy = pretrained(store, shown(lambda obs: [70 + 2 * obs[0]]), action=space)
    np.testing.assert_allclose(policy.act(PROBES / 2)[:, 0], 70 + PROBES[:, 0], atol=0.3)
    assert update.metrics["held_out_r2"] > 0.98
    assert 1 < policy.distribution(PROBES).std[0] < 5


def test_a_cautious_start_spread_is_kept(store):
    _, _, policy = pretrained(store, shown(lambda obs: [50 + 10 * obs[0]]), action=VALVE, start={"spread": 0.5})
    assert policy.distribution(PROBES).std[0] == pytest.approx(0.5, rel=1e-4)
    np.testing.assert_allclose(policy.act(PROBES / 2)[:, 0], 50 + 5 * PROBES[:, 0], atol=1.5)


def test_the_applied_action_is_cloned_and_other_steps_are_not(store):
    rows = [row | {"applied_action": 1 - row["action"]} for row in shown(sign)]
    rows += [row | {"episode": 100 + row["episode"], "train": False} for row in shown(sign, 40, seed=1)]
    rows += [row | {"episode": 200 + row["episode"], "policy_version": 0} for row in shown(sign, 40, seed=2)]
    _, update, policy = pretrained(store, rows)
    assert update.metrics["demonstration_steps"] == 400
    assert np.mean(policy.act(PROBES) != [sign(obs) for obs in PROBES]) > 0.95


def test_steps_with_no_successor_or_reward_are_cloned(store):
    workspace, update, policy = pretrained(store, shown(sign, 300, 1, end=None, reward=None))
    assert update.metrics["demonstration_steps"] == 300
    assert "value_loss" not in update.metrics
    assert np.mean(policy.act(PROBES) == [sign(obs) for obs in PROBES]) > 0.9
    with pytest.raises(DataError, match="--method bc"):
        pretrain(workspace, "marwil")


def test_the_critic_learns_the_discounted_return(store):
    rows = [row | {"obs": [row["step"], row["obs"][1]]} for row in shown(sign, 30, 10)]
    settings = {"ppo": {"gamma": 0.9, "minibatch": 32}, "pretrain": {"minibatches": 1500}}
    workspace, update, policy = pretrained(store, rows, **settings)
    state, obs = read_learner_state(store, workspace.state.versions[1]), np.float32([[step, 0] for step in range(10)])
    learner = Learner.restore(policy.bundle.architecture, policy.bundle.tensors, state, seed=0)
    with torch.no_grad():
        values = learner.value_shift + learner.value_scale * learner.critic(learner.inputs(obs)[np.arange(10)])[:, 0]
    np.testing.assert_allclose(values, (1 - 0.9 ** np.arange(10, 0, -1)) / 0.1, atol=0.6)
    assert update.metrics["explained_variance"] > 0.9


def test_marwil_prefers_what_paid_and_cloning_what_was_common(tmp_path):
    generator = np.random.default_rng(0)
    rows = shown(lambda obs: sign(obs) ^ int(generator.random() < 0.65), 600, 1)
    rows = [row | {"reward": float(row["action"] == sign(row["obs"]))} for row in rows]
    for method, low, high in (("bc", 0, 0.25), ("marwil", 0.8, 1)):
        policy = pretrained(tmp_path / method, rows, method)[2]
        assert low <= np.mean(policy.act(PROBES) == [sign(obs) for obs in PROBES]) <= high


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_a_recurrent_policy_learns_what_needs_memory(store, cell):
    rows = shown(sign, 60, 6)
    rows = [row | {"action": int(rows[at - (row["step"] > 0) * 1]["obs"][0] > 0)} for at, row in enumerate(rows)]
    _, update, policy = pretrained(store, rows, network={"hidden": [8], "recurrent": cell, "recurrent_size": 8})
    assert update.metrics["held_out_accuracy"] > 0.8
    for first, expected in ((1.5, 1), (-1.5, 0)):
        state = policy.step([first, 0])[1]
        assert policy.act([-first / 2, 0], state=state) == expected


def test_images_masks_and_mixed_actions_read_on_demand(store, monkeypatch):
    monkeypatch.setattr(streaming, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(streaming, "SHUFFLED_WHOLE_BYTES", 0)
    monkeypatch.setattr(streaming, "BLOCK_BYTES", 500)
    camera = {"type": "box", "shape": [4, 4], "dtype": "uint8"}
    observation = {"type": "dict", "spaces": {"camera": camera, "mode": {"type": "discrete", "n": 2, "start": 5}}}
    parts = {
        "gear": {"type": "discrete", "n": 3, "start": -1},
        "lamps": {"type": "multi_binary", "n": 2},
        "valve": VALVE,
    }

    def row(bright, mode):
        action = {"gear": 1 if mode else -1, "lamps": [bright, 1 - bright], "valve": [30.0 + 40 * bright]}
        obs = {"camera": [200 * bright] * 16, "mode": 5 + mode}
        return {"obs": obs, "action": action, "action_mask": [1, 1, mode, 1, 1, 1, 1], "reward": 1}

    rows = [row(at % 2, at // 2 % 2) | {"terminated": at % 5 == 4} for at in range(60)]
    _, _, policy = pretrained(store, rows, "marwil", observation=observation, action={"type": "dict", "spaces": parts})
    for each in rows[:4]:
        action = policy.act(each["obs"], mask=each["action_mask"])
        assert (action["gear"], action["lamps"].tolist()) == (each["action"]["gear"], each["action"]["lamps"])
        assert action["valve"] == pytest.approx(each["action"]["valve"], abs=4)


def test_whole_episodes_are_held_out_or_else_the_end_of_the_long_one():
    episodes = np.repeat(np.arange(12), np.arange(10, 22))
    for seed in range(10):
        held = hold_out(episodes, 0.1, seed)
        assert not set(episodes[held]) & set(episodes[~held])
        assert 0.1 <= held.mean() < 0.25
    assert np.flatnonzero(hold_out(np.repeat([0, 1], [98, 2]), 0.1, 0)).tolist() == list(range(88, 98))
    assert not hold_out(episodes, 0, 0).any()


@pytest.mark.parametrize("length", [1, 2, 25])
@pytest.mark.parametrize("recurrent", [None, "gru"])
def test_one_short_episode_is_enough_and_the_result_repeats(tmp_path, length, recurrent):
    settings = {"action": VALVE, "network": {"recurrent": recurrent}, "pretrain": {"minibatches": 10}}
    rows = shown(lambda obs: [42.0], 1, length, end=None)
    first, second = (pretrained(tmp_path / name, rows, **settings)[2] for name in "ab")
    assert first.act([0, 0]) == pytest.approx(42, abs=1)
    np.testing.assert_equal(first.bundle.tensors, second.bundle.tensors)


def test_the_gate_and_the_release_mode_apply(store, monkeypatch):
    workspace, update, policy = pretrained(store, shown(sign, 2), release="approve", pretrain={"minibatches": 5})
    assert (policy.version, update.standing.candidate) == (0, 1)
    monkeypatch.setattr("slowloop.pipeline.releases.releasing.reason_to_hold_back", lambda *_: "it is faulty")
    assert [pretrain(workspace).held_back for _ in range(2)] == ["it is faulty"] * 2
    assert len(workspace.state.versions) == 2


def test_the_command(store, capsys, monkeypatch):
    mirrored = []
    monkeypatch.setattr(
        "slowloop.infra.tracking.mirror_or_warn", lambda each: mirrored.append(len(each.state.versions))
    )
    workspace = experiment(store, pretrain={"minibatches": 5})
    assert main(["pretrain", store.url]) == 1
    assert "has no demonstrations" in capsys.readouterr().err
    deliver(workspace, "shown.jsonl", shown(sign))
    assert main(["pretrain", store.url]) == 0
    assert "On 40 held-out steps" in capsys.readouterr().out
    assert main(["pretrain", store.url, "--method", "marwil", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["policy_version"] == 2
    assert mirrored == [2, 3]
    with pytest.raises(UsageError, match="bc, marwil or model"):
        pretrain(workspace, "dagger")


@pytest.mark.slow
def test_ppo_carries_on_from_a_mediocre_controller_without_collapse(monkeypatch):
    from benchmarks import head_start

    monkeypatch.setattr(head_start, "BUDGET", 2560)
    first, *later = head_start.run("bc", seed=2, episodes=20).returns
    assert first > -900
    assert min(later) > first - 100
    assert max(later) > -350
