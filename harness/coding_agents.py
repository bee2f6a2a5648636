"""Runs the Claude Code, Codex and Gemini CLI that `make tools` installed, against a scripted model on loopback.

An agent inherits no variable, and gets a temporary home directory, closed stdin and no telemetry. Its proxy for every
other host is a closed loopback port.
"""

import json
import os
import signal
import socket
import subprocess
from contextlib import chdir, contextmanager, suppress
from pathlib import Path

from harness.endpoint import Endpoint
from harness.instance import run_sayso
from harness.programs import find_program, get_tool_directory
from harness.scripted_model import ScriptedModel, ToolCall

_RUN_TIMEOUT_SECONDS = 240


def update_json_file(path, **members):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | members))


def run_hook_command(home, working_directory, *arguments, **variables):
    """Run `sayso hook`. The inherited variables that could lead it out of `home` are blank."""
    blank_variables = {name: "" for name in os.environ if name.startswith(("XDG_", "CLAUDE_", "CODEX_", "GEMINI_"))}
    with chdir(working_directory):
        return run_sayso("hook", *arguments, **blank_variables | {"HOME": str(home)} | variables)


class CodingAgent:
    name: str  # As in `sayso hook install`.
    program_name: str
    directory_variable: str

    def __init__(self, directory):
        self.program = get_tool_directory("coding-agents") / "node_modules/.bin" / self.program_name
        self.home, self.workspace = directory / "user's $HOME é", directory / "workspace"
        self.config_directory = self.home / f".{self.program_name}"
        self.config_directory.mkdir(parents=True)
        self.workspace.mkdir()
        node_directory = Path(find_program("node", "install Node.js 26")).parent
        self.environment = {"HOME": str(self.home), "PATH": f"{node_directory}:/usr/bin:/bin"}
        self.write_settings()

    def run_hook_command(self, *arguments, **variables):
        return run_hook_command(self.home, self.workspace, *arguments, **self.environment | variables)

    def install_hook(self, project, *options):
        result = self.run_hook_command(
            "install", self.name, *options, SAYSO_URL=project.instance.url, SAYSO_API_KEY=project.secret
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    def move_config_directory(self):
        """Move the user's settings, and set the variable that names their new location."""
        (self.home / "moved").mkdir()
        self.config_directory = self.config_directory.rename(self.home / "moved" / self.config_directory.name)
        is_home_variable = self.directory_variable == "GEMINI_CLI_HOME"
        self.environment[self.directory_variable] = str(
            self.home / "moved" if is_home_variable else self.config_directory
        )

    def run(self, calls, *, is_unattended=True):
        """Play `calls`, and return what the model was told after each. `is_unattended` turns local prompts off."""
        model = ScriptedModel(calls)
        with Endpoint() as endpoint:
            endpoint.response = model
            arguments, variables = self.build_invocation(endpoint.url, is_unattended)
            with self.start_process(arguments, variables, subprocess.DEVNULL, subprocess.STDOUT) as process:
                self.output = process.communicate(timeout=_RUN_TIMEOUT_SECONDS)[0]
        assert (process.returncode, len(model.feedback)) == (0, len(calls)), self.output
        return model.feedback

    @contextmanager
    def start_process(self, arguments, variables, stdin, stderr):
        with socket.socket() as closed_port:
            closed_port.bind(("127.0.0.1", 0))  # It never listens, so connections are refused.
            proxy_url = f"http://127.0.0.1:{closed_port.getsockname()[1]}"
            proxies = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), proxy_url) | {"no_proxy": "127.0.0.1"}
            proxies |= {name.upper(): value for name, value in proxies.items()}
            with subprocess.Popen(
                [self.program, *arguments],
                cwd=self.workspace,
                env=self.environment | proxies | variables,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
                start_new_session=True,
            ) as process:
                try:
                    yield process
                finally:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)


class ClaudeCode(CodingAgent):
    name, program_name = "claude-code", "claude"
    directory_variable = "CLAUDE_CONFIG_DIR"

    def write_settings(self):
        update_json_file(self.config_directory / "settings.json", permissions={"defaultMode": "default"})

    def build_invocation(self, model_url, is_unattended):
        return ["-p", "go", *(["--allowedTools", "Bash,Write,Edit"] if is_unattended else [])], {
            "ANTHROPIC_BASE_URL": model_url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
        }

    def trust_hooks(self):
        """Claude Code asks for no trust with `-p`."""

    def deny_program(self, program_name):
        permissions = {"defaultMode": "default", "deny": [f"Bash({program_name}:*)"]}
        update_json_file(self.config_directory / "settings.json", permissions=permissions)

    def build_shell_call(self, command):
        return ToolCall("Bash", {"command": command})

    def build_edit_call(self, path, old_text, new_text):
        return ToolCall("Edit", {"file_path": str(path), "old_string": old_text, "new_string": new_text})


