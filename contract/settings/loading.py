"""From the bytes of experiment.yaml to checked settings, and back."""

import copy
from collections.abc import Iterable
from typing import Any

import yaml
from pydantic import ValidationError

from slowloop.contract import keys
from slowloop.contract.errors import StoreError, UsageError
from slowloop.contract.settings.experiment import Experiment
from slowloop.contract.store import Store


def parse_yaml(data: bytes | str, where: str) -> Any:
    try:
        return yaml.safe_load(data)
    except yaml.YAMLError as error:
        raise UsageError(f"{where} is not valid YAML: {error}") from None


def dump_yaml(settings: dict[str, Any]) -> bytes:
    return yaml.safe_dump(settings, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120).encode()


def with_overrides(settings: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    """Apply `dotted.key=value` pairs. A value is read as YAML."""
    result = copy.deepcopy(settings)
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals:
            raise UsageError(f"--set {override}: write it as key=value, such as ppo.gamma=0.9.")
        *parents, last = key.strip().split(".")
        section = result
        for parent in parents:
            if section.get(parent) is None:
                section[parent] = {}
            section = section[parent]
            if not isinstance(section, dict):
                raise UsageError(f"--set {override}: {parent} is a single setting, with no keys under it.")
        section[last] = parse_yaml(value, f"--set {key}")
    return result


def validate_settings(settings: Any, where: str) -> Experiment:
    if not isinstance(settings, dict):
        raise UsageError(f"{where} must hold `key: value` lines, with at least `observation` and `action`.")
    try:
        return Experiment.model_validate(settings)
    except ValidationError as error:
        raise UsageError("\n".join(f"{where}: {_explain(fault)}" for fault in error.errors())) from None


def load_experiment(store: Store) -> Experiment:
    data = store.read_if_present(keys.SETTINGS)
    if data is None:
        raise StoreError(f"{store.url} has no {keys.SETTINGS}. Check the path, or create it with `slowloop init`.")
    where = f"{store.url}/{keys.SETTINGS}"
    return validate_settings(parse_yaml(data, where), where)


def _explain(fault: Any) -> str:
    cause = fault.get("ctx", {}).get("error")
    if isinstance(cause, UsageError):  # Names its own place.
        return str(cause)
    place = ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"{place} is missing. Add it."
    text = str(cause) if cause else f"{fault['msg']}, not {fault['input']!r:.60}"
    return (f"{place}: {text}" if place else text) + ("" if text.endswith((".", "?")) else ".")
