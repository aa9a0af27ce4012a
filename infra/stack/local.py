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
from prefect.client.orchestration import get_client

from slowloop.contract.errors import UsageError
from slowloop.infra import environment
from slowloop.infra.environment import LOOPBACK
from slowloop.infra.prefect_session import prefect_session
from slowloop.infra.stack import POOL, leftovers, url_of
from slowloop.infra.stack.service import Service, answers, require_free_ports
from slowloop.infra.tracking.server import TrackingServer

logger = logging.getLogger(__name__)


class LocalStack:
    """The caller has taken `stack_variables` as its own environment."""

    def __init__(self, prefect_port: int, mlflow_port: int, relay_port: int) -> None:
        self._ports = {"--prefect-port": prefect_port, "--mlflow-port": mlflow_port, "--relay-port": relay_port}
        self.prefect_url, self.mlflow_url = url_of(prefect_port), url_of(mlflow_port)
        self.home = environment.home()
        self.token_file = self.home / "relay-token"
        # Prefect's default would start two more interpreters for each run, to fetch code that is here already.
        self.job_variables = {"command": shlex.join([sys.executable, "-m", "prefect.engine"])}
        self._database = TrackingServer.embedded()
        self._worker_name = f"up-{secrets.token_hex(3)}"
        variables = dict(os.environ)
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
        """Inside this, all are healthy."""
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
            leftovers.restart_lost_runs()
            leftovers.drop_missed_runs()
            self._mlflow.wait_until(lambda: answers(f"{self.mlflow_url}/health"))
            yield

    def start_worker(self, deployed: Sequence[str]) -> None:
        """Stores that an earlier `up` was given, and this one was not, are paused first."""
        leftovers.pause_all_but(deployed)
        self._worker.start()
        with get_client(sync_client=True) as client:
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
                leftovers.restart_lost_runs()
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
