"""Follows an approved call to its result, through the rounds of a multi-round call and through a task."""

import secrets
import threading
import time
from dataclasses import dataclass
from typing import NamedTuple

from sayso.client.gate import GatedCall
from sayso.client.proxy.messages import Message, RequestId, build_message, get_object, to_request_id
from sayso.protocol.canonical import hash_json
from sayso.protocol.exact_json import JsonObject

_ROUND_TIMEOUT_SECONDS = 3600
# For each kind of entry that a client can abandon. The oldest is dropped, and its outcome stays unknown.
_MAX_TRACKED_COUNT = 10_000
_ROUND_PARAMS = ("inputResponses", "requestState")
_TASK_METHODS = ("tasks/get", "tasks/result", "tasks/cancel")


@dataclass
class _Execution:
    call: GatedCall
    request: Message  # As the client sent it.
    progress_offset: int = 0


class _NextRound(NamedTuple):
    execution: _Execution
    upstream_state: object
    deadline: float


class ExecutionTracker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_request_id: dict[RequestId | None, _Execution] = {}
        self._by_progress_token: dict[RequestId | None, _Execution] = {}
        self._by_task_id: dict[RequestId | None, _Execution] = {}
        self._task_queries: dict[RequestId | None, _Execution] = {}
        self._next_rounds: dict[RequestId | None, _NextRound] = {}

    def is_running(self, request_id: RequestId | None) -> bool:
        return request_id in self._by_request_id

    def start_execution(self, request: Message, call: GatedCall, progress_count: int) -> Message:
        """Return the request to forward. The proxy has sent `progress_count` notifications during the hold."""
        # An approval covers a call from its first round, and not one that continues from some other state.
        params = {name: value for name, value in request.params.items() if name not in _ROUND_PARAMS}
        return self._track_request(_Execution(call, request, progress_count), params)

    def continue_execution(self, request: Message) -> Message | None:
        """Return the request to forward if `request` is the next round of an approved call. Each round runs once."""
        token = to_request_id(request.params.get("requestState"))
        next_round = self._next_rounds.get(token)
        if next_round is None or _hash_call(request) != _hash_call(next_round.execution.request):
            return None
        with self._lock:
            if not self._next_rounds.pop(token, None) or time.monotonic() > next_round.deadline:
                return None
        params = {name: value for name, value in request.params.items() if name != "requestState"}
        if next_round.upstream_state is not None:
            params["requestState"] = next_round.upstream_state
        return self._track_request(_Execution(next_round.execution.call, request), params)

    def _track_request(self, execution: _Execution, params: JsonObject) -> Message:
        request = execution.request
        if params.get("arguments") is not None:
            params["arguments"] = execution.call.values
        self._store(self._by_request_id, request.id, execution)
        if execution.progress_offset:
            self._store(self._by_progress_token, get_progress_token(request), execution)
        return build_message(id=request.id, method=request.method, params=params)

    def _store[Value](self, entries: dict[RequestId | None, Value], key: RequestId | None, value: Value) -> None:
        with self._lock:
            if key is not None:
                entries[key] = value
            if len(entries) > _MAX_TRACKED_COUNT:
                del entries[next(iter(entries))]

    def _remove[Value](self, entries: dict[RequestId | None, Value], key: RequestId | None) -> Value | None:
        with self._lock:
            return entries.pop(key, None)

    def observe_request(self, request: Message) -> None:
        """Call this for every request of the client."""
        if self._by_progress_token:  # The client can reuse the token of a request that has ended.
            self._remove(self._by_progress_token, get_progress_token(request))
        if request.method in _TASK_METHODS and (execution := self._get_task_execution(request.params)):
            self._store(self._task_queries, request.id, execution)

    def _get_task_execution(self, task: JsonObject) -> _Execution | None:
        return self._by_task_id.get(to_request_id(task.get("taskId")))

    def offset_progress(self, notification: Message) -> Message:
        """Progress must increase, so the upstream's values continue after those of the hold."""
        execution = self._by_progress_token.get(to_request_id(notification.params.get("progressToken")))
        if execution is None:
            return notification
        values = {
            name: value + execution.progress_offset
            for name in ("progress", "total")
            if isinstance(value := notification.params.get(name), int | float)
        }
        return build_message(method=notification.method, params=notification.params | values)

    def handle_task_notification(self, notification: Message) -> Message:
        execution = self._get_task_execution(notification.params)
        if execution and (params := _handle_task_state(execution.call, notification.params)):
            return build_message(method=notification.method, params=params)
        return notification

    def handle_transport_error(self, request_id: RequestId | None, *, is_outcome_unknown: bool) -> None:
        self._remove(self._task_queries, request_id)
        if (execution := self._remove(self._by_request_id, request_id)) and not is_outcome_unknown:
            execution.call.report("failed", "The upstream server refused the request, or was unreachable.")

    def handle_response(self, response: Message) -> Message:
        """Report the result that `response` contains, if any. Return the response for the client."""
        result = get_object(response.body, "result")
        if execution := self._remove(self._by_request_id, response.id):
            # Some serializers write the absent member as null.
            if response.body.get("error") is not None or not isinstance(response.body.get("result"), dict):
                return _handle_error(execution.call, response)
            new_result = self._handle_call_result(execution, result)
        elif (execution := self._remove(self._task_queries, response.id)) and result:
            handle_result = _handle_task_state if "taskId" in result else _handle_final_result
            new_result = handle_result(execution.call, result)
        else:
            return response
        return response if new_result is None else build_message(id=response.id, result=new_result)

    def _handle_call_result(self, execution: _Execution, result: JsonObject) -> JsonObject | None:
        if result.get("resultType") == "input_required":
            # The upstream's state can be absent, guessable or reusable, so the client gets a single-use token instead.
            token, deadline = f"sayso-{secrets.token_urlsafe()}", time.monotonic() + _ROUND_TIMEOUT_SECONDS
            self._store(self._next_rounds, token, _NextRound(execution, result.get("requestState"), deadline))
            return result | {"requestState": token}
        # Revision 2025-11-25 nests the task, and the later extension does not.
        task = result if result.get("resultType") == "task" else get_object(result, "task")
        if (task_id := to_request_id(task.get("taskId"))) is not None:
            self._store(self._by_task_id, task_id, execution)
            _handle_task_state(execution.call, task)
            return None
        self._remove(self._by_progress_token, get_progress_token(execution.request))
        return _handle_final_result(execution.call, result)


