"""How to read files that do not use slowloop's own column names."""

from typing import Literal

from slowloop.contract.settings.base import Section


class FileMapping(Section):
    match: str = "*"
    columns: dict[str, str | list[str]] = {}  # noqa: RUF012 - pydantic copies defaults.
    end_of_file: Literal["continues", "truncated", "terminated"] = "continues"
    alignment: Literal["same_row", "next_row"] = "same_row"
