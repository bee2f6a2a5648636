"""A responder for `Endpoint` that plays a list of tool calls in the streaming APIs of three model providers."""

import json
from collections.abc import Callable
from typing import NamedTuple

from harness.endpoint import StubResponse


class ToolCall(NamedTuple):
    name: str
    input: dict | str  # A string is the input of a free-form tool in the Responses API.
    on_send: Callable[[], object] | None = None  # Runs just before the agent receives the call.


class ScriptedModel:
    """Responds with one call to each request, then with a text. `feedback[i]` is what the agent sent after call i."""

    def __init__(self, calls):
        self.calls = calls
        self.feedback = []
        self._sent_count = 0
        self._message_count = 0

    def __call__(self, request):
        path = request.target.partition("?")[0]
        for path_suffix, history_key, build_events in (
            ("/messages", "messages", _build_messages_events),
            ("/responses", "input", _build_responses_events),
            (":streamGenerateContent", "contents", _build_gemini_events),
        ):
            if path.endswith(path_suffix):
                # A request without tools is auxiliary, for example for the conversation's title.
                call = self._advance(request.json[history_key]) if request.json.get("tools") else None
                stream = "".join(map(_format_event, build_events(call, f"call_{self._sent_count}")))
                return StubResponse(body=stream.encode(), headers={"Content-Type": "text/event-stream"})
        return StubResponse(404, {})

    def _advance(self, history):
        if len(self.feedback) < self._sent_count:
            new_messages = [message for message in history[self._message_count :] if not _is_model_output(message)]
            self.feedback.append(json.dumps(new_messages, ensure_ascii=False))
        self._message_count = len(history)
        if self._sent_count == len(self.calls):
            return None
        call = self.calls[self._sent_count]
        self._sent_count += 1
        if call.on_send:
            call.on_send()
        return call


def _is_model_output(message):
    return message.get("role") in ("assistant", "model") or message.get("type") in ("function_call", "custom_tool_call")


def _format_event(event):
    return (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n"


def _build_messages_events(call, call_id):
    if call:
        block = {"type": "tool_use", "id": call_id, "name": call.name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call.input)}
    else:
        block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"message_{call_id}", "type": "message", "role": "assistant", "model": "scripted", "content": []}
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def _build_responses_events(call, call_id):
    if call is None:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    elif isinstance(call.input, str):
        item = {"type": "custom_tool_call", "call_id": call_id, "name": call.name, "input": call.input}
    else:
        item = {"type": "function_call", "call_id": call_id, "name": call.name, "arguments": json.dumps(call.input)}
    response = {"id": f"response_{call_id}"}
    return [
        {"type": "response.created", "response": response},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": response},
    ]


def _build_gemini_events(call, _call_id):
    part = {"functionCall": {"name": call.name, "args": call.input}} if call else {"text": "Done."}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]
