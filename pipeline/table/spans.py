"""The episodes and steps that some rows span, by which most of a long table is passed over."""

import numpy as np

from slowloop.contract.spaces import Array
from slowloop.pipeline.ledger.records import Part
from slowloop.pipeline.table.steps import Steps

Spans = dict[str, tuple[int, int]]  # For each source, a lowest and a highest number.

LOWEST, HIGHEST = EVERY_NUMBER = (-(2**63), 2**63 - 1)


def episode_spans(steps: Steps) -> Spans:
    return _spans(steps, steps.episode)


def step_spans(steps: Steps) -> Spans:
    return _spans(steps, steps.step)


def overlaps(part: Part, spans: Spans, steps: Spans | None = None) -> bool:
    """Whether it may hold a row of these episodes and steps. A source that `steps` leaves out has all of its steps."""
    return any(
        meet(spans[name], part.episodes[name])
        and meet((steps or {}).get(name, EVERY_NUMBER), part.steps.get(name, EVERY_NUMBER))
        for name in spans.keys() & part.episodes.keys()
    )


def meet(first: tuple[int, int], second: tuple[int, int]) -> bool:
    return first[0] <= second[1] and second[0] <= first[1]


def within(index: Steps, episodes: Spans, steps: Spans) -> Steps:
    inside = np.ones(len(index), bool)
    for numbers, spans, otherwise in ((index.episode, episodes, (1, 0)), (index.step, steps, EVERY_NUMBER)):
        low, high = np.array([spans.get(name, otherwise) for name in index.sources], np.int64).reshape(-1, 2).T
        inside &= (numbers >= low[index.source]) & (numbers <= high[index.source])
    return index if inside.all() else index.take(inside)


def _spans(steps: Steps, numbers: Array) -> Spans:
    if len(steps.sources) == 1 and len(steps):
        return {steps.sources[0]: (int(numbers.min()), int(numbers.max()))}
    lowest, highest = np.full(len(steps.sources), HIGHEST), np.full(len(steps.sources), LOWEST)
    np.minimum.at(lowest, steps.source, numbers)
    np.maximum.at(highest, steps.source, numbers)
    spans = zip(steps.sources, lowest.tolist(), highest.tolist(), strict=True)
    return {source: (low, high) for source, low, high in spans if low <= high}
