"""Fitting a network's outputs to given targets. Cloning and distillation both come down to this."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor

from slowloop.contract.settings.learning import PPOSettings
from slowloop.contract.spaces import Array
from slowloop.ppo_core.distribution import MASKED_LOGIT
from slowloop.ppo_core.fast_mlp import FastRunner, fastest_runner
from slowloop.ppo_core.inputs import Inputs, in_batches
from slowloop.ppo_core.networks import Network
from slowloop.ppo_core.optimiser import Adam
from slowloop.ppo_core.past import SomeRows
from slowloop.ppo_core.rollout import Rollout
from slowloop.ppo_core.runners import Minibatch, Progress
from slowloop.ppo_core.sequences import episode_starts

_LEAST_MINIBATCHES_BETWEEN_REPLAYS = 25
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Goal:
    """Squared error on a head's first outputs, and cross-entropy on each group of logits after them."""

    wanted: Callable[[Array], Array]  # From rows' numbers to their [rows, outputs] means, then probabilities.
    std: Array  # The error in each mean that counts as one standard deviation.
    choices: tuple[slice, ...] = ()  # Among the logits.
    mask: Array | None = None
    weight: Array | None = None

    def predicted(self, outputs: Array, rows: Array) -> Array:
        """The outputs in the form of `wanted`."""
        predicted = np.array(outputs)
        logits = predicted[:, len(self.std) :]
        if self.mask is not None:
            logits[~self.mask[rows]] = MASKED_LOGIT
        for part in self.choices:
            odds = np.exp(logits[:, part] - logits[:, part].max(axis=1, keepdims=True))
            logits[:, part] = odds / odds.sum(axis=1, keepdims=True)
        return predicted

    def slopes(self, outputs: Array, rows: Array) -> Array:
        """Each row's loss, differentiated by its outputs."""
        slopes = self.predicted(outputs, rows) - self.wanted(rows)
        slopes[:, : len(self.std)] /= self.std**2
        return np.asarray(slopes if self.weight is None else slopes * self.weight[rows, None], np.float32)

    def mean_loss(self, outputs: Array, rows: Array) -> float:
        """KL(wanted || predicted), for Gaussians of deviation `std`."""
        count, losses = len(self.std), []
        for part in in_batches(np.arange(len(rows)), _ROWS_AT_ONCE):
            wanted, predicted = self.wanted(rows[part]), self.predicted(outputs[part], rows[part])
            log_ratio = np.log(wanted[:, count:] + 1e-30) - np.log(predicted[:, count:] + 1e-30)
            squares = ((predicted - wanted)[:, :count] / self.std) ** 2
            losses.append(0.5 * squares.sum(axis=1) + (wanted[:, count:] * log_ratio).sum(axis=1))
        return float(np.average(np.concatenate(losses), weights=None if self.weight is None else self.weight[rows]))


class Fit:
    """Gradient steps on the rollout's training rows, with an optimiser of its own."""

    def __init__(
        self,
        network: Network,
        inputs: Inputs,
        rollout: Rollout,
        goal: Goal,
        settings: PPOSettings,
        generator: np.random.Generator,
    ) -> None:
        self._goal, self._settings, self._generator = goal, settings, generator
        self._runner = fastest_runner(network, inputs, rollout, settings.sequence_length)
        self._optimiser, self._minibatches = Adam(network), self._endless()
        self.minibatches_per_pass = math.ceil(rollout.trains.sum() / settings.minibatch)

    def step(self, learning_rate: float) -> None:
        minibatch = next(self._minibatches)
        if isinstance(self._runner, FastRunner):
            self._runner.backward_by_hand(minibatch, lambda outputs, rows: (self._goal.slopes(outputs.T, rows).T, None))
        else:
            self._runner.backward(minibatch, self._with_the_same_slopes)
        self._optimiser.step(learning_rate, self._settings.max_gradient_norm)

    def settle(self, minibatches: int, learning_rate: float, progress: Progress) -> None:
        """Steps that shrink to nothing, so that the last minibatches leave no noise behind."""
        for done in range(minibatches):
            self.step(learning_rate * (1 - done / minibatches))
            progress(done / minibatches)

    def _with_the_same_slopes(self, outputs: Tensor, rows: Array) -> Tensor:
        slopes = self._goal.slopes(outputs.detach().cpu().numpy(), rows)
        return (outputs * torch.from_numpy(slopes).to(outputs.device)).sum(dim=1)

    def _endless(self) -> Iterator[Minibatch]:
        passes_between_replays = math.ceil(_LEAST_MINIBATCHES_BETWEEN_REPLAYS / self.minibatches_per_pass)
        for done in itertools.count():
            if self._runner.network.architecture.recurrent and done % passes_between_replays == 0:
                self._runner.all_outputs()  # Sequences start from the states that this reaches.
            yield from self._runner.minibatches(self._settings.minibatch, self._generator)


def outputs_on(network: Network, inputs: Inputs, rollout: Rollout, settings: PPOSettings) -> Array:
    return np.asarray(fastest_runner(network, inputs, rollout, settings.sequence_length).all_outputs().cpu().numpy())


def sample_of(rollout: Rollout, most_rows: int, generator: np.random.Generator) -> tuple[Rollout, Array]:
    """Some stretches of consecutive rows, each from its start to its last training row, and those rows' numbers."""
    first = np.flatnonzero(episode_starts(rollout))
    end = np.append(first[1:], len(rollout))
    length = np.maximum.reduceat(np.where(rollout.trains, np.arange(len(rollout)) + 2, 0), first).clip(max=end) - first
    chosen = generator.permutation(np.flatnonzero(length > 0))
    before = np.cumsum(length[chosen]) - length[chosen]
    taken = np.zeros(len(first), np.int64)
    taken[chosen] = np.clip(most_rows - before, 0, length[chosen])
    if taken.sum() < length[chosen].sum():  # One stretch is cut short, and must still reach a row that trains.
        cut = chosen[np.searchsorted(before, most_rows) - 1]
        taken[cut] = np.clip(rollout.trains[first[cut] :].argmax() + 2, taken[cut], length[cut])
    rows = np.repeat(first - np.cumsum(taken) + taken, taken) + np.arange(taken.sum())
    columns = {
        f.name: v[rows] for f in fields(rollout) if f.name != "obs" and (v := getattr(rollout, f.name)) is not None
    }
    cut_off = columns["followed"] & (np.diff(rows, append=-1) != 1)
    columns |= {"followed": columns["followed"] & ~cut_off, "trains": columns["trains"] & ~cut_off}
    return replace(rollout, obs=SomeRows(rollout.obs, rows), **columns), rows
