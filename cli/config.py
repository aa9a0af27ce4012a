"""A settings file that is named on the command line."""

from pathlib import Path
from typing import Any

from slowloop.contract import UsageError
from slowloop.contract.settings.loading import parse_yaml


def read_config(path: Path) -> dict[str, Any]:
    try:
        settings = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}. Give the path of an experiment.yaml.") from None
    if not isinstance(settings, dict):
        raise UsageError(f"{path} must hold `key: value` lines, with at least `observation` and `action`.")
    return settings
