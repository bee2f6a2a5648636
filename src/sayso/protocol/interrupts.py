"""The LangGraph interrupt formats that request an approval, and their resume values."""

from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from sayso.protocol.canonical import encode_canonical
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.resume_payload import ResumePayload


class InterruptFormat(Enum):
    HUMAN_INTERRUPT = auto()  # interrupt(request)
    HUMAN_INTERRUPT_LIST = auto()  # interrupt([request, …])
    BATCHED = auto()  # HumanInTheLoopMiddleware
    PER_CALL = auto()  # HumanInTheLoopMiddleware(interrupt_mode="per_call")
    BOOLEAN = auto()  # interrupt(value, response_schema=bool)
    UNKNOWN = auto()


MIDDLEWARE_FORMATS = (InterruptFormat.BATCHED, InterruptFormat.PER_CALL)


class ToolCall(NamedTuple):
    name: Any
    args: Any
    description: Any
    allowed_decisions: Sequence[str]  # In the middleware's terms: approve, edit, reject and respond.
    args_schema: JsonObject | None = None


class ApprovalInterrupt(NamedTuple):
    format: InterruptFormat
    tool_calls: list[ToolCall]  # Empty if the format is unknown.


class DisallowedDecisionError(ValueError):
    """No decision that the interrupt allows has the effect of the payload at `call_index`."""

    def __init__(self, call_index: int, tool_call: ToolCall) -> None:
        self.call_index = call_index
        super().__init__(
            f"The allowed_decisions of {tool_call.name} ({', '.join(tool_call.allowed_decisions)}) cannot express this "
            "outcome, so the tool did not run and the thread remains at its interrupt."
        )


def parse_interrupt(value: Any, response_schema: Any = None) -> ApprovalInterrupt:
    try:
        if isinstance(response_schema, dict) and response_schema.get("type") == "boolean":
            args = value if isinstance(value, dict) else {"value": value}
            return ApprovalInterrupt(
                InterruptFormat.BOOLEAN, [ToolCall("interrupt", args, None, ["approve", "reject"])]
            )
        if isinstance(value, list) and value:
            return ApprovalInterrupt(InterruptFormat.HUMAN_INTERRUPT_LIST, list(map(_parse_human_interrupt, value)))
        if isinstance(value.get("action_requests"), list):
            return ApprovalInterrupt(InterruptFormat.BATCHED, _parse_batch(value))
        if value.get("type") == "tool_approval":
            return ApprovalInterrupt(InterruptFormat.PER_CALL, [_parse_per_call(value, response_schema)])
        return ApprovalInterrupt(InterruptFormat.HUMAN_INTERRUPT, [_parse_human_interrupt(value)])
    except (KeyError, TypeError, AttributeError):
        return ApprovalInterrupt(InterruptFormat.UNKNOWN, [])


def _parse_human_interrupt(value: JsonObject) -> ToolCall:
    request, config = value["action_request"], value.get("config") or {}
    decisions = ["approve"] if config.get("allow_accept", True) else []
    decisions += [decision for decision in ("edit", "respond") if config.get(f"allow_{decision}")]
    name = request.get("action") or request["name"]
    return ToolCall(name, request.get("args") or {}, value.get("description"), [*decisions, "reject"])


def _parse_batch(value: JsonObject) -> list[ToolCall]:
    decisions = {config["action_name"]: config["allowed_decisions"] for config in value.get("review_configs", ())}
    return [_parse_action_request(request, decisions.get(request["name"])) for request in value["action_requests"]]


def _parse_per_call(value: JsonObject, response_schema: JsonObject | None) -> ToolCall:
    """The allowed decisions and the tool's schema are only in `response_schema`."""
    if not response_schema:
        return _parse_action_request(value, None)
    definitions = response_schema.get("$defs", {})

    def resolve_reference(schema: JsonObject) -> Any:
        return definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema

    branches = [resolve_reference(branch)["properties"] for branch in response_schema.get("oneOf", [response_schema])]
    properties_by_decision = {properties["type"]["const"]: properties for properties in branches}
    tool_call = _parse_action_request(value, list(properties_by_decision))
    if edit_properties := properties_by_decision.get("edit"):
        args_schema = resolve_reference(resolve_reference(edit_properties["edited_action"])["properties"]["args"])
        return tool_call._replace(args_schema={"$defs": definitions} | args_schema)
    return tool_call


def _parse_action_request(request: JsonObject, allowed_decisions: list[str] | None) -> ToolCall:
    # The middleware's default description ends with the raw args, including any secret.
    description = str(request.get("description") or "").partition(f"\n\nTool: {request['name']}\nArgs: ")[0]
    return ToolCall(request["name"], request.get("args") or {}, description, allowed_decisions or ["approve", "reject"])


class Resume(NamedTuple):
    value: Any
    tool_messages: Sequence[JsonObject] = ()  # To add to the state's messages, in the same command.


