"""A loopback HTTP server that stubs an origin or a sink, and records the requests that it receives."""

import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness.waiting import find_free_port, wait_until


@dataclass
class StubResponse:
    status: int = 200
    body: object = b""
    headers: dict = field(default_factory=dict)


@dataclass
class ReceivedRequest:
    method: str
    target: str
    headers: Message
    content: bytes
    received_at: float
    response_status: int | None = None

    @property
    def json(self):
        return json.loads(self.content)


class Endpoint:
    """Set `response` to a StubResponse, or to a responder (a function that returns one). None drops the connection."""

    def __init__(self):
        self.response = StubResponse()
        self.received = []
        self._closed = threading.Event()
        self._server = _Server(("127.0.0.1", find_free_port()), _Handler)
        self._server.endpoint = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def hang(self, request=None):
        """A responder that keeps the connection open without responding, until the endpoint is closed."""
        self._closed.wait()

    def find_requests(self, approval_id):
        return [request for request in self.received if approval_id.encode() in request.content]

    def wait_for_successful_request(self, approval_id):
        """Wait for a request about the approval that got a 2xx response, and return the first."""

        def find_successful_requests():
            return [
                request for request in self.find_requests(approval_id) if 200 <= (request.response_status or 0) < 300
            ]

        return wait_until(find_successful_requests, 30)[0]

    def wait_for_events(self, approval_id, until_event_type):
        """Wait for an event of the type `until_event_type`. Return the distinct events, in order of first arrival."""

        def find_distinct_events():
            events = [
                json.loads(content)
                for content in dict.fromkeys(request.content for request in self.find_requests(approval_id))
            ]
            return events if any(event["event_type"] == until_event_type for event in events) else None

        return wait_until(find_distinct_events, 30)


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        endpoint = self.server.endpoint
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = ReceivedRequest(self.command, self.path, self.headers, content, time.monotonic())
        response = endpoint.response
        endpoint.received.append(request)
        if callable(response):
            response = response(request)
        if response is None:
            return
        body = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        request.response_status = response.status
        with suppress(OSError):
            self.send_response(response.status)
            for name, value in ({"Content-Length": len(body)} | response.headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST = do_PUT = handle_request

    def log_message(self, *_):
        pass
