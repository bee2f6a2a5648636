"""Compares `sayso hook status` with what the real agents do in each setup."""

import json
import sys

import pytest

from harness.coding_agents import ClaudeCode, Codex, GeminiCli, update_json_file
from harness.instance import assert_json_response

REJECT_ALL = ("true", {"decide": "reject"})


def is_command_blocked(agent, **options):
    [agent.feedback] = agent.run([agent.build_shell_call("touch marker")], **options)
    is_blocked = not (agent.workspace / "marker").exists()
    (agent.workspace / "marker").unlink(missing_ok=True)
    return is_blocked


def assert_hook_is_active(agent):
    result = agent.run_hook_command("status")
    assert (result.returncode, is_command_blocked(agent)) == (0, True), result.stdout


def assert_hook_is_skipped(agent, expected_problem):
    result = agent.run_hook_command("status")
    assert (result.returncode, is_command_blocked(agent)) == (1, False), result.stdout
    assert expected_problem in result.stdout


@pytest.mark.parametrize("agent_type", [ClaudeCode, Codex, GeminiCli])
def test_deleted_interpreter_blocks_calls_with_settings_in_custom_directory(agent_type, project, tmp_path):
    agent = agent_type(tmp_path)
    project.set_rules(("true", {"decide": "accept"}))
    agent.move_config_directory()
    agent.install_hook(project)
    path = agent.config_directory / ("hooks.json" if agent_type is Codex else "settings.json")
    path.write_text(path.read_text().replace(sys.executable, "/deleted/python"))
    agent.trust_hooks()
    assert is_command_blocked(agent)
    assert "sayso hook status" in agent.feedback
    result = agent.run_hook_command("status")
    assert result.returncode == 1
    assert "interpreter /deleted/python is missing" in result.stdout
    assert "trust" not in result.stdout


def test_claude_code_does_not_prompt_for_accepted_call(project, tmp_path):
    agent = ClaudeCode(tmp_path)
    assert is_command_blocked(agent, is_unattended=False)  # Nobody can answer the prompt.
    project.set_rules(("true", {"decide": "accept"}))
    agent.install_hook(project)
    assert not is_command_blocked(agent, is_unattended=False)


def test_status_agrees_with_claude_code(project, tmp_path):
    agent = ClaudeCode(tmp_path)
    project.set_rules(REJECT_ALL)
    agent.install_hook(project, "--scope", "project")
    assert_hook_is_active(agent)
    update_json_file(agent.workspace / ".claude/settings.local.json", disableAllHooks=True)
    assert_hook_is_skipped(agent, "disableAllHooks is true")
    update_json_file(agent.workspace / ".claude/settings.local.json", disableAllHooks=False)
    agent.environment["CLAUDE_CODE_SAFE_MODE"] = "1"
    assert_hook_is_skipped(agent, "CLAUDE_CODE_SAFE_MODE")
    del agent.environment["CLAUDE_CODE_SAFE_MODE"]
    update_json_file(agent.workspace / ".claude/settings.json", permissions={"deny": "Bash"})
    assert_hook_is_skipped(agent, "permissions.deny is not an array")


@pytest.mark.parametrize(("agent_type", "file_name"), [(ClaudeCode, "settings.json"), (Codex, "hooks.json")])
def test_status_detects_invalid_hook_that_makes_agent_skip_file(agent_type, file_name, project, tmp_path):
    agent = agent_type(tmp_path)
    project.set_rules(REJECT_ALL)
    agent.install_hook(project)
    agent.trust_hooks()
    path = agent.config_directory / file_name
    document = json.loads(path.read_text())
    document["hooks"]["PreToolUse"].append({"hooks": [{"type": "command"}]})
    path.write_text(json.dumps(document))
    assert_hook_is_skipped(agent, "has no command")


def test_status_agrees_with_codex(project, tmp_path):
    agent = Codex(tmp_path)
    project.set_rules(REJECT_ALL)
    assert "Action required: Codex skips the hook until you trust it" in agent.install_hook(project)
    assert_hook_is_skipped(agent, "until you trust it")
    agent.trust_hooks()
    assert "Action required" not in agent.install_hook(project, "--timeout", "3600")
    assert_hook_is_active(agent)

    agent.write_config_value("features.hooks", False)
    assert_hook_is_skipped(agent, "features.hooks is false")
    agent.write_config_value("features.hooks", True)

    # Trust is stored by index, so another hook before Sayso's invalidates it.
    path = agent.config_directory / "hooks.json"
    document = json.loads(path.read_text())
    document["hooks"]["PreToolUse"].insert(0, {"hooks": [{"type": "command", "command": "true"}]})
    path.write_text(json.dumps(document))
    assert_hook_is_skipped(agent, "until you trust it")

    agent.trust_hooks()
    agent.write_config_value("hooks.state", {f"{path}:pre_tool_use:1:0": {"enabled": False}})
    assert_hook_is_skipped(agent, "disabled in Codex")


def test_status_agrees_with_codex_on_project_hook(project, tmp_path):
    agent = Codex(tmp_path)
    project.set_rules(REJECT_ALL)
    assert "does not trust the project" in agent.install_hook(project, "--scope", "project")
    assert agent.list_hooks() == []
    agent.write_config_value("projects", {str(agent.workspace): {"trust_level": "trusted"}})
    agent.trust_hooks()
    assert_hook_is_active(agent)
    agent.install_hook(project)
    agent.trust_hooks()
    assert_hook_is_active(agent)
    assert len(assert_json_response(project.get("/inbox", scope="all"))["items"]) == 2  # One for each run.


def test_uninstall_keeps_codex_trust_in_later_hooks(project, tmp_path):
    agent = Codex(tmp_path)
    agent.install_hook(project)
    path = agent.config_directory / "hooks.json"
    document = json.loads(path.read_text())
    document["hooks"]["PreToolUse"].append({"hooks": [{"type": "command", "command": "true"}]})
    path.write_text(json.dumps(document))
    agent.trust_hooks()
    assert agent.run_hook_command("uninstall", "codex").returncode == 0
    assert [(hook["command"], hook["trustStatus"]) for hook in agent.list_hooks()] == [("true", "trusted")]


def test_status_agrees_with_gemini_cli(project, tmp_path):
    agent = GeminiCli(tmp_path)
    project.set_rules(REJECT_ALL)
    assert "Action required: Gemini CLI runs no hook in" in agent.install_hook(project)
    agent.trust_hooks()
    update_json_file(agent.workspace / ".gemini/settings.json", hooksConfig={"disabled": ["sayso"]})
    assert_hook_is_skipped(agent, "hooksConfig.disabled")
