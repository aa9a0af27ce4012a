"""Lengths of time as people write them."""

import re
import time
from typing import Any

SECONDS_PER_DAY = 86400
DATES_FROM = 3e8  # A smaller time counts from the start of a run, and not from 1970.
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


def as_setting(length: float) -> str:
    unit = next((unit for unit in "dhm" if length % _UNIT_SECONDS[unit] == 0), "s")
    return f"{length / _UNIT_SECONDS[unit]:g}{unit}"


def describe_duration(length: float) -> str:
    unit = next((unit for unit in ("days", "hours", "minutes") if length >= 2 * _UNIT_SECONDS[unit[0]]), "seconds")
    return f"{length / _UNIT_SECONDS[unit[0]]:,.3g} {unit}" if length < 999 * SECONDS_PER_DAY else "years"


def describe_time(moment: float) -> str:
    is_date = DATES_FROM < moment < 100 * DATES_FROM
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(moment)) if is_date else f"{moment:g} s"