def get_progress_token(request: Message) -> RequestId | None:
    return to_request_id(request.meta.get("progressToken"))


def _hash_call(request: Message) -> str:
    return hash_json([request.params["name"], get_object(request.params, "arguments")])


def _handle_task_state(call: GatedCall, task: JsonObject) -> JsonObject | None:
    """Return `task` with an edit notice, or None if it is unchanged. A cancelled task's outcome stays unknown."""
    if task.get("status") == "failed":
        call.report("failed", "The task failed.")
    elif task.get("status") == "completed" and isinstance(task.get("result"), dict):
        new_result = _handle_final_result(call, task["result"])
        return new_result and task | {"result": new_result}
    return None


def _handle_final_result(call: GatedCall, result: JsonObject) -> JsonObject | None:
    """Return `result` with an edit notice, or None if unchanged. The output is not reported: it can be secret."""
    if result.get("isError"):
        call.report("failed", "The tool returned an error.")
    else:
        call.report("succeeded")
    if not call.edit_notice:
        return None
    # Last, because clients parse the first block as the JSON form of `structuredContent`.
    content = result["content"] if isinstance(result.get("content"), list) else []
    return result | {"content": [*content, {"type": "text", "text": call.edit_notice}]}


def _handle_error(call: GatedCall, response: Message) -> Message:
    error = get_object(response.body, "error")
    if isinstance(code := error.get("code"), int):
        call.report("failed", f"The upstream server returned the JSON-RPC error {code}.")
    if not call.edit_notice:
        return response
    return build_message(id=response.id, error=error | {"message": f"{error.get('message')}\n{call.edit_notice}"})
