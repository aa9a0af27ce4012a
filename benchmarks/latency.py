"""From the last file's arrival to the new policy under `slowloop up`, and what an idle run costs.

    python -m benchmarks.latency [--rounds 3] [--minio PROGRAM]

The peer is a Prefect flow with an empty body, on the same server and worker: no deployed run can cost less.
"""

import argparse
import contextlib
import os
import resource
import secrets
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from prefect import flow
from prefect.client.orchestration import SyncPrefectClient

from slowloop.contract import open_store
from slowloop.contract.bundle import Pointer
from slowloop.infra.environment import LOOPBACK, NO_TELEMETRY
from slowloop.infra.stack.service import answers

SLOWLOOP = [sys.executable, "-m", "slowloop.cli"]
ENVIRONMENT = "CartPole-v1"


@flow
def nothing() -> None:
    pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--minio", metavar="PROGRAM", help="keep the store in MinIO, with notifications and no polling")
    args = parser.parse_args()
    ports = {name: _free_port() for name in ("prefect", "mlflow", "relay")}
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        for name in [name for name in os.environ if name.startswith(("PREFECT_", "MLFLOW_", "AWS_"))]:
            del os.environ[name]
        os.environ.update(NO_TELEMETRY, SLOWLOOP_HOME=f"{folder}/home", PREFECT_HOME=f"{folder}/prefect")
        os.environ["SLOWLOOP_RELAY_TOKEN"] = secrets.token_hex(16)
        notify = stack.enter_context(_minio(args.minio, Path(folder), ports["relay"])) if args.minio else None
        store = "s3://bench/cartpole" if notify else f"{folder}/store"
        _run(*SLOWLOOP, "init", store, "--env", ENVIRONMENT)
        options = [f"--{name}-port={port}" for name, port in ports.items()] + (["--poll=0"] if notify else [])
        with _serving([*SLOWLOOP, "up", store, "--every=300d", *options]) as up:
            if not any(line.startswith("Ready") for line in up.stdout or ()):
                sys.exit("slowloop up did not start.")
            if notify:
                notify()
            with SyncPrefectClient(f"http://{LOOPBACK}:{ports['prefect']}/api") as client:
                seconds = _measure(client, store, args.rounds)
        _run(*SLOWLOOP, "run", store)
        seconds["`slowloop run`, idle (CPU)"] = [_cpu(*SLOWLOOP, "run", store) for _ in range(args.rounds)]
        importing = (sys.executable, "-c", "from prefect import flow")
        seconds["importing Prefect alone (CPU)"] = [_cpu(*importing) for _ in range(args.rounds)]
    print(f"Seconds, of {args.rounds} rounds, on {os.cpu_count()} cores with a load of {os.getloadavg()[1]:.1f}:")
    for name, values in seconds.items():
        print(f"  {name:42} best {min(values):5.1f}   median {statistics.median(values):5.1f}")


def _measure(client: SyncPrefectClient, store: str, rounds: int) -> dict[str, list[float]]:
    loop = client.read_deployment_by_name(f"slowloop/{ENVIRONMENT}")
    peer = client.create_deployment(
        client.create_flow(nothing),
        "peer",
        entrypoint="benchmarks.latency.nothing",
        work_pool_name=loop.work_pool_name,
        job_variables=loop.job_variables | {"env": {"PYTHONPATH": str(Path(__file__).resolve().parents[1])}},
    )

    def time_of_run(deployment: Any) -> float:
        started, run = time.time(), client.create_flow_run_from_deployment(deployment).id
        _wait(lambda: client.read_flow_run(run).end_time is not None, 1.0)
        state = client.read_flow_run(run).state
        if state is None or not state.is_completed():
            sys.exit(f"A run failed: {state}")
        return state.timestamp.timestamp() - started

    def is_at_rest() -> bool:
        limit = client.read_deployment(loop.id).global_concurrency_limit
        return limit is None or not limit.active_slots

    opened, latencies, idles, empties = open_store(store), [], [], []
    for version in range(rounds):
        _run(*SLOWLOOP, "collect", store, "--env", ENVIRONMENT, "--steps", "520")
        arrived = time.time()
        _wait(lambda: Pointer.read(opened).policy.version > version, 0.2)  # noqa: B023
        latencies.append(time.time() - arrived)
        _wait(is_at_rest, 1.0)
        idles.append(time_of_run(loop.id))
        empties.append(time_of_run(peer))
    return {"last file to new policy": latencies, "deployed run, idle": idles, "deployed flow, empty body": empties}


@contextlib.contextmanager
def _minio(program: str, folder: Path, relay_port: int) -> Iterator[Callable[[], object]]:
    """Gives the call that turns its notifications on, for when the relay listens."""
    import botocore.session

    address, key = f"{LOOPBACK}:{_free_port()}", secrets.token_hex(12)
    os.environ.update(AWS_ENDPOINT_URL=f"http://{address}", AWS_ACCESS_KEY_ID="bench", AWS_SECRET_ACCESS_KEY=key)
    os.environ.update(AWS_DEFAULT_REGION="us-east-1", AWS_EC2_METADATA_DISABLED="true")
    os.environ.update(MINIO_ROOT_USER="bench", MINIO_ROOT_PASSWORD=key, MINIO_BROWSER="off", MINIO_UPDATE="off")
    os.environ.update(
        MINIO_NOTIFY_WEBHOOK_ENABLE_RELAY="on",
        MINIO_NOTIFY_WEBHOOK_ENDPOINT_RELAY=f"http://{LOOPBACK}:{relay_port}/",
        MINIO_NOTIFY_WEBHOOK_AUTH_TOKEN_RELAY=os.environ["SLOWLOOP_RELAY_TOKEN"],
    )
    with _serving([program, "server", str(folder / "minio"), "--quiet", "--address", address]):
        _wait(lambda: answers(f"http://{address}/minio/health/cluster"), 0.5)
        s3 = botocore.session.get_session().create_client("s3")
        s3.create_bucket(Bucket="bench")
        rules = {
            "QueueConfigurations": [{"QueueArn": "arn:minio:sqs::RELAY:webhook", "Events": ["s3:ObjectCreated:*"]}]
        }
        yield lambda: s3.put_bucket_notification_configuration(Bucket="bench", NotificationConfiguration=rules)


@contextlib.contextmanager
def _serving(command: list[str]) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)


def _wait(done: Callable[[], bool], every: float) -> None:
    deadline = time.monotonic() + 600
    while not done():
        if time.monotonic() > deadline:
            sys.exit("Nothing happened for ten minutes.")
        time.sleep(every)


def _run(*command: str) -> None:
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _cpu(*command: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    _run(*command)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


if __name__ == "__main__":
    main()
