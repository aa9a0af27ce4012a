"""A faster path for plain MLPs on the CPU: the backward pass and the gradients of `losses`, written out.

A small update is bound by the cost of each call, and this makes a fraction of autograd's. It must never differ
from autograd, and tests/ppo_core/test_fast_mlp.py holds it to that.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from slowloop.contract.encoding import ActionLayout
from slowloop.contract.spaces import Array
from slowloop.ppo_core.distribution import LOG_SQRT_TWO_PI, MASKED_LOGIT, Actions
from slowloop.ppo_core.inputs import Inputs
from slowloop.ppo_core.losses import MAX_LOG_RATIO
from slowloop.ppo_core.networks import Network
from slowloop.ppo_core.rollout import Rollout
from slowloop.ppo_core.runners import Minibatch, Runner, runner_for

# From [outputs, rows] outputs and the rows' numbers: each row's loss, differentiated by the outputs and by log_std.
Slopes = Callable[[Array, Array], tuple[Array, Array | None]]

_CACHED_ROWS = 512  # More at once, and the activations fall out of the processor's cache.
_MINUS_ONE = torch.tensor(-1.0)


class FastRunner(Runner):
    def __init__(self, network: Network, inputs: Inputs, rollout: Rollout) -> None:
        super().__init__(network, inputs, rollout)
        assert inputs.kept is not None
        self._features = inputs.kept
        self._tanh = network.architecture.activation == "tanh"
        weights, self._gradients = network.views(network.flat), network.views(network.gradient)
        names = [f"body.{layer}" for layer in range(len(network.architecture.hidden))]
        self._body = [(weights[f"{name}.weight"].T, weights[f"{name}.bias"]) for name in names]
        self._head = weights["head.weight"], weights["head.bias"][:, None]
        self._downward = [
            (weights[f"{name}.weight"], self._gradients[f"{name}.weight"], self._gradients[f"{name}.bias"])
            for name in ["head", *reversed(names)]
        ]
        self._ones = torch.ones(_CACHED_ROWS)

    def all_outputs(self) -> Tensor:
        return torch.cat([self._forward(part)[1] for part in self._features.split(_CACHED_ROWS)], dim=1).T

    def backward_by_hand(self, minibatch: Minibatch, slopes: Slopes) -> None:
        """As `backward`."""
        self.network.gradient.zero_()
        share = 1 / minibatch.row_count
        for start in range(0, len(minibatch.members), _CACHED_ROWS):
            rows = minibatch.members[start : start + _CACHED_ROWS]
            layer_inputs, outputs = self._forward(torch.from_numpy(self._features.numpy().take(rows, axis=0)))
            by_outputs, by_log_std = slopes(outputs.numpy(), rows)
            if by_log_std is not None:
                self._gradients["log_std"].add_(torch.from_numpy(by_log_std), alpha=share)
            slope, ones = torch.from_numpy(by_outputs.T), self._ones[: len(rows)]
            for weight, weight_gradient, bias_gradient in self._downward:
                below, transposed = layer_inputs.pop(), slope.t()
                weight_gradient.addmm_(transposed, below, alpha=share)
                bias_gradient.addmv_(transposed, ones, alpha=share)
                if layer_inputs:
                    slope = slope.mm(weight)
                    if self._tanh:
                        slope.addcmul_(slope, below.mul_(below), value=-1)
                    else:
                        slope.mul_(below.sign_())
        self.ranks.add_up(self.network.gradient)

    def _forward(self, features: Tensor) -> tuple[list[Tensor], Tensor]:
        """Each layer's input, and the [outputs, rows] outputs."""
        layer_inputs = [features]
        for weight, bias in self._body:
            if self._tanh:  # tanh(x) is 2 sigmoid(2x) - 1, and torch's sigmoid is the quicker by far.
                hidden = torch.addmm(bias, layer_inputs[-1], weight, beta=2, alpha=2).sigmoid_()
                torch.add(_MINUS_ONE, hidden, alpha=2, out=hidden)
            else:
                hidden = torch.addmm(bias, layer_inputs[-1], weight).relu_()
            layer_inputs.append(hidden)
        return layer_inputs, torch.addmm(self._head[1], self._head[0], layer_inputs[-1].t())


