"""Playing a Gymnasium environment with a policy, recording nothing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slowloop.contract.controller import Controller
from slowloop.contract.errors import UsageError
from slowloop.contract.gym_envs import GymEpisode, require_same_spaces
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
    """Deterministic play: the most likely action, behind the guards. Episode i is reset with seed + i."""
    require_same_spaces(env, policy.observation_space, policy.action_space)
    controller = Controller(policy.bundle)
    played = [_played_out(GymEpisode(env, seed + episode), controller) for episode in range(episodes)]
    return Evaluation([episode.total_reward for episode in played], [episode.length for episode in played])


def _played_out(episode: GymEpisode, controller: Controller) -> GymEpisode:
    while not episode.over:
        if episode.length == MAX_EPISODE_STEPS:
            raise UsageError(f"An episode ran past {MAX_EPISODE_STEPS:,} steps. Give the environment a time limit.")
        episode.step(controller, None)
    return episode
