"""What the hook sends, and what it answers for each decision."""

import json
from contextlib import ExitStack

import pytest

from harness.hook_process import Hook, read_output
from harness.waiting import wait_until
from sayso.client.hooks.agents import AGENTS
from tests.client.approval_queries import list_approvals

ALLOW = {"hookEventName": "PreToolUse", "permissionDecision": "allow"}
ACCEPTANCE_BY_AGENT = {
    "claude-code": {"hookSpecificOutput": ALLOW | {"permissionDecisionReason": "Approved in Sayso."}},
    "codex": {},
    "gemini": {},
}
PATCH = "*** Begin Patch\n*** Update File: a.txt\n@@\n-old\n+new\n*** End Patch\n"


@pytest.fixture
def create_hook(tmp_path, instance, project):
    return lambda agent_name, **config: Hook(agent_name, tmp_path, instance.url, project.secret, **config)


@pytest.mark.parametrize("agent_name", AGENTS)
def test_accept_sends_the_call_and_consumes_its_approval(agent_name, create_hook, project, decide_in_background):
    hook = create_hook(agent_name)
    event = hook.build_event({"command": "echo 'Привет'\nls", "timeout": 2**60})
    decide_in_background("accept")
    assert hook.run(event) == ACCEPTANCE_BY_AGENT[agent_name]
    [approval] = list_approvals(project)
    envelope = approval["envelope"]
    assert envelope["action"] == {"name": event["tool_name"], "args": event["tool_input"]}
    assert (envelope["agentId"], envelope["metadata"]["cwd"]) == (agent_name, event["cwd"])
    assert envelope["editableFields"] == {"command": {"type": "string", "multiline": True, "required": True}}
    assert approval["runId"] == "session-1"
    assert "transcript" not in json.dumps(approval)
    assert project.poll(approval["id"])["execution"] == {"status": "unknown"}


@pytest.mark.parametrize("agent_name", AGENTS)
def test_reject_gives_the_model_the_reason(agent_name, create_hook, decide_in_background):
    hook = create_hook(agent_name)
    decide_in_background("reject", reason='Не "сейчас"')
    reason = hook.run_expecting_denial(hook.build_event())
    assert reason == 'A reviewer rejected this, so it did not run. Reason: Не "сейчас"'


@pytest.mark.parametrize(
    ("agent_name", "tool_name", "tool_input", "edit"),
    [
        ("claude-code", "Bash", {"command": "rm -r a", "description": "Clean"}, {"command": "cd a\nls é"}),
        ("claude-code", "Edit", {"file_path": "/a", "old_string": "x", "new_string": "y"}, {"new_string": ""}),
        ("claude-code", "Write", {"file_path": "/a", "content": "x\r\n"}, {"content": " y\r\n"}),
        ("codex", "Bash", {"command": "rm -r a"}, {"command": "ls a"}),
        ("codex", "apply_patch", {"command": PATCH}, {"command": PATCH.replace("new", "newer")}),
        ("gemini", "run_shell_command", {"command": "rm -r a", "dir_path": "b"}, {"command": "ls a"}),
        ("gemini", "replace", {"file_path": "a", "old_string": "x", "new_string": "y"}, {"new_string": "z"}),
        ("gemini", "write_file", {"file_path": "a", "content": "x"}, {"content": "y"}),
    ],
)
def test_edit_replaces_the_input_and_tells_the_model(
    agent_name, tool_name, tool_input, edit, create_hook, decide_in_background
):
    hook = create_hook(agent_name)
    event = hook.build_event(tool_input, tool_name)
    decide_in_background("edit", editedArgs=edit)
    output = hook.run(event)["hookSpecificOutput"]
    if agent_name == "gemini":
        assert output == {"hookEventName": "BeforeTool", "tool_input": tool_input | edit}
        output = hook.run(hook.build_after_event(event, {}, tool_input=tool_input | edit))["hookSpecificOutput"]
    else:
        assert output.items() >= (ALLOW | {"updatedInput": tool_input | edit}).items()
    prefix, _, approved_args = output["additionalContext"].partition(": ")
    assert prefix == "A person changed the arguments and approved these"
    assert json.loads(approved_args) == tool_input | edit


def test_parallel_calls_of_subagents_get_their_own_decisions(create_hook, project, owner):
    hook = create_hook("claude-code")
    with ExitStack() as stack:
        events = [hook.build_event(call_id=name, agent_id=name, agent_type="Explore") for name in "ab"]
        processes = [stack.enter_context(hook.start(event)) for event in events]
        wait_until(lambda: len(list_approvals(project)) == 2)
        for approval in list_approvals(project):
            metadata = approval["envelope"]["metadata"]
            assert (approval["runId"], metadata["subagentType"]) == ("session-1", "Explore")
            owner.decide(approval["id"], "accept" if metadata["subagentId"] == "b" else "reject")
        assert "rejected" in hook.read_denial(processes[0])
        assert read_output(processes[1]) == ACCEPTANCE_BY_AGENT["claude-code"]


def test_whole_file_write_says_whether_it_replaces_a_file(create_hook, project, tmp_path):
    project.set_rules(("true", {"decide": "accept"}))
    (tmp_path / ".env").write_text("TOKEN=present-secret")
    hook = create_hook("gemini")
    for file_path in (".env", "new.txt"):
        hook.run(hook.build_event({"file_path": file_path, "content": "A=1"}, "write_file"))
    approvals = list_approvals(project)
    assert [approval["envelope"]["metadata"]["replacesFile"] for approval in approvals] == [True, False]
    assert "present-secret" not in json.dumps(approvals)


@pytest.mark.parametrize(
    ("agent_name", "tool_name", "fields", "config", "is_sent"),
    [
        ("claude-code", "Read", {}, {}, False),
        ("claude-code", "Read", {}, {"gated_tools": [" read "], "skipped_tools": ["Read"]}, True),
        ("claude-code", "WebFetch", {}, {}, True),
        ("claude-code", "WebFetch", {}, {"skipped_tools": ["WebFetch"]}, False),
        ("claude-code", "mcp__files__Read", {}, {}, True),
        ("codex", "future_tool", {}, {}, True),
        ("gemini", "read_file", {}, {}, False),
        ("gemini", "read_file", {"mcp_context": {"server_name": "files"}}, {}, True),
    ],
)
def test_only_listed_tools_are_skipped(agent_name, tool_name, fields, config, is_sent, create_hook, project):
    project.set_rules(("true", {"decide": "accept"}))
    hook = create_hook(agent_name, **config)
    output = hook.run(hook.build_event({"path": "a"}, tool_name, **fields))
    assert len(list_approvals(project)) == is_sent
    # A skipped tool gets no `allow`, so the agent's own prompt stays.
    assert output == (ACCEPTANCE_BY_AGENT[agent_name] if is_sent else {})
