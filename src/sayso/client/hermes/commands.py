"""Requests approval for the commands that Hermes classifies as dangerous. Any error denies the command."""

import logging
import uuid
from contextlib import suppress
from datetime import timedelta
from typing import Any

from sayso.client.clients import Sayso
from sayso.protocol.errors import SaysoError
from sayso.protocol.exact_json import JsonObject

log = logging.getLogger(__name__)
_HOOK_TIMEOUT_SECONDS = 300


def _request_command_approval(command: JsonObject, request_id: str, timeout_seconds: float) -> str | None:
    """Request, wait and consume. Return None if `command` may run unchanged, otherwise the reason for the denial."""
    try:
        with Sayso() as client:
            approval = client.request(
                command["patternKey"] or "hermes-approval",
                command,
                idempotency_key=request_id,
                context_markdown=command["description"],
                expires_at=timedelta(seconds=timeout_seconds),
                origin={"kind": "command", "requestId": request_id},
            )
            try:
                outcome = approval.wait(timeout_seconds + 1)
            except TimeoutError:
                with suppress(SaysoError):
                    approval.cancel("Hermes has stopped waiting.")
                return "Nobody approved this in time."
            if outcome.decision == "edit":  # Hermes cannot run an edited command.
                return f"The original command did not run. {outcome.message}"
            outcome = client.transport.run(client.operations.consume_when_released(outcome))
            return None if outcome else outcome.message
    except Exception as error:
        log.warning("The approval request failed, so the command is denied: %s", error)
        return f"Sayso could not be asked, so this did not run: {error}"


def handle_approval_request(request: Any) -> Any:
    """The approval transport that Hermes calls for a dangerous command."""
    command = {"command": request.command, "description": request.description, "patternKey": request.pattern_key}
    # Expire the approval before Hermes times out, so that a reviewer cannot approve an abandoned command.
    timeout_seconds = max(request.timeout_seconds - 2, request.timeout_seconds / 2)
    denial_reason = _request_command_approval(
        command | {"surface": request.surface}, request.request_id, timeout_seconds
    )
    return request.respond("deny" if denial_reason else "once")


def check_tool_call(tool_name: str = "", args: JsonObject | None = None, **_: Any) -> JsonObject | None:
    """The `pre_tool_call` hook, for Hermes versions without approval transports.

    Hermes ignores a hook that raises and runs the command, so this function must not raise.
    """
    if tool_name != "terminal":
        return None
    try:
        from agent.redact import redact_sensitive_text
        from tools.approval import detect_dangerous_command

        original_args = args or {}
        is_dangerous, pattern, description = detect_dangerous_command(original_args["command"])
        redacted_args = {
            name: redact_sensitive_text(value, force=True) if isinstance(value, str) else value
            for name, value in original_args.items()
        }
    except Exception as error:
        return {"action": "block", "message": f"Sayso could not check this command: {error!r}"}
    if redacted_args != original_args:
        description = f"{description}. Hermes has masked what looks like a secret, so you do not see all of it."
    command = {**redacted_args, "description": description, "patternKey": pattern}
    denial_reason = is_dangerous and _request_command_approval(command, uuid.uuid4().hex, _HOOK_TIMEOUT_SECONDS)
    return {"action": "block", "message": denial_reason} if denial_reason else None
