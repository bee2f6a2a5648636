import json
import stat

import pytest

from harness.coding_agents import run_hook_command, update_json_file
from harness.endpoint import StubResponse
from harness.instance import assert_json_response
from sayso.cli.hook import AgentName
from sayso.client.hooks.agents import AGENTS
from sayso.client.hooks.config import MAX_TIMEOUT_SECONDS
from sayso.client.hooks.installation_json import parse_json

SETTINGS_PATHS = {
    "claude-code": ".claude/settings.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}
OTHER_GROUP = {"matcher": "Bash", "hooks": [{"type": "command", "command": "lint --é"}]}


class Machine:
    def __init__(self, directory, settings):
        self.home, self.workspace, self.settings = directory / "home", directory / "workspace", settings
        self.home.mkdir()
        self.workspace.mkdir()

    def run(self, *arguments, expected_code=0, **variables):
        result = run_hook_command(self.home, self.workspace, *arguments, **self.settings | variables)
        assert result.returncode == expected_code, result.stdout + result.stderr
        assert self.settings["SAYSO_API_KEY"] not in result.stdout + result.stderr
        return result.stdout + result.stderr

    def write_settings(self, agent_name, content):
        path = self.home / SETTINGS_PATHS[agent_name]
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def get_config_path(self, agent_name):
        return self.home / f".config/sayso/hooks/{agent_name}.json"


@pytest.fixture
def machine(tmp_path, settings):
    return Machine(tmp_path, settings)


def test_command_offers_every_agent():
    assert set(AgentName) == set(AGENTS) == set(SETTINGS_PATHS)


@pytest.mark.parametrize("agent_name", AGENTS)
def test_install_is_idempotent_and_uninstall_restores_file(machine, agent_name):
    agent = AGENTS[agent_name]
    document = {"description": "é", "hooks": {agent.before_event: [OTHER_GROUP]}}
    original_content = json.dumps(document, indent="\t", ensure_ascii=False).replace("\n", "\r\n").encode()
    path = machine.write_settings(agent_name, original_content)
    path.chmod(0o640)
    path.symlink_to(path.rename(machine.home / "dotfile.json"))

    machine.run("install", agent_name.upper())
    content = path.read_bytes()
    other_group, group = json.loads(content)["hooks"][agent.before_event]
    assert other_group == OTHER_GROUP
    assert group["hooks"][0]["timeout"] > MAX_TIMEOUT_SECONDS * agent.timeout_units_per_second
    assert group["hooks"][0].get("onFailure") == (None if agent_name == "gemini" else "block")
    assert content.count(b"\n") == content.count(b"\r\n")
    assert machine.settings["SAYSO_API_KEY"].encode() not in content
    assert stat.S_IMODE(machine.get_config_path(agent_name).stat().st_mode) == 0o600

    machine.run("install", agent_name)
    assert path.read_bytes() == content
    machine.run("uninstall", agent_name)
    assert (path.read_bytes(), path.is_symlink(), stat.S_IMODE(path.stat().st_mode)) == (original_content, True, 0o640)
    assert list(machine.get_config_path(agent_name).parent.glob("*.json")) == []
    assert "is not installed" in machine.run("uninstall", agent_name)


def test_comments_in_gemini_settings_are_kept(machine):
    original_text = '// Mine\n{\n  "url": "http://a/*", /* b */\n  "c": 1.10 // d\n}\n'
    path = machine.write_settings("gemini", original_text)
    machine.run("install", "gemini")
    assert parse_json(path.read_text(), allows_comments=True).keys() == {"url", "c", "hooks"}
    machine.run("uninstall", "gemini")
    assert path.read_text() == original_text


@pytest.mark.parametrize(("agent_name", "is_kept"), [("claude-code", True), ("codex", False), ("gemini", False)])
def test_byte_order_mark_is_kept_only_if_agent_accepts_it(machine, agent_name, is_kept):
    path = machine.write_settings(agent_name, "\ufeff{}")
    machine.run("install", agent_name)
    assert path.read_text().startswith("\ufeff") == is_kept


@pytest.mark.parametrize(
    ("agent_name", "content", "expected_cause"),
    [
        ("claude-code", "{\n// Only Gemini CLI allows comments.\n}", "line 2"),
        ("claude-code", '{"hooks": {}, "hooks": {}}', "twice"),
        ("claude-code", '{"hooks": {"PreToolUse": {}}}', "hooks.PreToolUse"),
        ("codex", '{"model": "a"}', "'model'"),
        ("gemini", "[]", "must be objects"),
        ("gemini", "{}".encode("utf-16"), "utf-8"),
        pytest.param("gemini", " " * 1_000_001, "at most", id="too-large"),
    ],
)
def test_unparsable_settings_are_named_and_unchanged(machine, agent_name, content, expected_cause):
    path = machine.write_settings(agent_name, content)
    original_content = path.read_bytes()
    for command in ("install", "uninstall"):
        output = machine.run(command, agent_name, expected_code=2)
        assert str(path) in output
        assert expected_cause in output
    assert path.read_bytes() == original_content
    assert not machine.get_config_path(agent_name).exists()


def test_invalid_url_key_or_timeout_writes_nothing(machine, owner, origin):
    origin.response = StubResponse(200, {})
    for options, variables, expected_message in [
        ([], {"SAYSO_API_KEY": " "}, "Set SAYSO_API_KEY"),
        ([], {"SAYSO_API_KEY": "unknown"}, "does not accept the key"),
        ([], {"SAYSO_API_KEY": owner.secret}, "does not accept the key"),
        ([], {"SAYSO_URL": "127.0.0.1:3001"}, "must be an HTTP(S) URL"),
        ([], {"SAYSO_URL": origin.url}, "does not respond like a Sayso server"),
        (["--timeout", "nan"], {}, "must be from 1 to 86400"),
    ]:
        assert expected_message in machine.run("install", "codex", *options, expected_code=2, **variables)
    origin.response = None
    assert "Cannot reach" in machine.run("install", "codex", expected_code=2, SAYSO_URL=origin.url)
    assert list(machine.home.iterdir()) == []


def test_reinstall_keeps_timeout_and_tool_lists(machine):
    machine.run("install", "claude-code", "--timeout", "30")
    update_json_file(machine.get_config_path("claude-code"), gatedTools=["Read"])
    machine.run("install", "claude-code", SAYSO_API_KEY=f" {machine.settings['SAYSO_API_KEY']}\r\n")
    config = json.loads(machine.get_config_path("claude-code").read_text())
    assert (config["timeoutSeconds"], config["gatedTools"]) == (30, ["Read"])
    assert config["apiKey"] == machine.settings["SAYSO_API_KEY"]


def test_key_is_kept_until_last_project_is_uninstalled(machine):
    machine.run("install", "claude-code", "--scope", "project")
    first_workspace, machine.workspace = machine.workspace, machine.home
    [path] = first_workspace.rglob("*.json")
    assert machine.settings["SAYSO_API_KEY"] not in path.read_text()
    machine.run("install", "claude-code")
    assert f"The key is kept for the hook in {path}" in machine.run("uninstall", "claude-code")
    machine.workspace = first_workspace
    assert "claude-code: active" in machine.run("status")
    assert "Deleted the key" in machine.run("uninstall", "claude-code", "--scope", "project")
    assert path.read_text() == "{}\n"


def test_user_hook_replaces_codex_hook_of_another_project(machine):
    machine.run("install", "codex", "--scope", "project")
    path, machine.workspace = machine.workspace / SETTINGS_PATHS["codex"], machine.home
    assert f"Removed the hook from {path}" in machine.run("install", "codex")
    assert json.loads(path.read_text()) == {}


def test_status_fails_without_hook_and_with_revoked_key(machine, owner, project):
    assert machine.run("status", expected_code=1).count("not installed") == 3
    machine.run("install", "claude-code")
    assert "claude-code: active" in machine.run("status", SAYSO_URL="", SAYSO_API_KEY="")
    machine.run("status", "codex", expected_code=1)
    [key] = assert_json_response(owner.get(f"/projects/{project.id}/keys"))["keys"]
    assert_json_response(owner.call("DELETE", f"/projects/{project.id}/keys/{key['id']}"))
    assert "does not accept the key" in machine.run("status", expected_code=1)


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [('"timeout": 86430', '"timeout": 5'), ('".*"', '"Read"'), ('"onFailure": "block"', '"async": true')],
)
def test_status_detects_edited_hook_and_install_repairs_it(machine, old_text, new_text):
    machine.run("install", "claude-code")
    path = machine.home / SETTINGS_PATHS["claude-code"]
    expected_document = json.loads(path.read_text())
    path.write_text(path.read_text().replace(old_text, new_text))
    assert "was edited" in machine.run("status", expected_code=1)
    machine.run("install", "claude-code")
    assert json.loads(path.read_text()) == expected_document


def test_status_applies_most_specific_gemini_trust_rule(machine):
    machine.run("install", "gemini")
    path = machine.home / ".gemini/trustedFolders.json"
    machine.run("status", expected_code=1)
    update_json_file(path, **{str(machine.home): "TRUST_PARENT"})
    machine.run("status")
    update_json_file(path, **{str(machine.workspace): "DO_NOT_TRUST"})
    assert "until you trust it" in machine.run("status", expected_code=1)
    machine.run("status", GEMINI_CLI_TRUST_WORKSPACE="true")
