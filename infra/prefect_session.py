"""Running flows from a command or a script: against the user's Prefect server, or else a temporary one."""

import contextlib
import importlib
import logging
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from slowloop.contract.errors import SlowloopError, UsageError
from slowloop.infra import environment

_temporary = ContextVar("temporary", default=False)


def is_temporary() -> bool:
    """Whether this session's server, and all that it is told, will be thrown away."""
    return _temporary.get()


def configured_api_url() -> str | None:
    """PREFECT_API_URL, wherever Prefect finds it. Prefect is imported only if something mentions an address."""
    profiles = (
        os.environ.get("PREFECT_PROFILES_PATH") or f"{os.environ.get('PREFECT_HOME', '~/.prefect')}/profiles.toml"
    )
    mentions = {
        profiles: "prefect_api_url",
        ".env": "prefect_",
        "prefect.toml": "url",
        "pyproject.toml": "tool.prefect",
    }
    if "prefect" in sys.modules or any(_mentions(path, word) for path, word in mentions.items()):
        from prefect.settings import get_current_settings

        return get_current_settings().api.url or os.environ.get("PREFECT_API_URL") or None
    return os.environ.get("PREFECT_API_URL") or None


def required_api_url() -> str:
    if url := configured_api_url():
        return url
    raise UsageError(
        "No Prefect server is set. Set PREFECT_API_URL, such as http://127.0.0.1:4200/api, or use `slowloop up`, "
        "which starts one."
    )


@contextlib.contextmanager
def prefect_session(preload: Sequence[str] = (), *, url: str | None = None) -> Iterator[None]:
    """Flows can be called any number of times inside this. The `preload` modules are imported while a server starts."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(environment.variables(environment.unless_set(environment.NO_TELEMETRY)))
        url = url or configured_api_url()
        stack.enter_context(_own_server(url) if url else _temporary_server(preload))
        stack.enter_context(_quiet_console())
        stack.callback(_flush)
        yield


@contextlib.contextmanager
def _own_server(url: str) -> Iterator[None]:
    import httpx
    from prefect.client.orchestration import get_client
    from prefect.settings import PREFECT_API_URL, temporary_settings

    with temporary_settings({PREFECT_API_URL: url}):
        with get_client(sync_client=True) as client:
            error = client.api_healthcheck()
        if error is not None:
            raise SlowloopError(
                environment.without_secrets(f"The Prefect server at {url} does not answer ({error}).")
                + " Start it, or mend PREFECT_API_URL."
            )
        try:
            yield
        except httpx.HTTPError as error:
            cause = " ".join(str(error).partition("For more information")[0].split())[:400] or type(error).__name__
            raise SlowloopError(
                environment.without_secrets(f"The Prefect server at {url} failed: {cause}")
                + " Check it, and PREFECT_API_KEY or PREFECT_API_AUTH_STRING if it needs a login."
            ) from None


@contextlib.contextmanager
def _temporary_server(preload: Sequence[str]) -> Iterator[None]:
    password = f"slowloop:{secrets.token_hex(16)}"  # Loopback is open to every user of this machine.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            [sys.executable, "-P", "-m", "slowloop.infra.temporary_server"],
            env=inherited | environment.NO_TELEMETRY | {"PREFECT_SERVER_API_AUTH_STRING": password},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as server,
        contextlib.closing(server.stdin or errors),  # First, since closing its input is what ends the server.
    ):
        first_line = ThreadPoolExecutor(1).submit(server.stdout.readline if server.stdout else bytes)
        from prefect import settings

        for module in ("prefect.main", *preload):
            if not first_line.done():
                importlib.import_module(module)
        port = first_line.result().strip()
        if not port.isdigit():
            errors.seek(0)
            raise SlowloopError(
                f"The temporary Prefect server did not start: {errors.read()[-500:].decode(errors='replace').strip()}\n"
                "`slowloop ingest` and `slowloop train` need no server."
            )
        changes: dict[Any, Any] = {
            settings.PREFECT_API_URL: f"http://{environment.LOOPBACK}:{int(port)}/api",
            settings.PREFECT_API_AUTH_STRING: password,
            settings.PREFECT_LOGGING_TO_API_ENABLED: False,
        }
        token = _temporary.set(True)
        try:
            with environment.variables(environment.direct_to_loopback()), settings.temporary_settings(changes):
                yield
        finally:
            _temporary.reset(token)


@contextlib.contextmanager
def _quiet_console() -> Iterator[None]:
    """Prefect's lines still reach its server. What they report reaches the caller as a result or an error."""
    import prefect.main  # noqa: F401  Sets up Prefect's logging.
    from prefect.logging.handlers import PrefectConsoleHandler

    def not_from_prefect(record: logging.LogRecord) -> bool:
        return not record.name.startswith("prefect")

    loggers = (logging.getLogger(name) for name in ("", "prefect", "prefect.flow_runs", "prefect.task_runs"))
    consoles = {each for logger in loggers for each in logger.handlers if isinstance(each, PrefectConsoleHandler)}
    for console in consoles:
        console.addFilter(not_from_prefect)
    try:
        yield
    finally:
        for console in consoles:
            console.removeFilter(not_from_prefect)


def _flush() -> None:
    """Prefect has no public call that sends its queued events, and the server may be about to end."""
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=10)
    APILogWorker.drain_all(timeout=10)


def _mentions(path: str, word: str) -> bool:
    try:
        return word in Path(path).expanduser().read_text(errors="replace").lower()
    except OSError:
        return False
