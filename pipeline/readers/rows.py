"""One validated row for each row of a file. What rows mean to each other is left to `episodes`."""

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from slowloop.contract.encoding import ActionLayout
from slowloop.contract.settings import Experiment
from slowloop.contract.spaces import Array, Box, Dict, MultiBinary, Space, item_dtype, leaf_values, leaves, zeros
from slowloop.pipeline.problems import Problem
from slowloop.pipeline.readers import cells, extras, limits, times
from slowloop.pipeline.readers.cells import Column
from slowloop.pipeline.readers.names import is_from_collector
from slowloop.pipeline.readers.objects import spread_objects
from slowloop.pipeline.readers.raw import IN_MAPPING, RawTable, Request, listed, refusal, refuse_rows, shown
from slowloop.pipeline.readers.roles import ColumnFinder
from slowloop.pipeline.readers.vectors import Gaps, first_shape, read_leaf, snap_to_bounds
from slowloop.pipeline.steps import ANONYMOUS, NO_VERSION, Kind, Steps, episode_number

COLLECTOR_FORMAT = 1
MAX_STEP = 2**36 - 3  # So that an episode and a step pack into one int64.
_FLAG_DEFAULTS = {"terminated": False, "truncated": False, "interrupted": False, "train": True, "explore": True}


@dataclass(frozen=True)
class Values:
    """A batch of a space, with zeros where the file has no usable value."""

    batch: Array
    gaps: list[Gaps]
    blank: Array
    usable: Array

    def require(self, rows: Array, lines: Array, what: str, remedy: str) -> None:
        if not (rows & ~self.usable).any():
            return
        for gaps in self.gaps:
            for wrong, fault in ((gaps.not_finite, "holds NaN, null or infinity"), (gaps.blank, "is blank")):
                refuse_rows(rows & wrong, lines, f"The {what} {fault}.", remedy, gaps.name)
        refuse_rows(rows & ~self.usable, lines, f"The row has no {what}.", remedy)


@dataclass(frozen=True)
class Rows:
    steps: Steps  # In the file's order. Sources are as given, and episodes and steps are 0 where not given.
    spelled: dict[str, str]  # For each role that the file or its mapping gives, the column's name.
    next_obs: Values | None
    done: Array | None
    episode_start: Array | None
    env_index: Array | None
    warnings: list[Problem]


def read_rows(table: RawTable, request: Request, experiment: Experiment) -> Rows:
    return _RowReader(table, request, experiment).read()


