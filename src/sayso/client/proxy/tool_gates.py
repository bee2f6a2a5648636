"""Translates an MCP tool and its call to the gate."""

import json
import re
import uuid
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from sayso.client.gate import CallIdentity, Gate, GatedCall
from sayso.client.proxy.catalog import Tool
from sayso.client.proxy.messages import get_object
from sayso.client.proxy.tool_schema import ToolParameters
from sayso.client.proxy.upstream import ServerIdentity
from sayso.protocol.canonical import hash_json
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject, dumps, parse_object

if TYPE_CHECKING:
    from sayso.client.core import BaseClient

_MAX_DESCRIPTION_LENGTH = 10_000
_MAX_DEFINITION_BYTES = 64 * 1024


class ToolGates:
    def __init__(self, client: "BaseClient", server: ServerIdentity, api_key: str) -> None:
        self._client, self._server = client, server
        self._directory = server.working_directory and _replace_surrogates(server.working_directory)
        # The server stores only a hash of `api_key`, so the digest cannot be used to guess a private setting.
        scope = [api_key, server.name, server.working_directory, sorted(server.private_settings.items())]
        self._scope_digest = hash_json(json.dumps(scope))  # `json.dumps` escapes lone surrogates.
        self._call_identity = CallIdentity(run_id=f"mcp-{uuid.uuid4().hex}")
        self._get_gate = lru_cache(maxsize=256)(self._build_gate)

    def prepare_call(self, tool: Tool, args: JsonObject, *, is_editable: bool = True) -> GatedCall:
        """The idempotency key omits the run id, so that a repeat joins the approval after a restart of the proxy."""
        key = hash_json([self._scope_digest, tool.digest, args])
        gate = self._get_gate(tool, is_editable)
        return gate.prepare(args, self._call_identity, idempotency_key=key, match="unused")

    def _build_gate(self, tool: Tool, is_editable: bool) -> Gate:
        parameters = ToolParameters(get_object(tool.definition, "inputSchema") if is_editable else {})
        options: Any = {
            "editable_fields": {
                name: spec for name, spec in parameters.build_editable_fields().items() if _is_sendable({name: spec})
            },
            "tool_definition": {"server": self._server.name, "definition": _get_sendable_definition(tool)},
            "metadata": {"cwd": self._directory} if self._directory else None,
        }
        return Gate(self._client, tool.name, parameters, description=_build_context(tool), **options)


def _replace_surrogates(text: str) -> str:
    return text.encode(errors="replace").decode()


def _is_sendable(value: JsonObject) -> bool:
    """Return whether the API accepts `value` as JSON, at the depth that it has in a request."""
    try:
        return len(dumps(parse_object(json.dumps({"": {"": value}}).encode()))) <= _MAX_DEFINITION_BYTES
    except (InvalidFieldError, RecursionError):
        return False


def _get_description(tool: Tool) -> str:
    description = tool.definition.get("description")
    text = _replace_surrogates(description).strip() if isinstance(description, str) else ""
    return text[:_MAX_DESCRIPTION_LENGTH] + ("…" if len(text) > _MAX_DESCRIPTION_LENGTH else "")


def _get_sendable_definition(tool: Tool) -> JsonObject:
    """A definition that cannot be sent is represented by its hash, so that a change is still detected."""
    if _is_sendable(tool.definition):
        return tool.definition
    return {"name": tool.name, "description": _get_description(tool), "sha256": tool.digest}


def _build_context(tool: Tool) -> str:
    """Put the description in a code block, so that it cannot add links or imitate the page's own text."""
    if not tool.is_listed:
        return "The MCP server does not list this tool."
    if not (description := _get_description(tool)):
        return "The MCP server gives no description of this tool."
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", description))])
    return f"The MCP server's own description of this tool, which is not verified:\n\n{fence}\n{description}\n{fence}"
