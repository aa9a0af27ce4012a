"""Telling Prefect what a run did."""

from slowloop.tasks.run import Outcome, Run


def report(run: Run) -> Outcome:
    run.outcome.current_version = run.workspace.state.standing.current
    return run.outcome
