"""Reads files as ingest would, and sums them up. Nothing is written."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from slowloop.contract.settings import Experiment
from slowloop.contract.settings.files import FileMapping, mapping_for
from slowloop.contract.spaces import to_user
from slowloop.pipeline.audit import audit_without_policy
from slowloop.pipeline.preview.drafting import unmapped_request
from slowloop.pipeline.preview.inference import infer_spaces, unclaimed_numbers
from slowloop.pipeline.problems import FileIncompleteError, FileRefusedError, Problem
from slowloop.pipeline.readers.datasets import DatasetFile, dataset_files
from slowloop.pipeline.readers.formats import read_table
from slowloop.pipeline.readers.parsing import ParsedFile, parse_file, parse_table, refusing
from slowloop.pipeline.readers.raw import listed
from slowloop.pipeline.table.steps import ANONYMOUS, NO_VERSION, Kind, Steps

Screen = Callable[[str, ParsedFile], list[Problem]]


@dataclass
class Summary:
    """The sums cover the files that would be accepted."""

    files: int = 0
    steps: int = 0
    demonstrations: int = 0
    reward_sum: float = 0.0
    first_observation: Any = None
    spaces: dict[str, Any] = field(default_factory=dict)  # As inferred from the first file, if there is no experiment.
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    episodes: set[tuple[str, int]] = field(default_factory=set)
    terminated: set[tuple[str, int]] = field(default_factory=set)
    truncated: set[tuple[str, int]] = field(default_factory=set)

    def add(self, name: str, steps: Steps, experiment: Experiment) -> None:
        sources = [f"file {name}" if source == ANONYMOUS else f"source {source}" for source in steps.sources]
        for found, rows in (
            (self.episodes, steps.kind != Kind.REWARD),
            (self.terminated, steps.terminated),
            (self.truncated, steps.truncated),
        ):
            pairs = set(zip(steps.source[rows].tolist(), steps.episode[rows].tolist(), strict=True))
            found.update((sources[source], episode) for source, episode in pairs)
        self.truncated -= self.terminated
        self.steps += int(steps.is_step.sum())
        self.demonstrations += int((steps.is_step & (steps.policy_version == NO_VERSION)).sum())
        self.reward_sum += float(np.nansum(steps.reward))
        seen = np.flatnonzero(steps.is_step & steps.observed)
        if self.first_observation is None and len(seen):
            first_episode = seen[
                (steps.source[seen] == steps.source[seen[0]]) & (steps.episode[seen] == steps.episode[seen[0]])
            ]
            row = first_episode[steps.step[first_episode].argmin()]
            self.first_observation = _plain(to_user(experiment.observation, steps.obs[row : row + 1], single=True))


def check_files(
    location: str | os.PathLike[str],
    experiment: Experiment | None = None,
    screen: Screen | None = None,
    inbox: str = "",
) -> Summary:
    """Without an experiment, the spaces are inferred. `inbox` is the path of the experiment's, if it has one."""
    summary = Summary()
    for file in dataset_files(location):
        summary.files += 1
        try:
            with refusing(file.shown):
                data = file.read()
            if experiment is None:
                parsed, own = _parse_inferring(file, data, summary)
                warnings = parsed.warnings + audit_without_policy(parsed.steps, own.observation, parsed.warnings)
            else:
                key, own = _key_below_inbox(file, experiment, inbox), experiment
                parsed = parse_file(key, data, experiment, sibling=functools.partial(file.sibling, key))
                warnings = parsed.warnings + (screen(key, parsed) if screen else [])
        except FileRefusedError as error:
            summary.problems += [problem.describe(file.shown) for problem in error.problems]
        except FileIncompleteError as error:
            summary.problems.append(f"{file.shown} is incomplete: {error}. Ingest would wait for the rest.")
        else:
            summary.add(file.shown, parsed.steps, own)
            summary.warnings += [warning.describe(file.shown) for warning in warnings]
            if parsed.waiting:
                summary.problems.append(
                    f"{file.shown}: {parsed.waiting}. Ingest would take the lines before it, and wait."
                )
    return summary


def _parse_inferring(file: DatasetFile, data: bytes, summary: Summary) -> tuple[ParsedFile, Experiment]:
    request = unmapped_request(file)
    with refusing(file.shown):
        table = read_table(data, request)
        known, free = unclaimed_numbers(table, request)
        if free and known >= {"action", "reward"}:
            request = replace(request, mapping=FileMapping(columns={"obs": free}))
            cause = f"The file has no obs column, so its other numbers are taken as the observation: {listed(free)}."
            table.warnings.append(Problem(cause, "Give these as the observation's `names` in experiment.yaml."))
        has_rows, spaces = len(table) > 0, infer_spaces(table, request)
        experiment = Experiment.model_validate({what: _lenient(spec) for what, spec in spaces.items()})
        parsed = parse_table(table, request, experiment)
    if has_rows and parsed.steps.is_step.any():
        summary.spaces = summary.spaces or spaces
        for what, spec in spaces.items():
            if _layout(spec) != _layout(summary.spaces[what]):
                cause = (
                    f"Its {what} has shape {_layout(spec)}, and the first file's has {_layout(summary.spaces[what])}."
                )
                raise FileRefusedError(file.shown, [Problem(cause, "Keep each experiment's files apart.")])
    return parsed, experiment


def _lenient(spec: dict[str, Any]) -> dict[str, Any]:
    """Keeps every digit, and snaps no action to a bound that was only guessed."""
    if spec["type"] == "dict":
        return spec | {"spaces": {key: _lenient(inner) for key, inner in spec["spaces"].items()}}
    if spec["type"] != "box" or spec.get("dtype") == "uint8":
        return spec
    return {"type": "box", "shape": spec["shape"], "dtype": "float64"}


def _layout(spec: dict[str, Any]) -> Any:
    if spec["type"] == "dict":
        return {key: _layout(inner) for key, inner in spec["spaces"].items()}
    return spec.get("shape") or [{"discrete": 1, "multi_binary": spec.get("n")}.get(spec["type"]) or len(spec["nvec"])]


def _key_below_inbox(file: DatasetFile, experiment: Experiment, inbox: str) -> str:
    """A file that lies elsewhere is read by the first mapping that a tail of its path would match."""
    whole = f"{file.origin.url.rstrip('/')}/{file.info.key}"
    if inbox and whole.startswith(f"{inbox}/"):
        return whole.removeprefix(f"{inbox}/")
    tails = file.tails()
    for mapping in experiment.files:
        matching = [tail for tail in tails[:3][::-1] + tails[3:] if mapping_for([mapping], tail)]
        if matching:
            return matching[0] if "/" not in mapping.match else min(matching, key=len)
    return tails[:3][-1]  # Enough for a Minari episode to find its metadata.


def _plain(value: Any) -> Any:
    """As JSON holds it, with a float32's 0.01 as 0.01."""
    if isinstance(value, dict):
        return {key: _plain(inner) for key, inner in value.items()}
    array = np.asarray(value)
    return (array.astype(str).astype(float) if array.dtype == np.float32 else array).tolist()
