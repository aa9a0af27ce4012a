"""Lengths of time as people write them."""

import re
from typing import Any

_UNIT_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400, "w": 604800}


def parse_duration(value: Any) -> Any:
    """Seconds, from a number or from text such as "90s", "15m", "12h" or "7d"."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e[+-]?\d+)?)\s*(s|m|min|h|d|w|)\s*", value.lower())
    if match is None:
        raise ValueError(f"{value!r} is not a duration. Write it as 90s, 15m, 12h or 7d")
    return float(match[1]) * _UNIT_SECONDS[match[2] or "s"]
