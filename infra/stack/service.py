"""One long-running program of the local stack."""

import logging
import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from slowloop.contract.errors import SlowloopError, UsageError
from slowloop.infra.environment import LOOPBACK

START_SECONDS = 600
_MOST_RESTARTS_IN_TEN_MINUTES = 3
_LARGEST_LOG_BYTES = 20 * 2**20

logger = logging.getLogger(__name__)


class Service:
    def __init__(self, name: str, module: Sequence[str], variables: Mapping[str, str], folder: Path) -> None:
        """`module` is what follows `python -m`."""
        self.name, self.log = name, folder / "logs" / f"{name.lower().replace(' ', '-')}.log"
        self._command, self._variables = [sys.executable, "-P", "-m", *module], variables
        self._process: subprocess.Popen[bytes] | None = None
        self._restarts: list[float] = []

    def start(self) -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        if self.log.exists() and self.log.stat().st_size > _LARGEST_LOG_BYTES:
            self.log.replace(self.log.with_suffix(".log.1"))
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "slowloop.infra.stack.keeper", *self._command],
                env=self._variables,
                cwd=self.log.parent,  # Away from any prefect.toml or .env.
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C goes to the parent, which stops its services in order.
            )

    @property
    def has_ended(self) -> bool:
        return self._process is not None and self._process.poll() is not None

    def wait_until(self, healthy: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not healthy():
            if self.has_ended or time.monotonic() > deadline:
                raise self._failure("did not start")
            time.sleep(0.25)

    def restart(self) -> None:
        now = time.monotonic()
        self._restarts = [*(moment for moment in self._restarts if now - moment < 600), now]
        if len(self._restarts) > _MOST_RESTARTS_IN_TEN_MINUTES:
            raise self._failure("keeps stopping")
        logger.warning("Warning: the %s stopped, and is being started again. Its log is %s.", self.name, self.log)
        self.stop()
        self.start()

    def ask_to_stop(self) -> None:
        if self._process is not None and self._process.stdin is not None:
            self._process.stdin.close()

    def stop(self) -> None:
        self.ask_to_stop()
        if self._process is not None:
            self._process.wait()

    def _failure(self, what: str) -> SlowloopError:
        last = self.log.read_bytes()[-2000:].decode(errors="replace").strip().splitlines()[-3:]
        return SlowloopError("\n  ".join([f"The {self.name} {what}. {self.log} ends:", *last]))


def answers(url: str) -> bool:
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5):
            return True
    except OSError:
        return False


def require_free_ports(ports: Mapping[str, int]) -> None:
    """By the option that sets each."""
    if len(set(ports.values())) < len(ports):
        raise UsageError(f"Give {', '.join(ports)} a different port each.")
    for option, port in ports.items():
        try:
            socket.create_server((LOOPBACK, port)).close()
        except OSError as error:
            raise UsageError(
                f"Port {port} is taken ({os.strerror(error.errno or 0)}). Stop what holds it, or give {option} another."
            ) from None
