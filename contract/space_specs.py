"""Spaces as they are written in experiment.yaml and in a bundle."""

import difflib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from slowloop.contract.errors import UsageError
from slowloop.contract.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Space, leaves

MAX_ELEMENTS = 2**24
_KEYS = {
    "box": ("shape", "low", "high", "dtype", "names"),
    "discrete": ("n", "start", "names"),
    "multi_discrete": ("nvec", "names"),
    "multi_binary": ("n", "names"),
    "dict": ("spaces",),
}
_BOX_DTYPES = ("float32", "float64", "uint8", "int8", "int16", "uint16", "int32", "int64")


def suggestion(word: object, known: Any) -> str:
    close = difflib.get_close_matches(str(word), list(known), n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."


def space_from_spec(spec: Any, where: str) -> Space:
    if not isinstance(spec, Mapping) or "type" not in spec:
        raise UsageError(f"{where}: give a space, such as {{type: box, shape: [2]}} or {{type: discrete, n: 3}}.")
    kind = str(spec["type"]).strip().lower()
    if kind not in _KEYS:
        raise UsageError(f"{where}.type: {kind!r} is not a kind of space. {suggestion(kind, _KEYS)}")
    for key in spec.keys() - {"type", *_KEYS[kind]}:
        raise UsageError(f"{where}.{key}: a {kind} space has no such key. {suggestion(key, _KEYS[kind])}")
    if kind == "dict":
        inner = spec.get("spaces")
        if not isinstance(inner, Mapping) or not inner:
            raise UsageError(f"{where}.spaces: give a space for each key, as in {{a: {{type: discrete, n: 2}}}}.")
        return Dict(tuple((str(key), space_from_spec(inner[key], f"{where}.{key}")) for key in sorted(inner, key=str)))
    names = tuple(str(name) for name in _as_list(spec.get("names") or []))
    space: Box | Discrete | MultiDiscrete | MultiBinary
    if kind == "box":
        space = _box(spec, names, where)
    elif kind == "discrete":
        start = _whole(spec.get("start", 0), f"{where}.start", least=-MAX_ELEMENTS)
        space = Discrete(_whole(spec.get("n"), f"{where}.n"), start, names)
    elif kind == "multi_discrete":
        space = MultiDiscrete(tuple(_whole(n, f"{where}.nvec") for n in _as_list(spec.get("nvec") or None)), names)
    else:
        space = MultiBinary(_whole(spec.get("n"), f"{where}.n"), names)
    if names and (len(names) != space.size or len(set(names)) != len(names)):
        raise UsageError(f"{where}.names: give {space.size} different names, one for each element.")
    return space


def action_space_from_spec(spec: Any, where: str) -> Space:
    space = space_from_spec(spec, where)
    for _, leaf in leaves(space):
        if isinstance(leaf, Box) and not leaf.dtype.startswith("float"):
            raise UsageError(f"{where}: a box action is continuous. For whole numbers use discrete or multi_discrete.")
        if isinstance(leaf, Box) and np.equal(*leaf.bounds()).any():
            raise UsageError(f"{where}: low equals high, which leaves nothing to choose. Drop that element.")
    return space


def space_to_spec(space: Space) -> dict[str, Any]:
    """Plain JSON: an infinite bound is left out, or is null inside a list."""
    if isinstance(space, Dict):
        return {"type": "dict", "spaces": {key: space_to_spec(inner) for key, inner in space.spaces}}
    spec: dict[str, Any]
    if isinstance(space, Box):
        spec = {"type": "box", "shape": list(space.shape)}
        for key, side in (("low", space.low), ("high", space.high)):
            finite = [bound if math.isfinite(bound) else None for bound in side]
            if finite != [None]:
                spec[key] = finite[0] if len(finite) == 1 else finite
        if space.dtype != "float32":
            spec["dtype"] = space.dtype
    elif isinstance(space, Discrete):
        spec = {"type": "discrete", "n": space.n} | ({"start": space.start} if space.start else {})
    elif isinstance(space, MultiDiscrete):
        spec = {"type": "multi_discrete", "nvec": list(space.nvec)}
    else:
        spec = {"type": "multi_binary", "n": space.n}
    return spec | ({"names": list(space.names)} if space.names else {})


def require_unchanged_spaces(settings: Mapping[str, Any], made_for: Mapping[str, Any], where: str) -> None:
    """Names may change: no stored value depends on them."""
    for what in ("observation", "action"):
        now = space_to_spec(space_from_spec(settings.get(what), f"{where}: {what}"))
        if _without_names(now) != _without_names(made_for[what]):
            raise UsageError(
                f"{where}: the {what} space has changed, and the table and the policies "
                f"were made for {made_for[what]}. Put that back. For a new sensor or a wider range, make a "
                "new store that takes over the steps and the policy: `slowloop init NEW --config FILE --carry OLD`."
            )


def _without_names(spec: Mapping[str, Any]) -> dict[str, Any]:
    if spec["type"] == "dict":
        return {key: _without_names(inner) for key, inner in spec["spaces"].items()}
    return {key: value for key, value in spec.items() if key != "names"}


def _box(spec: Mapping[str, Any], names: tuple[str, ...], where: str) -> Box:
    shape = tuple(_whole(n, f"{where}.shape") for n in _as_list(spec.get("shape", len(names) or None)))
    size = math.prod(shape)
    if size > MAX_ELEMENTS:
        raise UsageError(f"{where}.shape: {size:,} elements is past the limit of {MAX_ELEMENTS:,}.")
    dtype = str(spec.get("dtype", "float32"))
    if dtype not in _BOX_DTYPES:
        raise UsageError(f"{where}.dtype: {dtype!r} is not supported. {suggestion(dtype, _BOX_DTYPES)}")
    low = _bound(spec.get("low"), -math.inf, size, f"{where}.low")
    high = _bound(spec.get("high"), math.inf, size, f"{where}.high")
    if (np.array(low) > np.array(high)).any():
        raise UsageError(f"{where}: low is above high. Swap them.")
    return Box(shape, low, high, dtype, names)


def _bound(value: Any, absent: float, size: int, where: str) -> tuple[float, ...]:
    try:
        flat = [absent if item is None else float(item) for item in np.array(value, object).ravel()]
    except (TypeError, ValueError):
        raise UsageError(f"{where}: {value!r} is not a number or a list of numbers. Use a decimal point.") from None
    if len(flat) not in (1, size) or any(math.isnan(item) for item in flat):
        raise UsageError(f"{where}: give one number, or {size}, one for each element.")
    # Some environments write float32's largest number for "no bound".
    flat = [math.copysign(math.inf, item) if abs(item) > 1e38 else item for item in flat]
    return (flat[0],) if len(set(flat)) == 1 else tuple(flat)


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _whole(value: Any, where: str, least: int = 1) -> int:
    try:
        if not isinstance(value, bool) and float(value).is_integer() and least <= float(value) <= MAX_ELEMENTS:
            return int(float(value))
    except (TypeError, ValueError):
        pass
    raise UsageError(f"{where}: give a whole number from {least:,} to {MAX_ELEMENTS:,}, not {value!r}.")
