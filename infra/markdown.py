"""Users' text in the Markdown that Prefect and MLflow render."""

import re

_MOST_CHARACTERS = 600


def literal(text: str) -> str:
    """A code span, in which nothing is a link, an image or HTML."""
    line = "".join(character if character.isprintable() else " " for character in text[:_MOST_CHARACTERS])
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line}{'...' if len(text) > _MOST_CHARACTERS else ''} {fence}"


def section(title: str, lines: list[str], most: int = 20) -> list[str]:
    """A heading over a list of literal lines, or nothing if there are none."""
    more = [f"- and {len(lines) - most:,} more"] if len(lines) > most else []
    return ["", f"### {title}", *(f"- {literal(line)}" for line in lines[:most]), *more] if lines else []
