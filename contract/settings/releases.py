"""Settings of how a trained policy reaches the collectors."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from slowloop.contract.settings.base import Section

ReleaseMode = Literal["auto", "approve", "canary"]
Probability = Annotated[float, Field(gt=0, lt=1)]


class CanarySettings(Section):
    share: Probability = 0.5


class RollbackGuardSettings(Section):
    min_episodes: PositiveInt = 5
