"""The loop: trajectory files in, a better policy out."""

from prefect import flow

from slowloop.tasks.intake import find_files, merge_files, read_files, tidy_store
from slowloop.tasks.reporting import open_run
from slowloop.tasks.run import Outcome
from slowloop.tasks.training import (
    gate_policy,
    log_to_mlflow,
    release_policy,
    review_returns,
    try_plant_model,
    update_in_model,
    update_policy,
)


@flow(name="slowloop", persist_result=False)
def run_loop(store: str, final: bool = False, force: bool = False, credentials: list[str] | None = None) -> Outcome:
    """Take in the store's new files, make an update if one is due, publish it, and log to MLflow.

    Args:
        store: A folder, or s3://bucket/prefix.
        final: No file is still being written, so last lines are taken as whole.
        force: Update on whatever is fresh, below the threshold too.
        credentials: Blocks that hold keys, such as aws-credentials/NAME or VARIABLE=secret/NAME.
    """
    with open_run(store, credentials) as run:
        inbox = find_files(run, final)
        while inbox.unread:
            inbox = merge_files(run, read_files(run, inbox))
        inbox = tidy_store(run, inbox)

        ready = review_returns(run, force, after=inbox)
        while ready.due and not run.outcome.update:  # Again only after losing a race.
            choice = try_plant_model(run, ready) if run.may_use_model else None
            attempt = update_in_model(run, choice) if choice and choice.fitted else update_policy(run, ready, choice)
            ready = release_policy(run, gate_policy(run, attempt), force)

        log_to_mlflow(run, after=ready)
    return run.outcome
