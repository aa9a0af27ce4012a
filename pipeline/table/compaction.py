"""Joining small parts, so that many tiny files slow no later run."""

import itertools
from collections.abc import Sequence

import numpy as np

from slowloop.pipeline.ledger import State
from slowloop.pipeline.ledger.records import Compact, Part
from slowloop.pipeline.table.parts import Table
from slowloop.pipeline.workspace import Workspace

SMALL_PART_BYTES = 2**20
PARTS_PER_COMPACTION = 16
MAX_JOINED_BYTES = 64 * 2**20  # Once decoded: images can compress a thousandfold.


def compact(workspace: Workspace) -> int:
    """Returns how many parts were replaced. Their files stay until `gc`, since another run may be reading them."""
    table, replaced = Table(workspace.store, workspace.experiment), 0
    row_bytes = sum(column.itemsize * int(np.prod(column.shape[1:])) for column in table.empty().arrays().values())
    while parts := _joinable(workspace.state.parts, MAX_JOINED_BYTES // row_bytes):
        rows = np.arange(parts[0].first_row, parts[-1].first_row + parts[-1].rows)
        change = Compact(part=table.write(table.read(parts, rows)))

        def plan(state: State, parts: Sequence[Part] = parts, change: Compact = change) -> Compact | None:
            return change if {part.key for part in parts} <= {part.key for part in state.parts} else None

        if workspace.ledger.commit(plan):
            replaced += len(parts)
    return replaced


def _joinable(parts: Sequence[Part], max_rows: int) -> Sequence[Part]:
    def is_small(part: Part) -> bool:
        return part.size_bytes < SMALL_PART_BYTES and part.rows * PARTS_PER_COMPACTION <= max_rows

    for small, group in itertools.groupby(parts, is_small):
        if small and len(run := list(group)) >= PARTS_PER_COMPACTION:
            return run[:PARTS_PER_COMPACTION]
    return ()
