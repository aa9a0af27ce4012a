"""From fresh steps to a published policy."""

from typing import Literal

from prefect.runtime import flow_run

from slowloop.infra import environment, tracking
from slowloop.infra.prefect_session import is_temporary
from slowloop.pipeline.gate import Probe, gate
from slowloop.pipeline.publishing import publish
from slowloop.pipeline.readiness import Readiness, readiness
from slowloop.pipeline.releases import review
from slowloop.pipeline.versions import Candidate, commit_candidate
from slowloop.tasks.run import Run
from slowloop.tasks.stage import stage


class Attempt:
    """A handle on a stored policy that the ledger does not name yet."""

    def __init__(self, candidate: Candidate, probe: Probe) -> None:
        self.candidate, self.probe, self.held_back = candidate, probe, ""


@stage("review returns")
def review_returns(run: Run, force: bool, after: object) -> Readiness:
    """The canary test and the rollback guard. Then, is an update due?"""
    run.outcome.release = review(run.workspace) or run.outcome.release
    publish(run.workspace)  # A rollback must not wait for an update.
    run.outcome.readiness = readiness(run.workspace, force=force)
    return run.outcome.readiness


@stage("update")
def update_policy(run: Run, ready: Readiness) -> Attempt:
    from slowloop.pipeline.updating import make_candidate

    return Attempt(*make_candidate(run.workspace))


@stage("gate")
def gate_policy(run: Run, attempt: Attempt) -> Attempt:
    attempt.held_back = gate(run.workspace, attempt.candidate, attempt.probe)
    return attempt


@stage("commit and publish")
def publish_policy(run: Run, attempt: Attempt, force: bool) -> Readiness:
    """If another run changed the footing first, nothing is committed, and an update may still be due."""
    outcome = run.outcome
    outcome.update = outcome.update or commit_candidate(
        run.workspace, attempt.candidate, held_back=attempt.held_back, run=this_flow_run()
    )
    publish(run.workspace)
    ready = readiness(run.workspace, force=force)
    outcome.readiness = outcome.readiness if outcome.update else ready
    return ready


@stage("pretrain, gate and publish")
def pretrain_policy(run: Run, method: Literal["bc", "marwil"], after: object) -> Readiness:
    from slowloop.pipeline.pretraining import pretrain

    run.outcome.update = pretrain(run.workspace, method, run=this_flow_run())
    return readiness(run.workspace)


@stage("log to MLflow")
def log_to_mlflow(run: Run, after: object) -> None:
    run.outcome.warnings += tracking.mirror_or_warn(run.workspace)


def this_flow_run() -> str:
    """Its page, or nothing on a server that is about to vanish."""
    return "" if is_temporary() else environment.without_secrets(flow_run.ui_url or flow_run.id or "")
