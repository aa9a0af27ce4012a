"""`guards.trim` in ONNX.

`trim_state` is the old controller's last outputs, whether those are known, the steps of easing that are left, and 1 +
the version that chose the last action. Zeros start an episode.
"""

import numpy as np

from slowloop.contract.guards import Guards
from slowloop.contract.spaces import Array
from slowloop.contract.trim import EASING_SHARE, EASING_STEPS
from slowloop.pipeline.exports.onnx_graph import Graph, single
from slowloop.pipeline.exports.onnx_network import value_name


def trim_state_size(guards: Guards) -> int:
    return guards.layout.continuous_count + 3


def trimmed(graph: Graph, guards: Guards, version: int, wanted: str, accepted: str) -> str:
    """Easing, then the limit on change, then the trim: each outranks the one before. Bounds are left to the caller."""
    op, trim, count = graph.op, guards.trim, guards.layout.continuous_count
    assert trim is not None

    def near(value: str, centre: str, reach: Array) -> str:
        return graph.clip(value, op("Sub", centre, single(reach)), op("Add", centre, single(reach)))

    leaves = (
        op("Flatten", graph.cast(op("Unsqueeze", value_name("obs", e.path), [1]), "float32")) for e in trim.elements
    )
    reference = graph.join([graph.columns(leaf, e.at, 1) for leaf, e in zip(leaves, trim.elements, strict=True)])
    largest = np.finfo(np.float32).max
    low, high = (single(side[trim.flat].clip(-largest, largest)) for side in (guards.low, guards.high))
    found = graph.all_of(op("And", op("GreaterOrEqual", reference, low), op("LessOrEqual", reference, high)))
    previous = graph.input("previous_action", "float32", (count,))
    state = graph.input("trim_state", "float32", (trim_state_size(guards),))
    was_found, easing, acted = (graph.columns(state, count + at, 1) for at in range(3))

    before = graph.select(op("IsNaN", previous), reference, previous)
    moved = graph.select(op("Greater", was_found, 0.5), op("Sub", reference, graph.columns(state, 0, count)), 0.0)
    easing = graph.select(op("Equal", acted, version + 1.0), easing, float(EASING_STEPS))
    wanted = graph.select(
        op("Greater", easing, 0.5), near(wanted, op("Add", before, moved), EASING_SHARE * trim.by), wanted
    )
    if guards.max_change is not None:
        initial = reference if guards.initial is None else single(guards.layout.split(guards.initial)[0])
        wanted = near(wanted, graph.select(op("IsNaN", previous), initial, previous), guards.max_change)
    held = previous if guards.fallback is None else single(guards.layout.split(guards.fallback)[0])
    kept = [
        graph.select(found, reference, 0.0),
        graph.cast(found, "float32"),
        op("Max", op("Sub", easing, 1.0), 0.0),
        op("Mul", graph.cast(accepted, "float32"), version + 1.0),
    ]
    graph.output("next_trim_state", graph.join(kept), "float32", (trim_state_size(guards),))
    return graph.select(accepted, near(wanted, reference, trim.by), graph.select(found, reference, held))
