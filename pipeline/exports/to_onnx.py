"""One ONNX file: preprocessing, network, sampling, guards and test vectors."""

import json
import math
from typing import Any

import numpy as np

from slowloop.contract.bundle import Bundle
from slowloop.contract.guards import Guards, flat_bounds
from slowloop.contract.history import believable_bounds
from slowloop.contract.space_specs import space_to_spec
from slowloop.contract.spaces import Array, Box, Space, leaf_values, leaves
from slowloop.pipeline.exports.flat import constants, format_of, guards_of, template, unflatten
from slowloop.pipeline.exports.onnx_graph import Graph, single
from slowloop.pipeline.exports.onnx_history import state_after
from slowloop.pipeline.exports.onnx_network import head_outputs, value_name
from slowloop.pipeline.exports.onnx_trim import trim_state_size, trimmed
from slowloop.pipeline.exports.to_json import plain
from slowloop.pipeline.exports.vectors import action_tolerance, known_answers

_OVERFLOWING = 1e30  # An output this large may not survive its scaling in float32.
_Action = tuple[str | None, str | None]  # The continuous elements, and the choices' values; both float32.


def files(bundle: Bundle) -> dict[str, bytes]:
    graph, guards, architecture = Graph(), guards_of(bundle), bundle.architecture
    outputs, next_state, features = head_outputs(graph, bundle)
    chosen, distribution = _choose(graph, bundle, guards, outputs, features)
    sent = chosen if guards.trim else (_limit_change(graph, guards, chosen[0]), chosen[1])
    if guards.fallback is not None or guards.trim:
        finite = graph.all_of(graph.op("Less", graph.op("Abs", outputs), _OVERFLOWING))
        readable, accepted = (
            graph.op("And", _is_within(graph, architecture.observation, bounds), finite)
            for bounds in (None, (guards.low, guards.high))
        )
        if guards.trim:
            safe = graph.clip(trimmed(graph, guards, bundle.version, str(chosen[0]), accepted), *_bounds(guards))
            chosen, sent = (graph.select(readable, str(chosen[0]), safe), None), (safe, None)
        else:
            chosen, sent = _or_fallback(graph, guards, readable, chosen), _or_fallback(graph, guards, accepted, sent)
        next_state = next_state and graph.select(readable, next_state, "state")
    if architecture.history > 1:
        believed = _is_within(graph, architecture.observation, believable_bounds(architecture.observation))
        next_state = state_after(graph, bundle, features, sent, believed)
    _add_action(graph, "action", architecture.action, sent)
    if next_state:
        graph.output("next_state", next_state, "float32", (architecture.state_size,))
    for name, (value, width) in distribution.items():
        graph.output(name, value, "float32", (width,))
    if guards.fallback is not None or guards.max_change is not None or guards.trim:
        _add_action(graph, "chosen_action", architecture.action, chosen)
    metadata = {
        "format": str(format_of(bundle)),
        "experiment": json.dumps(bundle.experiment),
        "policy_version": str(bundle.version),
        "observation": json.dumps(space_to_spec(architecture.observation)),
        "action": json.dumps(space_to_spec(architecture.action)),
        "action_std": json.dumps(constants(bundle)["action_std"].tolist()),
        "noise_hold": str(architecture.noise_hold),
        "test_vectors": json.dumps(_vectors(bundle, guards, graph.input_dtypes)),
    }
    model = graph.model(bundle.version, metadata)
    return {"policy.onnx": model.SerializeToString(deterministic=True), "selftest.py": template("selftest_onnx.py.in")}


def _choose(
    graph: Graph, bundle: Bundle, guards: Guards, outputs: str, features: str
) -> tuple[_Action, dict[str, tuple[str, int]]]:
    """The caller supplies the randomness, as standard normal draws. With none, the action is the most likely one."""
    op, layout = graph.op, guards.layout
    count, width = layout.continuous_count, layout.logit_count
    numbers = {name: single(values) for name, values in constants(bundle).items()}
    noise = graph.input("noise", "float32", (count + width,), default=np.zeros(count + width))
    continuous, choices, distribution = None, None, {}
    if count:
        mean = op("Add", op("Mul", graph.columns(outputs, 0, count), numbers["action_scale"]), numbers["action_centre"])
        if reference := bundle.architecture.reference:
            mean = op("Add", mean, op("Gather", features, list(reference), axis=1))
        draw = op("Add", mean, op("Mul", graph.columns(noise, 0, count), numbers["action_std"]))
        continuous, distribution["mean"] = graph.clip(draw, *_bounds(guards)), (mean, count)
    if width:
        logits = graph.columns(outputs, count, width)
        uniform = op("Add", op("Mul", op("Erf", op("Div", graph.columns(noise, count, width), 2**0.5)), 0.5), 0.5)
        # Gumbel noise, shifted to be 0 for a draw of 0, so that it costs small logits no digits.
        gumbel = op("Neg", op("Log", op("Div", op("Log", graph.clip(uniform, 1e-7, 1 - 1e-7)), math.log(0.5))))
        mask = graph.input("mask", "bool", (width,), default=np.ones(width))
        scores = graph.select(mask, op("Add", logits, gumbel), -math.inf)
        best = [op("ArgMax", graph.columns(scores, s.start, s.stop - s.start), axis=1) for s in layout.logit_slices]
        choices = graph.cast(op("Add", graph.join(best), layout.choice_starts), "float32")
        distribution["logits"] = (logits, width)
    return (continuous, choices), distribution


