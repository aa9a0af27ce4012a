"""How to read files that do not use slowloop's own column names."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt, field_validator

from slowloop.contract.settings.base import Section
from slowloop.contract.space_specs import suggestion

# What a column can be for. The first four hold values of a space, so `obs.camera` names a part of a dict.
SPACE_ROLES = ("obs", "action", "next_obs", "applied_action")
VECTOR_ROLES = (*SPACE_ROLES, "action_mask", "state")
ROLES = (
    *VECTOR_ROLES,
    *("reward", "terminated", "truncated", "done", "episode_start", "interrupted"),
    *("source", "episode", "step", "env_index", "policy_version", "train", "explore", "logp", "time"),
)
_PLACEHOLDERS = {"source": r"[^/]+?", "episode": r"[^/]+?", "policy_version": r"[0-9]{1,9}"}
_PATTERN_PARTS = re.compile(r"\*\*/|\*+|\?|\[[^\]]+\]|\{[^}]*\}|.", re.DOTALL)


class FileMapping(Section):
    match: Annotated[str, Field(min_length=1, max_length=1000)] = "*"
    columns: dict[str, str | list[str] | None] = {}  # noqa: RUF012 - pydantic copies defaults.
    source: Annotated[str, Field(min_length=1)] | None = None
    policy_version: Annotated[int, Field(ge=0, lt=2**31)] | None = None

    end_of_file: Literal["continues", "truncated", "terminated"] = "continues"
    alignment: Literal["same_row", "next_row"] = "same_row"
    done: Literal["terminated", "truncated"] | None = None  # Unset reads as terminated, and may warn.
    time_limit: PositiveInt | None = None
    autoreset: Literal["next_step", "none"] | None = None  # Unset reads as none, and may warn.

    separator: Annotated[str, Field(pattern=r"^[\t !#-/:-@\[-`{-~]$")] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    date_order: Literal["day_first", "month_first"] | None = None
    sheet: str | None = None

    @field_validator("match")
    @classmethod
    def _valid_pattern(cls, pattern: str) -> str:
        _compile(pattern)
        return pattern

    @field_validator("columns", mode="before")
    @classmethod
    def _known_roles(cls, columns: Any) -> Any:
        if not isinstance(columns, dict):
            return columns or {}
        flat = dict(_dotted(columns))
        for key, names in flat.items():
            role, _, part = key.partition(".")
            if role not in ROLES or (part and role not in SPACE_ROLES):
                raise ValueError(
                    f"slowloop has no column {key!r}; its own names go on the left. {suggestion(role, ROLES)}"
                )
            if isinstance(names, list) and (not names or (len(names) > 1 and role not in VECTOR_ROLES)):
                raise ValueError(f"{key} takes the name of one column")
        return flat

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except (LookupError, ValueError):
            raise ValueError(f"{encoding!r} is not a text encoding. Try utf-8, cp1252 or shift_jis") from None
        return encoding

    def path_values(self, key: str) -> dict[str, str] | None:
        """What the pattern's placeholders stand for in a path below inbox/, or None if the path does not match."""
        pattern = _compile(self.match)
        found = pattern.fullmatch(key.rpartition("/")[2]) if "/" not in self.match else None
        found = found or pattern.fullmatch(key)
        return None if found is None else found.groupdict()


def mapping_for(mappings: Iterable[FileMapping], key: str) -> FileMapping | None:
    return next((mapping for mapping in mappings if mapping.path_values(key) is not None), None)


def _dotted(columns: dict[Any, Any], prefix: str = "") -> Iterable[tuple[str, Any]]:
    for key, value in columns.items():
        if isinstance(value, dict):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _compile(pattern: str) -> re.Pattern[str]:
    parts = _PATTERN_PARTS.findall(pattern.replace("\\", "/").removeprefix("./").removeprefix("inbox/"))
    try:
        return re.compile("".join(map(_translate, parts)), re.IGNORECASE | re.DOTALL)
    except re.error:
        raise ValueError(f"{pattern!r} repeats a placeholder or has a faulty [range]. Mend the pattern") from None


def _translate(part: str) -> str:
    if part == "**/":
        return "(?:.*/)?"
    if part[0] == "*":
        return ".*"
    if part == "?":
        return "."
    if len(part) == 1:
        return re.escape(part)
    inner = part[1:-1]
    if part[0] == "[":
        return ("[^" if inner[0] == "!" else "[") + re.escape(inner.removeprefix("!")).replace("\\-", "-") + "]"
    if inner not in _PLACEHOLDERS:
        raise ValueError(f"{part} is not a placeholder. {suggestion(inner, _PLACEHOLDERS)}")
    return f"(?P<{inner}>{_PLACEHOLDERS[inner]})"
