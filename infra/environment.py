"""What slowloop takes from the environment, and what it sets for the services that it uses."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

LOOPBACK = "127.0.0.1"

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


def home() -> Path:
    """Where this machine keeps MLflow's and Prefect's history."""
    return Path(os.environ.get("SLOWLOOP_HOME") or "~/.slowloop").expanduser().absolute()


def without_secrets(text: str) -> str:
    """Drops the user, the password and the query from every URL in the text."""
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", re.sub(r"://[^\s/]*@", "://", text))


def direct_to_loopback() -> dict[str, str]:
    """Variables that keep calls to this machine's own servers away from an HTTP proxy."""
    hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
    return dict.fromkeys(("no_proxy", "NO_PROXY"), hosts if hosts == "*" else f"{hosts},{LOOPBACK}".lstrip(","))


def unless_set(defaults: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in defaults.items() if value is not None and name not in os.environ}


@contextlib.contextmanager
def replaced_by(values: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextlib.contextmanager
def variables(values: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    _set(values)
    try:
        yield
    finally:
        _set(before)


def _set(values: Mapping[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
