"""Observations and actions as plain lists of numbers, which is how a program with no Python holds them."""

from importlib import resources
from string import Template
from typing import Any, Literal, NamedTuple

import numpy as np

from slowloop.contract.bundle import Bundle
from slowloop.contract.guards import Guards, flat_bounds
from slowloop.contract.spaces import Array, Box, Leaf, MultiBinary, Space, leaf_values, leaves, zeros
from slowloop.contract.trim import EASING_SHARE, EASING_STEPS

EXPORT_FORMAT = 2

Kind = Literal["float32", "float64", "integer", "bit", "choice"]


class Element(NamedTuple):
    kind: Kind
    low: float
    high: float


def elements(space: Space) -> list[Element]:
    """Leaf by leaf in key order."""
    kinds = [_kind(leaf) for _, leaf in leaves(space) for _ in range(leaf.size)]
    low, high = flat_bounds(space)
    return [Element(*each) for each in zip(kinds, low.tolist(), high.tolist(), strict=True)]


def flatten(space: Space, batch: Array) -> Array:
    columns = [leaf_values(batch, path).reshape(len(batch), leaf.size) for path, leaf in leaves(space)]
    return np.concatenate(columns, axis=1, dtype=np.float64)


def unflatten(space: Space, flat: Array) -> Array:
    batch, offset = zeros(space, len(flat)), 0
    for path, leaf in leaves(space):
        leaf_values(batch, path)[...] = flat[:, offset : offset + leaf.size].reshape(len(flat), *leaf.shape)
        offset += leaf.size
    return batch


def guards_of(bundle: Bundle) -> Guards:
    return Guards.from_settings(bundle.guards, bundle.architecture.observation, bundle.architecture.action)


def constants(bundle: Bundle) -> dict[str, Array]:
    """All that changes from version to version, except the layers. NaN stands for an action that is not set."""
    tensors, guards, space = bundle.tensors, guards_of(bundle), bundle.architecture.action
    clip, unset = bundle.architecture.observation_clip, np.full(len(elements(space)), np.nan)
    return {
        "feature_mean": tensors["obs.mean"],
        "feature_std": tensors["obs.std"],
        "feature_clip": np.array([np.inf if clip is None else clip]),
        "action_centre": tensors["action.centre"],
        "action_scale": tensors["action.scale"],
        "action_std": tensors["action.scale"] * np.exp(tensors["log_std"].astype(np.float64)),
        "max_action_change": (
            np.full(guards.layout.continuous_count, np.inf) if guards.max_change is None else guards.max_change
        ),
        "initial_action": unset if guards.initial is None else flatten(space, guards.initial)[0],
        "fallback_action": unset if guards.fallback is None else flatten(space, guards.fallback)[0],
        "observation_low": guards.low,
        "observation_high": guards.high,
    } | ({"trim_by": guards.trim.by} if guards.trim else {})


def later_structure(bundle: Bundle) -> dict[str, Any]:
    """What a history, a trim and smooth dither fix in a program. Places count from 0."""
    architecture, trim = bundle.architecture, guards_of(bundle).trim
    return {
        "history": architecture.history,
        "noise_hold": architecture.noise_hold,
        "reference_features": list(architecture.reference),
        "trim_of": trim.flat.tolist() if trim else [],
    }


def format_of(bundle: Bundle) -> int:
    """The oldest that holds it, so that a program of an earlier export still loads what it can run."""
    return 1 if bundle.architecture.is_first_format and "trim" not in bundle.guards else EXPORT_FORMAT


def dense_layers(bundle: Bundle) -> dict[str, tuple[Array, Array]]:
    """The weight and bias of each layer after the convolutions, in the order of use."""
    names = {f"body_{index}": f"body.{index}.{{}}" for index in range(len(bundle.architecture.hidden))}
    if bundle.architecture.recurrent:
        names |= {"memory_input": "memory.{}_ih", "memory_state": "memory.{}_hh"}
    names["head"] = "head.{}"
    return {
        name: (bundle.tensors[key.format("weight")], bundle.tensors[key.format("bias")]) for name, key in names.items()
    }


def template(name: str, **values: object) -> bytes:
    text = (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")
    return Template(text).substitute(values, easing_share=EASING_SHARE, easing_steps=EASING_STEPS).encode()


def _kind(leaf: Leaf) -> Kind:
    if isinstance(leaf, Box):
        return "float32" if leaf.dtype == "float32" else "float64" if leaf.dtype == "float64" else "integer"
    return "bit" if isinstance(leaf, MultiBinary) else "choice"
