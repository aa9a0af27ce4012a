"""Before a deployment is trusted: can this worker do its runs?"""

from typing import Any

from prefect import flow
from prefect.states import Completed

from slowloop.tasks.preflight import check_mlflow, check_package, check_store
from slowloop.tasks.reporting import open_run


@flow(name="slowloop-preflight", persist_result=False)
def run_preflight(store: str, credentials: list[str] | None = None, deployer_sqlite: str = "") -> Any:
    """Check the package, the store and MLflow from the worker.

    Args:
        store: A folder, or s3://bucket/prefix.
        credentials: Blocks that hold keys, such as aws-credentials/NAME or VARIABLE=secret/NAME.
        deployer_sqlite: The one embedded MLflow database that nobody will be surprised to find in use.
    """
    with open_run(store, credentials, summarise=False) as run:
        found = [check_package(), check_store(run), check_mlflow(run, deployer_sqlite)]
    return Completed(message="\n".join(found))