def _limit_change(graph: Graph, guards: Guards, wanted: str | None) -> str | None:
    if guards.max_change is None or wanted is None:
        return wanted
    previous = graph.input("previous_action", "float32", (guards.layout.continuous_count,))
    if guards.initial is not None:
        initial = single(guards.layout.split(guards.initial)[0])
        previous = graph.select(graph.op("IsNaN", previous), initial, previous)
    last = graph.clip(graph.select(graph.op("IsNaN", previous), wanted, previous), *_bounds(guards))
    most = single(guards.max_change)
    return graph.clip(wanted, graph.op("Sub", last, most), graph.op("Add", last, most))


def _is_within(graph: Graph, space: Space, bounds: tuple[Array, Array] | None) -> str:
    """For each observation. With no bounds, whether the network can read it."""
    flags, offset = [], 0
    for path, leaf in leaves(space):
        dtype = "float64" if leaf.dtype == "float64" else "float32"
        value = graph.cast(graph.op("Reshape", value_name("obs", path), [-1, leaf.size]), dtype)
        own, largest = slice(offset, offset + leaf.size), float(np.finfo(dtype).max)
        possible = (np.array([-largest]), np.array([largest])) if isinstance(leaf, Box) else flat_bounds(leaf)
        sides = possible if bounds is None else (bounds[0][own], bounds[1][own])
        low, high = (side.clip(-largest, largest).astype(dtype) for side in sides)
        flags.append(graph.op("And", graph.op("GreaterOrEqual", value, low), graph.op("LessOrEqual", value, high)))
        offset = own.stop
    return graph.all_of(graph.join(flags))


def _or_fallback(graph: Graph, guards: Guards, keep: str, action: _Action) -> _Action:
    assert guards.fallback is not None
    continuous, choices = guards.layout.split(guards.fallback)
    return (
        action[0] and graph.select(keep, action[0], single(continuous)),
        action[1] and graph.select(keep, action[1], single(choices + guards.layout.choice_starts)),
    )


def _add_action(graph: Graph, column: str, space: Space, action: _Action) -> None:
    offsets = [0, 0]
    for path, leaf in leaves(space):
        side = 0 if isinstance(leaf, Box) else 1
        value = graph.cast(graph.columns(str(action[side]), offsets[side], leaf.size), leaf.dtype)
        if isinstance(leaf, Box) and leaf.dtype == "float64":  # Onto the exact bounds, which float32 may overstep.
            value = graph.clip(value, *leaf.bounds())
        graph.output(value_name(column, path), graph.op("Reshape", value, [-1, *leaf.shape]), leaf.dtype, leaf.shape)
        offsets[side] += leaf.size


def _bounds(guards: Guards) -> tuple[Array, Array]:
    """In float32, rounded outward, so that a float64 action can still land exactly on its bound."""
    low, high = single(guards.layout.low), single(guards.layout.high)
    return (
        np.where(low > guards.layout.low, np.nextafter(low, np.float32(-np.inf)), low),
        np.where(high < guards.layout.high, np.nextafter(high, np.float32(np.inf)), high),
    )


def _vectors(bundle: Bundle, guards: Guards, dtypes: dict[str, str]) -> dict[str, Any]:
    """Each step's inputs and outputs by name. The state is given once: after that it is the last `next_state`."""
    answers, architecture = known_answers(bundle), bundle.architecture
    observations = unflatten(architecture.observation, answers["obs"])
    actions = unflatten(architecture.action, answers["action"])
    previous = np.vstack([np.full(guards.layout.continuous_count, np.nan), guards.layout.split(actions)[0]])
    inputs = {value_name("obs", path): leaf_values(observations, path) for path, _ in leaves(architecture.observation)}
    inputs |= {"mask": answers["mask"], "previous_action": previous, "state": np.zeros((1, architecture.state_size))}
    inputs["trim_state"] = np.zeros((1, trim_state_size(guards)))
    outputs = {value_name("action", path): leaf_values(actions, path) for path, _ in leaves(architecture.action)}
    outputs |= {name: answers[name] for name in ("mean", "logits")}
    steps = []
    for step in range(len(actions)):
        given, expected = ({name: rows[step : step + 1] for name, rows in side.items()} for side in (inputs, outputs))
        steps.append(
            {
                "inputs": {name: plain(row) for name, row in given.items() if name in dtypes and row.size},
                "outputs": {name: plain(row) for name, row in expected.items() if row.size and np.isfinite(row).all()},
            }
        )
    return {"dtypes": dtypes, "tolerance": action_tolerance(bundle), "steps": steps}
