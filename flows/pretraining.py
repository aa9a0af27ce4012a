"""A head start: a policy learnt from the logs."""

from typing import Literal

from prefect import flow

from slowloop.tasks.intake import find_files, merge_files, read_files
from slowloop.tasks.reporting import open_run
from slowloop.tasks.run import Outcome
from slowloop.tasks.training import log_to_mlflow, pretrain_policy


@flow(name="slowloop-pretrain", persist_result=False)
def run_pretraining(
    store: str, method: Literal["bc", "marwil", "model"] = "bc", credentials: list[str] | None = None
) -> Outcome:
    """Take in the store's new files, publish a policy learnt from the logs, and log to MLflow.

    Args:
        store: A folder, or s3://bucket/prefix.
        method: bc copies every step alike; marwil favours the steps that turned out well; model improves on
            the logs inside a model of the plant, and fails with the reasons if it cannot.
        credentials: Blocks that hold keys, such as aws-credentials/NAME or VARIABLE=secret/NAME.
    """
    with open_run(store, credentials) as run:
        inbox = find_files(run, False)
        while inbox.unread:
            inbox = merge_files(run, read_files(run, inbox))
        ready = pretrain_policy(run, method, after=inbox)
        log_to_mlflow(run, after=ready)
    return run.outcome
