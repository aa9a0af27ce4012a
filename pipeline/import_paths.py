"""Names that are imported on first use, and the paths under which modules were released before they moved."""

import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_PREFIX = "slowloop.pipeline."
_MOVED = {
    "accounting": "table.accounting",
    "dataset": "datasets.step_dataset",
    "external": "importing.external",
    "filtering": "datasets.filtering",
    "gate": "releases.gate",
    "identity": "table.identity",
    "loading": "datasets.loading",
    "meaning": "table.states",
    "pickles": "readers.pickles",
    "playing": "simulation.evaluation",
    "publishing": "releases.publishing",
    "readers.checking": "preview.checking",
    "readers.drafting": "preview.drafting",
    "readers.inference": "preview.inference",
    "readiness": "learning.readiness",
    "rehearsal": "simulation.rehearsal",
    "reshaping": "learning.reshaping",
    "retraction": "corrections.retraction",
    "retrying": "corrections.retrying",
    "screening": "intake.screening",
    "selection": "corrections.row_query",
    "steps": "table.steps",
    "torch_modules": "importing.torch_modules",
    "updating": "learning.updating",
    "versions": "releases.candidates",
    "window": "learning.window",
}


class MovedModules:
    """For `sys.meta_path`. An old path gives the very module that the new one does."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        is_moved = name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in _MOVED
        return ModuleSpec(name, self) if is_moved else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_PREFIX + _MOVED[module.__name__.removeprefix(_PREFIX)])


def on_first_use(package: str, **homes: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, so that an idle run loads neither pandas nor torch."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    return find