class Codex(CodingAgent):
    name = program_name = "codex"
    directory_variable = "CODEX_HOME"

    def write_settings(self):
        (self.config_directory / "config.toml").write_text(
            'model = "gpt-5.5"\nmodel_provider = "scripted"\ncheck_for_update_on_startup = false\n'
            "analytics.enabled = false\nfeedback.enabled = false\n"
            "[features]\nplugins = false\nshell_snapshot = false\n"
            '[model_providers.scripted]\nname = "Scripted"\nwire_api = "responses"\nbase_url = "http://127.0.0.1:1"\n'
        )

    def build_invocation(self, model_url, is_unattended):
        """`codex exec` never prompts. Its sandbox needs user namespaces, which a container may lack."""
        provider_option = f'model_providers.scripted.base_url="{model_url}/v1"'
        return ["exec", "--skip-git-repo-check", "--sandbox=danger-full-access", "-c", provider_option, "go"], {}

    def call_app_server(self, method, parameters):
        with self.start_process(["app-server"], {}, subprocess.PIPE, subprocess.DEVNULL) as process:

            def send_request(request_id, method, parameters):
                print(json.dumps({"id": request_id, "method": method, "params": parameters}), file=process.stdin)
                process.stdin.flush()
                response = next(reply for reply in map(json.loads, process.stdout) if reply.get("id") == request_id)
                assert "result" in response, response
                return response["result"]

            send_request(1, "initialize", {"clientInfo": {"name": "tests", "version": "1"}})
            return send_request(2, method, parameters)

    def list_hooks(self):
        return self.call_app_server("hooks/list", {"cwds": [str(self.workspace)]})["data"][0]["hooks"]

    def write_config_value(self, key_path, value):
        self.call_app_server("config/value/write", {"keyPath": key_path, "value": value, "mergeStrategy": "upsert"})

    def trust_hooks(self):
        """Have Codex store its own hash of each hook, as its /hooks screen does."""
        self.write_config_value(
            "hooks.state", {hook["key"]: {"trusted_hash": hook["currentHash"]} for hook in self.list_hooks()}
        )

    def deny_program(self, program_name):
        (self.config_directory / "rules").mkdir()
        rule = f'prefix_rule(pattern=["{program_name}"], decision="forbidden")\n'
        (self.config_directory / "rules/default.rules").write_text(rule)

    def build_shell_call(self, command):
        return ToolCall("exec_command", {"cmd": command, "login": False})

    def build_edit_call(self, path, old_text, new_text):
        patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old_text}\n+{new_text}\n*** End Patch\n"
        return ToolCall("apply_patch", patch)


class GeminiCli(CodingAgent):
    name = program_name = "gemini"
    directory_variable = "GEMINI_CLI_HOME"

    def write_settings(self):
        update_json_file(
            self.config_directory / "settings.json",
            security={"auth": {"selectedType": "gemini-api-key"}},
            privacy={"usageStatisticsEnabled": False},
            telemetry={"enabled": False},
            general={"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
            model={"disableLoopDetection": True},
        )

    def build_invocation(self, model_url, is_unattended):
        return [*(["--yolo"] if is_unattended else []), "-m", "gemini-2.5-flash", "-p", "go"], {
            "GOOGLE_GEMINI_BASE_URL": model_url,
            "GEMINI_API_KEY": "dummy",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def trust_hooks(self):
        update_json_file(self.config_directory / "trustedFolders.json", **{str(self.workspace): "TRUST_FOLDER"})

    def deny_program(self, program_name):
        (self.config_directory / "policies").mkdir()
        (self.config_directory / "policies/deny.toml").write_text(
            f'[[rule]]\ntoolName = "run_shell_command"\ncommandPrefix = "{program_name}"\n'
            'decision = "deny"\npriority = 900\n'
        )

    def build_shell_call(self, command):
        return ToolCall("run_shell_command", {"command": command})

    def build_edit_call(self, path, old_text, new_text):
        return ToolCall(
            "replace", {"file_path": str(path), "instruction": "Edit.", "old_string": old_text, "new_string": new_text}
        )
