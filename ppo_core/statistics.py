"""Running moments of the observations, and changes of scale that leave a network's outputs as they were."""

from dataclasses import dataclass

import numpy as np
import torch

from slowloop.contract.spaces import Array
from slowloop.ppo_core.networks import Network


@dataclass(frozen=True)
class Moments:
    count: int
    mean: Array
    variance: Array

    def including(self, values: Array) -> "Moments":
        """Chan's merge with a [rows, features] batch. A constant feature keeps a variance of exactly 0."""
        offsets = values - values[0]
        mean, variance = values[0] + offsets.mean(axis=0), offsets.var(axis=0)
        share = len(values) / (self.count + len(values))
        shift = mean - self.mean
        merged = (1 - share) * self.variance + share * variance + share * (1 - share) * shift**2
        return Moments(self.count + len(values), self.mean + share * shift, merged)

    @property
    def varies(self) -> Array:
        """Which features have moved by more than rounding error."""
        return np.asarray(np.sqrt(self.variance) > 1e-14 * np.abs(self.mean) + 1e-30)


@torch.no_grad()
def rescale_inputs(network: Network, old: tuple[Array, Array], new: tuple[Array, Array]) -> None:
    """Rewrite the first layer for features that are now standardised by the `new` mean and std."""
    weight, bias = network.first_layer()
    (old_mean, old_std), (new_mean, new_std) = old, new
    columns = weight[:, : len(old_mean)]
    exact = columns.cpu().double().numpy()
    bias.copy_(torch.from_numpy(bias.cpu().double().numpy() + (exact * ((new_mean - old_mean) / old_std)).sum(axis=1)))
    columns.copy_(torch.from_numpy(exact * (new_std / old_std)))


@torch.no_grad()
def ignore_inputs(network: Network, features: Array) -> None:
    network.first_layer()[0][:, torch.from_numpy(np.flatnonzero(features))] = 0


@torch.no_grad()
def rescale_outputs(network: Network, old: tuple[float, float], new: tuple[float, float]) -> None:
    """PopArt (arXiv:1602.07714): rewrite the head for outputs that now stand for `new` shift + scale * output."""
    weight, bias = network.layer("head")
    (old_shift, old_scale), (new_shift, new_scale) = old, new
    weight.copy_(weight.double() * (old_scale / new_scale))
    bias.copy_((bias.double() * old_scale + (old_shift - new_shift)) / new_scale)
