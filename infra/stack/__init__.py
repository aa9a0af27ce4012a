"""The services on one machine, on loopback: what `slowloop up` starts."""

import os

from slowloop.infra import environment
from slowloop.infra.environment import LOOPBACK

POOL = "slowloop"
TAG = "slowloop-up"


def url_of(port: int) -> str:
    return f"http://{LOOPBACK}:{port}"


def stack_variables(prefect_port: int, mlflow_port: int) -> dict[str, str]:
    """The user's own Prefect and MLflow settings are for other servers. Prefect reads these when imported."""
    home, prefect_url = environment.home(), url_of(prefect_port)
    (home / "prefect").mkdir(parents=True, exist_ok=True)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "MLFLOW_"))}
    own_pages = f"{prefect_url},{prefect_url.replace(LOOPBACK, 'localhost')}"  # Not every web site.
    return {
        **inherited,
        **environment.NO_TELEMETRY,
        **environment.direct_to_loopback(),
        "SLOWLOOP_HOME": str(home),
        "PREFECT_HOME": str(home / "prefect"),
        "PREFECT_API_URL": f"{prefect_url}/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "prefect" / "ui"),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": own_pages,
        # In memory, a restart would forget the leases and keep their slots for ever.
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
        "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "5",
        "PREFECT_WORKER_QUERY_SECONDS": "1",
        "MLFLOW_TRACKING_URI": url_of(mlflow_port),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