class _RowReader:
    def __init__(self, table: RawTable, request: Request, experiment: Experiment) -> None:
        spread_objects(table, request)
        self.table, self.mapping, self.experiment = table, request.mapping, experiment
        self.from_path = request.mapping.path_values(request.key) or {}
        self.from_collector = is_from_collector(request.key)
        self.finder = ColumnFinder(table.columns, request.mapping.columns)
        self.spelled: dict[str, str] = {}
        self.warnings: list[Problem] = []
        self.extras: dict[str, pa.Array] = {}

    def read(self) -> Rows:
        table, experiment = self.table, self.experiment
        self._check_format()
        limits.check_decoded_size(len(table) * item_dtype(experiment.observation).itemsize)
        obs = self._values("obs", experiment.observation, "observation")
        action = self._values("action", experiment.action, "action")
        next_obs = self._values("next_obs", experiment.observation, "next observation")
        columns: dict[str, Any] = {"line": table.lines, "obs": obs.batch, "action": action.batch}
        for role, default in _FLAG_DEFAULTS.items():
            columns[role] = self._flags(role, default)
        done, episode_start = self._flags("done", False), self._flags("episode_start", False)
        sources = self._identity(columns)
        self._scalars(columns)
        self._require_columns()
        columns |= self._action_details(action)
        self._classify(columns, obs, action, done)
        env_index = cells.labels(column)[1] if (column := self._column("env_index")) else None
        for name, data in table.columns.items():
            if name not in self.finder.taken or name == self.spelled.get("env_index"):
                self.extras.setdefault(
                    name.encode(errors="replace").decode(), extras.storable(data, guess_numbers=table.untyped)
                )
        steps = Steps.build(
            len(table), experiment.observation, experiment.action, sources, **columns, extras=self.extras
        )
        optional = {"next_obs": next_obs, "done": done, "episode_start": episode_start}
        given: dict[str, Any] = {role: value if role in self.spelled else None for role, value in optional.items()}
        return Rows(steps, self.spelled, **given, env_index=env_index, warnings=self.warnings)

    def _column(self, role: str) -> Column | None:
        for name in self.finder.find(role):
            self.spelled[role] = name
            return cells.column_of(self.table, name)
        return None

    def _flags(self, role: str, default: bool) -> Array:
        column = self._column(role)
        return cells.flags(column, default) if column else np.full(len(self.table), default)

    def _values(self, role: str, space: Space, what: str) -> Values:
        found = {path: self.finder.find(role, path, leaf.names) for path, leaf in leaves(space)}
        count = len(self.table)
        batch, gaps, blank, usable = zeros(space, count), [], np.ones(count, bool), np.ones(count, bool)
        whole = self.finder.find_whole(role) if isinstance(space, Dict) and not any(found.values()) else []
        if whole and self.table.columns[whole[0]].null_count < count:
            keys = listed(".".join(path) for path in found)
            raise refusal(
                f"The {what} is a dict, and this column holds none.", f"Write an object with: {keys}.", column=whole[0]
            )
        if not any(found.values()):
            return Values(batch, [], blank, ~usable)
        for path, leaf in leaves(space):
            if not found[path]:
                cause = f"The file lacks this part of the {what}. Its columns are: {listed(self.finder.names)}."
                raise refusal(cause, f"Add it, or name it {IN_MAPPING}.", column=".".join((role, *path)))
            self.spelled.setdefault(role, found[path][0])
            gaps += read_leaf(self.table, found[path], leaf, leaf_values(batch, path), ".".join((what, *path)))
            if role == "action" and isinstance(leaf, Box):
                snap_to_bounds(
                    leaf_values(batch, path), leaf, from_text=self.table.from_text and not self.from_collector
                )
        for column in gaps:
            blank &= column.blank
            usable &= ~(column.blank | column.not_finite)
        return Values(batch, gaps, blank, usable)

    def _check_format(self) -> None:
        if self.from_collector and "format" in self.table.columns:
            self.finder.taken.add("format")
            column = cells.column_of(self.table, "format")
            fault = f"is a newer format than this slowloop reads, which is format {COLLECTOR_FORMAT}"
            column.refuse(cells.numbers(column)[0] > COLLECTOR_FORMAT, fault, "Upgrade slowloop, then retry the file.")

    def _require_columns(self) -> None:
        missing = [role for role in ("obs", "action", "reward") if role not in self.spelled]
        late_rewards = missing == ["obs", "action"] and self.spelled.keys() >= {"source", "episode", "step"}
        if missing and not (self.from_collector or late_rewards):
            raise refusal(
                f"The file has no {' and no '.join(missing)} column. Its columns are: {listed(self.finder.names)}.",
                f"Add it, or name yours {IN_MAPPING}, as in `columns: {{{missing[0]}: my_column}}`.",
                column=missing[0],
            )

    def _identity(self, columns: dict[str, Any]) -> list[str]:
        sources = [ANONYMOUS]
        if found := self._labels("source", self.from_path.get("source") or self.mapping.source):
            codes_by_name: dict[str, int] = {}
            codes = np.array([codes_by_name.setdefault(name, len(codes_by_name)) for name in found[0]], np.int32)
            sources, columns["source"] = list(codes_by_name), codes[found[1]]
        if (episodes := self._episodes()) is not None:
            columns["episode"] = episodes
        if (column := self._column("step")) and column.data.null_count == len(column.data):
            del self.spelled["step"]
        elif column:
            columns["step"], blank = cells.whole_numbers(column, 0, MAX_STEP)
            refuse_rows(blank, column.lines, "The step is blank.", "Fill it in on every row.", column.name)
        return sources

    def _episodes(self) -> Array | None:
        column = self._column("episode")
        if column and pa.types.is_signed_integer(column.data.type) and not column.data.null_count:
            return np.asarray(column.data.to_numpy(), np.int64)
        found = self._labels("episode", self.from_path.get("episode"), column)
        if found is None:
            return None
        names, codes = found
        given = [cells.integer_in(name) for name in names]
        if None in given:
            texts = [name if number is None else None for name, number in zip(names, given, strict=True)]
            self.extras["episode_id"] = pa.array(texts, pa.string()).take(codes)
        numbers = [episode_number(name) if n is None else n for name, n in zip(names, given, strict=True)]
        return np.asarray(np.array(numbers, np.int64)[codes])

    def _labels(self, role: str, constant: str | None, column: Column | None = None) -> tuple[list[str], Array] | None:
        """From the role's column. The mapping's value fills in for blanks, or for the whole column."""
        column = column or self._column(role)
        names, codes = cells.labels(column) if column else ([""], np.zeros(len(self.table), np.int32))
        names = [name or constant or "" for name in names]
        if not any(names):
            self.spelled.pop(role, None)
            return None
        blank = np.array([not name for name in names])[codes]
        name = self.spelled.setdefault(role, role)
        refuse_rows(blank, self.table.lines, f"The {role} is blank.", "Fill it in on every row.", name)
        self.warnings += _look_alikes(names, codes, self.table.lines, name)
        return names, codes

    def _scalars(self, columns: dict[str, Any]) -> None:
        columns["reward"] = np.full(len(self.table), np.nan)
        if column := self._column("reward"):
            columns["reward"], blank = cells.numbers(column)
            remedy = "Write a finite number, or leave the reward blank until it is known."
            column.refuse(~(np.isfinite(columns["reward"]) | blank), "is not a reward (NaN or infinity)", remedy)
        constant = self.from_path.get("policy_version", self.mapping.policy_version)
        columns["policy_version"] = NO_VERSION if constant is None else int(constant)
        if column := self._column("policy_version"):
            versions, blank = cells.whole_numbers(column, NO_VERSION, 2**31 - 1)
            columns["policy_version"] = np.where(blank, columns["policy_version"], versions)
        if column := self._column("logp"):
            columns["logp"] = cells.numbers(column)[0]
            column.refuse(np.isinf(columns["logp"]), "is not a log-probability", "Write a finite number, or nothing.")
        if column := self._column("time"):
            columns["time"] = times.seconds(column, self.mapping.date_order)

    def _action_details(self, action: Values) -> dict[str, Array]:
        space, lines, details = self.experiment.action, self.table.lines, {}
        applied = self._values("applied_action", space, "applied action")
        if not applied.blank.all():
            applied.require(~applied.blank, lines, "applied action", "Write what the rig did, or nothing.")
            applied.batch[applied.blank] = action.batch[applied.blank]
            details["applied_action"] = applied.batch
        layout = ActionLayout(space)
        if (
            layout.logit_count
            and not (mask := self._values("action_mask", MultiBinary(layout.logit_count), "mask")).blank.all()
        ):
            mask.require(~mask.blank, lines, "mask", "Write one flag for each discrete value.")
            details["action_mask"] = allowed = mask.batch.astype(bool) | mask.blank[:, None]
            chosen = layout.split(action.batch)[1] + np.array([part.start for part in layout.logit_slices])
            chosen[~action.usable] = 0
            forbidden = ~np.take_along_axis(allowed, chosen, axis=1).all(axis=1) & action.usable
            cause, remedy = (
                "The mask forbids this row's action.",
                "Log the mask that the action was chosen under: 1 allows.",
            )
            refuse_rows(forbidden, lines, cause, remedy, self.spelled["action_mask"])
        if (size := self._state_size()) and not (state := self._values("state", Box((size,)), "state")).blank.all():
            state.require(~state.blank, lines, "state", "Write the policy's state before the step, or nothing.")
            state.batch[state.blank] = np.nan
            details["state"] = state.batch
        return details

    def _state_size(self) -> int:
        """Without a recurrent policy, a column called `state` is just another column."""
        network = self.experiment.network
        if self.from_collector and "state" in self.table.columns:
            return int(np.prod(first_shape(self.table, "state")))
        return {None: 0, "gru": 1, "lstm": 2}[network.recurrent] * network.recurrent_size

    def _classify(self, columns: dict[str, Any], obs: Values, action: Values, done: Array) -> None:
        lines, is_step = self.table.lines, ~action.blank
        action.require(is_step, lines, "action", "Mend the row, or remove it.")
        may_be_unseen = ~columns["train"] | (~is_step & (obs.blank | self.from_collector))
        obs.require(~may_be_unseen, lines, "observation", "Mend the row, or hide the step by setting `train` to false.")
        bare, rewarded = ~is_step & obs.blank, ~np.isnan(columns["reward"])
        ends = columns["terminated"] | columns["truncated"] | columns["interrupted"] | done
        if not self.from_collector:
            cause = "The row has no observation, action, reward or end flag."
            refuse_rows(bare & ~rewarded & ~ends, lines, cause, "Fill it in, or remove it.", self.spelled.get("obs"))
        if self.mapping.alignment == "same_row":
            cause = "The row has a reward and an end flag, but no observation and no action."
            refuse_rows(
                bare & rewarded & ends, lines, cause, "Put the flag on its step's row.", self.spelled.get("obs")
            )
        columns["kind"] = np.where(is_step, Kind.STEP, Kind.CLOSING).astype(np.int8)
        columns["kind"][bare & rewarded & ~ends] = Kind.REWARD
        columns["observed"] = obs.usable


def _look_alikes(names: list[str], codes: Array, lines: Array, column: str) -> list[Problem]:
    seen: dict[str, str] = {}
    for code, name in enumerate(names):
        other = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            cause = f"{shown(name)} and {shown(other)} look alike, and are read as different names."
            return [
                Problem(cause, "If they are the same, spell them alike.", int(lines[np.argmax(codes == code)]), column)
            ]
    return []
