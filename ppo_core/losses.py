"""PPO's losses, one number for each row.

Three policies meet here (decoupled PPO, arXiv:2110.00641). The *behaviour* policy chose the action, perhaps several
versions ago. The *parent* is the policy at the start of this update. The third is the one being trained. On the
parent's own data every weight below is 1, and the loss is that of textbook PPO (arXiv:1707.06347).

`ActorLoss` and `CriticLoss` are the definition. A plain network on a CPU gets their gradients from `fast_mlp`, where
they are derived by hand: change both together, or tests/ppo_core/test_fast_mlp.py fails.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from slowloop.contract.encoding import ActionLayout
from slowloop.contract.spaces import Array
from slowloop.ppo_core.distribution import Actions, Distribution

# An older step's weight in the loss. Exact weights would leave a few steps to decide the whole update.
LEAST_WEIGHT = 0.5
GREATEST_WEIGHT = 2.0
LEAST_SURPRISE = 0.01  # A rare reward is still worth following in the quiet rounds after it.
MAX_LOG_RATIO = 20.0  # Keeps a wildly unlikely action from overflowing.


@dataclass(frozen=True)
class ActorLoss:
    """The clipped surrogate, less a bonus for staying random. Called with the actor's outputs on some rows."""

    layout: ActionLayout
    log_std: Tensor
    actions: Actions
    parent_log_prob: Tensor
    advantage: Tensor
    weight: Tensor
    clip: float
    entropy_bonus: float

    def __call__(self, outputs: Tensor, rows: Array) -> Tensor:
        actions = self.actions[rows]
        distribution = Distribution(self.layout, outputs, self.log_std, actions.mask)
        log_prob = distribution.log_prob(actions)
        losses = policy_loss(log_prob, self.parent_log_prob[rows], self.advantage[rows], self.weight[rows], self.clip)
        return losses - self.entropy_bonus * distribution.entropy() if self.entropy_bonus else losses


@dataclass(frozen=True)
class CriticLoss:
    target: Tensor

    def __call__(self, outputs: Tensor, rows: Array) -> Tensor:
        return value_loss(outputs[:, 0], self.target[rows])


def policy_loss(log_prob: Tensor, parent_log_prob: Tensor, advantage: Tensor, weight: Tensor, clip: float) -> Tensor:
    """The clipped surrogate: nothing is gained by moving an action's probability further than `clip`."""
    ratio = torch.exp((log_prob - parent_log_prob).clamp(max=MAX_LOG_RATIO))
    return -weight * torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def value_loss(value: Tensor, target: Tensor) -> Tensor:
    return (value - target) ** 2


def importance_weights(parent_log_prob: Array, behaviour_log_prob: Array) -> Array:
    """How much likelier the parent is to take each action than the policy that took it. Capped, to bound variance."""
    log_ratio = np.minimum(parent_log_prob - behaviour_log_prob, np.log(GREATEST_WEIGHT))
    return np.asarray(np.exp(log_ratio) * (log_ratio > -MAX_LOG_RATIO))  # Denormal numbers are slow.


def loss_weights(importance: Array) -> Array:
    """An action that the parent would never take keeps its weight of 0: its gradient would drown the others."""
    return np.where(importance > 0, np.maximum(importance, LEAST_WEIGHT), 0.0)


def standardised(advantage: Array, trains: Array) -> Array:
    """Mean 0 and deviation 1 over the training rows, so that the reward's units do not matter."""
    sample = advantage[trains]
    deviation = sample.std(ddof=1) if len(sample) > 1 else 0.0
    if deviation <= 1e-9 * np.abs(sample).max():  # All alike: no action was better than another.
        return np.zeros_like(advantage)
    return np.asarray((advantage - sample.mean()) / deviation)


def surprise_of(advantage: Array, trains: Array, fresh: Array) -> float:
    """The fresh steps' mean squared advantage, as a share of all training steps'. At most 1.

    Once a task is mastered, fresh steps go as the critic expects. Without this, old failures would keep pushing
    the actor in every update, with nothing new to check the direction.
    """
    squares = standardised(advantage, trains) ** 2
    if not squares[trains].any() or not fresh.any():
        return 1.0
    return float(np.clip(squares[fresh].mean() / squares[trains].mean(), LEAST_SURPRISE, 1.0))
