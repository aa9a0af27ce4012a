"""Against Stable-Baselines3's own `train`, where the two coincide: fresh data, and the classic preset."""

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from slowloop.ppo_core.advantages import estimate_advantages
from slowloop.ppo_core.losses import importance_weights, loss_weights, standardised, value_loss
from slowloop.ppo_core.optimiser import Adam
from slowloop.ppo_core.rollout import Rollout
from slowloop.ppo_core.runners import Minibatch, Runner
from slowloop.ppo_core.start import initial_policy
from slowloop.ppo_core.update import ActorFit
from tests.support.rollouts import experiment_of, learner_of, random_policy

STEPS = 128


def their_parameters(policy, side):
    body = getattr(policy.mlp_extractor, f"{side}_net")
    layers = {"body.0": body[0], "body.1": body[2], "head": policy.action_net if side == "policy" else policy.value_net}
    named = {f"{name}.{part}": getattr(layer, part) for name, layer in layers.items() for part in ("weight", "bias")}
    return named | ({"log_std": policy.log_std} if side == "policy" and hasattr(policy, "log_std") else {})


@torch.no_grad()
def copy_weights(policy, learner):
    for side, network in (("policy", learner.actor), ("value", learner.critic)):
        for name, parameter in their_parameters(policy, side).items():
            network.weights[name].copy_(parameter)


@pytest.mark.parametrize(
    ("task", "action"), [("CartPole-v1", {"type": "discrete", "n": 2}), ("Pendulum-v1", {"type": "box", "shape": [1]})]
)
def test_advantages_losses_and_gradients_are_stable_baselines(task, action):
    options = {"n_steps": STEPS, "batch_size": STEPS, "n_epochs": 1, "ent_coef": 0.05, "vf_coef": 1.0}
    model = PPO(
        "MlpPolicy", gymnasium.make(task), learning_rate=0.0, max_grad_norm=1e9, seed=0, device="cpu", **options
    )
    _, callback = model._setup_learn(STEPS)
    model.collect_rollouts(model.env, callback, buffer := model.rollout_buffer, STEPS)

    obs = np.concatenate([buffer.observations[:, 0], model._last_obs])
    actions = np.concatenate([buffer.actions[:, 0], buffer.actions[:1, 0]])
    terminated = np.concatenate([buffer.episode_starts[1:, 0], model._last_episode_starts, [0]]).astype(bool)
    trains = np.arange(STEPS + 1) < STEPS
    rollout = Rollout(
        obs,
        actions[:, 0].astype(int) if task == "CartPole-v1" else actions,
        np.append(buffer.rewards, 0.0),
        terminated,
        trains & ~terminated,
        trains,
        trains,
        np.zeros(STEPS + 1, int),
    )
    settings = {"preset": "classic", "entropy_bonus": 0.05}
    experiment = experiment_of({"type": "box", "shape": [obs.shape[1]]}, action, settings)
    learner = learner_of(initial_policy(experiment))
    copy_weights(model.policy, learner)
    inputs = learner.inputs(obs)
    actor = ActorFit(learner, inputs, rollout, np.append(buffer.log_probs, 0), experiment.ppo, np.random.default_rng(0))
    critic = Runner(learner.critic, inputs, rollout)
    value = critic.all_outputs()[:, 0].numpy()
    advantage, target = estimate_advantages(rollout.reward, value, terminated, trains, discount=0.99, gae_lambda=0.95)
    np.testing.assert_allclose(actor.weight[:STEPS], 1, atol=1e-5)
    np.testing.assert_allclose(advantage[:STEPS], buffer.advantages[:, 0], rtol=1e-4, atol=1e-4)

    with torch.no_grad():  # Away from the parent, so that the clip matters.
        for parameter in model.policy.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    copy_weights(model.policy, learner)
    model.train()
    everything = Minibatch(np.arange(STEPS), STEPS)
    actor.gradient_for(advantage)(everything)
    critic.backward(everything, lambda outputs, rows: value_loss(outputs[:, 0], torch.tensor(target[rows])))

    logged, metrics = model.logger.name_to_value, actor.metrics()
    assert 0 < metrics["clip_fraction"] < 1
    assert metrics["clip_fraction"] == pytest.approx(logged["train/clip_fraction"])
    assert metrics["policy_loss"] == pytest.approx(logged["train/policy_gradient_loss"], abs=1e-5)
    assert metrics["entropy"] == pytest.approx(-logged["train/entropy_loss"], abs=1e-5)
    found = value_loss(critic.all_outputs()[:STEPS, 0], torch.tensor(target[:STEPS])).mean()
    assert float(found) == pytest.approx(logged["train/value_loss"], rel=1e-4)
    for side, network in (("policy", learner.actor), ("value", learner.critic)):
        for name, parameter in their_parameters(model.policy, side).items():
            tolerance = 1e-4 * float(parameter.grad.abs().max())
            torch.testing.assert_close(network.weights[name].grad, parameter.grad, rtol=1e-4, atol=tolerance)


def test_adam_with_a_gradient_cap_is_torchs():
    network = learner_of(random_policy(experiment_of())).actor
    reference = network.flat.clone().requires_grad_()
    ours, theirs = Adam(network), torch.optim.AdamW([reference], lr=0.01, eps=1e-5, weight_decay=0.3)
    generator = torch.Generator().manual_seed(0)
    for step in range(20):
        reference.grad = torch.randn(len(reference), generator=generator) * (1e-3 if step % 2 else 1)
        network.gradient.copy_(reference.grad)
        torch.nn.utils.clip_grad_norm_([reference], 0.5)
        theirs.step()
        ours.step(0.01, 0.5, 0.3)
    torch.testing.assert_close(network.flat, reference.detach())


def test_importance_weights_are_the_ratio_within_bounds():
    weights = importance_weights(np.log([0.3, 0.3, 0.9, 0.1, 1e-300]), np.log([0.3, 0.2, 1e-300, 0.8, 1]))
    assert weights == pytest.approx([1, 1.5, 2, 0.125, 0])
    assert loss_weights(weights) == pytest.approx([1, 1.5, 2, 0.5, 0])


@pytest.mark.parametrize("advantage", [[3.0], [0.0, 0.0], [0.1, 0.1, 0.1]])
def test_advantages_that_are_all_alike_favour_nothing(advantage):
    assert not standardised(np.array(advantage), np.ones(len(advantage), bool)).any()
