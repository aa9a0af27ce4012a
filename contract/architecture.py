"""The shape of a policy network, and the names of its tensors.

    features = (encoded observation - obs.mean) / obs.std, clipped to +-observation_clip if that is set
    image I  -> conv.I.L.weight / .bias for each layer L, no padding, ReLU after each, flattened channel first
    [features, image 0, image 1, ...] -> body.L.weight / .bias for each layer L, the activation after each
    -> memory.weight_ih / .weight_hh / .bias_ih / .bias_hh, if recurrent: one cell, laid out as torch's
    -> head.weight / .bias: the means of the continuous elements, then the logits

A continuous element is action.centre + action.scale * Normal(mean, exp(log_std)), clipped to its bounds.
Weights are float32 and [outputs, inputs]; obs.* and action.* are float64. An LSTM's state is h, then c.
"""

from dataclasses import dataclass
from typing import Any, Literal, Self

from slowloop.contract.space_specs import space_from_spec, space_to_spec
from slowloop.contract.spaces import Array, Space

Tensors = dict[str, Array]
Activation = Literal["tanh", "relu"]
Recurrence = Literal["lstm", "gru"]


@dataclass(frozen=True)
class Architecture:
    observation: Space
    action: Space
    hidden: tuple[int, ...] = (64, 64)
    activation: Activation = "tanh"
    recurrent: Recurrence | None = None
    recurrent_size: int = 64
    convolutions: tuple[tuple[tuple[int, int, int], ...], ...] = ()  # For each image: (channels, kernel, stride)s.
    observation_clip: float | None = None

    @property
    def state_size(self) -> int:
        return {None: 0, "gru": 1, "lstm": 2}[self.recurrent] * self.recurrent_size

    def to_json(self) -> dict[str, Any]:
        network = {key: value for key, value in vars(self).items() if key not in ("observation", "action")}
        return {
            "observation": space_to_spec(self.observation),
            "action": space_to_spec(self.action),
            "network": network,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        network = dict(record["network"])
        network["hidden"] = tuple(network["hidden"])
        network["convolutions"] = tuple(tuple(map(tuple, layers)) for layers in network["convolutions"])
        spaces = (space_from_spec(record[key], key) for key in ("observation", "action"))
        return cls(*spaces, **network)  # type: ignore[arg-type]
