"""The old controller beside the policy, in figures that a control engineer already knows."""

from typing import NamedTuple

import numpy as np

from slowloop.contract.spaces import Array
from slowloop.pipeline.report.record import Record


class Row(NamedTuple):
    name: str
    old: float | None
    policy: float | None
    form: str = ".3g"


def side_by_side(record: Record, *, has_limits: bool) -> list[Row]:
    trace = record.trace
    is_old = trace.version < 0
    # A move across a gap, or from one controller's output to the other's, is neither's travel.
    follows = ~trace.starts & np.append(False, is_old[1:] == is_old[:-1])[: len(trace)]

    def row(name: str, values: Array, form: str = ".3g") -> Row:
        sides = (values[side & ~np.isnan(values)] for side in (is_old, ~is_old))
        old, policy = (float(each.mean()) if len(each) else None for each in sides)
        return Row(name, old, policy, form)

    rows = [Row("Steps", int(is_old.sum()), int((~is_old).sum()), ",.0f"), row("Reward for a step", trace.reward)]
    for name, (_, setpoint) in record.setpoints.items():
        rows.append(row(f"Mean error of {name}", np.abs(record.measured[name] - setpoint)))
    for name, values in record.actions.items():
        moves = np.abs(np.diff(values, prepend=np.nan))
        rows.append(row(f"Travel of {name} in a step", np.where(follows, moves, np.nan)))
    return rows + [row("Time outside the limits", trace.outside.astype(float), ".2%")] * has_limits


def advice_rows(record: Record) -> list[tuple[str, int, float, float]]:
    """For each action: the steps with advice, and its mean and largest distance from what was really sent."""
    gaps = {name: np.abs(record.advice[name] - values) for name, values in record.actions.items()}
    known = {name: gap[~np.isnan(gap)] for name, gap in gaps.items()}
    return [(name, len(gap), float(gap.mean()), float(gap.max())) for name, gap in known.items() if len(gap)]
