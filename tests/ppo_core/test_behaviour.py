"""The trainer against the numpy policy that the collectors run."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from slowloop.contract.network import Network
from slowloop.ppo_core.behaviour import behaviour_log_probs
from slowloop.ppo_core.rollout import Rollout
from slowloop.ppo_core.start import initial_policy
from slowloop.ppo_core.update import ActorFit
from tests.support.rollouts import ACTIONS, OBSERVATIONS, experiment_of, learner_of, play, random_policy

CPU = torch.device("cpu")


def assert_recomputed(rollout, behaviours, expected):
    found = behaviour_log_probs(rollout, behaviours, CPU)
    np.testing.assert_allclose(found[rollout.trains], expected[rollout.trains], rtol=1e-5, atol=1e-5)


def terminated_steps(obs, action, **more):
    yes = np.ones(len(obs), bool)
    return Rollout(obs, action, np.zeros(len(obs)), yes, ~yes, yes, yes, np.zeros(len(obs), int), **more)


@pytest.mark.parametrize("recurrent", [None, "lstm", "gru"])
@pytest.mark.parametrize(
    ("observation", "action"), [*(("vector", each) for each in ACTIONS), *((each, "dict") for each in OBSERVATIONS)]
)
def test_log_probs_match_and_fresh_data_has_a_ratio_of_one(observation, action, recurrent):
    experiment = experiment_of(observation, action, network={"recurrent": recurrent, "recurrent_size": 12})
    policy = random_policy(experiment)
    rollout, log_prob, _ = play({4: policy}, masks=True)
    assert_recomputed(rollout, {4: policy}, log_prob)

    learner = learner_of(policy)
    learner.observe(rollout.obs, np.flatnonzero(rollout.trains))
    actor = ActorFit(learner, learner.inputs(rollout.obs), rollout, log_prob, experiment.ppo, np.random.default_rng(0))
    np.testing.assert_allclose(actor.weight[rollout.trains], 1, atol=2e-5)
    np.testing.assert_allclose(
        learner.head_outputs(rollout.obs), Network(*policy).forward(rollout.obs, None)[0], atol=1e-5
    )


def test_each_row_is_scored_by_its_own_version_whatever_its_network():
    networks = [
        {},
        {"recurrent": "gru"},
        {"recurrent": "gru", "hidden": []},
        {"recurrent": "lstm"},
        {"activation": "relu"},
    ]
    behaviours = {
        version: random_policy(experiment_of(network=network, start={"spread": version + 1}), version)
        for version, network in enumerate(networks)
    }
    behaviours[0] = replace(behaviours[0][0], observation_clip=0.5), behaviours[0][1]
    rollout, log_prob, _ = play(behaviours, [300, 30, 70])
    assert_recomputed(rollout, behaviours, log_prob)


@pytest.mark.parametrize("every", [1, 7, 1000])
def test_a_recorded_state_stands_in_for_an_episodes_missing_start(every):
    experiment = experiment_of(network={"recurrent": "lstm"})
    policy = random_policy(experiment)
    whole, log_prob, states = play({0: policy}, [60])
    rollout = Rollout(**{name: column[20:] for name, column in vars(whole).items() if column is not None})
    assert np.abs(behaviour_log_probs(rollout, {0: policy}, CPU) - log_prob[20:]).max() > 1e-2

    recorded = np.full((40, 128), np.nan, np.float32)
    recorded[::every] = states[20::every]
    rollout = replace(rollout, state=recorded)
    assert_recomputed(rollout, {0: policy}, log_prob[20:])
    learner = learner_of(policy)
    actor = ActorFit(learner, learner.inputs(rollout.obs), rollout, log_prob[20:], experiment.ppo, None)
    np.testing.assert_allclose(actor.weight, 1, atol=2e-5)


def test_the_state_passes_through_hidden_steps():
    policy = random_policy(experiment_of(network={"recurrent": "gru"}))
    rollout, log_prob, _ = play({3: policy}, [30])
    rollout.trains[10:15], rollout.policy_version[10:15] = False, -1
    assert_recomputed(rollout, {3: policy}, log_prob)


def test_a_clipped_action_gets_the_tail_and_a_raw_draw_the_density():
    policy = initial_policy(
        experiment_of(action={"type": "box", "shape": [1], "low": -1, "high": 1}, start={"spread": 1})
    )
    rollout = terminated_steps(np.zeros((3, 3), np.float32), np.array([[1.5], [1.0], [-1.0]], np.float32))
    assert behaviour_log_probs(rollout, {0: policy}, CPU) == pytest.approx([-2.0439, -1.8410, -1.8410], abs=1e-4)


def test_a_masked_choice_has_no_probability():
    policy = initial_policy(experiment_of(action={"type": "discrete", "n": 3}))
    policy[1]["head.bias"][:] = [0, 9, 0]
    rollout = terminated_steps(
        np.zeros((2, 3), np.float32), np.array([0, 2]), action_mask=np.array([[1, 0, 1]] * 2, bool)
    )
    assert behaviour_log_probs(rollout, {0: policy}, CPU) == pytest.approx([-0.6931] * 2, abs=1e-4)


def test_a_pixel_of_255_reaches_the_network_as_one():
    learner = learner_of(initial_policy(experiment_of("image")))
    (image,) = learner.inputs(np.full((1, 14, 16, 3), 255, np.uint8))[np.array([0])].images
    assert image.shape == (1, 3, 14, 16)
    assert (image == 1.0).all()
