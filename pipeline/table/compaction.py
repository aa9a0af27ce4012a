"""Joining small parts, so that many tiny files slow no later run."""

import itertools
from collections.abc import Sequence

import numpy as np

from slowloop.contract.spaces import item_dtype
from slowloop.pipeline.ledger import State
from slowloop.pipeline.ledger.records import Compact, Part
from slowloop.pipeline.workspace import Workspace

SMALL_PART_BYTES = 2**20
PARTS_PER_COMPACTION = 16
MAX_JOINED_BYTES = 64 * 2**20  # Once decoded: images can compress a thousandfold.
_INDEX_BYTES_PER_ROW = 80


def compact(workspace: Workspace) -> int:
    """Returns how many parts were replaced. Their files stay until `gc`, since another run may be reading them."""
    row_bytes = item_dtype(workspace.experiment.observation).itemsize + _INDEX_BYTES_PER_ROW
    replaced = 0
    while parts := _joinable(workspace.state.parts, MAX_JOINED_BYTES // row_bytes):
        replaced += len(parts) if _join(workspace, parts) else 0
    return replaced


def _joinable(parts: Sequence[Part], max_rows: int) -> Sequence[Part]:
    def is_small(part: Part) -> bool:
        return part.size_bytes < SMALL_PART_BYTES and part.rows * PARTS_PER_COMPACTION <= max_rows

    for small, group in itertools.groupby(parts, is_small):
        if small and len(run := list(group)) >= PARTS_PER_COMPACTION:
            return run[:PARTS_PER_COMPACTION]
    return ()


def _join(workspace: Workspace, parts: Sequence[Part]) -> bool:
    from slowloop.pipeline.table.parts import Table

    table = Table(workspace.store, workspace.experiment)
    joined = table.write(table.read(parts, np.arange(parts[0].first_row, parts[-1].first_row + parts[-1].rows)))

    def plan(state: State) -> Compact | None:
        return Compact(part=joined) if {part.key for part in parts} <= {part.key for part in state.parts} else None

    return workspace.ledger.commit(plan) is not None
