"""Every export, run by its own runtime, against the numpy policy and the one Controller."""

import numpy as np
import pytest

from slowloop.contract import Policy
from slowloop.contract.controller import Controller, EpisodeState
from slowloop.contract.spaces import Box, leaves, to_user
from slowloop.pipeline.exports.flat import flatten, unflatten
from tests.support.export_runners import RUNNERS, run_c
from tests.support.rigs import BOX, MIXED_ACTION, MIXED_OBSERVATION, PICTURES, THREE, VALVE, random_bundle

CASES = {
    "continuous": {"observation": BOX, "action": VALVE, "hidden": (64, 64)},
    "discrete": {"observation": BOX, "action": {**THREE, "start": -1}, "observation_clip": 5.0, "activation": "relu"},
    "linear": {"observation": {"type": "discrete", "n": 4}, "action": {"type": "box", "shape": [2, 2]}, "hidden": ()},
    "lstm": {"observation": MIXED_OBSERVATION, "action": MIXED_ACTION, "recurrent": "lstm", "recurrent_size": 5},
    "gru": {"observation": BOX, "action": {"type": "multi_binary", "n": 2}, "recurrent": "gru", "recurrent_size": 20},
}


def inputs_for(policy, count=100):
    generator, columns = np.random.default_rng(5), []
    for _, leaf in leaves(policy.observation_space):
        shape = (count, leaf.size)
        if not isinstance(leaf, Box):
            columns.append(generator.integers(leaf.counts, size=shape) + np.array(leaf.starts))
        elif leaf.dtype.startswith("float"):
            columns.append(generator.normal(0, 3, shape))
            columns[-1][:3] = np.array([0, 1e6, -1e30])[:, None]
        else:
            columns.append(generator.integers(256, size=shape))
    masks = generator.random((count, policy.layout.logit_count)) < 0.7
    for part in policy.layout.logit_slices:
        masks[~masks[:, part].any(axis=1), part] = True
    return flatten(policy.observation_space, unflatten(policy.observation_space, np.hstack(columns))), masks


def played(bundle, observations, masks):
    """The Controller's decisions over one episode, and the actions that it sent."""
    controller, state, decisions = Controller(bundle), EpisodeState(), []
    for obs, mask in zip(unflatten(controller.observation, observations), masks, strict=True):
        value = to_user(controller.observation, np.array([obs]), single=True)
        decision, state = controller.step(value, state, mask=mask if mask.size else None)
        decisions.append(decision)
    return decisions, flatten(controller.action, np.concatenate([each.sent for each in decisions]))


def assert_agrees(policy, found, observations, masks):
    batch = unflatten(policy.observation_space, observations)
    expected = policy.batch_distribution(batch, mask=masks if masks.size else None, consecutive=True)
    log_probs = np.hstack([masks[:, :0], *expected.choice_log_probs()])
    np.testing.assert_allclose(found["action"], played(policy.bundle, observations, masks)[1], rtol=0, atol=1e-5)
    np.testing.assert_allclose(found["mean"], expected.mean, rtol=0, atol=1e-5)
    np.testing.assert_allclose(found["log_probs"], log_probs, rtol=0, atol=1e-5)
    actions = unflatten(policy.action_space, found["action"])
    assert (policy.layout.clip(actions) == actions).all()
    if "logp" in found:
        np.testing.assert_allclose(found["logp"], expected.log_prob(actions), rtol=0, atol=1e-5)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("format", RUNNERS)
def test_an_export_matches_the_policy_on_zeros_extremes_and_masks(format, case, tmp_path):
    policy = Policy(random_bundle(**CASES[case]))
    inputs = inputs_for(policy)
    assert_agrees(policy, RUNNERS[format](policy, tmp_path, *inputs), *inputs)


@pytest.mark.parametrize("format", ["onnx", "json"])
def test_images_in_each_layout(format, tmp_path):
    policy = Policy(random_bundle(PICTURES, THREE, convolutions=(((3, 3, 2), (2, 2, 1)),) * 3))
    inputs = inputs_for(policy, 5)
    assert_agrees(policy, RUNNERS[format](policy, tmp_path, *inputs), *inputs)


