"""Peeks, masks, memory and pixels."""

import json

import numpy as np
import pytest

from slowloop.contract import DataError, Policy
from tests.support.programs import slowloop
from tests.support.rigs import BOX, THREE, VALVE, publish, random_bundle, uploaded_rows, uploaded_steps


@pytest.mark.parametrize("network", [{}, {"activation": "relu", "observation_clip": 2.0}, {"hidden": ()}])
@pytest.mark.parametrize("action", [VALVE, {**THREE, "start": -1}, {"type": "box", "shape": [2, 2]}])
def test_a_peek_is_the_policys_action_and_records_nothing(action, network, store, open_rig):
    policy = Policy(publish(store, random_bundle(BOX, action, **network)))
    with open_rig() as rig:
        for obs in [*np.random.default_rng(0).normal(0, 5, (30, 2)), [0, 1], [[1e30, 0]], ["1", "2"]]:
            found, expected = rig.peek(obs), policy.act(np.ravel(obs))
            assert type(found) is type(expected)
            np.testing.assert_allclose(found, expected, rtol=1e-6, strict=True)
        assert rig.peek_log_prob([0, 1], expected) == policy.log_prob([0, 1], expected)
        for wrong in ([np.nan, 0], [1e39, 0], [1], [[1], [2, 3]], "ab", None):
            with pytest.raises(DataError):
                rig.peek(wrong)
    assert uploaded_rows(store) == []


def test_an_exploring_peek_draws_from_the_distribution(store, open_rig):
    publish(store, random_bundle(action={"type": "box", "shape": [1]}))
    rig = open_rig()
    draws, expected = [rig.peek([0, 1], explore=True) for _ in range(5000)], rig.peek_distribution([0, 1])
    assert (np.mean(draws), np.std(draws)) == pytest.approx((expected.mean.item(), expected.std.item()), abs=0.1)
    publish(store, random_bundle(action=THREE, version=1))
    rig = open_rig("discrete")
    shares = np.bincount([rig.peek([0, 1], explore=True) for _ in range(5000)]) / 5000
    assert shares == pytest.approx(np.exp(rig.peek_distribution([0, 1]).choice_log_probs()[0][0]), abs=0.05)


def test_a_peek_disturbs_neither_the_memory_nor_the_draws(store, open_rig):
    publish(store, random_bundle(recurrent="gru", recurrent_size=4, guards={"max_action_change": 0.7}))
    curious, quiet = open_rig("curious", seed=1), open_rig("quiet", seed=1)
    for step in range(6):
        curious.peek([9, 9], explore=True)
        promised, explore = curious.peek([step, 0]), step % 2 == 0
        action = curious.act([step, 0], reward=0, explore=explore)
        assert action == quiet.act([step, 0], reward=0, explore=explore)
        assert explore or action == promised


def test_a_peek_sees_what_another_collector_did(store, open_rig):
    publish(store, random_bundle(recurrent="gru", recurrent_size=4))
    watcher, driver = open_rig(), open_rig()
    before = watcher.peek([1, 1])
    driver.act([1, 1])
    assert before != watcher.peek([1, 1]) == driver.peek([1, 1])


def test_a_masked_action_is_never_drawn(store, open_rig):
    bundle = random_bundle(action=THREE)
    bundle.tensors["head.weight"][:], bundle.tensors["head.bias"][:] = 0, [0, 9, 0]
    publish(store, bundle)
    with open_rig() as rig:
        assert {rig.act([0, 0], reward=0, mask=[1, 0, 1]) for _ in range(1000)} == {0, 2}
        assert rig.peek([0, 0], mask=[1, 0, 1]) == 0
    steps = uploaded_steps(store)
    assert [step["logp"] for step in steps] == pytest.approx([-0.6931] * 1000, abs=1e-4)
    assert steps[0]["action_mask"] == [True, False, True]


@pytest.mark.parametrize("recurrent", ["lstm", "gru"])
def test_memory_survives_the_process_and_ends_with_the_episode(recurrent, store, tmp_path):
    policy = Policy(publish(store, random_bundle(recurrent=recurrent, recurrent_size=4)))

    def act(step, *flags):
        command = ("act", store.url, "--workdir", tmp_path / "rig", "--no-explore", "--obs", [step, 1], *flags)
        return json.loads(slowloop(*command).stdout)["action"]

    states = [np.zeros((1, policy.bundle.architecture.state_size))]
    for step in range(5):
        expected, state = policy.step([step, 1], state=states[-1])
        states.append(state)
        assert act(step, "--reward", 0) == pytest.approx(expected, abs=1e-6)
    assert act(4, "--new-episode") == pytest.approx(policy.act([4, 1]), abs=1e-6)
    recorded = [step["state"] for step in uploaded_steps(store)]
    np.testing.assert_allclose(recorded, np.vstack([*states[:5], states[0]]), atol=1e-6)


def test_memory_passes_through_an_operators_step_and_a_new_version(store, open_rig):
    first = Policy(publish(store, random_bundle(recurrent="lstm", recurrent_size=4)))
    rig = open_rig()
    rig.log_action([1, 2], [0.5])
    second = Policy(publish(store, random_bundle(version=1, recurrent="lstm", recurrent_size=4)))
    rig.sync()
    assert rig.act([3, 4], reward=0, explore=False) == second.act([3, 4], state=first.step([1, 2])[1])


def test_a_pixel_of_255_reaches_the_network_as_one(store, open_rig):
    image = {"type": "box", "shape": [2, 2], "dtype": "uint8"}
    bundle = random_bundle(image, VALVE, hidden=(), convolutions=(((1, 2, 1),),))
    values = {"conv.0.0.weight": 0.25, "conv.0.0.bias": 0, "head.weight": 1, "head.bias": 0}
    for name, value in (values | {"action.centre": 0, "action.scale": 1}).items():
        bundle.tensors[name][:] = value
    publish(store, bundle)
    with open_rig() as rig:
        assert rig.act(np.full((2, 2), 255, np.uint8), explore=False) == 1.0
    assert uploaded_steps(store)[0]["obs"] == [[255, 255], [255, 255]]
