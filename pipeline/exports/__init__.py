"""A policy for a machine with no Python. The same bundle always gives the same bytes."""

import importlib
from dataclasses import replace

from slowloop.contract.architecture import Architecture
from slowloop.contract.bundle import Bundle
from slowloop.contract.errors import UsageError
from slowloop.contract.space_specs import suggestion
from slowloop.pipeline.exports.flat import guards_of

__all__ = ["FORMATS", "export_files", "require_exportable"]

FORMATS = ("c", "onnx", "matlab", "json")
_WITH_IMAGES = ("onnx", "json")


def require_exportable(architecture: Architecture, format: str) -> None:
    if format not in FORMATS:
        raise UsageError(f"There is no export format {format!r}. {suggestion(format, FORMATS)}")
    if architecture.convolutions and format not in _WITH_IMAGES:
        raise UsageError(f"The {format} export cannot express image observations. Export as onnx or json.")


def export_files(bundle: Bundle, format: str) -> dict[str, bytes]:
    """Each file's content, by its name."""
    require_exportable(bundle.architecture, format)
    files: dict[str, bytes] = importlib.import_module(f"{__name__}.to_{format}").files(_with_a_say(bundle))
    return files


def _with_a_say(bundle: Bundle) -> Bundle:
    """An untrained policy from before `guards.trim` was set goes out as no trim, and with next to no dither."""
    trim = guards_of(bundle).trim
    if not trim or bundle.architecture.reference or bundle.has_learnt:
        return bundle
    units = {"action.centre": 0 * trim.by, "action.scale": 1e-3 * trim.by}
    architecture = replace(bundle.architecture, reference=trim.features)
    return replace(bundle, architecture=architecture, tensors=bundle.tensors | units)
