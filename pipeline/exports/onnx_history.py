"""`contract.history` in ONNX, with the same state."""

import numpy as np

from slowloop.contract.bundle import Bundle
from slowloop.contract.encoding import ActionLayout
from slowloop.contract.history import History
from slowloop.pipeline.exports.onnx_graph import Graph, single


def earlier_steps(graph: Graph, bundle: Bundle, features: str) -> str:
    """Adds the input `state`."""
    architecture, centre = bundle.architecture, bundle.tensors["action.centre"]
    history, state = History(architecture, centre), graph.input("state", "float32", (architecture.state_size,))
    resting = single(np.append(centre, np.zeros(ActionLayout(architecture.action).logit_count)))
    known, count, steps = graph.columns(state, 0, 1), history.encoder.feature_count, []
    for lag in range(history.lags):
        is_known, start = graph.op("Greater", known, lag + 0.5), 1 + lag * history.step_size
        features = graph.select(is_known, graph.columns(state, start, count), features)
        steps += [features, graph.select(is_known, graph.columns(state, start + count, len(resting)), resting)]
    return graph.join(steps)


def state_after(graph: Graph, bundle: Bundle, features: str, sent: tuple[str | None, str | None], believed: str) -> str:
    history, layout = (
        History(bundle.architecture, bundle.tensors["action.centre"]),
        ActionLayout(bundle.architecture.action),
    )
    parts = [graph.op("Min", graph.op("Add", graph.columns("state", 0, 1), 1.0), float(history.lags)), features]
    parts += [sent[0]] if sent[0] else []
    for at, (start, count) in enumerate(zip(layout.choice_starts, layout.choice_counts, strict=True)):
        flags = graph.op("Equal", graph.columns(str(sent[1]), at, 1), single(start + np.arange(count)))
        parts.append(graph.cast(flags, "float32"))
    if history.lags > 1:
        parts.append(graph.columns("state", 1, (history.lags - 1) * history.step_size))
    return graph.select(believed, graph.join(parts), 0.0)
