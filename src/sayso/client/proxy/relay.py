"""Routes messages between the client and the upstream server. Each held call has its own thread."""

import signal
import threading
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from queue import SimpleQueue

from sayso.client.proxy import messages
from sayso.client.proxy.catalog import ToolCatalog
from sayso.client.proxy.client_connection import ClientConnection
from sayso.client.proxy.executions import ExecutionTracker
from sayso.client.proxy.held_call import HeldCall, ProxyContext
from sayso.client.proxy.messages import Message, RequestId, get_object
from sayso.client.proxy.tool_gates import ToolGates
from sayso.client.proxy.upstream import Upstream, UpstreamError
from sayso.client.proxy.worker_pool import WorkerPool
from sayso.protocol.exact_json import JsonObject

MAX_HELD_CALLS = 500
_DRAIN_TIMEOUT_SECONDS = 5
_DRAIN_POLL_SECONDS = 0.02
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_UNKNOWN_OUTCOME_NOTICE = "It is unknown whether the tool ran."


class Relay:
    def __init__(
        self,
        connection: ClientConnection,
        upstream: Upstream,
        gates: ToolGates,
        allowed_globs: Sequence[str],
        hold_seconds: float,
    ) -> None:
        self._connection, self._upstream, self._allowed_globs = connection, upstream, allowed_globs
        self._catalog, self._executions = ToolCatalog(upstream.send), ExecutionTracker()
        self._context = ProxyContext(connection, upstream, self._catalog, gates, self._executions, hold_seconds)
        self._held_calls: dict[RequestId | None, HeldCall] = {}
        self._workers = WorkerPool(MAX_HELD_CALLS)
        self._list_request_ids: set[RequestId | None] = set()
        # Holds the upstream's failure, or None for a requested stop. Unlike an Event, it is safe in a signal handler.
        self._stop_causes: SimpleQueue[str | None] = SimpleQueue()
        self._is_stopping = False

    def run(self) -> None:
        """Relay until the input ends or a signal arrives. Raise UpstreamError if the upstream server ends first."""
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, lambda *_: self._stop_causes.put(None))
        self._upstream.start(self)
        try:
            threading.Thread(target=self._read_client_messages, daemon=True).start()
            failure = self._stop_causes.get()
            self._cancel_held_calls()
        finally:
            self._upstream.close()
        self._fail_open_requests(failure or "The proxy is stopping.")
        if failure:
            raise UpstreamError(failure)

    def _cancel_held_calls(self) -> None:
        self._is_stopping = True
        for held_call in list(self._held_calls.values()):
            held_call.abandon()

    def _fail_open_requests(self, reason: str) -> None:
        for request_id in self._connection.list_open_ids():
            text = f"{reason} {_UNKNOWN_OUTCOME_NOTICE}" if self._executions.is_running(request_id) else reason
            response = messages.build_error(request_id, messages.CONNECTION_CLOSED, text)
            self._connection.close_request(request_id, response)

    def _read_client_messages(self) -> None:
        try:
            for message in self._connection.read_messages(self._executions.is_running):
                self._handle_client_message(message)
            # A script can close the input right after its last call. Let those that need no reviewer proceed.
            deadline = time.monotonic() + _DRAIN_TIMEOUT_SECONDS
            while time.monotonic() < deadline and not all(call.is_waiting for call in list(self._held_calls.values())):
                for held_call in list(self._held_calls.values()):
                    if held_call.is_waiting:
                        held_call.abandon()
                time.sleep(_DRAIN_POLL_SECONDS)
        finally:
            self._stop_causes.put(None)

    def _handle_client_message(self, message: Message) -> None:
        if message.is_request:
            self._executions.observe_request(message)
        if message.method == messages.CALL_METHOD:
            self._handle_call(message)
            return
        if message.method == "tools/list":
            self._list_request_ids.add(message.id)
        elif message.method == messages.CANCEL_METHOD:
            request_id = messages.to_request_id(message.params.get("requestId"))
            held_call = self._held_calls.get(request_id)
            is_unknown_to_upstream = held_call is not None and held_call.cancel()
            self._connection.close_request(request_id, None)
            if is_unknown_to_upstream:
                return
        self._upstream.send(message)

    def _handle_call(self, request: Message) -> None:
        assert request.id is not None
        if any(fnmatchcase(request.params["name"], glob) for glob in self._allowed_globs):
            self._upstream.send(request)
        elif next_round := self._executions.continue_execution(request):
            self._upstream.send(next_round)
        else:
            self._hold_call(request, request.id)

    def _hold_call(self, request: Message, request_id: RequestId) -> None:
        held_call = self._held_calls[request_id] = HeldCall(self._context, request, request_id)
        if self._is_stopping:
            held_call.abandon()
        if not self._workers.try_submit(lambda: self._run_held_call(request_id, held_call)):
            del self._held_calls[request_id]
            text = f"This did not run, because {MAX_HELD_CALLS} calls are already waiting for approval."
            self._connection.close_request(request_id, messages.build_refusal(request, text))

    def _run_held_call(self, request_id: RequestId, held_call: HeldCall) -> None:
        try:
            held_call.run()
        finally:
            if self._held_calls.get(request_id) is held_call:
                del self._held_calls[request_id]

    def handle_upstream_message(self, message: Message) -> None:
        if message.method is None and message.id is not None:
            self._handle_response(message)
            return
        if message.method == messages.PROGRESS_METHOD:
            message = self._executions.offset_progress(message)
        elif message.method in ("notifications/tasks", "notifications/tasks/status"):
            message = self._executions.handle_task_notification(message)
        elif message.method == "notifications/tools/list_changed":
            self._catalog.invalidate()
        if message.line:
            self._connection.send(message)

    def _handle_response(self, response: Message) -> None:
        if self._catalog.accept_response(response):
            return
        if response.id in self._list_request_ids:
            # The model now has these definitions, so the reviewer must not be shown older ones.
            self._list_request_ids.discard(response.id)
            self._catalog.invalidate()
        self._connection.close_request(response.id, self._executions.handle_response(response))

    def handle_transport_error(self, error_response: Message, *, is_outcome_unknown: bool) -> None:
        request_id, error = error_response.id, error_response.body["error"]
        if is_outcome_unknown and self._executions.is_running(request_id):
            error = error | {"message": f"{error['message']} {_UNKNOWN_OUTCOME_NOTICE}"}
        self._executions.handle_transport_error(request_id, is_outcome_unknown=is_outcome_unknown)
        self._handle_response(messages.build_message(id=request_id, error=error))

    def handle_upstream_exit(self, reason: str) -> None:
        self._stop_causes.put(reason)

    def get_input_schema(self, request: Message) -> JsonObject:
        return get_object(self._catalog.get_tool(request).definition, "inputSchema")
