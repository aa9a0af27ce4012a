"""Playing a Gymnasium environment with a policy, recording nothing."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slowloop.contract.errors import UsageError
from slowloop.contract.guards import Guards, flat_values
from slowloop.contract.gym_envs import mask_of, require_same_spaces
from slowloop.contract.policy import Policy
from slowloop.contract.spaces import Array, to_batch, to_user

MAX_EPISODE_STEPS = 1_000_000


class GuardedActions:
    """Turns a policy's actions into what its guards would send, over one episode."""

    def __init__(self, policy: Policy, previous: Array | None = None) -> None:
        self._observation, self._action = policy.observation_space, policy.action_space
        settings = policy.bundle.guards
        self._guards = Guards.from_settings(settings, self._observation, self._action) if settings else None
        self.previous = previous

    def __call__(self, obs: Any, action: Any) -> Any:
        if self._guards is None:
            return action
        flat = flat_values(self._observation, to_batch(self._observation, obs, "observation")[0])
        if self._guards.fallback is not None and not self._guards.accepts(flat):
            self.previous = self._guards.fallback
        else:
            self.previous = self._guards.limit(to_batch(self._action, action, "action")[0], self.previous)
        return to_user(self._action, self.previous, single=True)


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
    played = [_play_episode(policy, env, seed + episode) for episode in range(episodes)]
    return Evaluation([total for total, _ in played], [length for _, length in played])


def _play_episode(policy: Policy, env: Any, seed: int) -> tuple[float, int]:
    (obs, info), state, total = env.reset(seed=seed), None, 0.0
    guarded = GuardedActions(policy)
    for length in range(1, MAX_EPISODE_STEPS + 1):
        action, state = policy.step(obs, mask=mask_of(info), state=state)
        obs, reward, terminated, truncated, info = env.step(guarded(obs, action))
        total += float(reward)
        if terminated or truncated:
            return total, length
    raise UsageError(f"An episode ran past {MAX_EPISODE_STEPS:,} steps. Give the environment a time limit.")
