"""A settings file that is named on the command line."""

from pathlib import Path
from typing import Any

from slowloop.contract import UsageError
from slowloop.contract.yaml_text import parse_settings


def read_config(path: Path) -> dict[str, Any]:
    try:
        return parse_settings(path.read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Give the path of an experiment.yaml.") from None
