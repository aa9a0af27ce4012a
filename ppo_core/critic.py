"""Fitting the critic to a rollout."""

import numpy as np
import torch

from slowloop.contract.settings.learning import PPOSettings, value_at
from slowloop.contract.spaces import Array
from slowloop.ppo_core.advantages import estimate_advantages
from slowloop.ppo_core.fast_mlp import FastRunner, fastest_runner, value_slopes
from slowloop.ppo_core.inputs import Inputs
from slowloop.ppo_core.learner import Learner
from slowloop.ppo_core.losses import value_loss
from slowloop.ppo_core.rollout import Rollout
from slowloop.ppo_core.runners import Progress
from slowloop.ppo_core.statistics import rescale_outputs

# Where all returns are alike, their own spread would magnify noise. The scale stays above this many typical rewards.
LEAST_SCALE_IN_REWARDS = 10.0


class CriticFit:
    """Alternate `estimate`, which sets the targets, and `train`, which moves the critic toward them."""

    def __init__(
        self,
        learner: Learner,
        inputs: Inputs,
        rollout: Rollout,
        settings: PPOSettings,
        generator: np.random.Generator,
        trace_weight: Array | float = 1.0,
    ) -> None:
        self._learner, self._rollout, self._settings, self._generator = learner, rollout, settings, generator
        self._trace_weight = trace_weight
        self._runner = fastest_runner(learner.critic, inputs, rollout, settings.sequence_length)
        self._learning_rate = value_at(settings.critic_learning_rate, learner.trained_steps)
        self._discount: Array | float = settings.gamma
        if rollout.elapsed is not None:
            self._discount = settings.gamma ** np.where(rollout.trains & ~rollout.terminated, rollout.elapsed, 1.0)
        self._least_scale = LEAST_SCALE_IN_REWARDS * float(np.sqrt(np.mean(rollout.reward[rollout.trains] ** 2)))
        self._target = self._scaled_target = np.zeros(0)

    def values(self) -> Array:
        """For every row, in the reward's units."""
        outputs: Array = self._runner.all_outputs()[:, 0].cpu().numpy().astype(np.float64)
        return self._learner.value_shift + self._learner.value_scale * outputs

    def estimate(self) -> Array:
        """Every row's advantage under the critic as it is now, in the reward's units."""
        rollout, learner = self._rollout, self._learner
        advantage, self._target = estimate_advantages(
            rollout.reward,
            self.values(),
            rollout.terminated,
            rollout.trains,
            discount=self._discount,
            gae_lambda=self._settings.gae_lambda,
            trace_weight=self._trace_weight,
        )
        targets = self._target[rollout.trains]
        shift, scale = float(targets.mean()), max(float(targets.std()), self._least_scale) or learner.value_scale
        rescale_outputs(learner.critic, (learner.value_shift, learner.value_scale), (shift, scale))
        learner.value_shift, learner.value_scale = shift, scale
        self._scaled_target = ((self._target - shift) / scale).astype(np.float32)
        return advantage

    def train(self, passes: float, progress: Progress | None = None) -> None:
        settings, optimiser = self._settings, self._learner.critic_optimiser
        target = torch.from_numpy(self._scaled_target).to(self._learner.device)
        for minibatch in self._runner.draw(passes, settings.minibatch, self._generator, progress):
            if isinstance(self._runner, FastRunner):
                self._runner.backward_by_hand(minibatch, value_slopes(self._scaled_target))
            else:
                self._runner.backward(minibatch, lambda outputs, rows: value_loss(outputs[:, 0], target[rows]))
            optimiser.step(self._learning_rate, settings.max_gradient_norm, settings.critic_weight_decay)

    def metrics(self) -> dict[str, float]:
        """How well the critic fits the last targets. The loss is in units of the value scale, squared."""
        trains = self._rollout.trains
        target = self._target[trains]
        error = self.values()[trains] - target
        return {
            "value_loss": float(np.mean((error / self._learner.value_scale) ** 2)),
            "explained_variance": float(1 - error.var() / target.var()) if target.var() > 0 else 0.0,
        }
