"""Sessions and interrupted streams of an HTTP upstream."""

import asyncio
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.waiting import wait_until
from sayso.client.proxy.event_stream import EventStream
from tests.client.proxy.raw_client import (
    ACCEPT_ALL,
    get_text,
    list_approval_ids,
    wait_for_execution,
    wait_for_pending_id,
)


class SessionHandler(BaseHTTPRequestHandler):
    """A tool's name is the status of its response. A 200 is a stream that ends before the result."""

    def log_message(self, *_):
        pass

    def respond(self, status, text="", content_type="text/event-stream"):
        self.server.requests.append((self.command, self.headers))
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Mcp-Session-Id", "session-1")
        self.end_headers()
        self.wfile.write(text.encode())

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" not in message:
            self.respond(202)
        elif message["method"] == "oversized":
            with suppress(OSError):
                self.respond(200, message["params"]["line"] * 65, message["params"]["contentType"])
        elif message["method"] == "tools/call":
            self.server.called_names.append(name := message["params"]["name"])
            self.respond(int(name), f"id: {message['id']}\nretry: 1\ndata:\n\n")
        else:
            result = {"protocolVersion": "2025-11-25", "tools": []}
            self.respond(200, json.dumps({"id": message["id"], "result": result}, indent=1), "application/json")

    def do_GET(self):
        match self.headers["Last-Event-ID"]:
            case None:
                self.respond(200, 'id: notified\nretry: 1\ndata: {"method":"notifications/message"}\n\n')
            case "notified":
                self.respond(405)
            case request_id:
                self.respond(200, f'data: {{"id":{request_id},\ndata: "result":{{"content":[]}}}}\n\n')

    def do_DELETE(self):
        self.respond(200)


@pytest.fixture
def http_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), SessionHandler) as server:
        server.requests, server.called_names = [], []
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.shutdown()


def test_session_resumes_streams_and_never_repeats_a_call(start_proxy, http_server, project):
    project.set_rules(ACCEPT_ALL)
    client = start_proxy("--upstream", f"http://127.0.0.1:{http_server.server_port}/secret-path", command=None)
    client.start_request("initialize")
    client.send(method="notifications/initialized")
    assert client.call("200")["result"] == {"content": []}
    wait_until(lambda: client.list_messages(method="notifications/message"))
    assert client.call("502")["error"]["message"].endswith("status 502. It is unknown whether the tool ran.")
    assert client.call("401")["error"]["message"].endswith("status 401.")
    assert client.call("404")["error"]["message"].endswith("status 404.")
    assert client.process.wait(30) == 2

    approval_ids = list_approval_ids(project)
    wait_for_execution(project, approval_ids[-1])
    statuses = [project.poll(approval_id)["execution"]["status"] for approval_id in approval_ids]
    assert statuses == ["succeeded", "unknown", "failed", "failed"]
    assert "secret-path" not in json.dumps([project.instance.owner.get_approval(approval_ids[0]), client.messages])
    assert http_server.called_names == ["200", "502", "401", "404"]
    assert http_server.requests[-1][0] == "DELETE"
    session_headers = {
        (headers["Mcp-Session-Id"], headers["MCP-Protocol-Version"]) for _, headers in http_server.requests[1:]
    }
    assert session_headers == {("session-1", "2025-11-25")}


def test_approval_does_not_cover_another_authorization_header(start_proxy, http_server, owner, project):
    url = f"http://127.0.0.1:{http_server.server_port}"
    options = ("--hold", "0", "--upstream", url, "--header-env", "Authorization=TOKEN")
    alice, bob = (start_proxy(*options, command=None, TOKEN=token) for token in ("alice", "bob"))
    alice.call("200")
    owner.decide(wait_for_pending_id(project))
    assert "still waiting" in get_text(bob.call("200"))
    assert alice.call("200")["result"] == {"content": []}
    assert http_server.called_names == ["200"]


def test_oversized_response_fails_only_its_request(start_proxy, http_server):
    client = start_proxy("--upstream", f"http://127.0.0.1:{http_server.server_port}", command=None)
    text = "x" * 2**20
    for content_type, line in (
        ("application/json", text),
        ("text/event-stream", text),
        ("text/event-stream", f"data: {text}\n"),
    ):
        response = client.request("oversized", contentType=content_type, line=line)
        assert response["error"]["message"].endswith("more than 67,108,864 bytes.")
    assert "result" in client.request("ping")


@pytest.mark.parametrize("chunk_size", [1, 2, 3, 1000])
def test_event_stream_does_not_depend_on_chunk_boundaries(chunk_size):
    text = "\ufeffdata: a\u2028\r\ndata:b\r\n\r\n: note\nevent: other\ndata: c\n\nid: 7\rdata: d\r\rid: 8\ndata: e"
    content, stream = text.encode(), EventStream()

    async def iter_chunks():
        for start in range(0, len(content), chunk_size):
            yield content[start : start + chunk_size]

    async def read_all_data():
        return [data.decode() async for data in stream.read_data(iter_chunks())]

    assert (asyncio.run(read_all_data()), stream.last_event_id) == (["a\u2028\nb", "d"], b"7")
