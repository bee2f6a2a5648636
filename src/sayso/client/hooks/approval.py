"""Translates the event before a tool call to a call of the gate."""

import json
import os
from datetime import timedelta

from sayso.client.errors import InvalidArguments, explain_refusal
from sayso.client.gate import Gate, GatedCall
from sayso.client.hooks.agents import Agent
from sayso.client.hooks.config import HookConfig
from sayso.client.hooks.connections import create_client
from sayso.client.hooks.events import Event
from sayso.client.parameters import Parameters
from sayso.protocol.errors import InvalidFieldError, SaysoError
from sayso.protocol.json_types import JsonObject

# The approval of a hook that was killed expires by itself. The margin allows for a difference between the clocks.
_EXPIRY_MARGIN_SECONDS = 120
_TIMEOUT_REASON = "Nobody approved this in time, so it did not run. The request was withdrawn."


def prepare_call(agent: Agent, config: HookConfig, config_path: str, event: Event) -> GatedCall:
    # Parse again, strictly: the reviewer must not see a rounded number where the tool receives the exact one.
    tool_input = json.loads(event.raw, parse_float=_parse_float_exactly).get("tool_input")
    if not isinstance(tool_input, dict):
        raise InvalidFieldError("tool_input", "must be a JSON object")
    editable_fields: dict[str, JsonObject] = {}
    if (arg_name := agent.editable_args.get(event.tool_name)) and arg_name in tool_input:
        if not isinstance(tool_input[arg_name], str):
            raise InvalidFieldError(f"tool_input.{arg_name}", "must be a string")
        editable_fields[arg_name] = {"type": "string", "multiline": True, "required": arg_name == "command"}
    metadata = _build_metadata(agent, event, tool_input)
    gate = Gate(
        create_client(config, config_path),
        event.tool_name,
        Parameters.from_schema({}),
        description="This replaces the whole content of an existing file." if metadata.get("replacesFile") else None,
        editable_fields=editable_fields,
        agent_id=agent.name,
        origin={"runId": event.session_id},
        metadata=metadata,
        expires_at=timedelta(seconds=config.timeout_seconds + _EXPIRY_MARGIN_SECONDS),
    )
    # Without an identity: an agent starts the hook once for each call, so a repeated call needs its own approval.
    try:
        return gate.prepare(tool_input)
    except InvalidArguments as error:  # Its advice about the `hide` option does not apply to a hook.
        raise InvalidArguments(f"tool_input.{str(error).partition(' To omit it')[0]}") from None


def _parse_float_exactly(text: str) -> object:
    from sayso.protocol.exact_json import parse_object

    return parse_object(f'{{"tool_input": {text}}}'.encode())["tool_input"]


def _build_metadata(agent: Agent, event: Event, tool_input: JsonObject) -> JsonObject:
    metadata: JsonObject = {
        "cwd": event.get_text("cwd"),
        "callId": event.get_text("tool_use_id"),
        "subagentId": event.get_text("agent_id"),
        "subagentType": event.get_text("agent_type") if event.get_text("agent_id") else None,
    }
    if event.tool_name == agent.whole_file_tool and isinstance(file_path := tool_input.get("file_path"), str):
        # The file's present content is not sent: it is not part of the call, and may be secret.
        metadata["replacesFile"] = os.path.lexists(os.path.join(metadata["cwd"] or "", os.path.expanduser(file_path)))
    return {name: value for name, value in metadata.items() if value is not None}


def authorize_call(call: GatedCall, timeout_seconds: float) -> str | None:
    """Return None if the tool may run, or else the reason for the model."""
    try:
        call.authorize(timeout_seconds)
    except TimeoutError:
        call.withdraw()
        return _TIMEOUT_REASON
    except SaysoError as error:
        return explain_refusal(error)
    return None
