"""What `deploy`, `relay`, `up` and the compose file refuse before anything starts."""

import json
import os
import socket
import subprocess

import pytest

from slowloop.cli.main import main
from slowloop.contract.errors import UsageError
from slowloop.infra.deployments import Placement, schedule_of
from slowloop.infra.environment import without_secrets
from tests.support import logs
from tests.support.programs import ROOT, require_program
from tests.support.servers import free_port


@pytest.mark.parametrize("command", ["deploy", "relay"])
def test_with_no_prefect_server_the_message_says_what_to_set(store, capsys, command):
    logs.experiment(store)
    assert main([command, store.url]) == 2
    assert "Set PREFECT_API_URL" in capsys.readouterr().err


def test_a_dead_prefect_server_is_named(store, capsys, monkeypatch):
    logs.experiment(store)
    monkeypatch.setenv("PREFECT_API_URL", f"http://me:hunter2@127.0.0.1:{free_port()}/api")
    assert main(["run", store.url]) == 1
    message = capsys.readouterr().err
    assert "does not answer" in message
    assert "hunter2" not in message


def test_a_taken_port_is_named_with_its_option(store, capsys):
    logs.experiment(store)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ports = [f"--prefect-port={free_port()}", f"--mlflow-port={port}", f"--relay-port={free_port()}"]
        assert main(["up", store.url, *ports]) == 2
    message = capsys.readouterr().err
    assert f"Port {port} is taken" in message
    assert "--mlflow-port" in message


@pytest.mark.parametrize(
    "env", [{"AWS_SECRET_ACCESS_KEY": "hunter2"}, {"MLFLOW_TRACKING_URI": "https://me:hunter2@mlflow.test"}]
)
def test_a_secret_in_a_job_variable_is_refused_and_not_repeated(env):
    with pytest.raises(UsageError, match="--credentials") as refusal:
        Placement(job_variables={"env": env})
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(("cron", "timezone"), [("at dawn", "UTC"), ("0 6 * * *", "Mars/Olympus")])
def test_a_wrong_schedule_is_refused(cron, timezone):
    with pytest.raises(UsageError, match="no schedule"):
        schedule_of(600, cron, timezone)


def test_secrets_are_dropped_from_every_url():
    text = "postgresql://me:p@ss@db/x failed, as did https://host/a?token=abc today"
    assert without_secrets(text) == "postgresql://db/x failed, as did https://host/a today"


@pytest.mark.slow
def test_the_compose_file_is_valid_binds_to_loopback_and_has_no_default_secret():
    names = ["POSTGRES_PASSWORD", "PREFECT_PASSWORD", "S3_ACCESS_KEY", "S3_SECRET_KEY", "RELAY_TOKEN"]
    given = {name: os.urandom(12).hex() for name in names} | {"STORES": "s3://experiments/a s3://experiments/b"}

    def configuration(variables):
        command = [require_program("docker-compose"), "--env-file", os.devnull, "-f", ROOT / "infra" / "compose.yaml"]
        return subprocess.run([*command, "config", "--format", "json"], env=variables, capture_output=True, text=True)

    result = configuration(given)
    assert result.returncode == 0, result.stderr
    services = json.loads(result.stdout)["services"]
    assert set(services) == {"postgres", "s3", "prefect", "mlflow", "worker", "relay"}
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert services["relay"]["command"][:4] == ["slowloop", "relay", "s3://experiments/a", "s3://experiments/b"]
    for name in names:
        assert name in configuration({key: value for key, value in given.items() if key != name}).stderr
