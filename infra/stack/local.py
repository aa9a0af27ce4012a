"""A Prefect server, a worker and an MLflow server, with their history under SLOWLOOP_HOME."""

import contextlib
import logging
import os
import secrets
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from typing import NoReturn

import filelock

from slowloop.contract.errors import UsageError
from slowloop.infra import environment
from slowloop.infra.environment import LOOPBACK
from slowloop.infra.prefect_session import prefect_session
from slowloop.infra.stack.service import Service, answers, require_free_ports
from slowloop.infra.tracking.server import TrackingServer

POOL = "slowloop"
TAG = "slowloop-up"

logger = logging.getLogger(__name__)


class LocalStack:
    def __init__(self, prefect_port: int, mlflow_port: int, relay_port: int) -> None:
        self._ports = {"--prefect-port": prefect_port, "--mlflow-port": mlflow_port, "--relay-port": relay_port}
        self.prefect_url, self.mlflow_url = f"http://{LOOPBACK}:{prefect_port}", f"http://{LOOPBACK}:{mlflow_port}"
        self.home = environment.home()
        (self.home / "prefect").mkdir(parents=True, exist_ok=True)
        self.token_file = self.home / "relay-token"
        # Prefect's default would start two more interpreters for each run, to fetch code that is here already.
        self.job_variables = {"command": shlex.join([sys.executable, "-m", "prefect.engine"])}
        self._database = TrackingServer.embedded()
        self._worker_name = f"up-{secrets.token_hex(3)}"
        variables = self.variables()
        listen = ["--host", LOOPBACK, "--port"]
        tracking = ["--backend-store-uri", self._database.uri, "--workers", "1", "--no-serve-artifacts"]
        tracking += ["--default-artifact-root", str(self._database.artifact_folder)]
        working = ["--pool", POOL, "--type", "process", "--name", self._worker_name, "--prefetch-seconds", "1"]
        self._prefect, self._mlflow, self._worker = (
            Service(name, module, variables, self.home)
            for name, module in {
                "Prefect server": ["prefect", "server", "start", *listen, str(prefect_port)],
                "MLflow server": ["mlflow", "server", *listen, str(mlflow_port), *tracking],
                "worker": ["prefect", "worker", "start", *working],
            }.items()
        )

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Inside this, all are healthy. The caller has taken `variables` as its own environment."""
        with contextlib.ExitStack() as stack:
            require_free_ports(self._ports)
            try:
                stack.enter_context(filelock.FileLock(self.home / "up.lock", timeout=0))
            except filelock.Timeout:
                raise UsageError(
                    f"Another `slowloop up` is using {self.home}. Give that one all the stores, add this store to it "
                    "with `slowloop deploy`, or set SLOWLOOP_HOME to another folder."
                ) from None
            stack.callback(self._stop)
            logger.info("Starting Prefect and MLflow...")
            self._prefect.start()
            with self._database.session():  # Creates the database, safely beside a `slowloop run`.
                self._mlflow.start()
            self._prefect.wait_until(lambda: answers(f"{self.prefect_url}/api/health"))
            stack.enter_context(prefect_session(url=f"{self.prefect_url}/api"))
            self._clear_lost_runs()
            self._mlflow.wait_until(lambda: answers(f"{self.mlflow_url}/health"))
            yield

    def start_worker(self, deployed: Sequence[str]) -> None:
        """Stores that an earlier `up` was given, and this one was not, are paused first."""
        from prefect.client.orchestration import get_client

        from slowloop.infra.deployments import loop_deployments

        with get_client(sync_client=True) as client:
            for deployment in loop_deployments(client):
                if TAG in deployment.tags and deployment.name not in deployed:
                    client.pause_deployment(deployment.id)
            self._worker.start()
            self._worker.wait_until(
                lambda: any(each.name == self._worker_name for each in client.read_workers_for_work_pool(POOL))
            )

    def supervise(self) -> NoReturn:
        while True:
            time.sleep(0.5)
            if self._prefect.has_ended:
                self._prefect.restart()
                self._prefect.wait_until(lambda: answers(f"{self.prefect_url}/api/health"))
            if self._mlflow.has_ended:
                self._mlflow.restart()
            if self._worker.has_ended:
                self._clear_lost_runs()
                self._worker.restart()

    def relay_token(self) -> str:
        """Made once, so that an S3 server that was given it need not be told again."""
        if not self.token_file.exists():
            self.token_file.touch(mode=0o600)
        if not self.token_file.read_text().strip():
            self.token_file.write_text(secrets.token_hex(24))
        return self.token_file.read_text().strip()

    def _stop(self) -> None:
        self._mlflow.ask_to_stop()
        for service in (self._worker, self._prefect, self._mlflow):  # The worker has last words for the server.
            service.stop()

    def _clear_lost_runs(self) -> None:
        """With no worker alive, no run is. Left alone, one would hold its deployment's slot for five minutes."""
        from prefect.client.orchestration import get_client
        from prefect.client.schemas import filters
        from prefect.client.schemas.objects import StateType
        from prefect.states import Crashed

        from slowloop.infra.deployments import loop_deployments

        begun = filters.FlowRunFilterStateType(any_=[StateType.PENDING, StateType.RUNNING, StateType.CANCELLING])
        with get_client(sync_client=True) as client:
            loops = {each.id for each in loop_deployments(client)}
            for run in client.read_flow_runs(
                flow_run_filter=filters.FlowRunFilter(state=filters.FlowRunFilterState(type=begun)),
                work_pool_filter=filters.WorkPoolFilter(name=filters.WorkPoolFilterName(any_=[POOL])),
            ):
                client.set_flow_run_state(run.id, Crashed(message="Its worker stopped."), force=True)
                if run.deployment_id in loops:  # It may have taken in files that no event will announce again.
                    client.create_flow_run_from_deployment(run.deployment_id)

    def variables(self) -> dict[str, str]:
        """The user's own Prefect and MLflow settings are for other servers."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PREFECT_", "MLFLOW_"))}
        own_pages = f"{self.prefect_url},{self.prefect_url.replace(LOOPBACK, 'localhost')}"  # Not every web site.
        return {
            **inherited,
            **environment.NO_TELEMETRY,
            **environment.direct_to_loopback(),
            "SLOWLOOP_HOME": str(self.home),
            "PREFECT_HOME": str(self.home / "prefect"),
            "PREFECT_API_URL": f"{self.prefect_url}/api",
            "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(self.home / "prefect" / "ui"),
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": own_pages,
            # In memory, a restart would forget the leases and keep their slots for ever.
            "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": "prefect.server.concurrency.lease_storage.filesystem",
            "PREFECT_SERVER_DEPLOYMENTS_CONCURRENCY_SLOT_WAIT_SECONDS": "5",
            "PREFECT_WORKER_QUERY_SECONDS": "1",
            "MLFLOW_TRACKING_URI": self.mlflow_url,
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
