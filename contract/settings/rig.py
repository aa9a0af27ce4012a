"""Settings that act on the rig's side."""

from typing import Any, Literal

from slowloop.contract.settings.base import Section

RewardTiming = Literal["each_step", "late", "episode_end"]
ExportFormat = Literal["c", "onnx", "matlab", "json"]


class GuardSettings(Section):
    """They travel in every bundle. Their shapes depend on the spaces, so `Guards.from_settings` checks them."""

    max_action_change: Any = None
    initial_action: Any = None
    fallback_action: Any = None
    observation_low: Any = None
    observation_high: Any = None

    def as_plain(self) -> dict[str, Any]:
        """Those that are set, as a bundle holds them."""
        return self.model_dump(mode="json", exclude_none=True)
