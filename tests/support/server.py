"""A fake model endpoint or webhook on loopback, whose replies the test chooses."""

import json
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


@dataclass
class Request:
    path: str
    key: str | None
    body: dict
    at: float

    @property
    def message(self):
        return self.body["messages"][-1]["content"]


def chat(content, finish_reason="stop"):
    """Return the body of a chat completion with this content."""
    return {"choices": [{"message": {"content": content}, "finish_reason": finish_reason}]}


@contextmanager
def endpoint(reply):
    """Serve POST requests, and yield the server's address and the growing list of the requests that it received.

    `reply` is called with each `Request`. It returns a JSON body, `(status, headers)` or `(status, headers, body)`. The
    default body repeats the request's key, so that a test can check that the key does not leak into a message.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            requests.append(request := Request(self.path, self.headers["Authorization"], body, time.monotonic()))
            answer = reply(request)
            status, headers, told = (
                (*answer, {"error": request.key})[:3] if isinstance(answer, tuple) else (200, {}, answer)
            )
            with suppress(OSError):
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(json.dumps(told).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()
