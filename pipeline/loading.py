"""The table as a pandas DataFrame."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from slowloop.contract.errors import UsageError
from slowloop.contract.space_specs import suggestion
from slowloop.contract.spaces import Array, Dict, Space, to_user
from slowloop.pipeline.identity import ABSENT
from slowloop.pipeline.ledger.tally import LABELS
from slowloop.pipeline.meaning import Meaning, interpret
from slowloop.pipeline.steps import Steps
from slowloop.pipeline.table.parts import Table
from slowloop.pipeline.workspace import Workspace, WorkspaceLike

_FIRST_COLUMNS = ("source", "episode", "step", "obs", "action", "reward", "terminated", "truncated", "policy_version")


def load_steps(store: WorkspaceLike, columns: Sequence[str] | None = None, filters: Any = None) -> pd.DataFrame:
    """One row for each accepted step, episode after episode, with late rewards and `next_obs` filled in.

    `status` says whether the step is trained, fresh, pending or excluded, and why. `filters` is as in
    pandas.read_parquet, such as [("policy_version", ">=", 3)], on any of source, episode, step, reward, terminated,
    truncated, policy_version, train, explore, time and status. Only the rows and columns asked for are read.
    """
    workspace = Workspace.open(store)
    experiment, state = workspace.experiment, workspace.state
    table = Table(workspace.store, experiment)
    index = table.index(state.parts)
    meaning = interpret(index, state.marks)
    light = _light_columns(index, meaning)
    if filters is not None:
        light = _filtered(light, filters)
    chosen = light["place"].to_numpy()
    frame = light.drop_columns("place").to_pandas(types_mapper={pa.int32(): pd.Int32Dtype()}.get)

    values = table.read(state.parts, index.row[meaning.place[chosen]], columns)
    spaces = {"obs": experiment.observation, "action": experiment.action, "applied_action": experiment.action}
    for name in ("obs", "action", "applied_action", "action_mask", "state", "logp", "line"):
        if getattr(values, name) is not None and (columns is None or name in columns):
            frame[name] = _cells(spaces.get(name), getattr(values, name))
    if columns is None or "next_obs" in columns:
        successor = meaning.successor[chosen]
        known = np.flatnonzero(successor != ABSENT)
        following = np.full(len(chosen), None, object)
        following[known] = _cells(spaces["obs"], table.read(state.parts, index.row[successor[known]], ["obs"]).obs)
        frame["next_obs"] = following
    for name, column in values.extras.items():
        frame[name] = (column.dictionary_decode() if pa.types.is_dictionary(column.type) else column).to_pandas()

    if columns is None:
        return frame[list(dict.fromkeys([*_FIRST_COLUMNS, *frame.columns]))]
    for name in columns:
        if name not in frame and len(frame):
            known_names = dict.fromkeys([*_FIRST_COLUMNS, *frame.columns, "next_obs"])
            raise UsageError(f"These steps have no column {name!r}. {suggestion(name, known_names)}")
    return frame.reindex(columns=list(columns))


def _light_columns(index: Steps, meaning: Meaning) -> pa.Table:
    steps = index.take(meaning.place)
    return pa.table(
        {
            "source": pa.array(steps.sources, pa.string()).take(steps.source),
            "episode": steps.episode,
            "step": steps.step,
            "reward": pa.array(meaning.reward, from_pandas=True),
            "terminated": meaning.terminated,
            "truncated": meaning.truncated,
            "policy_version": pa.array(steps.policy_version, mask=steps.policy_version < 0),
            "train": steps.train,
            "explore": steps.explore,
            "time": pa.array(steps.time, from_pandas=True),
            "status": pa.array(LABELS).take(meaning.label),
            "place": np.arange(len(steps)),
        }
    )


def _filtered(light: pa.Table, filters: Any) -> pa.Table:
    try:
        return light.filter(pq.filters_to_expression(filters))
    except (pa.ArrowException, ValueError, TypeError) as error:
        raise UsageError(
            f"The filters {filters!r} cannot be applied: {str(error).splitlines()[0]}. Write them as "
            f"[('policy_version', '>=', 3)], on any of {', '.join(light.column_names[:-1])}."
        ) from None


def _cells(space: Space | None, batch: Array) -> Array:
    """A number, an array or a dict for each row."""
    if batch.ndim == 1 and not isinstance(space, Dict):
        return batch
    cells = np.empty(len(batch), object)
    for row in range(len(batch)):
        cells[row] = to_user(space, batch[row : row + 1], single=True) if isinstance(space, Dict) else batch[row]
    return cells
