"""From a model's file to the next version."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from slowloop.contract.bundle import sha256
from slowloop.contract.errors import DataError, UsageError
from slowloop.contract.spaces import Array, Box, leaf_values, leaves, zeros
from slowloop.pipeline.creation import require_workable
from slowloop.pipeline.importing.archives import MAX_MEMBER_BYTES
from slowloop.pipeline.importing.sb3 import Model, read_model
from slowloop.pipeline.importing.statistics import Statistics, read_statistics
from slowloop.pipeline.ledger.records import Update
from slowloop.pipeline.releases.candidates import Candidate, commit_candidate, store_version
from slowloop.pipeline.releases.gate import Probe, gate
from slowloop.pipeline.releases.publishing import publish
from slowloop.pipeline.workspace import Workspace, WorkspaceLike

NO_STATISTICS = "none"
_PROBE_ROWS = 32


def import_policy(
    store: WorkspaceLike,
    model: str | os.PathLike[str],
    *,
    obs_stats: str | os.PathLike[str] | None = None,
    rescale_action: bool = False,
) -> Update:
    """Release a Stable-Baselines3 PPO model as an update would be. One that cannot be reproduced raises DataError."""
    workspace = Workspace.open(store)
    experiment, statistics = workspace.experiment, None
    require_workable(experiment)
    if obs_stats == NO_STATISTICS:
        statistics = Statistics.none(experiment.observation)
    elif obs_stats is not None:
        with _reading(Path(obs_stats), "a VecNormalize pickle, JSON or .npz") as data:
            statistics = read_statistics(data, experiment.observation)
    path = Path(model)
    if not path.is_file() and Path(f"{path}.zip").is_file():  # As Stable-Baselines3's own `load` does.
        path = Path(f"{path}.zip")
    with _reading(path, "a Stable-Baselines3 model") as data:
        found = read_model(data, experiment, statistics, rescale_action=rescale_action)
    note = f"Imported from {path.name} (sha256 {sha256(data)[:12]})."
    return _release(workspace, found, statistics.reward_scale if statistics else 1.0, note)


def _release(workspace: Workspace, model: Model, reward_scale: float, note: str) -> Update:
    import torch

    from slowloop.ppo_core.learner import Learner

    learner = Learner(model.architecture, model.actor, model.critic or model.actor, torch.device("cpu"))
    learner.value_scale = reward_scale
    observations = _some_observations(model)
    probe = Probe(observations, learner.head_outputs(observations))
    while True:
        basis = workspace.state
        version = store_version(
            workspace.store,
            workspace.experiment,
            basis,
            model.architecture,
            model.actor,
            origin="import",
            learner_state=learner.state_tensors() if model.critic else None,
        )
        candidate = Candidate(basis, version, note=note)
        if fault := gate(workspace, candidate, probe):
            raise DataError(f"The model was not imported: {fault}.")
        if update := commit_candidate(workspace, candidate):
            publish(workspace)
            return update


def _some_observations(model: Model) -> Array:
    space, generator = model.architecture.observation, np.random.default_rng(0)
    batch = zeros(space, _PROBE_ROWS)
    for path, leaf in leaves(space):
        values = leaf_values(batch, path)
        if isinstance(leaf, Box):
            values[...] = generator.uniform(0, 3, values.shape)
        else:
            values[...] = generator.integers(leaf.counts, size=(_PROBE_ROWS, leaf.size)).reshape(values.shape)
    return batch


@contextmanager
def _reading(path: Path, what: str) -> Iterator[bytes]:
    """Names the file in a refusal. A damaged archive makes the libraries raise what they like."""
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > MAX_MEMBER_BYTES:
                raise DataError(f"{path} is past the limit of {MAX_MEMBER_BYTES // 2**30} GiB. Check the path.")
            data = file.read(MAX_MEMBER_BYTES)
    except OSError as error:
        raise UsageError(f"{path} cannot be read ({error.strerror}). Give the path of {what}.") from None
    try:
        yield data
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
    except Exception as error:
        detail = f"{type(error).__name__}: {str(error)[:200]!r}"
        raise DataError(f"{path} is damaged, or is not {what} ({detail}). Check the path, or save it again.") from error
