"""Parses and builds JSON-RPC messages.

A client's message is forwarded as it was written only if no parser could read it as a `tools/call`.
"""

import codecs
import json
import re
from typing import Any, NamedTuple

import msgspec

from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import PARSE_ERRORS, JsonObject, parse_object

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
CONNECTION_CLOSED = -32000

MAX_MESSAGE_BYTES = 64 * 1024 * 1024

CALL_METHOD = "tools/call"
CANCEL_METHOD = "notifications/cancelled"
PROGRESS_METHOD = "notifications/progress"
# From revision 2026-07-28 there is no handshake, and each request has these in `_meta`.
VERSION_META_KEY = "io.modelcontextprotocol/protocolVersion"
HANDSHAKE_META_KEYS = (
    VERSION_META_KEY,
    "io.modelcontextprotocol/clientInfo",
    "io.modelcontextprotocol/clientCapabilities",
)
_CALL_PARAMS = ("name", "arguments", "_meta", "task", "inputResponses", "requestState")
_NON_LETTERS = re.compile("[^a-z]")

type RequestId = str | int | float


class InvalidMessageError(Exception):
    def __init__(self, code: int, reason: str, request_id: RequestId | None = None) -> None:
        super().__init__(reason)
        self.code, self.request_id = code, request_id


class Message(NamedTuple):
    body: JsonObject
    line: bytes  # The encoded body, without line breaks.

    @property
    def id(self) -> RequestId | None:
        return to_request_id(self.body.get("id"))

    @property
    def method(self) -> str | None:
        method = self.body.get("method")
        return method if isinstance(method, str) else None

    @property
    def params(self) -> JsonObject:
        return get_object(self.body, "params")

    @property
    def meta(self) -> JsonObject:
        return get_object(self.params, "_meta")

    @property
    def is_request(self) -> bool:
        return self.method is not None and self.id is not None

    @property
    def is_stateless(self) -> bool:
        return VERSION_META_KEY in self.meta


def to_request_id(value: object) -> RequestId | None:
    """Return `value` if it is valid as a request id or a progress token."""
    return value if isinstance(value, str | int | float) and not isinstance(value, bool) else None


def get_object(parent: JsonObject, name: str) -> JsonObject:
    member = parent.get(name)
    return member if isinstance(member, dict) else {}


def build_message(**members: Any) -> Message:
    body = {"jsonrpc": "2.0"} | members
    return Message(body, json.dumps(body, separators=(",", ":")).encode())


def build_error(request_id: RequestId | None, code: int, text: str) -> Message:
    return build_message(id=request_id, error={"code": code, "message": text})


def build_refusal(request: Message, text: str) -> Message:
    """Return the response that tells the model why its call did not run."""
    if request.params.get("task") is not None:  # The client expects a task, and cannot parse a tool's result.
        return build_error(request.id, INTERNAL_ERROR, text)
    result = {"content": [{"type": "text", "text": text}], "isError": True}
    return build_message(id=request.id, result=result | ({"resultType": "complete"} if request.is_stateless else {}))


def split_batch(line: bytes) -> list[bytes] | None:
    """Return the elements of a non-empty JSON array, and None for any other line."""
    if not line.lstrip().startswith(b"["):
        return None
    try:
        return [bytes(element) for element in msgspec.json.decode(line, type=list[msgspec.Raw])] or None
    except PARSE_ERRORS:
        return None


def _remove_line_breaks(text: bytes) -> bytes:
    """In valid JSON they are whitespace. A reader with universal newlines would split a message at a CR."""
    return text.strip().replace(b"\r", b" ").replace(b"\n", b" ")


def parse_upstream_message(text: bytes) -> Message:
    """The body is empty unless `text` is a JSON object."""
    try:
        body = json.loads(text.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        body = None
    return Message(body if isinstance(body, dict) else {}, _remove_line_breaks(text))


class _Members(dict[str, Any]):
    """A JSON object that keeps the names of its duplicate members."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.names = [name for name, _ in pairs]


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


def _reduce_to_letters(name: str) -> str:
    """Some parsers ignore case, `_` and `-` in names, and a C string ends at a NUL."""
    return _NON_LETTERS.sub("", name.partition("\0")[0].casefold())


_decode_client_json = json.JSONDecoder(object_pairs_hook=_Members, parse_constant=_reject_constant).decode


def parse_client_message(text: bytes) -> Message:
    """Raise InvalidMessageError unless `text` has one reading. A `tools/call` is encoded again from its values."""
    text = text.removeprefix(codecs.BOM_UTF8)
    try:
        body = _decode_client_json(text.decode())
    except (ValueError, RecursionError) as error:
        raise InvalidMessageError(PARSE_ERROR, f"The message is not valid JSON in UTF-8: {error}") from None
    if not isinstance(body, _Members):
        raise InvalidMessageError(INVALID_REQUEST, "The message must be a JSON object.")
    message = Message(body, _remove_line_breaks(text))
    method_names = [name for name in body.names if _reduce_to_letters(name) == "method"]
    if not method_names:
        return message
    if method_names != ["method"] or message.method is None or len(body.names) != len(body):
        reason = "A request must have one string member `method`, and no duplicate members."
        raise InvalidMessageError(INVALID_REQUEST, reason, message.id)
    if message.method == CALL_METHOD:
        return _rebuild_call(message)
    if _reduce_to_letters(message.method) == "toolscall":
        raise InvalidMessageError(METHOD_NOT_FOUND, f"The method must be spelled {CALL_METHOD}.", message.id)
    return message


def _rebuild_call(message: Message) -> Message:
    if message.id is None:
        raise InvalidMessageError(INVALID_REQUEST, f"{CALL_METHOD} needs a string or a number as its id.")
    try:
        params = get_object(parse_object(message.line), "params")
    except InvalidFieldError as error:
        raise InvalidMessageError(INVALID_PARAMS, str(error), message.id) from None
    if not isinstance(params.get("name"), str) or not isinstance(params.get("arguments"), dict | None):
        reason = "params.name must be a string, and params.arguments an object."
        raise InvalidMessageError(INVALID_PARAMS, reason, message.id)
    known_params = {name: value for name, value in params.items() if name in _CALL_PARAMS}
    return build_message(id=message.id, method=CALL_METHOD, params=known_params)
