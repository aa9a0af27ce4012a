"""Settings of the networks, of policy 0 and of the update."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from slowloop.contract.architecture import Activation, Recurrence
from slowloop.contract.settings.base import Section

Fraction = Annotated[float, Field(ge=0, le=1)]


class NetworkSettings(Section):
    hidden: tuple[PositiveInt, ...] = (64, 64)
    activation: Activation = "tanh"
    recurrent: Recurrence | None = None
    recurrent_size: PositiveInt = 64


class StartSettings(Section):
    """Policy 0, in the user's units."""

    action: Any = None
    spread: Any = None


class PPOSettings(Section):
    preset: Literal["frugal", "classic"] = "frugal"
    gamma: Fraction = 0.99
    window: PositiveInt = 8  # Rounds that an update trains on, its own included.
    max_kl: PositiveFloat | None = 0.1
    time_unit: PositiveFloat | None = None  # If set, gamma is the discount for this much of the `time` column.
