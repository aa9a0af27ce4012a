"""The checks on a file that need the experiment's history."""

import numpy as np

from slowloop.contract.settings import Experiment
from slowloop.contract.store import Store
from slowloop.pipeline.ledger import State
from slowloop.pipeline.problems import FileRefusedError, Problem
from slowloop.pipeline.readers import ParsedFile


def screen(store: Store, experiment: Experiment, state: State, key: str, parsed: ParsedFile) -> list[Problem]:
    """Returns warnings, or raises FileRefusedError."""
    steps, latest = parsed.steps, len(state.versions) - 1
    unknown = np.flatnonzero(steps.is_step & (steps.policy_version > latest))
    if len(unknown):
        problem = Problem(
            f"Policy version {steps.policy_version[unknown[0]]} does not exist: the newest is {latest}.",
            "Log the version of the policy that acted, and check that the file is meant for this store.",
            int(steps.line[unknown[0]]),
            "policy_version",
        )
        raise FileRefusedError(key, [problem])
    huge = np.flatnonzero(np.abs(steps.reward) > np.finfo(np.float32).max)
    if len(huge):  # The trainer would read it as infinity, and its square would overflow the ledger's sums.
        cause = f"The reward {steps.reward[huge[0]]:g} is too large for a 32-bit float."
        remedy = "If it stands for a missing reward, leave the cell blank. Otherwise scale the rewards down."
        raise FileRefusedError(key, [Problem(cause, remedy, int(steps.line[huge[0]]), "reward")])
    if experiment.ppo.time_unit is not None:
        untimed = np.flatnonzero(steps.is_step & np.isnan(steps.time))
        if len(untimed):
            problem = Problem(
                "The step has no time, and `ppo.time_unit` discounts by elapsed time.",
                "Log a `time` for every row, or remove that setting.",
                int(steps.line[untimed[0]]),
                "time",
            )
            raise FileRefusedError(key, [problem])
    return []
