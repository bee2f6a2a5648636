"""The headers that repeat parts of a request's body, which revision 2026-07-28 requires over HTTP."""

import base64
import re
from collections.abc import Iterator

from sayso.client.proxy.messages import VERSION_META_KEY, Message, get_object
from sayso.protocol.exact_json import JsonObject

HEADER_NAME_PATTERN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_NAME_PARAM_BY_METHOD = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}


def build_routing_headers(message: Message, input_schema: JsonObject) -> dict[str, str]:
    values = {"MCP-Protocol-Version": message.meta[VERSION_META_KEY], "Mcp-Method": message.method}
    if name_param := _NAME_PARAM_BY_METHOD.get(message.method or ""):
        values["Mcp-Name"] = message.params.get(name_param)
    values |= _iter_param_headers(input_schema, get_object(message.params, "arguments"))
    return {name: _encode_value(value) for name, value in values.items() if isinstance(value, str | int | float)}


def _iter_param_headers(schema: JsonObject, args: JsonObject) -> Iterator[tuple[str, object]]:
    for name, value in args.items():
        property_schema = get_object(get_object(schema, "properties"), name)
        suffix = property_schema.get("x-mcp-header")
        if isinstance(value, dict):
            yield from _iter_param_headers(property_schema, value)
        elif isinstance(suffix, str) and HEADER_NAME_PATTERN.fullmatch(suffix):
            yield f"Mcp-Param-{suffix}", value


def _encode_value(value: str | int | float) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    looks_encoded = text.startswith("=?base64?") and text.endswith("?=")
    if text.isascii() and text.isprintable() and text == text.strip() and not looks_encoded:
        return text
    return f"=?base64?{base64.b64encode(text.encode(errors='replace')).decode()}?="
