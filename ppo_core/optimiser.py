"""Adam on a network's flat buffer. Importing torch.optim would cost more than a small update does."""

import math
from typing import Any

import numpy as np
import torch

from slowloop.contract.architecture import Tensors
from slowloop.ppo_core.networks import Weights

MOMENTUM_DECAY = 0.9
VARIANCE_DECAY = 0.999
EPSILON = 1e-5


def _cheapest_view(tensor: torch.Tensor) -> Any:
    """A call to numpy costs a fraction of one to torch."""
    return tensor.numpy() if tensor.device.type == "cpu" else tensor


class Adam:
    def __init__(self, network: Weights, state: Tensors | None = None) -> None:
        self._network = network
        self._momentum, self._variance = torch.zeros_like(network.flat), torch.zeros_like(network.flat)
        self.steps, self._count_tensor = 0, network.flat.new_zeros((), dtype=torch.float32)
        self._gradient, self._count = _cheapest_view(network.gradient), _cheapest_view(self._count_tensor)
        if state is not None:
            self._momentum.copy_(torch.tensor(state["momentum"]))
            self._variance.copy_(torch.tensor(state["variance"]))
            self.steps = int(state["steps"].item())

    def tensors(self) -> Tensors:
        momentum, variance = (moment.cpu().numpy().copy() for moment in (self._momentum, self._variance))
        return {"momentum": momentum, "variance": variance, "steps": np.array([self.steps])}

    def step(self, learning_rate: float, max_gradient_norm: float, weight_decay: float = 0.0) -> None:
        """Follow `network.gradient`, shortened to the given norm if it is longer."""
        if (norm := math.sqrt(self._gradient.dot(self._gradient))) > max_gradient_norm:
            self._gradient *= max_gradient_norm / norm
        self.steps += 1
        self._count[...] = self.steps
        # The kernel behind torch.optim.AdamW(fused=True): one call, where the formula takes seven.
        torch._fused_adamw_(
            (self._network.flat,),
            (self._network.gradient,),
            (self._momentum,),
            (self._variance,),
            (),
            (self._count_tensor,),
            lr=learning_rate,
            beta1=MOMENTUM_DECAY,
            beta2=VARIANCE_DECAY,
            weight_decay=weight_decay,
            eps=EPSILON,
            amsgrad=False,
            maximize=False,
        )
