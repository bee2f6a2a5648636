"""A real `sayso serve` process, and API clients for its users and agents."""

import json
import os
import secrets
import signal
import ssl
import subprocess
import sys
import tempfile
from functools import cached_property
from pathlib import Path

import httpx

from harness.forking import ForkedProcess
from harness.leaks import extract_secrets, find_leaks
from harness.waiting import find_free_port, is_listening, wait_until

PASSWORD = "correct horse battery"
# An empty SSL context avoids the cost of loading the CA certificates for each client.
HTTP_CLIENT_OPTIONS = {"trust_env": False, "timeout": 30, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}
REFUND = {"name": "send_refund", "args": {"orderId": "OR-123", "amount": 100}}
# Keeps botocore away from a cloud's metadata service and from the developer's own profiles.
AWS_ISOLATION = {"AWS_EC2_METADATA_DISABLED": "true"} | dict.fromkeys(
    ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull
)


def build_environment(**settings):
    """Return this process's environment with `settings`, and without inherited SAYSO_, OTEL_ and AWS_ variables."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("SAYSO_", "OTEL_", "AWS_"))}
    return inherited | AWS_ISOLATION | settings


def run_sayso(*arguments, stdin="", **settings):
    """Run the `sayso` command to completion, and return a CompletedProcess."""
    with tempfile.TemporaryDirectory() as directory:
        stream_paths = [Path(directory, name) for name in ("in", "out", "err")]
        for path, content in zip(stream_paths, (stdin, "", ""), strict=True):
            path.write_text(content)
        exit_code = ForkedProcess([*map(str, arguments)], build_environment(**settings), "", stream_paths).wait(60)
        return subprocess.CompletedProcess(arguments, exit_code, *(path.read_text() for path in stream_paths[1:]))


def assert_json_response(response, status=200):
    assert response.status_code == status, f"{response.status_code} {response.text}"
    return response.json()


class Caller:
    """Calls the API with one key or token. Paths are relative to /api/v1."""

    def __init__(self, instance, secret):
        self.instance = instance
        self.secret = secret

    def call(self, method, path, body=None, *, headers=None, **options):
        headers = {"Authorization": f"Bearer {self.secret}"} | (headers or {})
        url = f"{self.instance.url}/api/v1{path}"
        self.instance.secrets |= extract_secrets(body)
        return self.instance.http.request(method, url, json=body, headers=headers, **options)

    def get(self, path, **query):
        return self.call("GET", path, params=query)

    def post(self, path, body=None, **options):
        return self.call("POST", path, body, **options)


class User(Caller):
    def __init__(self, instance, token, user_id, email):
        super().__init__(instance, token)
        self.id = user_id
        self.email = email

    def decide(self, approval_id, decision="accept", *, wait=True, **fields):
        headers = {} if wait else {"Prefer": "respond-async"}
        return self.post(f"/approvals/{approval_id}/decide", {"decision": decision} | fields, headers=headers)

    def get_approval(self, approval_id):
        return assert_json_response(self.get(f"/approvals/{approval_id}"))


class Project(Caller):
    """Calls the API with the project's key, as its agent does."""

    def __init__(self, instance, created_project):
        super().__init__(instance, created_project["apiKey"])
        self.id = created_project["id"]
        self.resume_secret = created_project["resumeSecret"]

    def add_key(self, **fields):
        """Return a client of this project that uses a new key."""
        key = assert_json_response(self.instance.owner.post(f"/projects/{self.id}/keys", {"name": "Spare"} | fields))
        client = Project(self.instance, {"id": self.id, "apiKey": key["apiKey"], "resumeSecret": self.resume_secret})
        client.key_id = key["id"]
        return client

    def configure(self, **config):
        return assert_json_response(self.instance.owner.call("PATCH", f"/projects/{self.id}/config", config))

    def set_rules(self, *conditions_and_effects):
        """Replace the project's rules. Each argument is a `(when, then)` pair."""
        rules = [
            {"name": f"Rule {position}", "when": when, "then": then}
            for position, (when, then) in enumerate(conditions_and_effects, 1)
        ]
        return assert_json_response(self.instance.owner.call("PUT", f"/projects/{self.id}/rules", {"rules": rules}))

    def add_member(self, role):
        user = self.instance.create_user()
        assert_json_response(self.instance.owner.call("PUT", f"/projects/{self.id}/members/{user.id}", {"role": role}))
        return user

    def submit(self, key=None, **fields):
        """POST a refund request with the idempotency key `key`. `fields` override the default body."""
        body = {"action": REFUND, "runId": f"run-{secrets.token_hex(6)}"} | fields
        return self.post("/approvals", body, headers={"Idempotency-Key": key} if key else {})

    def create_approval(self, key=None, **fields):
        return assert_json_response(self.submit(key, **fields))["id"]

    def poll(self, approval_id, **query):
        return assert_json_response(self.get(f"/approvals/{approval_id}", **query))


