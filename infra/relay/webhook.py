"""Receiving bucket notifications from MinIO, SeaweedFS and Amazon EventBridge."""

import contextlib
import hmac
import json
import threading
import urllib.parse
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from slowloop.contract.errors import UsageError
from slowloop.infra.environment import LOOPBACK

TOKEN_VARIABLE = "SLOWLOOP_RELAY_TOKEN"
SHORTEST_TOKEN = 16
MAX_BODY_BYTES = 2**20


def written_objects(body: bytes) -> list[str]:
    """The s3:// URLs that a notification says were written. Raises ValueError if it is not one."""
    try:
        note = json.loads(body)
        if "Records" in note:  # MinIO, in Amazon's older format.
            written = (record["s3"] for record in note["Records"] if "ObjectCreated" in record["eventName"])
            return [f"s3://{s3['bucket']['name']}/{urllib.parse.unquote_plus(s3['object']['key'])}" for s3 in written]
        if "detail-type" in note:  # EventBridge.
            if note["detail-type"] != "Object Created":
                return []
            url = f"s3://{note['detail']['bucket']['name']}/{note['detail']['object']['key']}"
            return list(dict.fromkeys([url, urllib.parse.unquote_plus(url)]))
        if note["event_type"] == "delete":  # SeaweedFS, whose keys are paths in its filer.
            return []
        paths = [note["key"], f"{note.get('message', {}).get('new_parent_path')}/"]
        return [f"s3://{path.removeprefix('/buckets/')}" for path in paths if path.startswith("/buckets/")]
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError("not a bucket notification") from error


@dataclass(frozen=True)
class Webhook:
    token: str = field(repr=False)
    port: int
    host: str = LOOPBACK

    def __post_init__(self) -> None:
        if len(self.token) < SHORTEST_TOKEN:
            raise UsageError(
                f"The webhook needs a token of {SHORTEST_TOKEN} characters or more in {TOKEN_VARIABLE}. "
                "Make one with `openssl rand -hex 24`, and give it to the S3 server too."
            )

    @contextlib.contextmanager
    def serving(self, notify: Callable[[str], None]) -> Iterator[None]:
        try:
            server = _Server(self, notify)
        except OSError as error:
            raise UsageError(
                f"The relay cannot listen on {self.host}:{self.port}: {error.strerror}. Choose another port."
            ) from None
        with server:
            threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
            try:
                yield
            finally:
                server.shutdown()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, webhook: Webhook, notify: Callable[[str], None]) -> None:
        self.token, self.notify = webhook.token.encode(), notify
        super().__init__((webhook.host, webhook.port), _Handler)

    def handle_error(self, *_: Any) -> None:
        """A sender that hangs up will try again."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        """For health checks, and for MinIO, which tries a target before it sends."""
        self._answer(HTTPStatus.OK)

    do_HEAD = do_GET  # noqa: N815

    def do_POST(self) -> None:
        self._answer(self._receive())

    def _receive(self) -> HTTPStatus:
        given = self.headers.get("Authorization", "").removeprefix("Bearer ").encode(errors="replace")
        if not hmac.compare_digest(given, self.server.token):
            return HTTPStatus.UNAUTHORIZED
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            return HTTPStatus.LENGTH_REQUIRED
        if len(length) > 9 or int(length) > MAX_BODY_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        try:
            urls = written_objects(self.rfile.read(int(length)))
        except ValueError:
            return HTTPStatus.BAD_REQUEST
        for url in urls:
            self.server.notify(url)
        return HTTPStatus.OK

    def _answer(self, status: HTTPStatus) -> None:
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass
