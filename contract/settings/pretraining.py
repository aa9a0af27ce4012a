"""Settings of learning from demonstrations."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from slowloop.contract.settings.base import Section


class PretrainSettings(Section):
    held_out: Annotated[float, Field(ge=0, le=0.5)] = 0.1  # The share of episodes that is kept for the score.
    minibatches: PositiveInt = 4000  # At most, unless one pass over the demonstrations takes more.
    learning_rate: PositiveFloat = 3e-3
    beta: NonNegativeFloat = 1.0  # How strongly MARWIL favours the steps that did better than expected.
    spread: PositiveFloat = 0.4  # The least exploration of a continuous action, as a share of its scale.
    smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.2  # The probability spread evenly over a choice's values.
