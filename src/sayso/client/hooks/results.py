"""Derives a call's result from the event after it. A summary never quotes the tool's output."""

import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from sayso.client.hooks.agents import Agent
from sayso.client.hooks.config import HookConfig
from sayso.client.hooks.events import Event


class Result(NamedTuple):
    status: Literal["succeeded", "failed"]
    summary: str | None = None


def get_result(agent: Agent, event: Event) -> Result | None:
    """Return None if the event does not show how the call ended."""
    parse = {"claude-code": _parse_claude_code_result, "codex": _parse_codex_result, "gemini": _parse_gemini_result}
    return parse[agent.name](event, event.fields.get("tool_response"))


def report_results(config: HookConfig, config_path: str, results_by_approval_id: Mapping[str, Result]) -> None:
    if not results_by_approval_id:
        return
    from sayso.client.hooks.connections import create_client
    from sayso.client.operations import build_result

    client = create_client(config, config_path)
    results = [build_result(approval_id, *result) for approval_id, result in results_by_approval_id.items()]
    client.transport.run(client.operations.report(*results))


def _convert_exit_code(exit_code: str) -> Result:
    return Result("succeeded") if exit_code == "0" else Result("failed", f"Exit code {exit_code}")


def _parse_claude_code_result(event: Event, response: Any) -> Result | None:
    if event.name == "PostToolUseFailure":
        if event.fields.get("is_interrupt"):
            return None
        match = re.match(r"Exit code ([1-9][0-9]{0,2})\b", event.get_text("error") or "")
        return _convert_exit_code(match[1]) if match else Result("failed")
    if response is None:
        return None
    if isinstance(response, dict) and not event.tool_name.startswith("mcp__"):
        is_running = response.get("backgroundTaskId") or response.get("status") in ("async_launched", "remote_launched")
        # Claude Code does not count an exit code such as grep's 1 as a failure, and omits the number.
        if is_running or response.get("interrupted") or response.get("returnCodeInterpretation"):
            return None
        if response.get("success") is False:
            return Result("failed")
    return None if event.tool_name == "Monitor" else Result("succeeded")


def _parse_codex_result(event: Event, response: Any) -> Result | None:
    """For a shell command, Codex passes only the output, which the command controls."""
    if event.tool_name == "apply_patch" and isinstance(response, str):
        if match := re.match(r"Exit code: (-?[0-9]{1,3})\n", response):
            return _convert_exit_code(match[1])
        return Result("succeeded") if response.startswith("Success. Updated the following files:") else None
    if event.tool_name.startswith("mcp__") and isinstance(response, dict) and "content" in response:
        return Result("failed" if response.get("isError") else "succeeded")
    return None


def _parse_gemini_result(event: Event, response: Any) -> Result | None:
    if not (isinstance(response, dict) and response):
        return None
    if event.tool_name != "run_shell_command":
        return Result("failed" if response.get("error") else "succeeded")
    # Gemini CLI appends these lines to the output. It omits an exit code of 0, and all of them if the command has
    # not ended.
    content = str(response.get("llmContent"))
    match = re.search(
        r"(?:\nExit Code: (-?[0-9]{1,3}))?(\nSignal: \w+)?(\nBackground PIDs: [0-9, ]+)?\nProcess Group PGID: [0-9]+"
        r"\s*(?:</untrusted_context>\s*)?(?:\[System\] [^\n]*)?\Z",
        content[-1000:],
    )
    if match and match[1]:
        return None if match[1] == "0" else _convert_exit_code(match[1])  # Only the command itself prints a 0.
    if response.get("error") or (match and match[2]):
        return Result("failed")
    has_ended = match and re.match(r"(?:<untrusted_context[^>]*>\s*)?Output: ", content)
    return Result("succeeded") if has_ended else None
