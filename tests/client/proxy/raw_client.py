"""Runs `sayso proxy`, and exchanges raw lines with it."""

import itertools
import json
import subprocess
import sys
import threading
from pathlib import Path

from harness.instance import assert_json_response, build_environment
from harness.waiting import wait_until

PROXY_COMMAND = [sys.executable, "-m", "sayso", "proxy"]
STATELESS_META = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}
ACCEPT_ALL = ("true", {"decide": "accept"})
REFUND_TOOL = {
    "name": "refund",
    "description": "Refunds an order.",
    "inputSchema": {"type": "object", "properties": {"amount": {"type": "integer", "maximum": 500}}},
}


class RawClient:
    def __init__(self, arguments, settings):
        self.process = subprocess.Popen(
            [*PROXY_COMMAND, *map(str, arguments)],
            env=build_environment(**settings, no_proxy="*"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.messages = []
        self._request_ids = itertools.count(1)
        self._reader = threading.Thread(target=lambda: self.messages.extend(map(json.loads, self.process.stdout)))
        self._reader.start()

    def close(self):
        self.process.stdin.close()
        exit_code = self.process.wait(30)
        self._reader.join()
        self.process.stdout.close()
        return exit_code

    def write_line(self, line):
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, **members):
        self.write_line(json.dumps({"jsonrpc": "2.0"} | members).encode())

    def start_request(self, method, **params):
        self.send(id=(request_id := next(self._request_ids)), method=method, params=params)
        return request_id

    def start_call(self, name, arguments=None, **params):
        return self.start_request("tools/call", name=name, arguments=arguments or {}, **params)

    def cancel(self, request_id):
        self.send(method="notifications/cancelled", params={"requestId": request_id})
        self.request("ping")

    def list_messages(self, **members):
        return [
            message
            for message in list(self.messages)
            if isinstance(message, dict) and members.items() <= message.items()
        ]

    def wait_for_response(self, request_id):
        return wait_until(lambda: self.list_messages(id=request_id), 40)[0]

    def request(self, method, **params):
        return self.wait_for_response(self.start_request(method, **params))

    def call(self, name, arguments=None, **params):
        return self.wait_for_response(self.start_call(name, arguments, **params))


class ScriptedServer:
    def __init__(self, directory):
        self._log_path, self._tools_path = directory / "received.jsonl", directory / "tools.json"
        self._log_path.touch()
        self.set_tools([{"name": "first"}, {"name": "second"}, REFUND_TOOL])
        script = Path(__file__).with_name("scripted_server.py")
        self.command = [sys.executable, "-S", script, self._log_path, self._tools_path]

    def set_tools(self, tools):
        self._tools_path.write_text(json.dumps(tools))

    def read_lines(self):
        return self._log_path.read_text().split("\n")[:-1]

    def list_params(self, method="tools/call"):
        return [message["params"] for message in map(json.loads, self.read_lines()) if message.get("method") == method]


def get_text(response):
    return "\n".join(block["text"] for block in response["result"]["content"])


def list_approval_ids(project, scope="all"):
    """Return the ids, oldest first."""
    return sorted(item["id"] for item in assert_json_response(project.get("/inbox", scope=scope, limit=200))["items"])


def wait_for_pending_id(project):
    return wait_until(lambda: assert_json_response(project.get("/inbox", scope="open", status="pending"))["items"], 40)[
        0
    ]["id"]


def wait_for_execution(project, approval_id):
    wait_until(lambda: project.poll(approval_id).get("execution", {}).get("status") in ("succeeded", "failed"))
    return project.poll(approval_id)["execution"]
