"""C99 source, and a weights file that a running program can load."""

import math
import string
import struct
import textwrap
import zlib

import numpy as np

from slowloop.contract.bundle import Bundle
from slowloop.contract.encoding import ActionLayout, ObservationEncoder
from slowloop.contract.spaces import Array, Space
from slowloop.pipeline.exports.csv_header import csv_header
from slowloop.pipeline.exports.flat import (
    EXPORT_FORMAT,
    constants,
    dense_layers,
    elements,
    format_of,
    later_structure,
    template,
)
from slowloop.pipeline.exports.vectors import STEPS, action_tolerance, known_answers

_TESTED = ("obs", "mask", "action", "probe_action", "probe_logp")
_PLAIN = string.ascii_letters + string.digits + "_.,"


def files(bundle: Bundle) -> dict[str, bytes]:
    answers = known_answers(bundle)
    numbers = constants(bundle) | {f"test_{name}": answers[name].ravel() for name in _TESTED}
    numbers["test_tolerance"] = np.array([action_tolerance(bundle)])
    numbers = {name: values if len(values) else np.zeros(1) for name, values in numbers.items()}  # C has no [0].
    weights = np.concatenate([part.ravel() for layer in dense_layers(bundle).values() for part in layer])
    shape = _shape(bundle, numbers, len(weights))
    later = _later_shape(bundle)
    shape_id = zlib.crc32(repr(sorted((shape | later if format_of(bundle) > 1 else shape).items())).encode())
    content = b"SLOW" + struct.pack("<III", format_of(bundle), shape_id, bundle.version)
    content += np.concatenate([*numbers.values()]).astype("<f8").tobytes() + weights.astype("<f4").tobytes()
    content += struct.pack("<I", zlib.crc32(content))
    values = shape | later | {"format": EXPORT_FORMAT, "shape_id": f"0x{shape_id:08x}u", "file_size": len(content)}
    values["csv_timed_header"] = _string(csv_header(bundle.architecture, "time"))
    built_in = {
        "version": bundle.version,
        "numbers": "\n".join(f"        .{name} = {{\n{_list(each, 12)}\n        }}," for name, each in numbers.items()),
        "weights": _list(weights.astype(np.float32), 8),
    }
    return {
        **{name: template(name, **values) for name in ("slowloop.h", "slowloop.c", "slowloop_csv.c", "selftest.c")},
        "slowloop_weights.c": template("slowloop_weights.c", **built_in),
        "slowloop_weights.bin": content,
    }


def _shape(bundle: Bundle, numbers: dict[str, Array], weight_count: int) -> dict[str, object]:
    """What is compiled in. A weights file fits a program only if all of this agrees."""
    architecture, layout = bundle.architecture, ActionLayout(bundle.architecture.action)
    widths = [len(bundle.tensors["obs.mean"]), *architecture.hidden]
    return {
        "obs_size": len(elements(architecture.observation)),
        "action_size": len(elements(architecture.action)),
        "continuous_size": layout.continuous_count,
        "mask_size": layout.logit_count,
        "state_size": architecture.state_size,
        "weight_count": weight_count,
        "test_steps": STEPS,
        "fields": "\n".join(f"    double {name}[{len(values)}];" for name, values in numbers.items()),
        "obs_elements": _elements(architecture.observation),
        "action_elements": _elements(architecture.action),
        "layer_count": len(architecture.hidden),
        "widths": ", ".join(map(str, widths)),
        "max_width": max(*widths, architecture.state_size, layout.continuous_count + layout.logit_count),
        "relu": int(architecture.activation == "relu"),
        "lstm": int(architecture.recurrent == "lstm"),
        "memory_size": architecture.recurrent_size if architecture.recurrent else 0,
        "csv_header": _string(csv_header(architecture)),
    }


def _later_shape(bundle: Bundle) -> dict[str, object]:
    shape = later_structure(bundle)
    for name in ("reference_features", "trim_of"):
        shape[f"has_{name}"], shape[name] = int(bool(shape[name])), ", ".join(map(str, shape[name]))
    return shape | {"feature_count": ObservationEncoder(bundle.architecture.observation).feature_count}


def _elements(space: Space) -> str:
    return "\n".join(f"    {{{kind.upper()}, {_number(low)}, {_number(high)}}}," for kind, low, high in elements(space))


def _list(values: Array, indent: int) -> str:
    texts = [f"{value!s}f" for value in values] if values.dtype == np.float32 else [*map(_number, values.tolist())]
    lines = (", ".join(texts[start : start + 6]) + "," for start in range(0, len(texts), 6))
    return textwrap.indent("\n".join(lines), " " * indent)


def _number(value: float) -> str:
    return repr(value) if math.isfinite(value) else "NAN" if math.isnan(value) else "-" * (value < 0) + "INFINITY"


def _string(text: str) -> str:
    """As an array of characters: a user's key cannot break out of it, and C99 limits a string literal's length."""
    plain = (f"'{chr(byte)}'" if chr(byte) in _PLAIN else f"'\\{byte:o}'" for byte in text.encode())
    return textwrap.fill(", ".join([*plain, "0"]), 120, initial_indent="    ", subsequent_indent="    ")
