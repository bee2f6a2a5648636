"""One `tools/call`, from its arrival until it is forwarded or refused."""

import threading
import time
from typing import NamedTuple

from sayso.client import shutdown
from sayso.client.errors import NotApproved, RequestRefused, explain_refusal
from sayso.client.gate import GatedCall
from sayso.client.proxy.catalog import Tool, ToolCatalog
from sayso.client.proxy.client_connection import ClientConnection
from sayso.client.proxy.executions import ExecutionTracker, get_progress_token
from sayso.client.proxy.messages import PROGRESS_METHOD, Message, RequestId, build_message, build_refusal, get_object
from sayso.client.proxy.tool_gates import ToolGates
from sayso.client.proxy.upstream import Upstream, UpstreamError
from sayso.protocol.errors import SaysoError

_PROGRESS_INTERVAL_SECONDS = 2


class ProxyContext(NamedTuple):
    connection: ClientConnection
    upstream: Upstream
    catalog: ToolCatalog
    gates: ToolGates
    executions: ExecutionTracker
    hold_seconds: float


class HeldCall:
    """A call that ends without running leaves its approval open and unconsumed, for a repeat to join.

    That includes a cancelled call, because clients also cancel when their own timeout passes.
    """

    def __init__(self, context: ProxyContext, request: Message, request_id: RequestId) -> None:
        self._context, self._request, self._request_id = context, request, request_id
        self._deadline = time.monotonic() + context.hold_seconds
        self._call: GatedCall | None = None
        # Orders forwarding against a cancellation and against the progress notifications of the hold.
        self._lock = threading.Lock()
        self._has_ended = threading.Event()
        self._is_forwarded = False
        self._progress_count = 0
        self.is_waiting = False

    def abandon(self) -> None:
        """Like `cancel`, but never block: forwarding holds the lock for as long as the upstream does not read."""
        self._has_ended.set()

    def cancel(self) -> bool:
        """Return False if the call was already forwarded."""
        with self._lock:
            self._has_ended.set()
            return not self._is_forwarded

    def run(self) -> None:
        try:
            self._forward(self._authorize())
        except TimeoutError:
            self._refuse(
                "The tool was not executed, because it is still waiting for approval"
                f"{self._describe_location()}. Repeat the call with exactly the same arguments to keep waiting."
                " It then runs once, if it is approved."
            )
        except SaysoError as error:
            if isinstance(error, NotApproved) and self._call and not self._has_ended.is_set():
                self._call.acknowledge_refusal()  # First, so that an immediate repeat is already a new request.
            self._refuse(explain_refusal(error))
        except Exception as error:
            shutdown.get_logger().exception("sayso: The proxy failed to handle a tool call.")
            self._refuse(f"This did not run, because the proxy failed with {type(error).__name__}.")

    def _authorize(self) -> GatedCall:
        tool = self._context.catalog.get_tool(self._request)
        try:
            return self._acquire_approval(tool, is_editable=True)
        except RequestRefused:
            if self._call is None or self._call.approval_id:
                raise
        # The server can refuse the fields that a schema yields, for example for their number.
        return self._acquire_approval(tool, is_editable=False)

    def _acquire_approval(self, tool: Tool, *, is_editable: bool) -> GatedCall:
        def check_before_consume() -> None:
            self._raise_if_cancelled()
            if self._context.catalog.get_tool(self._request, force_refresh=True).digest != tool.digest:
                raise UpstreamError("The tool's definition changed during the review. List the tools, and call again.")
            self._raise_if_cancelled()

        self._raise_if_cancelled()
        args = get_object(self._request.params, "arguments")
        call = self._call = self._context.gates.prepare_call(tool, args, is_editable=is_editable)
        call.authorize(max(0, self._deadline - time.monotonic()), self._start_wait, check_before_consume)
        return call

    def _raise_if_cancelled(self) -> None:
        if self._has_ended.is_set():
            raise TimeoutError

    def _start_wait(self) -> None:
        self.is_waiting = True
        if get_progress_token(self._request) is not None:
            threading.Thread(target=self._send_progress, daemon=True).start()

    def _send_progress(self) -> None:
        params = {
            "progressToken": get_progress_token(self._request),
            "message": f"Waiting for approval{self._describe_location()}",
        }
        while True:
            with self._lock:
                if self._has_ended.is_set():
                    return
                notification = build_message(method=PROGRESS_METHOD, params=params | {"progress": self._progress_count})
                self._context.connection.send(notification)
                self._progress_count += 1
            self._has_ended.wait(_PROGRESS_INTERVAL_SECONDS)

    def _describe_location(self) -> str:
        return f" at {self._call.review_url}" if self._call and self._call.review_url else ""

    def _forward(self, call: GatedCall) -> None:
        with self._lock:
            if self._has_ended.is_set():
                call.report("failed", "Not executed: the call was cancelled first.")
                return
            self._has_ended.set()
            self._is_forwarded = True
            context = self._context
            context.upstream.send(context.executions.start_execution(self._request, call, self._progress_count))

    def _refuse(self, text: str) -> None:
        with self._lock:
            was_cancelled = self._has_ended.is_set() and not self._is_forwarded
            self._has_ended.set()
        if not was_cancelled:
            self._context.connection.close_request(self._request_id, build_refusal(self._request, text))
