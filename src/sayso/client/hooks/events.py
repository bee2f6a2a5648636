"""Reads and validates the event that an agent writes to its hook's stdin."""

import json
import os
from typing import Any, NamedTuple

from sayso.client.hooks.agents import Agent
from sayso.client.hooks.config import HookConfig
from sayso.protocol.errors import InvalidFieldError

# Far above the server's limit for a request, because the event after a call includes the tool's output.
MAX_INPUT_BYTES = 32 * 1024 * 1024


class Event(NamedTuple):
    name: str
    session_id: str
    tool_name: str
    fields: dict[str, Any]
    raw: bytes

    def get_text(self, field_name: str) -> str | None:
        value = self.fields.get(field_name)
        return value if isinstance(value, str) and value else None


def read_input() -> bytes:
    """Read stdin to its end, even past the limit: an agent whose write fails runs the call."""
    content = bytearray()
    while chunk := os.read(0, 65536):
        if len(content) <= MAX_INPUT_BYTES:
            content += chunk
    if len(content) > MAX_INPUT_BYTES:
        raise InvalidFieldError("The hook's input", f"must be at most {MAX_INPUT_BYTES:,} bytes")
    return bytes(content)


def parse_event(agent: Agent, raw: bytes) -> Event:
    """This parser is lenient, because a tool's output can hold anything, such as a lone surrogate."""
    try:
        fields = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise InvalidFieldError("The hook's input", f"is not valid JSON ({error})") from None
    if not isinstance(fields, dict):
        raise InvalidFieldError("The hook's input", "must be a JSON object")
    if fields.get("hook_event_name") not in agent.events:
        raise InvalidFieldError("hook_event_name", f"must be one of {', '.join(agent.events)}")
    for name in ("session_id", "tool_name"):
        if not isinstance(fields.get(name), str) or not fields[name].strip():
            raise InvalidFieldError(name, "must be a string that is not blank")
    return Event(fields["hook_event_name"], fields["session_id"], fields["tool_name"], fields, raw)


def is_gated(agent: Agent, config: HookConfig, event: Event) -> bool:
    if event.tool_name.casefold() in map(str.casefold, config.gated_tools):
        return True
    is_read_only = event.tool_name in agent.read_only_tools and not event.fields.get("mcp_context")
    return not is_read_only and event.tool_name.casefold() not in map(str.casefold, config.skipped_tools)
