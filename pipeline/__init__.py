"""The stages as plain functions: readers, checks, ledger, table, window, update, release, export."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from slowloop.pipeline.dataset import StepDataset as StepDataset
    from slowloop.pipeline.external import publish_policy as publish_policy
    from slowloop.pipeline.loading import load_steps as load_steps

# Imported on first use, so that an idle run loads neither pandas nor torch.
_HOMES = {"StepDataset": "dataset", "load_steps": "loading", "publish_policy": "external"}

__all__ = ["StepDataset", "load_steps", "publish_policy"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
