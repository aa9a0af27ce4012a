"""What slowloop assumes of MLflow and Prefect beyond what they promise. An upgrade that breaks one fails here."""

import inspect
import os
import sqlite3
import subprocess
import sys

import psutil
import pytest

from slowloop.infra.temporary_server import _create_tables
from slowloop.infra.tracking.server import TrackingServer


def test_mlflows_sqlite_keeps_aliases_in_the_table_that_an_idle_run_reads():
    server = TrackingServer.embedded()
    with server.session():
        from mlflow import MlflowClient

        client = MlflowClient(server.uri, server.uri)
        client.create_registered_model("assumed")
        for _ in range(2):
            client.create_model_version("assumed", "nowhere", await_creation_for=0)
        client.set_registered_model_alias("assumed", "champion", "2")
        client.set_registered_model_alias("assumed", "theirs", "1")
    assert server.aliases("assumed") == {"champion": 2}


def test_mlflows_store_class_makes_a_whole_database_and_lets_go_of_its_file():
    server = TrackingServer.embedded()
    with server.session():
        from mlflow import MlflowClient

        default = MlflowClient(server.uri).get_experiment("0")
    assert str(server.artifact_folder) in default.artifact_location
    assert not [each.path for each in psutil.Process().open_files() if each.path.endswith(".new")]
    assert not list(server.sqlite_file.parent.glob("*.new*"))


def test_prefects_queues_of_events_and_logs_can_be_drained_with_a_timeout():
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    for worker in (EventsWorker, APILogWorker):
        assert "timeout" in inspect.signature(worker.drain_all).parameters


@pytest.mark.slow
def test_prefects_models_describe_the_tables_that_its_migrations_make(tmp_path):
    def columns(path):
        query = "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table'"
        return set(sqlite3.connect(path).execute(query))

    _create_tables(tmp_path / "ours.db")
    upgrade = [sys.executable, "-m", "prefect", "server", "database", "upgrade", "-y"]
    subprocess.run(upgrade, env=os.environ | {"PREFECT_HOME": str(tmp_path)}, check=True, capture_output=True)
    ours, migrated = columns(tmp_path / "ours.db"), columns(tmp_path / "prefect.db")
    assert ("flow_run", "id") in ours
    assert ours <= migrated  # The migrations also leave columns that no model reads.
