"""S3 servers on loopback, each with one bucket."""

import contextlib
import os
import secrets
import socket
import subprocess
import sys
import time
from dataclasses import dataclass

import boto3
import botocore.config
import botocore.exceptions

from tests.support.programs import require_program


@dataclass(frozen=True)
class S3Server:
    endpoint: str
    access_key: str
    secret_key: str
    bucket: str = "experiments"

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.access_key,
            "AWS_SECRET_ACCESS_KEY": self.secret_key,
            "AWS_DEFAULT_REGION": "us-east-1",
        }

    def client(self):
        return boto3.client(
            "s3",
            endpoint_url=self.endpoint,
            aws_access_key_id=self.access_key,
            aws_secret_access_key=self.secret_key,
            region_name="us-east-1",
            config=botocore.config.Config(retries={"total_max_attempts": 1}),
        )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextlib.contextmanager
def serving(command, server, environment=()):
    environment = {**os.environ, **dict(environment)}
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        _make_bucket(server, process)
        yield server
    finally:
        process.kill()
        process.wait()


def moto():
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    return serving(command, S3Server(f"http://127.0.0.1:{port}", "tester", secrets.token_hex(12)))


def minio(folder, environment=()):
    port = free_port()
    server = S3Server(f"http://127.0.0.1:{port}", "tester", secrets.token_hex(12))
    command = [require_program("minio"), "server", str(folder), "--quiet", "--address", f"127.0.0.1:{port}"]
    settings = {"MINIO_ROOT_USER": server.access_key, "MINIO_ROOT_PASSWORD": server.secret_key}
    return serving(command, server, {**settings, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off", **dict(environment)})


def _make_bucket(server, process):
    client, deadline = server.client(), time.monotonic() + 120
    while True:
        try:
            client.create_bucket(Bucket=server.bucket)
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            if process.poll() is not None or time.monotonic() > deadline:
                raise
            time.sleep(0.2)
        else:
            return
