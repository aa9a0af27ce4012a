"""Lengths of time as people write them."""

import re
from typing import Any

SECONDS_PER_DAY = 86400
_UNIT_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": SECONDS_PER_DAY, "w": 7 * SECONDS_PER_DAY}


def parse_duration(value: Any) -> Any:
    """Seconds, from a number or from text such as "90s", "15m", "12h" or "7d"."""
    if not isinstance(value, str):
        return value
    match = re.fullmatch(r"\s*(\d+\.?\d*(?:e[+-]?\d+)?)\s*(s|m|min|h|d|w|)\s*", value.lower())
    if match is None:
        raise ValueError(f"{value!r} is not a duration. Write it as 90s, 15m, 12h or 7d")
    return float(match[1]) * _UNIT_SECONDS[match[2] or "s"]


def seconds(text: str) -> float:
    """As the type of a command's flag."""
    from argparse import ArgumentTypeError

    try:
        return float(parse_duration(text))
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
