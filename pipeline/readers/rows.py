"""One validated row for each row of a file. What rows mean to each other is left to `episodes`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slowloop.contract.encoding import ActionLayout
from slowloop.contract.settings import Experiment
from slowloop.contract.spaces import Array, Box, MultiBinary, item_dtype
from slowloop.pipeline.problems import Problem
from slowloop.pipeline.readers import cells, extras, limits, times
from slowloop.pipeline.readers.columns import Columns, Values
from slowloop.pipeline.readers.identities import read_identities
from slowloop.pipeline.readers.raw import IN_MAPPING, RawTable, Request, listed, refusal, refuse_rows
from slowloop.pipeline.readers.vectors import first_shape
from slowloop.pipeline.table.steps import NO_VERSION, Kind, Steps

COLLECTOR_FORMAT = 1
_FLAG_DEFAULTS = {"terminated": False, "truncated": False, "interrupted": False, "train": True, "explore": True}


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


class _RowReader(Columns):
    def __init__(self, table: RawTable, request: Request, experiment: Experiment) -> None:
        super().__init__(table, request)
        self.experiment = experiment

    def read(self) -> Rows:
        table, experiment = self.table, self.experiment
        self._check_format()
        limits.check_decoded_size(len(table) * item_dtype(experiment.observation).itemsize)
        obs = self.values("obs", experiment.observation, "observation")
        action = self.values("action", experiment.action, "action")
        next_obs = self.values("next_obs", experiment.observation, "next observation")
        columns: dict[str, Any] = {"line": table.lines, "obs": obs.batch, "action": action.batch}
        for role, default in _FLAG_DEFAULTS.items():
            columns[role] = self.flags(role, default)
        done, episode_start = self.flags("done", False), self.flags("episode_start", False)
        identities = read_identities(self)
        columns |= identities.numbers
        self._scalars(columns)
        self._require_columns()
        columns |= self._action_details(action)
        self._classify(columns, obs, action, done)
        others = {name: extras.storable(table.columns[name], guess_numbers=table.untyped) for name in self.unclaimed()}
        columns["extras"] = {
            name.encode(errors="replace").decode(): data for name, data in others.items()
        } | identities.extras
        env_index = cells.labels(column)[1] if (column := self.column("env_index")) else None
        steps = Steps.build(len(table), experiment.observation, experiment.action, identities.sources, **columns)
        optional = {"next_obs": next_obs, "done": done, "episode_start": episode_start}
        given: dict[str, Any] = {role: value if role in self.spelled else None for role, value in optional.items()}
        return Rows(steps, self.spelled, **given, env_index=env_index, warnings=identities.warnings)

    def _check_format(self) -> None:
        if self.from_collector and "format" in self.table.columns:
            self.finder.taken.add("format")
            column = cells.column_of(self.table, "format")
            fault = f"is a newer format than this slowloop reads, which is format {COLLECTOR_FORMAT}"
            column.refuse(cells.numbers(column)[0] > COLLECTOR_FORMAT, fault, "Upgrade slowloop, then retry the file.")

    def _require_columns(self) -> None:
        missing = [role for role in ("obs", "action", "reward") if role not in self.spelled]
        late_rewards = missing == ["obs", "action"] and self.spelled.keys() >= {"source", "episode", "step"}
        # Any other column may be an observation under a name of its own, and its steps would be lost.
        if missing and not self.from_collector and not (late_rewards and not self.unclaimed()):
            raise refusal(
                f"The file has no column for {listed(missing)}. Its columns are: {listed(self.finder.names)}.",
                f"Add it, or name yours {IN_MAPPING}, as in `columns: {{{missing[0]}: my_column}}`.",
                column=missing[0],
            )

    def _scalars(self, columns: dict[str, Any]) -> None:
        columns["reward"] = np.full(len(self.table), np.nan)
        if column := self.column("reward"):
            columns["reward"], blank = cells.numbers(column)
            remedy = "Write a finite number, or leave the reward blank until it is known."
            column.refuse(~(np.isfinite(columns["reward"]) | blank), "is not a reward (NaN or infinity)", remedy)
        constant = self.from_path.get("policy_version", self.mapping.policy_version)
        columns["policy_version"] = NO_VERSION if constant is None else int(constant)
        if column := self.column("policy_version"):
            versions, blank = cells.whole_numbers(column, NO_VERSION, 2**31 - 1)
            columns["policy_version"] = np.where(blank, columns["policy_version"], versions)
        if column := self.column("logp"):
            columns["logp"] = cells.numbers(column)[0]
            column.refuse(np.isinf(columns["logp"]), "is not a log-probability", "Write a finite number, or nothing.")
        if column := self.column("time"):
            columns["time"] = times.seconds(column, self.mapping.date_order)

    def _action_details(self, action: Values) -> dict[str, Array]:
        space, lines, details = self.experiment.action, self.table.lines, {}
        applied = self.values("applied_action", space, "applied action")
        if not applied.blank.all():
            applied.require(~applied.blank, lines, "applied action", "Write what the rig did, or nothing.")
            applied.batch[applied.blank] = action.batch[applied.blank]
            details["applied_action"] = applied.batch
        if (mask := self._mask(action)) is not None:
            details["action_mask"] = mask
        if (size := self._state_size()) and not (state := self.values("state", Box((size,)), "state")).blank.all():
            state.require(~state.blank, lines, "state", "Write the policy's state before the step, or nothing.")
            state.batch[state.blank] = np.nan
            details["state"] = state.batch
        return details

    def _mask(self, action: Values) -> Array | None:
        layout, lines = ActionLayout(self.experiment.action), self.table.lines
        mask = self.values("action_mask", MultiBinary(layout.logit_count), "mask") if layout.logit_count else None
        if mask is None or mask.blank.all():
            return None
        mask.require(~mask.blank, lines, "mask", "Write one flag for each discrete value.")
        allowed = np.asarray(mask.batch.astype(bool) | mask.blank[:, None])
        chosen = layout.split(action.batch)[1] + np.array([part.start for part in layout.logit_slices])
        chosen[~action.usable] = 0
        forbidden = ~np.take_along_axis(allowed, chosen, axis=1).all(axis=1) & action.usable
        remedy = "Log the mask that the action was chosen under: 1 allows."
        refuse_rows(forbidden, lines, "The mask forbids this row's action.", remedy, self.spelled["action_mask"])
        return allowed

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
