"""Consecutive rows, as a recurrent network needs them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from slowloop.contract.spaces import Array
from slowloop.ppo_core.inputs import Inputs, in_batches
from slowloop.ppo_core.networks import Network
from slowloop.ppo_core.rollout import BLOCKS_AT_ONCE, Rollout


@dataclass(frozen=True)
class Sequences:
    """A rollout's rows, cut into stretches that each lie within one episode."""

    first: Array
    length: Array
    depth: Array  # How many sequences must run before this one's starting state is known.

    @classmethod
    def cut(cls, known: Array, longest: int, also_before: Array | None = None) -> Self:
        """`known` marks the rows whose state is given. The others take it from the row before."""
        rows = np.arange(len(known))
        starts = known if also_before is None else known | also_before
        first = np.flatnonzero((rows - np.maximum.accumulate(rows * starts)) % longest == 0)
        order = np.arange(len(first))
        return cls(first, np.diff(first, append=len(known)), order - np.maximum.accumulate(order * known[first]))

    def waves(self, block: Array | None = None) -> list[Array]:
        """Groups of sequences that can run side by side, each group after the one before.

        Given each sequence's `block`, the episodes that start in a few blocks are finished before others begin.
        """
        turn = self.depth
        if block is not None:
            turn = turn + block[np.arange(len(turn)) - turn] // BLOCKS_AT_ONCE * len(turn)
        order = np.argsort(turn, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(turn[order])) + 1)

    def grid(self, chosen: Array) -> tuple[Array, Array]:
        """[time, len(chosen)] row numbers, and which of them are real and not padding."""
        time = np.arange(self.length[chosen].max())[:, None]
        return self.first[chosen] + time, time < self.length[chosen]


def episode_starts(rollout: Rollout) -> Array:
    """Rows that follow no other: an episode's first, or the first that the rollout has after a gap."""
    return np.concatenate([[True], ~rollout.followed[:-1]])


def recorded_states(rollout: Rollout, rows: Array, network: Network) -> Tensor:
    """The state that the collector recorded before each of these rows, or else the initial state."""
    size = network.architecture.state_size
    if rollout.state is None or rollout.state.shape[1] != size:
        return torch.zeros(len(rows), size, device=network.device)
    return torch.tensor(np.nan_to_num(rollout.state[rows]), dtype=torch.float32, device=network.device)


def unroll(
    network: Network, inputs: Inputs, grid: tuple[Array, Array], state: Tensor, *, whole: bool = False
) -> Tensor:
    """`Network.remember` over a grid of rows. Padding comes last, so it reaches no real row."""
    rows, real = grid
    embedded = network.embed(inputs[rows[real]])
    padded = embedded.new_zeros(*rows.shape, embedded.shape[1])
    padded[torch.from_numpy(real)] = embedded
    return network.remember(padded, state, whole=whole)


@torch.no_grad()
def replay(
    network: Network, inputs: Inputs, sequences: Sequences, chosen: Array, states: Tensor, outputs: Tensor
) -> Tensor:
    """Run some sequences of one wave from `states`. Fills their rows of `outputs`, and returns their last states."""
    last_states = []
    for part in in_batches(np.arange(len(chosen)), max(1, inputs.batch_rows // sequences.length[chosen].max())):
        rows, real = grid = sequences.grid(chosen[part])
        after = unroll(network, inputs, grid, states[part], whole=True)
        outputs[rows[real]] = network.head(after[torch.from_numpy(real)])
        last_states.append(after[sequences.length[chosen[part]] - 1, np.arange(len(part))])
    return torch.cat(last_states)
