"""The result that the event after a call reports, and the modules that the hook imports."""

import json
import os
from pathlib import Path

import pytest

from harness.hook_process import Hook
from sayso.client.hooks.agents import AGENTS
from sayso.client.hooks.events import parse_event
from sayso.client.hooks.pending_calls import get_state_directory
from sayso.client.hooks.results import get_result
from tests.client.approval_queries import list_approvals

SUCCEEDED, FAILED, UNKNOWN = {"status": "succeeded"}, {"status": "failed"}, {"status": "unknown"}
EXIT_CODE_3 = FAILED | {"summary": "Exit code 3"}
FAILURE_EVENT = {"hook_event_name": "PostToolUseFailure"}


def build_gemini_output(*lines):
    text = "\n".join([*lines, "Process Group PGID: 4242"])
    return {"llmContent": f'<untrusted_context source="shell">\n{text}\n</untrusted_context>', "returnDisplay": ""}


@pytest.fixture
def create_hook(tmp_path, instance, project):
    project.set_rules(("true", {"decide": "accept"}))
    return lambda agent_name: Hook(agent_name, tmp_path, instance.url, project.secret)


def list_results(project):
    return [project.poll(approval["id"])["execution"] for approval in list_approvals(project)]


@pytest.mark.parametrize(
    ("agent_name", "tool_name", "response", "fields", "expected"),
    [
        ("claude-code", "Bash", {"stdout": "Exit code 3", "interrupted": False}, {}, SUCCEEDED),
        ("claude-code", "Bash", {"stdout": "", "interrupted": True}, {}, UNKNOWN),
        ("claude-code", "Bash", {"stdout": "", "backgroundTaskId": "b1"}, {}, UNKNOWN),
        ("claude-code", "Bash", {"returnCodeInterpretation": "No matches found"}, {}, UNKNOWN),
        ("claude-code", "Bash", None, {}, UNKNOWN),
        ("claude-code", "Bash", None, FAILURE_EVENT | {"error": "Exit code 3\nsecret"}, EXIT_CODE_3),
        ("claude-code", "Bash", None, FAILURE_EVENT | {"error": "secret", "is_interrupt": True}, UNKNOWN),
        ("claude-code", "Edit", None, FAILURE_EVENT | {"error": "secret"}, FAILED),
        ("claude-code", "Agent", {"status": "async_launched"}, {}, UNKNOWN),
        ("claude-code", "mcp__a__b", [{"type": "text", "text": "secret"}], {}, SUCCEEDED),
        ("codex", "Bash", "Exit code: 0\n", {}, UNKNOWN),
        ("codex", "apply_patch", "Exit code: 0\nWall time: 0 seconds\nOutput:\nSuccess.", {}, SUCCEEDED),
        ("codex", "apply_patch", "Exit code: 3\nWall time: 0 seconds\n", {}, EXIT_CODE_3),
        ("codex", "mcp__a__b", {"content": [], "isError": True}, {}, FAILED),
        ("codex", "mcp__a__b", {"content": []}, {}, SUCCEEDED),
        ("gemini", "run_shell_command", build_gemini_output("Output: a"), {}, SUCCEEDED),
        ("gemini", "run_shell_command", build_gemini_output("Output: a", "Exit Code: 3"), {}, EXIT_CODE_3),
        ("gemini", "run_shell_command", build_gemini_output("Output: a", "Signal: 9"), {}, FAILED),
        ("gemini", "run_shell_command", build_gemini_output("Output: a", "Exit Code: 0"), {}, UNKNOWN),
        ("gemini", "run_shell_command", build_gemini_output("Command was cancelled by user"), {}, UNKNOWN),
        ("gemini", "run_shell_command", {"llmContent": "Command moved to background (PID: 1)."}, {}, UNKNOWN),
        ("gemini", "replace", {"llmContent": "", "error": {"message": "secret"}}, {}, FAILED),
        ("gemini", "replace", {"llmContent": "Successfully modified file"}, {}, SUCCEEDED),
        ("gemini", "replace", {}, {}, UNKNOWN),
    ],
)
def test_result_is_derived_from_the_event(agent_name, tool_name, response, fields, expected):
    agent = AGENTS[agent_name]
    event = {"hook_event_name": agent.after_events[0], "session_id": "s", "tool_name": tool_name}
    result = get_result(agent, parse_event(agent, json.dumps(event | {"tool_response": response} | fields).encode()))
    assert (result and tuple(result)) == (
        None if expected == UNKNOWN else (expected["status"], expected.get("summary"))
    )


def test_results_of_identical_calls_follow_their_call_ids(create_hook, project):
    hook = create_hook("claude-code")
    first_event, second_event = hook.build_event(call_id="a"), hook.build_event(call_id="b")
    hook.run(first_event)
    hook.run(second_event)
    hook.run(hook.build_after_event(second_event, None, **FAILURE_EVENT, error="Exit code 3\noutput-secret"))
    assert list_results(project) == [UNKNOWN, EXIT_CODE_3]
    assert hook.run(hook.build_after_event(first_event, {"stdout": "output-secret \ud800" + "x" * 5_000_000})) == {}
    assert list_results(project) == [SUCCEEDED, EXIT_CODE_3]
    assert "output-secret" not in json.dumps(list_approvals(project))
    assert list(Path(get_state_directory(hook.config_path)).iterdir()) == []


def test_gemini_results_are_reported_only_when_their_approval_is_certain(create_hook, project):
    hook = create_hook("gemini")
    event = hook.build_event()
    success = hook.build_after_event(event, build_gemini_output("Output: a"))
    failure = hook.build_after_event(event, build_gemini_output("Output: a", "Exit Code: 3"))
    for events, expected_results in [
        ([event, failure, event, success], [EXIT_CODE_3, SUCCEEDED]),
        ([event, event | {"session_id": "other"}, success], [SUCCEEDED, UNKNOWN]),
        ([event, event, success], [UNKNOWN, UNKNOWN]),
        ([success], [SUCCEEDED, SUCCEEDED]),
        ([event, event, failure, success], [UNKNOWN, UNKNOWN]),
    ]:
        for next_event in events:
            hook.run(next_event)
        assert list_results(project)[-2:] == expected_results
    [abandoned_call] = Path(get_state_directory(hook.config_path)).iterdir()
    os.utime(abandoned_call, (0, 0))
    hook.run(success)
    assert not abandoned_call.exists()


def test_accepted_call_imports_no_slow_module(create_hook):
    hook = create_hook("claude-code")
    hook.argv.insert(hook.argv.index("-I"), "-Ximporttime")
    with hook.start(hook.build_event()) as process:
        modules = {line.rpartition("|")[2].strip() for line in process.stderr.read().decode().splitlines()}
        assert b'"allow"' in process.stdout.read()
    assert "sayso.client.gate" in modules
    assert not modules & {"dataclasses", "decimal", "http.client", "inspect", "msgspec", "pydantic_core", "ssl", "uuid"}
