"""The table as a torch dataset, for learners other than PPO. All that knows of sampling is here."""

import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Sampler

from slowloop.contract.encoding import ActionLayout
from slowloop.contract.errors import DataError, UsageError
from slowloop.contract.spaces import Array
from slowloop.pipeline.datasets.filtering import ChosenSteps, select_steps
from slowloop.pipeline.ledger import tally
from slowloop.pipeline.table.identity import ABSENT
from slowloop.pipeline.table.parts import Table
from slowloop.pipeline.table.streaming import read_streaming, shuffle_blocks
from slowloop.pipeline.workspace import Workspace, WorkspaceLike
from slowloop.ppo_core.rollout import shuffled

Unit = Literal["transitions", "sequences", "episodes"]
Item = dict[str, Any]  # Of tensors, and of dicts of them for a dict space.


class StepDataset(Dataset[Item]):
    """The steps that have a reward and an outcome, whoever acted, as the table stands when this is made.

    An item holds obs, action, applied_action, reward, next_obs, terminated, truncated, step and policy_version in the
    user's units, and action_mask and next_action_mask if any were logged. Sequences and episodes have time first, and
    `valid`, which is false on padding. Neither reaches across a gap. `filters` is as in `load_steps`.
    """

    def __init__(
        self, store: WorkspaceLike, unit: Unit = "transitions", *, length: int | None = None, filters: Any = None
    ) -> None:
        _require_unit(unit, length)
        workspace = Workspace.open(store)
        experiment, selection = workspace.experiment, select_steps(workspace, filters)
        self.observation_space, self.action_space = experiment.observation, experiment.action
        self._unit, self._length = unit, length
        index, meaning, steps = selection.index, selection.meaning, _usable(selection)
        if not len(steps):
            raise DataError(
                f"{workspace.store.url} has no step with a reward and a next observation"
                f"{'' if filters is None else ' that passes the filters'}. `slowloop status` shows what it holds."
            )
        place, successor = meaning.place[steps], meaning.successor[steps]
        self._has_next = successor != ABSENT
        needed = index.row[np.concatenate([place, np.where(self._has_next, successor, place)])]
        rows, inverse = np.unique(needed, return_inverse=True)
        self._here, self._next = np.split(inverse, 2)
        table, wanted = Table(workspace.store, experiment), ("action", "applied_action", "action_mask")
        values, self._obs = read_streaming(table, experiment, workspace.state.parts, rows, wanted)
        applied = values.action if values.applied_action is None else values.applied_action
        self._columns = {
            "action": values.action[self._here],
            "applied_action": ActionLayout(experiment.action).clip(applied[self._here]),
            "reward": meaning.reward[steps].astype(np.float32),
            "terminated": meaning.terminated[steps],
            "truncated": meaning.truncated[steps],
            "step": index.step[place],
            "policy_version": index.policy_version[place].astype(np.int64),
        }
        if values.action_mask is not None:
            self._columns["action_mask"] = values.action_mask[self._here]
            self._columns["next_action_mask"] = values.action_mask[self._next] | ~self._has_next[:, None]
        self._first = _cut(np.append(True, successor[:-1] != place[1:]), 1 if unit == "transitions" else length)
        self._sizes = np.diff(self._first, append=len(steps))
        blocks = shuffle_blocks(experiment, rows)
        self._blocks = None if blocks is None else blocks[self._here[self._first]]

    def __len__(self) -> int:
        return len(self._first)

    def __getitem__(self, index: int | Sequence[int] | Array) -> Item:
        """One item, or for a list of numbers a batch, in which episodes are padded to the longest."""
        single = np.ndim(index) == 0
        items = np.array([operator.index(index)] if single else index, np.int64)  # type: ignore[arg-type]
        first, sizes = self._first[items], self._sizes[items]
        if self._unit == "transitions":
            columns = self._read(first)
        else:
            time = np.arange(self._length or sizes.max(initial=0))
            valid = time < sizes[:, None]
            found = self._read((first[:, None] + time)[valid])
            columns = {name: _padded(column, valid) for name, column in found.items()} | {"valid": valid}
        return {name: _tensors(column, single) for name, column in columns.items()}

    def loader(self, batch_size: int = 256, *, shuffle: bool = True, seed: int = 0, **options: Any) -> DataLoader[Item]:
        """Batches, in another order on each pass. `options`, such as num_workers, go to DataLoader.

        Unlike DataLoader's own shuffle, this one reads a table that is larger than the cache only once a pass.
        """
        if batch_size < 1:
            raise UsageError(f"batch_size is {batch_size}. Give a whole number from 1 up.")
        batches = _Batches(len(self), batch_size, self._blocks, np.random.default_rng(seed) if shuffle else None)
        options.setdefault("persistent_workers", bool(options.get("num_workers")))  # They keep their caches.
        return DataLoader(self, batch_size=None, sampler=batches, **options)

    def _read(self, steps: Array) -> dict[str, Array]:
        obs, next_obs = np.split(self._obs[np.concatenate([self._here[steps], self._next[steps]])], 2)
        next_obs[~self._has_next[steps]] = np.zeros((), next_obs.dtype)
        return {"obs": obs, "next_obs": next_obs} | {name: column[steps] for name, column in self._columns.items()}


class _Batches(Sampler[list[int]]):
    def __init__(self, count: int, size: int, blocks: Array | None, generator: np.random.Generator | None) -> None:
        self._count, self._size, self._blocks, self._generator = count, size, blocks, generator

    def __len__(self) -> int:
        return math.ceil(self._count / self._size)

    def __iter__(self) -> Iterator[list[int]]:
        order = np.arange(self._count)
        if self._generator is not None:
            order = shuffled(order, self._blocks, self._generator)
        for start in range(0, self._count, self._size):
            yield order[start : start + self._size].tolist()


def _require_unit(unit: str, length: int | None) -> None:
    if unit not in get_args(Unit):
        raise UsageError(f"There is no unit {unit!r}. Choose transitions, sequences or episodes.")
    if unit == "sequences" and not (isinstance(length, int | np.integer) and length >= 1):
        raise UsageError(f"Sequences need a number of steps, such as length=16; it is {length!r}.")
    if unit != "sequences" and length is not None:
        raise UsageError(f'Only sequences have a length. Leave it out, or ask for "sequences" in place of "{unit}".')


def _usable(selection: ChosenSteps) -> Array:
    meaning = selection.meaning
    complete = ~np.isnan(meaning.reward) & (meaning.terminated | (meaning.successor != ABSENT))
    usable = complete & ~meaning.labelled(tally.RETRACTED, tally.HIDDEN)
    return np.asarray(selection.chosen[usable[selection.chosen]])


def _cut(starts_run: Array, longest: int | None) -> Array:
    """The first step of each item."""
    if longest is None:
        return np.flatnonzero(starts_run)
    steps = np.arange(len(starts_run))
    return np.flatnonzero((steps - np.maximum.accumulate(steps * starts_run)) % longest == 0)


def _padded(column: Array, valid: Array) -> Array:
    padded = np.zeros((*valid.shape, *column.shape[1:]), column.dtype)
    padded[valid] = column
    return padded


def _tensors(column: Array, single: bool) -> Any:
    if column.dtype.names:
        return {name: _tensors(column[name].copy(), single) for name in column.dtype.names}
    return torch.from_numpy(column)[0] if single else torch.from_numpy(column)
