"""The torch twin of `contract.distribution`: Gaussian elements, then categorical choices."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from slowloop.contract.architecture import Tensors
from slowloop.contract.distribution import LOG_SQRT_TWO_PI
from slowloop.contract.encoding import ActionLayout
from slowloop.contract.spaces import Array

MASKED_LOGIT = -1e9  # Finite, so that 0 * log 0 is 0 and not NaN.


@dataclass(frozen=True)
class Actions:
    """Logged actions in the units of one network's head. Every tensor has the rows first."""

    continuous: Tensor
    bound: Tensor  # -1 on the lower bound, 1 on the upper, 0 anywhere else.
    log_scale: Tensor  # Takes a row's density from the head's units to the user's.
    choices: Tensor
    mask: Tensor | None

    @classmethod
    def encode(
        cls,
        layout: ActionLayout,
        tensors: Tensors,
        actions: Array,
        mask: Array | None,
        device: torch.device,
        drawn_within: Array | None = None,
        reference: Array | float = 0.0,
    ) -> Self:
        """`drawn_within` is as in a rollout, and takes the place of the layout's bounds."""
        continuous, choices = layout.split(actions)
        low, high = (layout.low, layout.high) if drawn_within is None else drawn_within.swapaxes(0, 1)
        bound = (continuous == high).astype(np.float32) - (continuous == low)
        scaled = (continuous - reference - tensors["action.centre"]) / tensors["action.scale"]
        log_scale = np.where(bound == 0, np.log(tensors["action.scale"]), 0).sum(axis=1)
        return cls(
            torch.tensor(scaled, dtype=torch.float32, device=device),
            torch.tensor(bound, device=device),
            torch.tensor(log_scale, dtype=torch.float32, device=device),
            torch.tensor(choices, device=device),
            None if mask is None else torch.tensor(mask, dtype=torch.bool, device=device),
        )

    def __getitem__(self, rows: Array) -> "Actions":
        index = torch.from_numpy(rows)
        mask = None if self.mask is None else self.mask[index]
        return Actions(self.continuous[index], self.bound[index], self.log_scale[index], self.choices[index], mask)


class Distribution:
    """What a head's [rows, outputs] stand for. Every method returns one number for each row."""

    def __init__(self, layout: ActionLayout, outputs: Tensor, log_std: Tensor, mask: Tensor | None) -> None:
        self.mean, logits = outputs.split([layout.continuous_count, layout.logit_count], dim=1)
        self.log_std = log_std
        if mask is not None:
            logits = logits.masked_fill(~mask, MASKED_LOGIT)
        self.choice_log_probs = [logits[:, part].log_softmax(dim=1) for part in layout.logit_slices]

    def log_prob(self, actions: Actions) -> Tensor:
        """In the user's units. An element on a bound was clipped, and gets the mass of the tail beyond it."""
        deviation = (actions.continuous - self.mean) * torch.exp(-self.log_std)
        terms = -0.5 * deviation**2 - self.log_std - LOG_SQRT_TWO_PI
        if (clipped := actions.bound != 0).any():
            # In float64: the gradient is a ratio of two vanishing numbers.
            tail = torch.special.log_ndtr(-(actions.bound * deviation)[clipped].double())
            terms = terms.masked_scatter(clipped, tail.to(terms.dtype))
        total: Tensor = terms.sum(dim=1) - actions.log_scale
        for element, log_probs in enumerate(self.choice_log_probs):
            total = total + log_probs.gather(1, actions.choices[:, element, None])[:, 0]
        return total

    def entropy(self) -> Tensor:
        """In the head's units, and before clipping."""
        total = (self.log_std + 0.5 + LOG_SQRT_TWO_PI).sum().expand(len(self.mean))
        for log_probs in self.choice_log_probs:
            total = total - (log_probs.exp() * log_probs).sum(dim=1)
        return total

    def kl_to(self, other: "Distribution") -> Tensor:
        """KL(self || other) before clipping, which can only lessen it."""
        log_ratio = self.log_std - other.log_std
        shift = (self.mean - other.mean) * torch.exp(-other.log_std)
        total: Tensor = (0.5 * (shift**2 + torch.expm1(2 * log_ratio)) - log_ratio).sum(dim=1)
        for own, others in zip(self.choice_log_probs, other.choice_log_probs, strict=True):
            total = total + (own.exp() * (own - others)).sum(dim=1)
        return total
