"""Playing a Gymnasium environment with a policy, recording nothing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slowloop.contract.errors import UsageError
from slowloop.contract.gym_envs import mask_of, require_same_spaces
from slowloop.contract.policy import Policy

MAX_EPISODE_STEPS = 1_000_000


@dataclass(frozen=True)
class Evaluation:
    returns: list[float]
    lengths: list[int]

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))


def evaluate(policy: Policy, env: Any, *, episodes: int, seed: int) -> Evaluation:
    """Deterministic play: the most likely action at every step, and episode i reset with seed + i."""
    require_same_spaces(env, policy.observation_space, policy.action_space)
    played = [_play_episode(policy, env, seed + episode) for episode in range(episodes)]
    return Evaluation([total for total, _ in played], [length for _, length in played])


def _play_episode(policy: Policy, env: Any, seed: int) -> tuple[float, int]:
    (obs, info), state, total = env.reset(seed=seed), None, 0.0
    for length in range(1, MAX_EPISODE_STEPS + 1):
        action, state = policy.step(obs, mask=mask_of(info), state=state)
        obs, reward, terminated, truncated, info = env.step(action)
        total += float(reward)
        if terminated or truncated:
            return total, length
    raise UsageError(f"An episode ran past {MAX_EPISODE_STEPS:,} steps. Give the environment a time limit.")