def test_c_in_single_precision_under_the_sanitizers(tmp_path):
    policy = Policy(random_bundle(**CASES["lstm"]))
    flags = ["-O2", "-DSLOWLOOP_FLOAT", "-Wdouble-promotion", "-fsanitize=undefined", "-fno-sanitize-recover"]
    inputs = inputs_for(policy)
    assert_agrees(policy, run_c(policy, tmp_path, *inputs, flags=flags), *inputs)


@pytest.mark.parametrize("format", RUNNERS)
def test_a_large_reading_with_a_small_spread_keeps_its_digits(format, tmp_path):
    bundle = random_bundle()
    bundle.tensors["obs.mean"][:], bundle.tensors["obs.std"][:] = 101325.123, 0.5
    observations = np.random.default_rng(0).normal(101325, 0.5, (20, 2)).astype(np.float32).astype(float)
    inputs = observations, np.zeros((20, 0), bool)
    assert_agrees(Policy(bundle), RUNNERS[format](Policy(bundle), tmp_path, *inputs), *inputs)


@pytest.mark.parametrize("initial", [None, {"bits": [0, 0], "fine": [0.1], "gears": [0, 0], "valves": [-1, 1]}])
@pytest.mark.parametrize("format", RUNNERS)
def test_guards_hold_as_in_the_controller(format, initial, tmp_path):
    guards = {
        "max_action_change": {"valves": [0.05, None], "fine": 0.01},
        "initial_action": initial,
        "fallback_action": {"bits": [1, 0], "fine": [0.3], "gears": [2, 1], "valves": [1, -1]},
        "observation_high": {"sensors": [5, None]},
    }
    policy = Policy(random_bundle(**CASES["lstm"], guards=guards))
    observations, masks = inputs_for(policy, 40)
    observations[10, -1], observations[20, -2], observations[30, -2] = np.nan, -np.inf, 5.0
    decisions, expected = played(policy.bundle, observations, masks)
    tripped = [each.guard for each in decisions]
    assert tripped[1] == tripped[10] == tripped[20] == "fallback_action" != tripped[30]
    assert tripped.count("max_action_change") > 10
    found = RUNNERS[format](policy, tmp_path / "export", observations, masks)
    np.testing.assert_allclose(found["action"], expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("format", ["c", "matlab", "onnx"])
def test_a_reading_that_overflows_the_network_gets_the_fallback(format, tmp_path):
    bundle = random_bundle(action={"type": "box", "shape": [1]}, hidden=(), guards={"fallback_action": 0.25})
    bundle.tensors["head.weight"][:] = 100
    policy, observations = Policy(bundle), np.full((1, 2), 3e38)
    assert played(bundle, observations, np.ones((1, 0)))[1] == 0.25
    assert RUNNERS[format](policy, tmp_path / "export", observations, np.ones((1, 0)))["action"] == 0.25


@pytest.mark.parametrize("format", ["c", "matlab", "onnx"])
def test_draws_follow_the_distribution(format, tmp_path):
    from scipy import stats

    action = {"type": "dict", "spaces": {"a": {**VALVE, "low": -0.3, "high": 50}, "b": {"type": "discrete", "n": 4}}}
    policy, count = Policy(random_bundle(action=action)), 1000
    observations, masks = np.zeros((count, 2)), np.tile([True, False, True, True], (count, 1))
    found = RUNNERS[format](policy, tmp_path, observations, masks, explore=True)
    expected = policy.distribution(observations, mask=masks)
    valve, choice = found["action"].T
    normal, low = stats.norm(expected.mean[0, 0], expected.std[0]), policy.layout.low[0]
    assert valve.min() == low
    assert stats.binomtest(int((valve == low).sum()), count, normal.cdf(low)).pvalue > 1e-3
    assert stats.kstest(normal.sf(valve[valve > low]) / normal.sf(low), "uniform").pvalue > 1e-3
    counts, shares = np.bincount(choice.astype(int), minlength=4), np.exp(expected.choice_log_probs()[0][0])
    assert counts[1] == 0
    assert stats.chisquare(counts[masks[0]], count * shares[masks[0]]).pvalue > 1e-3
    if "logp" in found:
        logp = expected.log_prob(unflatten(policy.action_space, found["action"]))
        np.testing.assert_allclose(found["logp"], logp, rtol=0, atol=1e-5)
