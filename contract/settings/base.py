"""What every section of the settings shares."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from slowloop.contract.space_specs import suggestion

_UNIT_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_key(cls, data: Any) -> Any:
        if data is None:  # A heading with nothing under it.
            return {}
        if isinstance(data, dict):
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(f"there is no setting {key!r}. {suggestion(key, cls.model_fields)}")
        return data


def parse_duration(value: Any) -> Any:
    """Seconds, from a number or from text such as "90s", "15m", "12h" or "7d"."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e[+-]?\d+)?)\s*(s|m|min|h|d|w|)\s*", value.lower())
    if match is None:
        raise ValueError(f"{value!r} is not a duration. Write it as 90s, 15m, 12h or 7d")
    return float(match[1]) * _UNIT_SECONDS[match[2] or "s"]


Seconds = Annotated[float, BeforeValidator(parse_duration), Field(ge=0)]