def build_resume(
    interrupt: ApprovalInterrupt, payloads: Sequence[ResumePayload], pending_calls: Sequence[Mapping[str, Any]] = ()
) -> Resume:
    """Return the resume for one payload per tool call. `pending_calls` is the result of `list_pending_calls`.

    Raise DisallowedDecisionError instead of returning a disallowed decision: LangGraph saves a batch's resume value
    before the middleware checks it, so every later resume of the thread would fail too.
    """
    pairs = list(zip(payloads, interrupt.tool_calls, strict=True))
    if interrupt.format is InterruptFormat.BOOLEAN:
        return Resume(payloads[0].verdict == "accept")
    if interrupt.format is InterruptFormat.HUMAN_INTERRUPT:
        return Resume(to_human_response(payloads[0], interrupt.tool_calls[0].name))
    if interrupt.format is InterruptFormat.HUMAN_INTERRUPT_LIST:
        return Resume([to_human_response(payload, tool_call.name, nested=True) for payload, tool_call in pairs])
    decisions, tool_messages, call_ids = [], [], _match_call_ids(interrupt.tool_calls, pending_calls)
    for index, (payload, tool_call) in enumerate(pairs):
        if (decision := _select_decision(payload, tool_call)) is None:
            if payload.approves or not call_ids or "approve" not in tool_call.allowed_decisions:
                raise DisallowedDecisionError(index, tool_call)
            # The agent skips a call that already has a ToolMessage. The middleware's own reject relies on this too.
            decision = {"type": "approve"}
            message = {"type": "tool", "name": tool_call.name, "content": payload.message, "status": "error"}
            tool_messages.append(message | {"tool_call_id": call_ids[index]})
        decisions.append(decision)
    is_batched = interrupt.format is InterruptFormat.BATCHED
    return Resume({"decisions": decisions} if is_batched else decisions[0], tool_messages)


def list_pending_calls(task_name: str, messages: Any) -> list[Mapping[str, Any]]:
    """Return the tool calls that a ToolMessage in the root graph's `messages` would prevent from being dispatched.

    There are none unless `task_name`, the root graph's interrupted task, is a middleware's `after_model` hook.
    """
    if task_name.endswith(".after_model") and isinstance(messages, list):
        for message in reversed(messages):
            if isinstance(message, Mapping) and message.get("type") == "ai":
                return list(message.get("tool_calls") or ())
    return []


def _match_call_ids(tool_calls: list[ToolCall], pending_calls: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the id of each of `tool_calls`, or an empty list if any is ambiguous. A batch has no ids of its own."""
    keys = [encode_canonical([tool_call.name, tool_call.args]) for tool_call in tool_calls] if pending_calls else []
    pending_keys = [encode_canonical([call["name"], call["args"]]) for call in pending_calls]
    key_set = set(keys)
    call_ids = [call["id"] for call, key in zip(pending_calls, pending_keys, strict=True) if key in key_set]
    has_unique_ids = all(call_ids) and len({call["id"] for call in pending_calls}) == len(pending_calls)
    return call_ids if has_unique_ids and [key for key in pending_keys if key in key_set] == keys else []


def _select_decision(payload: ResumePayload, tool_call: ToolCall) -> JsonObject | None:
    decision = to_middleware_decision(payload, tool_call.name)
    # Reject and respond both skip the tool and pass the message to the model.
    decision_types = [decision["type"]] if payload.approves else [decision["type"], "reject", "respond"]
    return next((decision | {"type": name} for name in decision_types if name in tool_call.allowed_decisions), None)


def to_middleware_decision(payload: ResumePayload, tool_name: str) -> JsonObject:
    if payload.verdict == "edit":
        return {"type": "edit", "edited_action": {"name": tool_name, "args": payload.edited_args}}
    if payload.verdict == "accept":
        return {"type": "approve"}
    # For `respond`, the message replaces the tool's result, so it must state that the tool did not run.
    return {"type": payload.verdict, "message": payload.message}


def to_human_response(payload: ResumePayload, tool_name: str, *, nested: bool = False) -> JsonObject:
    """Build a HumanResponse. `nested` defaults to False, because graphs written for HITLy ignore a nested edit."""
    edit = {"action": tool_name, "args": payload.edited_args} if nested else payload.edited_args
    response_type, args = {
        "accept": ("accept", None),
        "edit": ("edit", edit),
        "respond": ("response", payload.response),
        "reject": ("ignore", None),
    }[payload.verdict]
    response = {"type": response_type, "args": args, "reason": payload.reason, "outcome": payload.outcome}
    return {key: value for key, value in response.items() if value is not None}


def from_human_response(response: Any) -> ResumePayload:
    """Parse a HumanResponse. An unrecognized `response` is treated as a reject."""
    response = response if isinstance(response, dict) else {}
    response_type, args, reason, outcome = (response.get(key) for key in ("type", "args", "reason", "outcome"))
    if response_type == "accept":
        return ResumePayload("accept", reason=reason)
    if response_type == "edit" and isinstance(args, dict):
        return ResumePayload("edit", edited_args=args, reason=reason)
    if response_type == "response" and isinstance(args, str):
        return ResumePayload("respond", response=args, reason=reason)
    return ResumePayload("reject", outcome if outcome in ("expired", "ignored", "cancelled") else None, reason=reason)
