"""Moving the actor toward better actions, and no further from its parent than the settings allow."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from slowloop.contract.settings.learning import PPOSettings, value_at
from slowloop.contract.spaces import Array
from slowloop.ppo_core.distribution import Actions, Distribution
from slowloop.ppo_core.fast_mlp import FastRunner, PolicySlopes, fastest_runner
from slowloop.ppo_core.inputs import Inputs
from slowloop.ppo_core.learner import Learner
from slowloop.ppo_core.losses import importance_weights, loss_weights, policy_loss, standardised
from slowloop.ppo_core.rollout import Rollout
from slowloop.ppo_core.runners import Minibatch, Progress

_MAX_RETREATS = 30


class ActorFit:
    """The actor as it is when this is made is the parent."""

    def __init__(
        self,
        learner: Learner,
        inputs: Inputs,
        rollout: Rollout,
        behaviour_log_prob: Array,
        settings: PPOSettings,
        generator: np.random.Generator,
    ) -> None:
        self._learner, self._settings, self._generator = learner, settings, generator
        self._trains, self._fresh = rollout.trains, rollout.fresh
        self._runner = fastest_runner(learner.actor, inputs, rollout, settings.sequence_length)
        self.set_pace(surprise=1.0)
        self._entropy_bonus = value_at(settings.entropy_bonus, learner.trained_steps)
        self._actions = Actions.encode(
            learner.layout, learner.scaling, rollout.action, rollout.action_mask, learner.device
        )
        self._parent_weights = learner.actor.flat.clone()
        self._parent = self._distribution()
        self._parent_log_prob = self._parent.log_prob(self._actions)
        self.weight = importance_weights(self._parent_log_prob.cpu().numpy(), behaviour_log_prob)
        self._weight = self._tensor(loss_weights(self.weight))
        self._advantage = torch.zeros_like(self._weight)

    def set_pace(self, surprise: float) -> None:
        """Each fresh step counts for `surprise` of one."""
        steps = self._learner.trained_steps, surprise * max(int(self._fresh.sum()), 1)
        self._learning_rate, self._clip = self._settings.actor_learning_rate(*steps), self._settings.actor_clip(*steps)

    def train(self, advantage: Array, passes: float, progress: Progress | None = None) -> None:
        backward, log_std = self.gradient_for(advantage), self._learner.actor.weights["log_std"].detach()
        log_std_before = log_std.clone()
        for minibatch in self._runner.draw(passes, self._settings.minibatch, self._generator, progress):
            backward(minibatch)
            self._learner.actor_optimiser.step(self._learning_rate, self._settings.max_gradient_norm)
        # Steps that are used again and again argue for less spread than the task does, and exploration would end early.
        log_std.lerp_(log_std_before, 1 - self._settings.spread_rate)
        if self._learner.architecture.recurrent:
            self._runner.all_outputs()  # The sequences' starting states follow the new weights.

    def retreat_to(self, max_kl: float) -> None:
        """Halve the step from the parent until the mean KL is within the cap."""
        weights = self._learner.actor.flat
        for _ in range(_MAX_RETREATS):
            if (kl := self._mean(self._parent.kl_to(self._distribution()))) <= max_kl:
                return
            weights.lerp_(self._parent_weights, 0.5)
        if np.isfinite(kl):  # Weights that are not finite stay, for the gate to report.
            weights.copy_(self._parent_weights)

    def gradient_for(self, advantage: Array) -> Callable[[Minibatch], None]:
        """A function that sets the actor's gradient to that of a minibatch's mean loss."""
        self._advantage = self._tensor(standardised(advantage, self._trains))
        if not isinstance(self._runner, FastRunner):
            return partial(self._runner.backward, losses=self.row_losses)
        slopes = PolicySlopes(
            self._learner.layout,
            self._learner.actor.weights["log_std"],
            self._actions,
            self._parent_log_prob,
            self._weight * self._advantage,
            self._clip,
            self._entropy_bonus,
        )
        return partial(self._runner.backward_by_hand, slopes=slopes)

    def row_losses(self, outputs: Tensor, rows: Array) -> Tensor:
        actions = self._actions[rows]
        distribution = Distribution(self._learner.layout, outputs, self._learner.actor.weights["log_std"], actions.mask)
        log_prob = distribution.log_prob(actions)
        losses = policy_loss(
            log_prob, self._parent_log_prob[rows], self._advantage[rows], self._weight[rows], self._clip
        )
        return losses - self._entropy_bonus * distribution.entropy() if self._entropy_bonus else losses

    def metrics(self) -> dict[str, float]:
        current = self._distribution()
        log_prob = current.log_prob(self._actions)
        losses = policy_loss(log_prob, self._parent_log_prob, self._advantage, self._weight, self._clip)
        return {
            "kl": max(self._mean(self._parent.kl_to(current)), 0.0),
            "clip_fraction": self._mean(torch.expm1(log_prob - self._parent_log_prob).abs() > self._clip),
            "entropy": self._mean(current.entropy()),
            "policy_loss": self._mean(losses),
            "learning_rate": self._learning_rate,
            "clip": self._clip,
        }

    def _distribution(self) -> Distribution:
        log_std = self._learner.actor.weights["log_std"].detach().clone()
        return Distribution(self._learner.layout, self._runner.all_outputs(), log_std, self._actions.mask)

    def _mean(self, per_row: Tensor) -> float:
        return float(per_row.cpu().numpy()[self._trains].mean(dtype=np.float64))

    def _tensor(self, values: Array) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self._learner.device)
