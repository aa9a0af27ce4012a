"""One network on one rollout: its outputs on every row, and its gradient on minibatches of the rows that train."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from slowloop.contract.spaces import Array
from slowloop.ppo_core.inputs import Inputs, in_batches
from slowloop.ppo_core.machine import Ranks
from slowloop.ppo_core.networks import Network
from slowloop.ppo_core.rollout import Rollout, shuffled
from slowloop.ppo_core.sequences import Sequences, episode_starts, recorded_states, replay, unroll

Progress = Callable[[float], None]  # Hears the share of the work that is done.
RowLosses = Callable[[Tensor, Array], Tensor]  # From the network's outputs on some rows, and those rows' numbers.


class Minibatch(NamedTuple):
    members: Array  # This rank's share: rows, or sequences if the network is recurrent.
    row_count: int  # Training rows, over all ranks.


class Runner:
    """For a network with no memory, whose rows are independent."""

    def __init__(self, network: Network, inputs: Inputs, rollout: Rollout) -> None:
        self.network, self.inputs, self.ranks = network, inputs, Ranks()
        self._shape = len(rollout), len(network.layer("head")[1])
        self._members = np.flatnonzero(rollout.trains)
        self._training_rows = np.ones(len(rollout), np.int64)  # In each member.
        self._members_at_once = inputs.batch_rows
        self._block = rollout.block  # Of each member.
        self._undrawn: Iterator[Minibatch] = iter(())

    @torch.no_grad()
    def all_outputs(self) -> Tensor:
        """[rows, outputs], context rows included."""
        outputs = torch.zeros(self._shape, device=self.network.device)
        for rows in list(in_batches(np.arange(len(outputs)), self.inputs.batch_rows))[self.ranks.share]:
            outputs[rows[0] : rows[-1] + 1] = self.network(self.inputs[rows])
        self.ranks.add_up(outputs)
        return outputs

    def minibatches(self, size: int, generator: np.random.Generator) -> Iterator[Minibatch]:
        """One shuffled pass over the training rows, in nearly equal parts of about `size` rows or fewer."""
        order = shuffled(self._members, self._block, generator)
        rows_before, start = np.append(0, self._training_rows[order].cumsum()), 0
        count = self._minibatches_in_a_pass(size)
        length, longer = divmod(len(order), count)
        for number in range(count):
            members = order[start : (end := start + length + (number < longer))]
            members.sort()  # Neighbours are cheaper to read from a table on disk.
            yield Minibatch(members[self.ranks.share], int(rows_before[end] - rows_before[start]))
            start = end

    def draw(
        self, passes: float, size: int, generator: np.random.Generator, progress: Progress | None = None
    ) -> Iterator[Minibatch]:
        """This many passes, or part of one. The next call goes on from there, so that all rows take turns."""
        count = max(1, round(passes * self._minibatches_in_a_pass(size)))
        for drawn in range(1, count + 1):
            if (minibatch := next(self._undrawn, None)) is None:
                self._undrawn = self.minibatches(size, generator)
                minibatch = next(self._undrawn)
            yield minibatch
            if progress and (drawn % 32 == 0 or drawn == count):
                progress(drawn / count)

    def gradient_of(self, losses: RowLosses) -> Callable[[Minibatch], None]:
        return partial(self.backward, losses=losses)

    def backward(self, minibatch: Minibatch, losses: RowLosses) -> None:
        """Set `network.gradient` to that of the mean loss over the minibatch's training rows."""
        self.network.gradient.zero_()
        for members in in_batches(minibatch.members, self._members_at_once):
            (losses(*self._training_outputs(members)).sum() / minibatch.row_count).backward()
        self.ranks.add_up(self.network.gradient)

    def _minibatches_in_a_pass(self, size: int) -> int:
        return min(math.ceil(self._training_rows[self._members].sum() / size), len(self._members))

    def _training_outputs(self, members: Array) -> tuple[Tensor, Array]:
        return self.network(self.inputs[members]), members


class RecurrentRunner(Runner):
    """Trains on short sequences, each from the state that the last `all_outputs` reached at its first row."""

    def __init__(self, network: Network, inputs: Inputs, rollout: Rollout, sequence_length: int) -> None:
        super().__init__(network, inputs, rollout)
        self._trains = rollout.trains
        self._sequences = Sequences.cut(episode_starts(rollout), sequence_length)
        self._training_rows = np.add.reduceat(rollout.trains.astype(np.int64), self._sequences.first)
        self._members = np.flatnonzero(self._training_rows)
        self._members_at_once = max(1, inputs.batch_rows // sequence_length)
        self._block = None if rollout.block is None else rollout.block[self._sequences.first]
        self._states = recorded_states(rollout, self._sequences.first, network)
        if "log_std" not in network.weights:  # A recorded state is the actor's, and means nothing to the critic.
            self._states.zero_()
        self._replayed = False

    def all_outputs(self) -> Tensor:
        outputs = torch.empty(self._shape, device=self.network.device)
        last_states = torch.empty_like(self._states)
        for wave in self._sequences.waves(self._block):
            if self._sequences.depth[wave[0]]:
                self._states[wave] = last_states[wave - 1]
            last_states[wave] = replay(self.network, self.inputs, self._sequences, wave, self._states[wave], outputs)
        self._replayed = True
        return outputs

    def _training_outputs(self, members: Array) -> tuple[Tensor, Array]:
        if not self._replayed:
            self.all_outputs()
        rows, real = grid = self._sequences.grid(members)
        states = unroll(self.network, self.inputs, grid, self._states[members])
        trains = real & self._trains[rows * real]
        return self.network.head(states[torch.from_numpy(trains)]), rows[trains]
