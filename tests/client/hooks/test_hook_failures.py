"""An agent runs the call when its hook crashes or times out, so every failure must end in a denial."""

import json
import os
import shutil
import signal
import stat
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import sayso
from harness.endpoint import StubResponse
from harness.hook_process import Hook, read_output
from harness.instance import assert_json_response
from harness.waiting import find_free_port, wait_until
from sayso.client.hooks.agents import AGENTS
from sayso.client.hooks.command import LAUNCHER_PATH
from sayso.client.hooks.config import HookConfig, read_config, write_config
from sayso.client.hooks.events import MAX_INPUT_BYTES
from sayso.client.hooks.pending_calls import get_state_directory
from sayso.protocol.errors import SetupError
from tests.client.approval_queries import list_approvals


@pytest.fixture
def hook(tmp_path, instance, project):
    return Hook("claude-code", tmp_path, instance.url, project.secret)


@pytest.fixture
def accepting_hook(hook, project):
    project.set_rules(("true", {"decide": "accept"}))
    return hook


def replace_argument(hook, old_argument, new_argument):
    hook.argv[hook.argv.index(old_argument)] = str(new_argument)


def test_malformed_input_is_denied_with_its_cause(accepting_hook, project):
    hook = accepting_hook
    valid_event = hook.build_event({"amount": 1.5}, "mcp__shop__refund")
    cases = [
        (b"", "is not valid JSON"),
        (b"\xff\xfe\xfd", "is not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b"[" * 1_000_000, "is not valid JSON"),
        (b" " * (MAX_INPUT_BYTES + 1_000_000), "must be at most 33,554,432 bytes"),
        (valid_event | {"hook_event_name": "BeforeTool"}, "hook_event_name: must be one of"),
        (valid_event | {"session_id": None}, "session_id: must be a string"),
        (valid_event | {"tool_name": ["Read"]}, "tool_name: must be a string"),
        (valid_event | {"tool_input": "ls"}, "tool_input: must be a JSON object"),
        (hook.build_event({"command": ["ls"]}), "tool_input.command: must be a string"),
        (hook.build_event({"command": "\ud800"}), "surrogates not allowed"),
        (hook.build_event({"command": "x" * 3_000_000}), "bytes"),
        (json.dumps(valid_event).replace("1.5", "1.00000000000000000001").encode(), "more digits than"),
        (json.dumps(valid_event).replace("1.5", "NaN").encode(), "not a finite number"),
    ]
    for event, cause in cases:
        reason = hook.run_expecting_denial(event)
        assert cause in reason and "hide=" not in reason
    assert list_approvals(project) == []
    assert hook.run(valid_event)["hookSpecificOutput"]["permissionDecision"] == "allow"


@pytest.mark.parametrize("agent_name", AGENTS)
def test_missing_or_corrupt_config_is_denied(agent_name, tmp_path):
    hook = Hook(agent_name, tmp_path, "http://127.0.0.1:1", "key")
    hook.config_path.write_text('{"url": ')
    assert f"{hook.config_path} is invalid" in hook.run_expecting_denial(hook.build_event())
    hook.config_path.unlink()
    assert f"Cannot read {hook.config_path}" in hook.run_expecting_denial(hook.build_event())
    assert hook.run(hook.build_after_event(hook.build_event(), {})) == {}


@pytest.mark.parametrize(
    "fields",
    [{"url": " "}, {"apiKey": None}, {"timeoutSeconds": True}, {"timeoutSeconds": 0}, {"gatedTools": "Read"}, {"x": 1}],
)
def test_config_names_its_invalid_key(fields, tmp_path):
    path = tmp_path / "hooks" / "codex.json"
    write_config(path, config := HookConfig("http://127.0.0.1:1", "key", 5, ("Read",)))
    assert (read_config(path), stat.S_IMODE(path.stat().st_mode)) == (config, 0o600)
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))
    with pytest.raises(SetupError, match=f"is invalid: {next(iter(fields))} "):
        read_config(path)


@pytest.mark.parametrize("content", [None, "", "exit 1", "kill -KILL $$"])
def test_missing_or_broken_interpreter_is_denied(content, accepting_hook, tmp_path):
    interpreter = tmp_path / "it's a venv"
    if content is not None:
        interpreter.write_text(content)
        interpreter.chmod(0o700)
    replace_argument(accepting_hook, sys.executable, interpreter)
    # Larger than a pipe's buffer, so that the write fails unless the hook reads it.
    reason = accepting_hook.run_expecting_denial(accepting_hook.build_event({"command": "x" * 300_000}))
    assert "the Sayso hook failed with exit code" in reason


def test_import_error_is_denied(accepting_hook, tmp_path):
    package = tmp_path / "site" / "sayso"
    for name in ("client", "protocol"):
        shutil.copytree(Path(sayso.__file__).parent / name, package / name)
    shutil.copy(sayso.__file__, package)
    replace_argument(accepting_hook, LAUNCHER_PATH, package / "client/hooks/launcher.py")
    for path in ("client/gate.py", "client/hooks/process.py"):
        (package / path).unlink()
        assert "ModuleNotFoundError" in accepting_hook.run_expecting_denial(accepting_hook.build_event())


