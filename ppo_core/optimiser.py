"""Adam on a network's flat buffer. Importing torch.optim would cost more than a small update does."""

import math

import numpy as np
import torch

from slowloop.contract.architecture import Tensors
from slowloop.ppo_core.networks import Weights

MOMENTUM_DECAY = 0.9
VARIANCE_DECAY = 0.999
EPSILON = 1e-5


class Adam:
    def __init__(self, network: Weights, state: Tensors | None = None) -> None:
        self._network = network
        self._momentum, self._variance = torch.zeros_like(network.flat), torch.zeros_like(network.flat)
        self.steps = 0
        if state is not None:
            self._momentum.copy_(torch.tensor(state["momentum"]))
            self._variance.copy_(torch.tensor(state["variance"]))
            self.steps = int(state["steps"].item())

    def tensors(self) -> Tensors:
        momentum, variance = (moment.cpu().numpy().copy() for moment in (self._momentum, self._variance))
        return {"momentum": momentum, "variance": variance, "steps": np.array([self.steps])}

    def step(self, learning_rate: float, max_gradient_norm: float, weight_decay: float = 0.0) -> None:
        """Follow `network.gradient`, shortened to the given norm if it is longer."""
        gradient = self._network.gradient
        norm = math.sqrt(gradient.dot(gradient).item())
        if norm > max_gradient_norm:
            gradient.mul_(max_gradient_norm / norm)
        if weight_decay:
            self._network.flat.mul_(1 - learning_rate * weight_decay)
        self.steps += 1
        self._momentum.lerp_(gradient, 1 - MOMENTUM_DECAY)
        self._variance.lerp_(gradient.square(), 1 - VARIANCE_DECAY)
        correction = math.sqrt(1 - VARIANCE_DECAY**self.steps)
        size = learning_rate * correction / (1 - MOMENTUM_DECAY**self.steps)
        self._network.flat.addcdiv_(self._momentum, self._variance.sqrt().add_(EPSILON * correction), value=-size)
