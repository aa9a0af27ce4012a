import os
import uuid

import pytest

from slowloop.contract import open_store
from slowloop.infra.environment import NO_TELEMETRY
from tests.support import servers

os.environ.update(
    NO_TELEMETRY,
    MINIO_UPDATE="off",
    ORT_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
    OMP_NUM_THREADS="1",
)
for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL", "PREFECT_API_KEY", "AWS_PROFILE", "AWS_SESSION_TOKEN"):
    os.environ.pop(name, None)  # Tests must never reach a developer's own services.


@pytest.fixture(scope="session", autouse=True)
def _private_homes(tmp_path_factory):
    os.environ["PREFECT_HOME"] = str(tmp_path_factory.mktemp("prefect-home"))
    os.environ["SLOWLOOP_HOME"] = str(tmp_path_factory.mktemp("slowloop-home"))


@pytest.fixture(scope="session")
def moto_server():
    with servers.moto() as server:
        yield server


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(params=["folder", "moto", pytest.param("minio", marks=pytest.mark.slow)])
def any_store(request, tmp_path, monkeypatch):
    """An empty store of each kind. Child processes reach it by its URL."""
    if request.param == "folder":
        return open_store(tmp_path / "store")
    server = request.getfixturevalue(f"{request.param}_server")
    for name, value in server.environment.items():
        monkeypatch.setenv(name, value)
    return open_store(f"s3://{server.bucket}/{uuid.uuid4().hex}")


@pytest.fixture
def store(tmp_path):
    """An empty store in a folder."""
    return open_store(tmp_path / "store")
