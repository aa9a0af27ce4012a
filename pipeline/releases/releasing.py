"""The one way to release a version, whatever made it: check, store, gate, commit and publish."""

import logging
from collections.abc import Callable
from dataclasses import replace

from slowloop.contract.errors import DataError
from slowloop.contract.settings import Experiment
from slowloop.pipeline.ledger import State
from slowloop.pipeline.ledger.records import Update
from slowloop.pipeline.releases.candidates import Candidate, Probe, Proposal, commit_candidate, store_proposal
from slowloop.pipeline.releases.gate import reason_to_hold_back, require_workable
from slowloop.pipeline.releases.publishing import publish
from slowloop.pipeline.workspace import Workspace
from slowloop.ppo_core.exploration import exploring_as_set

Propose = Callable[[State], Proposal]  # Learns from the table as that ledger state has it.

logger = logging.getLogger(__name__)


def release(workspace: Workspace, propose: Propose, *, run: str = "") -> Update:
    """The result has no version if the gate held it back. `run` names a flow run."""
    while (update := try_release(workspace, propose, run=run)) is None:
        logger.info("Another run changed the store meanwhile, so this one starts again.")
    return update


def try_release(workspace: Workspace, propose: Propose, *, run: str = "") -> Update | None:
    """None if another run changed what it rests on first. A flow calls these steps one by one."""
    candidate, probe = prepare(workspace, propose)
    return conclude(workspace, candidate, reason_to_hold_back(workspace, candidate, probe), run=run)


def prepare(workspace: Workspace, propose: Propose) -> tuple[Candidate, Probe]:
    require_workable(workspace.experiment)  # Before the work, which may be long.
    proposal = propose(basis := workspace.state)
    require_workable(workspace.experiment, proposal.architecture)
    proposal = as_released(workspace.experiment, proposal)
    return store_proposal(workspace.store, workspace.experiment, basis, proposal), proposal.probe


def as_released(experiment: Experiment, proposal: Proposal) -> Proposal:
    """What was learnt here explores as the settings say. A policy from elsewhere is left as it came."""
    if proposal.origin not in ("ppo", "pretrain"):
        return proposal
    architecture, tensors = exploring_as_set(experiment, proposal.architecture, proposal.tensors)
    return replace(proposal, architecture=architecture, tensors=tensors)


def conclude(workspace: Workspace, candidate: Candidate, held_back: str, *, run: str = "") -> Update | None:
    if held_back and candidate.version.origin in ("import", "external"):  # It was not this store's attempt.
        raise DataError(f"The policy was not published: {held_back}.")
    update = commit_candidate(workspace, candidate, held_back=held_back, run=run)
    publish(workspace)
    return update or (workspace.state.held_back if held_back else None)  # The same attempt may be on record.
