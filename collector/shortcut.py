"""`peek` for the commonest policies, whose cost is all in the handling of batches and not in the arithmetic."""

import math
from typing import Any

import numpy as np

from slowloop.contract.bundle import Bundle
from slowloop.contract.spaces import Box, Discrete


class Shortcut:
    """One vector in, one box or discrete action out, through plain layers. It gives the answers of `Policy.act`."""

    def __init__(self, bundle: Bundle) -> None:
        architecture = bundle.architecture
        assert isinstance(architecture.observation, Box)
        assert isinstance(architecture.action, Box | Discrete)
        self._observation, self._action, self._clip = (
            architecture.observation,
            architecture.action,
            architecture.observation_clip,
        )
        self._bounds = self._action.bounds() if isinstance(self._action, Box) else (-np.inf, np.inf)
        self._is_tanh = architecture.activation == "tanh"
        tensors = {name: tensor.astype(np.float64) for name, tensor in bundle.tensors.items()}
        names = [*(f"body.{index}" for index in range(len(architecture.hidden))), "head"]
        *self._body, self._head = ((tensors[f"{name}.weight"], tensors[f"{name}.bias"]) for name in names)
        self._mean, self._std = tensors["obs.mean"], tensors["obs.std"]
        self._centre, self._scale = tensors["action.centre"], tensors["action.scale"]
        self._spread = self._scale * np.exp(tensors["log_std"])

    @staticmethod
    def fits(bundle: Bundle) -> bool:
        observation, action = bundle.architecture.observation, bundle.architecture.action
        is_vector = isinstance(observation, Box) and len(observation.shape) == 1 and "float" in observation.dtype
        return is_vector and isinstance(action, Box | Discrete) and not bundle.architecture.recurrent

    def act(self, obs: Any, generator: np.random.Generator | None) -> Any:
        """None for an observation that needs a closer look."""
        try:
            values = np.asarray(obs)
        except ValueError:
            return None
        if values.shape != self._observation.shape or values.dtype.kind not in "fiu":
            return None
        if not math.hypot(*values.tolist()) < 1e15:  # NaN, or large enough to overflow on the way.
            return None
        hidden = (values.astype(self._observation.dtype, copy=False) - self._mean) / self._std
        if self._clip is not None:
            hidden = np.minimum(np.maximum(hidden, -self._clip), self._clip)
        for weight, bias in self._body:
            hidden = weight.dot(hidden) + bias
            hidden = np.tanh(hidden) if self._is_tanh else np.maximum(hidden, 0)
        outputs = self._head[0].dot(hidden) + self._head[1]
        if isinstance(self._action, Discrete):
            scores = outputs + generator.gumbel(size=len(outputs)) if generator else outputs
            return self._action.start + int(scores.argmax())
        action = self._centre + self._scale * outputs
        if generator:
            action += self._spread * generator.standard_normal(len(action))
        low, high = self._bounds
        return np.minimum(np.maximum(action, low), high).astype(self._action.dtype).reshape(self._action.shape)
