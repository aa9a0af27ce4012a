"""What a store tells its collectors: the policies to play, and the settings that act on the rig."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from slowloop.contract import keys
from slowloop.contract.bundle import BundleRef, Pointer
from slowloop.contract.durations import parse_duration
from slowloop.contract.errors import UsageError


@dataclass(frozen=True)
class RigSettings:
    """The collector's part of experiment.yaml, read without pydantic, whose import would double a cold start."""

    rewards: str = "each_step"
    max_policy_age: float | None = None
    guards: dict[str, Any] = field(default_factory=dict)  # Where empty, those of the bundle hold.

    @classmethod
    def from_yaml(cls, data: bytes | None) -> Self:
        if data is None:
            raise UsageError(f"{keys.SETTINGS} is missing. Restore it.")
        import yaml

        try:
            settings = yaml.safe_load(data)
            age = parse_duration(settings.get("max_policy_age"))
            guards = {key: value for key, value in (settings.get("guards") or {}).items() if value is not None}
            parsed = cls(settings.get("rewards", "each_step"), None if age is None else float(age), guards)
        except (yaml.YAMLError, AttributeError, TypeError, ValueError) as error:
            raise UsageError(f"{keys.SETTINGS} cannot be read ({error}). `slowloop status` names the fault.") from None
        if parsed.rewards not in ("each_step", "late", "episode_end"):
            raise UsageError(f"{keys.SETTINGS}: rewards is {parsed.rewards!r}. Write each_step, late or episode_end.")
        return parsed


def offered(pointer: Pointer) -> list[BundleRef]:
    return [pointer.policy, pointer.canary] if pointer.canary else [pointer.policy]


def policy_for_episode(pointer: Pointer, generator: np.random.Generator) -> BundleRef:
    return pointer.canary if pointer.canary and generator.random() < pointer.canary_share else pointer.policy
