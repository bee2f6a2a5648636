"""The servers that are measured, with its default durability."""

import os
import random
import resource
import secrets
import subprocess
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cached_property

import psutil

from bench.driver import Call
from harness.instance import Instance, SubprocessServer
from harness.programs import TOOLS
from harness.waiting import find_free_port, is_listening, wait_until


def get_resident_megabytes(server):
    return psutil.Process(server.pid).memory_info().rss / 1e6


def allow_open_files(count):
    resource.setrlimit(resource.RLIMIT_NOFILE, (count, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))


@dataclass
class Sayso:
    nodes: list[Instance]
    key: str
    project_id: str

    @property
    def instance(self):
        return self.nodes[0]

    @property
    def pid(self):
        return self.instance.process.pid

    @property
    def background_pids(self):
        return [node.process.pid for node in self.nodes]

    def _build_call(self, method, path, token, body=None):
        """Choose a random node, as a load balancer without affinity does."""
        return Call(method, f"{random.choice(self.nodes).url}/api/v1{path}", token, body)

    def accept_all(self):
        rules = [{"name": "Accept", "when": 'action != "drop_database"', "then": {"decide": "accept"}}]
        self.instance.owner.call("PUT", f"/projects/{self.project_id}/rules", {"rules": rules}).raise_for_status()

    def build_create_call(self, refund, callback_url=None):
        action = {"name": "send_refund", "args": refund.args}
        body = {"runId": refund.run_id, "action": action, "contextMarkdown": refund.reason, "resumeUrl": callback_url}
        return self._build_call("POST", "/approvals", self.key, body)

    def build_results_call(self, approval_ids, status="succeeded"):
        results = [{"id": approval_id, "status": status} for approval_id in approval_ids]
        return self._build_call("POST", "/results", self.key, {"results": results})

    def get_approval_id(self, message):
        return message["id"]

    def build_decide_call(self, approval_id, approve):
        body = {"decision": "accept" if approve else "reject"}
        return self._build_call("POST", f"/approvals/{approval_id}/decide", self.instance.owner.secret, body)

    def is_approved(self, callback):
        return callback["decision"] == "accept"

    def build_list_call(self):
        return self._build_call("GET", "/inbox?scope=open&limit=50", self.instance.owner.secret)

    def build_page_call(self, path):
        return Call("GET", self.instance.url + path, None, headers={"Cookie": self._session_cookie})

    @cached_property
    def _session_cookie(self):
        with closing(self.instance.open_session(self.instance.owner.email)) as session:
            return session.headers["Cookie"]

    def build_catch_up_calls(self):
        """Return reads that first bring the signed log, the filter index and the statistics up to date."""
        paths = (f"/projects/{self.project_id}/log/checkpoint", "/inbox?action=send_refund&limit=1")
        calls = [self._build_call("GET", path, self.instance.owner.secret) for path in paths]
        return [*calls, self.build_page_call(f"/projects/{self.project_id}/insights")]


@contextmanager
def start_sayso(directory, config=None, node_count=1, **settings):
    directory.mkdir()
    with ExitStack() as stack:
        nodes = [stack.enter_context(SubprocessServer(directory, **settings)) for _ in range(node_count)]
        for node in nodes:
            node.should_check_leaks = False  # That would read gigabytes.
        project = nodes[0].create_project(**config or {})
        yield Sayso(nodes, project.secret, project.id)


@dataclass
class PrimaryPath:
    url: str
    pid: int
    service_token: str
    admin_token: str
    background_pids = ()  # No time is added to its runs after the last callback.

    def build_create_call(self, refund, callback_url):
        body = {"run_id": refund.run_id, "call_id": refund.run_id, "tool": "send_refund", "arguments": refund.args}
        body |= {"reasoning": refund.reason, "callback_url": callback_url}
        return Call("POST", f"{self.url}/api/approvals", self.service_token, body)

    def get_approval_id(self, message):
        return message["approval_id"]

    def build_decide_call(self, approval_id, approve):
        url = f"{self.url}/api/approvals/{approval_id}/decision"
        return Call("POST", url, self.admin_token, {"approved": approve, "reviewer": "reviewer@example.com"})

    def is_approved(self, callback):
        return callback["status"] == "granted"

    def build_list_call(self):
        return Call("GET", f"{self.url}/api/approvals?status=pending&limit=50", self.admin_token)

    def build_catch_up_calls(self):
        return []


@contextmanager
def start_primary_path(directory, database_url):
    port, service_token, admin_token = find_free_port(), secrets.token_hex(24), secrets.token_hex(24)
    url = f"http://127.0.0.1:{port}"
    settings = {
        "DATABASE_URL": database_url,
        "PUBLIC_URL": url,
        "SERVICE_TOKEN": service_token,
        "ADMIN_TOKEN": admin_token,
        "WEBHOOK_SECRET": secrets.token_hex(24),
        "SIGNING_KEY_PATH": str(directory / "peer.key"),
        "WEBHOOK_ALLOW_PRIVATE": "true",
        "SIEM": "none",
        "LOG_LEVEL": "warning",
        "RATE_LIMIT_PER_MINUTE": "0",
        "AGENT_WRITE_RATE_PER_MINUTE": "0",
        # Its defaults for these two name outside hosts.
        "TEAMS_OPENID_CONFIG_URL": f"{url}/unused",
        "TEAMS_TOKEN_ISSUER": f"{url}/unused",
    }
    command = [TOOLS / "peer/bin/uvicorn", "--factory", "app:create_app", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--no-access-log", "--log-level", "warning", "--timeout-keep-alive", "75"]
    env = os.environ | {f"PRIMARYPATH_{name}": value for name, value in settings.items()}
    with subprocess.Popen(command, env=env, cwd=directory) as process:
        try:
            wait_until(lambda: is_listening(port), 60)
            yield PrimaryPath(url, process.pid, service_token, admin_token)
        finally:
            process.kill()