class Instance:
    """A server in a forked process. `prelude` is Python source that runs in it before the command."""

    should_check_leaks = True

    def __init__(self, directory, *arguments, prelude="", **settings):
        self.data = directory / "data"
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.settings = {"SAYSO_DATA": str(self.data), "SAYSO_RATE_LIMIT": "0"} | settings
        self.http = httpx.Client(**HTTP_CLIENT_OPTIONS, limits=httpx.Limits(max_connections=None))
        self.secrets = {PASSWORD.encode()}
        self._arguments = ["serve", "--port", str(self.port), *arguments]
        self._prelude = prelude
        self._log_path = directory / f"server-{self.port}.log"

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()
        self.http.close()
        assert not (self.should_check_leaks and find_leaks(self, self.secrets)), find_leaks(self, self.secrets)

    @property
    def log(self):
        """The server's stdout and stderr, across restarts."""
        return self._log_path.read_text()

    def clear_log(self):
        """Discard the log, after an error that the test caused deliberately."""
        self._log_path.write_text("")

    def _launch(self):
        self._log_path.touch()
        return ForkedProcess(
            self._arguments,
            build_environment(**self.settings),
            self._prelude,
            [os.devnull, self._log_path, self._log_path],
        )

    def start(self):
        self.process = self._launch()
        wait_until(lambda: self.process.poll() is not None or is_listening(self.port), 60)
        try:
            assert_json_response(self.http.get(f"{self.url}/api/v1/health"))
        except httpx.TransportError:
            self.kill()
            raise AssertionError(f"The server did not start:\n{self.log}") from None
        return self

    def kill(self, signal_number=signal.SIGKILL):
        self.process.send_signal(signal_number)
        return self.process.wait(20)

    def restart(self):
        self.kill()
        self.start()

    def run_command(self, *arguments, stdin=""):
        return run_sayso(*arguments, stdin=stdin, **self.settings)

    @cached_property
    def owner(self):
        email = f"owner-{secrets.token_hex(4)}@example.com"
        result = self.run_command("user", "add", email, "--role=owner", "--password-stdin", "--json", stdin=PASSWORD)
        assert result.returncode == 0, result.stderr
        created_user = json.loads(result.stdout)
        return User(self, created_user["token"], created_user["id"], email)

    def create_user(self, role="member", **fields):
        """Create a user through the API, which is faster than the CLI."""
        email = f"{role}-{secrets.token_hex(4)}@example.com"
        created_user = assert_json_response(
            self.owner.post("/users", {"email": email, "role": role, "password": PASSWORD} | fields)
        )
        with self.open_session(created_user["email"]) as session_client:
            token = assert_json_response(session_client.post("/api/v1/me/tokens", json={"name": "Tests"}))["token"]
        return User(self, token, created_user["id"], created_user["email"])

    def open_session(self, email, password=PASSWORD):
        """Sign in, and return a client with the session cookie and CSRF header. Paths are relative to the site root."""
        client = httpx.Client(base_url=self.url, **HTTP_CLIENT_OPTIONS)
        response = self.http.post(f"{self.url}/login", data={"email": email, "password": password})
        self.http.cookies.clear()
        assert response.status_code == 303, response.text
        client.headers["Cookie"] = response.headers["Set-Cookie"].partition(";")[0]
        client.headers["X-CSRF-Token"] = assert_json_response(
            self.http.get(f"{self.url}/api/v1/me", headers=client.headers)
        )["csrfToken"]
        return client

    def create_project(self, plugin="http", **config):
        project = Project(
            self, assert_json_response(self.owner.post("/projects", {"name": "Refunds", "plugin": plugin}))
        )
        if config:
            project.configure(**config)
        return project


class SubprocessServer(Instance):
    """A server in a new interpreter, for tests and benchmarks of startup time, memory or imports."""

    python = sys.executable

    def _launch(self):
        command = [self.python, "-c", f"{self._prelude}\nimport sayso.cli; sayso.cli.main()", *self._arguments]
        with self._log_path.open("a") as log:
            return subprocess.Popen(command, env=build_environment(**self.settings), stdout=log, stderr=log)
