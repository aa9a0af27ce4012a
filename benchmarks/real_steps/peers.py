"""Stable-Baselines3, deployed in rounds as slowloop is."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import RescaleAction
from stable_baselines3 import PPO, SAC
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from benchmarks.real_steps.tasks import TASKS, Scorer, solved_at
from slowloop.contract.spaces import Array


def _falling(start: float, steps: int) -> Callable[[float], float]:
    """The Zoo's linear schedule over its own number of steps, whatever the budget here."""
    return lambda remaining: start * (1 - (1 - remaining) * _ENDLESS / steps)


_ENDLESS = 10**7
# From hyperparams/ppo.yml of RL Baselines3 Zoo, under the task's name there.
ZOO: dict[str, dict[str, Any]] = {
    "CartPole-v1": {"n_envs": 8, "n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
    | {"learning_rate": _falling(1e-3, 100_000), "clip_range": _falling(0.2, 100_000)},
    "Pendulum-v1": {"n_envs": 4, "n_steps": 1024, "gamma": 0.9, "learning_rate": 1e-3}
    | {"use_sde": True, "sde_sample_freq": 4},
    "Acrobot-v1": {"normalize": True, "n_envs": 16, "n_steps": 256, "n_epochs": 4, "gae_lambda": 0.94},
    "InvertedPendulum-v5": {"normalize": True, "n_steps": 32, "n_epochs": 5, "gamma": 0.999, "gae_lambda": 0.9}
    | {
        "learning_rate": 2.22425e-4,
        "ent_coef": 1.37976e-7,
        "clip_range": 0.4,
        "max_grad_norm": 0.3,
        "vf_coef": 0.19816,
    },
    "LunarLander-v3": {"n_envs": 16, "n_steps": 1024, "n_epochs": 4, "gamma": 0.999, "gae_lambda": 0.98}
    | {"ent_coef": 0.01},
    # The Zoo has no entry for this task, so it gets the library's advice for raw units: normalise, rescale the action.
    "Heater": {"normalize": True, "rescale_action": True},
}
SAC_BUDGET = 10_240
LEAST_STEPS_BETWEEN_SCORES = 256


class _Watcher(BaseCallback):
    """Scores each policy as it is deployed, and stops once the task is solved or the budget is spent."""

    def __init__(self, score: Callable[[], float], threshold: float, budget: int) -> None:
        super().__init__()
        self._score, self._threshold, self._budget = score, threshold, budget
        self.scored_at = 0
        self.returns: list[float] = []
        self._go_on = True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps >= self.scored_at + LEAST_STEPS_BETWEEN_SCORES:
            self.scored_at = self.model.num_timesteps
            self.returns.append(self._score())
            on_threshold = self.returns[-1] >= self._threshold
            self._go_on = solved_at(self.returns, self._threshold) is None and (
                self.scored_at < self._budget or on_threshold
            )

    def _on_step(self) -> bool:
        return self._go_on


@torch.no_grad()
def _best_actions(policy: ActorCriticPolicy, observations: Array) -> Array:
    """What `predict(deterministic=True)` gives, in half the time."""
    features = torch.as_tensor(observations, dtype=torch.float32)
    head = policy.action_net(policy.mlp_extractor.forward_actor(features)).numpy()
    space = policy.action_space
    return head.clip(space.low, space.high) if isinstance(space, Box) else head.argmax(axis=1)


def run_peer(contender: str, task_name: str, seed: int) -> tuple[int, list[float]]:
    """The steps between scores, and the scores."""
    torch.set_num_threads(1)
    # This and the fused optimiser save time, and change nothing but rounding.
    torch.distributions.Distribution.set_default_validate_args(False)
    task = TASKS[task_name]
    options = dict({"sb3-zoo": ZOO[task_name], "sb3-512": {"n_steps": 512}}.get(contender, {}))
    if options.pop("rescale_action", False):
        task = replace(task, make=lambda: RescaleAction(TASKS[task_name].make(), np.float32(-1), np.float32(1)))
    environments: VecEnv = DummyVecEnv([task.make] * options.pop("n_envs", 1))
    if options.pop("normalize", False) or (contender == "sac" and task_name == "Heater"):
        environments = VecNormalize(environments, gamma=options.get("gamma", 0.99))
    model: BaseAlgorithm
    if contender == "sac":
        options = {"train_freq": 512, "gradient_steps": 512, "policy_kwargs": {"optimizer_kwargs": {"fused": True}}}
        model = SAC("MlpPolicy", environments, seed=seed, device="cpu", **options)
    else:
        options["policy_kwargs"] = {"optimizer_kwargs": {"fused": True, "eps": 1e-5}}  # The library's own epsilon.
        model = PPO("MlpPolicy", environments, seed=seed, device="cpu", **options)

    def act(observations: Array) -> Array:
        seen = environments.normalize_obs(observations) if isinstance(environments, VecNormalize) else observations
        return (
            _best_actions(model.policy, seen) if isinstance(model, PPO) else model.predict(seen, deterministic=True)[0]
        )

    scorer = Scorer(task, seed)
    watcher = _Watcher(
        lambda: scorer.mean_return(act), task.threshold, SAC_BUDGET if contender == "sac" else task.budget
    )
    model.learn(_ENDLESS, callback=watcher)
    return watcher.scored_at // len(watcher.returns), watcher.returns