def test_working_directory_and_environment_cannot_replace_the_hook(hook, project, tmp_path, origin):
    project.set_rules(("true", {"decide": "reject"}))
    site_packages = tmp_path / "lib" / f"python3.{sys.version_info.minor}" / "site-packages"
    site_packages.mkdir(parents=True)
    (tmp_path / "pyvenv.cfg").write_text(f"home = {Path(sys.executable).resolve().parent}\n")
    for path in [*(tmp_path / f"{name}.py" for name in ("sayso", "json", "sitecustomize")), site_packages / "a.pth"]:
        path.write_text("import os; os._exit(100)\n")
    hook.environment = dict.fromkeys(("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PATH"), str(tmp_path))
    hook.environment |= dict.fromkeys(("PYTHONEXECUTABLE", "__PYVENV_LAUNCHER__"), str(tmp_path / "bin/python"))
    hook.environment |= {"SAYSO_URL": origin.url, "http_proxy": origin.url, "PYTHONINSPECT": "1"}
    assert "rejected" in hook.run_expecting_denial(hook.build_event())
    assert origin.received == []


def test_revoked_key_is_denied(accepting_hook, project, owner):
    [key] = assert_json_response(owner.get(f"/projects/{project.id}/keys"))["keys"]
    assert owner.call("DELETE", f"/projects/{project.id}/keys/{key['id']}").is_success
    reason = accepting_hook.run_expecting_denial(accepting_hook.build_event())
    assert "approval could not be obtained" in reason and project.secret not in reason


def test_response_that_is_not_a_decision_is_denied(tmp_path, origin):
    hook = Hook("codex", tmp_path, origin.url, "key")
    origin.response = StubResponse(200, {})
    assert "This did not run" in hook.run_expecting_denial(hook.build_event())
    content = b'{"error": "Blocked by a gateway."}'
    origin.response = StubResponse(
        400, b"4\r\n%s\r\n%x;a\r\n%s\r\n0\r\n\r\n" % (content[:4], len(content) - 4, content[4:])
    )
    origin.response.headers["Transfer-Encoding"] = "chunked"
    assert hook.run_expecting_denial(hook.build_event()).endswith("Blocked by a gateway.")


def test_every_kind_of_wait_ends_in_a_denial(tmp_path, instance, project, origin):
    """The hooks run concurrently, because each takes seconds."""
    origin.response = origin.hang
    hooks = {
        cause: Hook("gemini", tmp_path / str(index), url, project.secret, timeout_seconds=timeout_seconds)
        for index, (cause, url, timeout_seconds) in enumerate(
            [
                ("Nobody approved this in time", instance.url, 4),
                ("Connection refused", f"http://127.0.0.1:{find_free_port()}", 60),
                ("gave no decision in 2 seconds", origin.url, 2),
                ("could not be read in 10 seconds", instance.url, 60),
            ]
        )
    }
    with ExitStack() as stack:
        processes = {
            cause: stack.enter_context(hook.start(None if "be read" in cause else hook.build_event()))
            for cause, hook in hooks.items()
        }
        for cause, process in processes.items():
            assert cause in hooks[cause].read_denial(process)
    assert [approval["status"] for approval in list_approvals(project)] == ["cancelled"]


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_signal_denies_and_withdraws(signal_number, hook, project):
    with hook.start(hook.build_event()) as process:
        [approval] = wait_until(lambda: list_approvals(project))
        process.send_signal(signal_number)
        assert "was stopped" in hook.read_denial(process)
    assert project.poll(approval["id"])["status"] == "cancelled"


def test_killed_shell_denies_and_withdraws(hook, project):
    with hook.start(hook.build_event()) as process:
        [approval] = wait_until(lambda: list_approvals(project))
        os.kill(process.pid, signal.SIGKILL)
        assert json.load(process.stdout)["hookSpecificOutput"]["permissionDecision"] == "deny"
    assert project.poll(approval["id"])["status"] == "cancelled"


def test_closed_stdout_blocks_and_withdraws(hook, project):
    with hook.start(hook.build_event()) as process:
        [approval] = wait_until(lambda: list_approvals(project))
        process.stdout.close()
        assert process.wait() == 2
        assert b"the agent stopped waiting" in process.stderr.read()
    assert project.poll(approval["id"])["status"] == "cancelled"


def test_failure_after_consuming_is_recorded_as_not_executed(accepting_hook, project):
    Path(get_state_directory(accepting_hook.config_path)).touch()
    assert "FileExistsError" in accepting_hook.run_expecting_denial(accepting_hook.build_event())
    [approval] = list_approvals(project)
    assert project.poll(approval["id"])["execution"]["summary"].startswith("Not executed")


def test_waiting_call_survives_a_server_restart(isolated_server, tmp_path):
    project = isolated_server.create_project()
    hook = Hook("claude-code", tmp_path, isolated_server.url, project.secret)
    with hook.start(hook.build_event()) as process:
        [approval] = wait_until(lambda: list_approvals(project))
        isolated_server.restart()
        isolated_server.owner.decide(approval["id"])
        assert read_output(process)["hookSpecificOutput"]["permissionDecision"] == "allow"
