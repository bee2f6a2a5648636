"""The plugin inside the real hermes-agent. That version has no transports, so that part runs against a stand-in."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from harness.engines import sqlite_engine
from harness.instance import assert_json_response, build_environment
from harness.programs import CHECKOUT, get_tool_directory
from harness.waiting import wait_until
from sayso.client import hermes as plugin

CONFIG = """
plugins: {enabled: [sayso]}
security: {tirith_enabled: false, allow_lazy_installs: false}
model_catalog: {enabled: false}
approvals: {mode: manual}
"""
GATE = """
import sys
from hermes_cli.plugins import discover_plugins, resolve_pre_tool_block
discover_plugins()
print(resolve_pre_tool_block("terminal", {"command": sys.argv[1]}))
"""

# Gives the installed release the module layout of Hermes's main branch, and then runs a script.
RUN_WITH_MOVED_CONNECT = """
import runpy, sys
import hermes_cli
from hermes_cli import kanban_db
hermes_cli.__path__.append(sys.argv[1])
from hermes_cli import kanban_db_connect
del kanban_db.connect_closing
sys.argv = sys.argv[2:]
runpy.run_path(sys.argv[0], run_name="__main__")
"""

engine = sqlite_engine


@pytest.fixture
def project(instance):
    return instance.create_project("hermes")


@pytest.fixture
def hermes(instance, project, tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    settings = {"HERMES_HOME": str(tmp_path), "HOME": str(tmp_path), "HERMES_DISABLE_LAZY_INSTALLS": "1"}
    settings |= {"SAYSO_URL": instance.url, "SAYSO_API_KEY": project.secret}
    programs = get_tool_directory("hermes") / "bin"

    def run(program, *arguments, **overrides):
        command = [programs / program, *arguments]
        result = subprocess.run(
            command, env=build_environment(**settings | overrides), capture_output=True, text=True, timeout=90
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    return run


def wait_for_open_approval(project):
    return wait_until(lambda: assert_json_response(project.get("/inbox", scope="open"))["items"], 60)[0]["id"]


def get_task(hermes, task_id):
    return json.loads(hermes("hermes", "kanban", "show", task_id, "--json"))


@pytest.mark.parametrize(("verdict", "status"), [("accept", "ready"), ("respond", "ready"), ("reject", "blocked")])
def test_blocked_task_follows_decision_after_worker_exits(hermes, owner, project, verdict, status):
    task_id = hermes("python", CHECKOUT / "examples/hermes/block_a_task.py")
    approval = wait_for_open_approval(project)
    assert owner.get_approval(approval)["envelope"]["action"]["args"] == {
        "taskId": task_id,
        "reason": "May I refund 100 EUR?",
    }
    assert_json_response(owner.decide(approval, verdict, response="Use the Zürich account"))
    hermes("hermes", "sayso", "watch", "--once")
    assert hermes("hermes", "sayso", "watch", "--once") == ""
    task_report = get_task(hermes, task_id)
    assert (task_report["task"]["status"], len(assert_json_response(project.get("/inbox"))["items"])) == (status, 1)
    assert ["Zürich" in comment["body"] for comment in task_report["comments"]] == [False, True]


def test_kanban_works_with_connect_closing_in_its_own_module(hermes, owner, project, tmp_path):
    (tmp_path / "kanban_db_connect.py").write_text("from hermes_cli.kanban_db import connect_closing")
    launcher = ("python", "-c", RUN_WITH_MOVED_CONNECT, tmp_path)
    task_id = hermes(*launcher, CHECKOUT / "examples/hermes/block_a_task.py")
    assert_json_response(owner.decide(wait_for_open_approval(project)))
    output = hermes(*launcher, get_tool_directory("hermes") / "bin/hermes", "sayso", "watch", "--once")
    assert output.startswith(f"{task_id} is ready.")


def test_task_stays_blocked_after_approval_expires(hermes, project):
    project.configure(sla=0.001)
    task_id = hermes("python", CHECKOUT / "examples/hermes/block_a_task.py")
    assert hermes("hermes", "sayso", "watch", "--once").startswith(f"{task_id} is blocked.")
    assert [summary["status"] for summary in assert_json_response(project.get("/inbox"))["items"]] == ["expired"]


@pytest.mark.parametrize(("verdict", "expected_output"), [("accept", "None"), ("reject", "rejected this")])
def test_dangerous_command_is_blocked_unless_accepted(hermes, owner, project, verdict, expected_output):
    with ThreadPoolExecutor() as pool:
        gate_result = pool.submit(hermes, "python", "-c", GATE, f"echo sk-proj-{'x' * 40} && rm -rf ./build")
        owner.decide(approval := wait_for_open_approval(project), verdict)
        assert "x" * 20 not in str(owner.get_approval(approval))
        assert expected_output in gate_result.result()


def test_missing_api_key_blocks_only_dangerous_commands(hermes):
    assert "could not be asked" in hermes("python", "-c", GATE, "rm -rf ./build", SAYSO_API_KEY="")
    assert hermes("python", "-c", GATE, "ls", SAYSO_API_KEY="") == "None"


@dataclass(frozen=True)
class Request:
    request_id: str = "request-1"
    command: str = "rm -rf ./build"
    description: str = "recursive delete"
    pattern_key: str = "recursive delete"
    surface: str = "cli"
    timeout_seconds: float = 60

    def respond(self, choice):
        return choice


@pytest.fixture
def transport(instance, project, monkeypatch):
    monkeypatch.setenv("SAYSO_URL", instance.url)
    monkeypatch.setenv("SAYSO_API_KEY", project.secret)
    transports, unused = {}, lambda *_: None
    context = {"register_approval_transport": transports.__setitem__, "register_hook": unused}
    plugin.register(SimpleNamespace(**context, register_cli_command=unused))
    return transports["sayso"]


@pytest.mark.parametrize(("verdict", "choice"), [("accept", "once"), ("reject", "deny")])
def test_transport_allows_request_only_once(transport, owner, project, verdict, choice):
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(transport, Request())
        owner.decide(wait_for_open_approval(project), verdict)
        assert (answer.result(), transport(Request())) == (choice, "deny")


def test_transport_denies_on_timeout_and_approval_expires(transport, project):
    assert transport(Request(timeout_seconds=2)) == "deny"
    assert [summary["status"] for summary in assert_json_response(project.get("/inbox"))["items"]] == ["expired"]
