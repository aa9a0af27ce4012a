"""`slowloop up` in a process of its own, and what its servers hold."""

import contextlib
import os
import signal
import subprocess
import time

import httpx
import psutil

from tests.support.programs import slowloop_command
from tests.support.servers import free_port


def eventually(look, seconds=500):
    """The first true value that `look` gives."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.5)
    return found


class Stack:
    def __init__(self, folder, relay_port=None):
        self.folder, self.ports = folder, {"prefect": free_port(), "mlflow": free_port()}
        self.ports["relay"] = relay_port or free_port()
        self.prefect, self.mlflow = (f"http://127.0.0.1:{self.ports[name]}" for name in ("prefect", "mlflow"))
        self.environment = {**os.environ, "SLOWLOOP_HOME": str(folder / "home")}
        self.process = None

    @property
    def client_environment(self):
        return self.environment | {"PREFECT_API_URL": f"{self.prefect}/api", "MLFLOW_TRACKING_URI": self.mlflow}

    @property
    def output(self):
        return (self.folder / "up.txt").read_text()

    def start(self, *arguments):
        ports = [part for name, port in self.ports.items() for part in (f"--{name}-port", port)]
        with open(self.folder / "up.txt", "w") as output:
            command = slowloop_command("up", *arguments, *ports)
            self.process = subprocess.Popen(command, env=self.environment, stdout=output, stderr=output)
        eventually(lambda: "Ready." in self.output or self.process.poll() is not None)
        assert self.process.poll() is None, self.output

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def stop(self, how=signal.SIGINT):
        """Returns the processes that it had started."""
        if self.process is None or self.process.poll() is not None:
            return []
        family = self.descendants()
        self.process.send_signal(how)
        self.process.wait(120)
        return family

    def ask(self, path, **body):
        def answer():
            response = httpx.post(f"{self.prefect}/api/{path}", json=body, timeout=120, trust_env=False)
            return None if response.status_code == 503 else [response.raise_for_status().json()]

        return eventually(answer)[0]

    def deployment(self, store, flow="slowloop"):
        found = self.ask("deployments/filter", flows={"name": {"any_": [flow]}})
        (own,) = [each for each in found if each["parameters"]["store"] == store.url]
        return own

    def runs(self, store, *states):
        """The loop's runs that have begun or are due, oldest first."""
        of_store = {"id": {"any_": [self.deployment(store)["id"]]}}
        found = self.ask("flow_runs/filter", deployments=of_store, sort="EXPECTED_START_TIME_ASC")
        real = [run for run in found if run["state_type"] != "SCHEDULED" or not run["auto_scheduled"]]
        return [run for run in real if not states or run["state_type"] in states]

    def run_named(self, store, start):
        return next((run for run in self.runs(store, "COMPLETED") if run["name"].startswith(start)), None)

    def events(self, name):
        return self.ask("events/filter", filter={"event": {"name": [name]}})["events"]


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
