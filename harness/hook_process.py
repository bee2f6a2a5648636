"""Starts the hook as a coding agent does, with events in the shapes that the agents send."""

import json
import shlex
import subprocess
from contextlib import contextmanager

from sayso.client.hooks.agents import AGENTS
from sayso.client.hooks.command import build_hook_command
from sayso.client.hooks.config import HookConfig, write_config


class Hook:
    def __init__(self, agent_name, directory, url, api_key, **config):
        self.agent, self.directory = AGENTS[agent_name], directory
        self.config_path = directory / "config" / f"{agent_name}.json"
        write_config(self.config_path, HookConfig(url, api_key, **config))
        self.argv = build_hook_command(agent_name, self.config_path)
        self.environment = {}

    def build_event(self, tool_input=None, tool_name=None, call_id="call_1", **fields):
        """Return the event before a call, by default of the shell tool."""
        return {
            "session_id": "session-1",
            "transcript_path": str(self.directory / "transcript.jsonl"),
            "cwd": str(self.directory),
            "hook_event_name": self.agent.before_event,
            "tool_name": tool_name or ("run_shell_command" if self.agent.name == "gemini" else "Bash"),
            "tool_input": {"command": "make deploy"} if tool_input is None else tool_input,
            **({"tool_use_id": call_id} if self.agent.has_call_ids else {}),
            **fields,
        }

    def build_after_event(self, before_event, tool_response, **fields):
        return before_event | {"hook_event_name": self.agent.after_events[0], "tool_response": tool_response} | fields

    @contextmanager
    def start(self, event):
        """Write `event`, which may be bytes, and close stdin. With None, stdin stays open."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        argv = ["/bin/sh", "-c", f"exec {shlex.join(self.argv)}"]
        with subprocess.Popen(argv, cwd=self.directory, env=self.environment, **pipes) as process:
            try:
                if event is not None:
                    process.stdin.write(event if isinstance(event, bytes) else json.dumps(event).encode())
                    process.stdin.close()
                yield process
            finally:
                process.terminate()

    def run(self, event):
        with self.start(event) as process:
            return read_output(process)

    def run_expecting_denial(self, event):
        with self.start(event) as process:
            return self.read_denial(process)

    def read_denial(self, process):
        """Return the reason that the model receives. Fail unless the agent would block the call."""
        stdout, stderr = process.stdout.read(), process.stderr.read()
        if process.wait() == 2:
            assert stderr.strip() and (not stdout or b'"deny"' in stdout)
            return stderr.decode()
        assert process.returncode == 0, stderr
        output = json.loads(stdout)
        if self.agent.name == "gemini":
            assert output["decision"] == "deny"
            return output["reason"]
        assert output["hookSpecificOutput"]["hookEventName"] == "PreToolUse"
        assert output["hookSpecificOutput"]["permissionDecision"] == "deny"
        return output["hookSpecificOutput"]["permissionDecisionReason"]


def read_output(process):
    """Return the hook's JSON, or {} if it printed nothing."""
    stdout, stderr = process.stdout.read(), process.stderr.read()
    assert (process.wait(), stderr) == (0, b"")
    assert stdout.isascii()
    return json.loads(stdout or "{}")