def value_slopes(target: Array) -> Slopes:
    return lambda outputs, rows: (2 * (outputs - target[rows]), None)


class PolicySlopes:
    """Of `policy_loss` less the entropy bonus. Arrays have the rows last, where numpy is quickest."""

    def __init__(
        self,
        layout: ActionLayout,
        log_std: Tensor,
        actions: Actions,
        parent_log_prob: Tensor,
        weighted_advantage: Tensor,
        clip: float,
        entropy_bonus: float,
    ) -> None:
        self._count, self._log_std = layout.continuous_count, log_std.detach().numpy()[:, None]
        self._choices = [
            (
                slice(self._count + part.start, self._count + part.stop),
                np.arange(part.stop - part.start)[:, None],
                chosen,
            )
            for part, chosen in zip(layout.logit_slices, actions.choices.numpy().T, strict=True)
        ]
        self._continuous, self._bound = actions.continuous.numpy().T.copy(), actions.bound.numpy().T.copy()
        self._any_clipped = bool(self._bound.any())
        self._masked = None if actions.mask is None else ~actions.mask.numpy().T
        self._parent = (parent_log_prob + actions.log_scale).numpy()
        self._gain = weighted_advantage.numpy()
        self._clip, self._entropy_bonus = clip, entropy_bonus

    def __call__(self, outputs: Array, rows: Array) -> tuple[Array, Array | None]:
        log_ratio, slopes, count = -self._parent[rows], np.empty_like(outputs), self._count
        if count:
            log_prob, slopes[:count], by_log_std = self._gaussian(outputs[:count], rows)
            log_ratio += log_prob
        if self._masked is not None:
            outputs[count:][self._masked[:, rows]] = MASKED_LOGIT
        bonus = np.zeros_like(outputs) if self._entropy_bonus else None
        for part, values, chosen in self._choices:
            log_probs = outputs[part] - outputs[part].max(axis=0)
            log_probs -= np.log(np.exp(log_probs).sum(axis=0))
            probs, is_chosen = np.exp(log_probs), values == chosen[rows]
            log_ratio += (log_probs * is_chosen).sum(axis=0)
            slopes[part] = is_chosen - probs
            if bonus is not None:
                bonus[part] = self._entropy_bonus * probs * (log_probs - (probs * log_probs).sum(axis=0))

        ratio, gain = np.exp(np.minimum(log_ratio, MAX_LOG_RATIO)), self._gain[rows]
        unclipped = (np.sign(gain) * (ratio - 1) <= self._clip) & (log_ratio <= MAX_LOG_RATIO)
        by_log_prob = -gain * ratio * unclipped
        slopes *= by_log_prob
        if bonus is not None:
            slopes += bonus
        return slopes, by_log_std @ by_log_prob - self._entropy_bonus * len(rows) if count else None

    def _gaussian(self, mean: Array, rows: Array) -> tuple[Array, Array, Array]:
        """The log-probability, and its slopes by the mean and by log_std."""
        precision = np.exp(-self._log_std)
        deviation = (self._continuous.take(rows, axis=1) - mean) * precision
        terms = -0.5 * deviation * deviation - (self._log_std + LOG_SQRT_TWO_PI)
        pull, is_density = deviation, np.float32(1)
        if self._any_clipped:
            bound = self._bound.take(rows, axis=1)
            clipped = bound != 0
            side = bound[clipped]
            inward = (-side * deviation[clipped]).astype(np.float64)
            terms[clipped] = tail = torch.special.log_ndtr(torch.from_numpy(inward)).numpy()
            pull, is_density = deviation.copy(), ~clipped
            pull[clipped] = side * np.exp(-0.5 * inward * inward - LOG_SQRT_TWO_PI - tail)
        return terms.sum(axis=0), pull * precision, pull * deviation - is_density


def fastest_runner(network: Network, inputs: Inputs, rollout: Rollout, sequence_length: int) -> Runner:
    if inputs.kept is not None and not network.architecture.recurrent and network.device.type == "cpu":
        return FastRunner(network, inputs, rollout)
    return runner_for(network, inputs, rollout, sequence_length)
