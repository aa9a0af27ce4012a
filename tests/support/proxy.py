"""An S3 server with faults of our choosing: a proxy on loopback in front of moto, which checks no signatures."""

import contextlib
import dataclasses
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HANG_UP = object()


def s3_error(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()


@contextlib.contextmanager
def proxy(server, meddle):
    """`meddle(request, forward)` gives the answer: (status, headers, body), as `forward()` does, or HANG_UP."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer = meddle(self, self.forward)
            self.close_connection = True
            if answer is not HANG_UP:
                status, headers, body = answer
                self.send_response_only(status)
                for name, value in ({"Content-Length": len(body)} | headers | {"Connection": "close"}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"" if self.command == "HEAD" else body)

        do_GET = do_HEAD = do_PUT = do_DELETE = answer  # noqa: N815

        def forward(self):
            del self.headers["Expect"]
            with contextlib.closing(http.client.HTTPConnection(server.endpoint.removeprefix("http://"))) as connection:
                connection.request(self.command, self.path, self.body, dict(self.headers))
                response = connection.getresponse()
                return response.status, {name.title(): value for name, value in response.getheaders()}, response.read()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield dataclasses.replace(server, endpoint=f"http://127.0.0.1:{listener.server_port}")
        finally:
            listener.shutdown()
