"""One call's way through the gate: request, wait, consume, validate the approved args, and report the result."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple, Self

from sayso.client import shutdown
from sayso.client.approved_args import Arguments
from sayso.client.errors import NotApproved, RequestRefused, Unreachable, format_validation_error
from sayso.client.operations import (
    SINGLE_ATTEMPT_OPERATIONS,
    Consumption,
    IdempotencyMatch,
    Operation,
    Operations,
    ResultStatus,
    build_result,
    create_random_key,
)
from sayso.client.parameters import Values
from sayso.protocol.errors import SaysoError
from sayso.protocol.json_types import JsonObject

if TYPE_CHECKING:
    from sayso.client.core import BaseClient
    from sayso.client.outcome import Outcome

_WITHDRAWAL_REASON = "The caller stopped waiting."


class ApprovalRequest(NamedTuple):
    body: JsonObject
    apply_approval: Callable[[JsonObject], Arguments]  # Raises unless the tool would receive the approved args.
    reports_result: bool
    idempotency_key: str | None
    match: IdempotencyMatch
    # False if the user chose the key, in order that a later process finds the approval.
    is_withdrawable: bool


class GatedCall:
    """Call `authorize`, execute the tool with `values` or `input_args` inside `record_failure`, then `report`."""

    def __init__(self, client: "BaseClient", arguments: Arguments, request: ApprovalRequest | None) -> None:
        self.client, self._arguments, self._request = client, arguments, request
        self._idempotency_key = (request and request.idempotency_key) or create_random_key()
        # Its key is random, so a retry after a lost response holds the approval and a restarted process does not.
        self._consumption = Consumption(create_random_key(), bool(request and request.reports_result))
        self._is_result_due = False
        self.approval_id: str | None = None
        self.review_url: str | None = None
        self._outcome: Outcome | None = None
        self._accepted_response: JsonObject | None = None

    @property
    def outcome(self) -> "Outcome | None":
        """After an immediate acceptance it is built on demand, because its module is slow to import."""
        if self._outcome is None and self._accepted_response:
            self._outcome = _parse_outcome(self._accepted_response)
        return self._outcome

    @property
    def is_exempt(self) -> bool:
        return self._request is None

    @property
    def values(self) -> Values:
        return self._arguments.values

    @property
    def visible_args(self) -> JsonObject:
        return self._arguments.visible_args

    @property
    def idempotency_key(self) -> str:
        return self._idempotency_key

    @property
    def input_args(self) -> Values:
        """For a framework that validates by itself: the args that it converts to `values`."""
        return self._arguments.input_args

    @property
    def edit_notice(self) -> str | None:
        return self._outcome.message if self._outcome and self._outcome.decision == "edit" else None

    def submit(self) -> None:
        """Only create the approval, and set `approval_id` and `review_url`. It stays open when the process ends."""
        self.client.transport.run(self.create_approval())

    def create_approval(self) -> Operation[None]:
        yield from self._submit(self.client.operations)

    def wait_for_decision(self, timeout: float | None = None) -> Operation[None]:
        """Set `outcome`, without consuming the approval."""
        assert self.approval_id is not None
        self._outcome = yield from self.client.operations.wait(self.approval_id, timeout)

    def authorize(
        self,
        timeout: float | None = None,
        on_wait: Callable[[], object] | None = None,
        before_consume: Callable[[], object] | None = None,
    ) -> None:
        """Return only if the tool may run, and raise a SaysoError otherwise. `on_wait` is called before any waiting.

        After `timeout` seconds raise TimeoutError, and leave the approval open. `before_consume` is called between the
        wait and the consume. It can raise TimeoutError or a SaysoError to leave the approval unused.
        """
        stack = ExitStack()

        def start_wait() -> None:
            # Only a cancellation on the server ends the wait of another thread.
            if self._request and self._request.is_withdrawable:
                stack.enter_context(shutdown.watch_for_interrupt(self.withdraw_if_waiting))
            if on_wait:
                on_wait()

        try:
            with stack:
                self.client.transport.run(self.acquire(timeout, start_wait, before_consume))
        except BaseException as error:
            self.withdraw_if_waiting(error)
            raise

    async def aauthorize(self, timeout: float | None = None, on_wait: Callable[[], object] | None = None) -> None:
        await run_or_withdraw(self.client, self.acquire(timeout, on_wait), [self])

    def acquire(
        self,
        timeout: float | None = None,
        on_wait: Callable[[], object] | None = None,
        before_consume: Callable[[], object] | None = None,
    ) -> Operation[None]:
        if self._request is None:
            return
        operations, started_at = self.client.operations, time.monotonic()
        with self.track_wait():
            # Do not wait in this request: if the process were killed, the server could consume the approval for it.
            response = yield from self._submit(operations, self._consumption)
            outcome = (
                None if response.get("mayExecute") and response["decision"] == "accept" else _parse_outcome(response)
            )
            if outcome is not None and not response.get("mayExecute"):
                if outcome.is_open and on_wait:
                    on_wait()
                remaining_seconds = None if timeout is None else started_at + timeout - time.monotonic()
                outcome = yield from operations.consume_when_released(
                    outcome, self._consumption, remaining_seconds, before_consume
                )
        if outcome is None:
            self._outcome, self._accepted_response = None, response
            self._apply_approved_args(response.get("args", {}))
        else:
            self._apply_outcome(outcome)

    def submit_for_origin(
        self, origin_fields: JsonObject, idempotency_key: str, match: IdempotencyMatch
    ) -> Operation[None]:
        """Create the approval for a run that Sayso resumes. The fields and the key are known only once it pauses."""
        assert self._request is not None
        self._request = self._request._replace(body=origin_fields | self._request.body, match=match)
        self._idempotency_key = idempotency_key
        yield from self._submit(self.client.operations)

    def adopt_delivered_decision(self, approval_id: str) -> Operation[None]:
        """Like `acquire`, in a run that Sayso has resumed. The delivery takes the place of consuming the approval."""
        self.approval_id, operations = approval_id, self.client.operations
        self._apply_outcome((yield from operations.get(approval_id, timeout=operations.outage_seconds)))

    def _apply_outcome(self, outcome: "Outcome") -> None:
        self._outcome = outcome
        if not outcome:
            raise NotApproved(outcome)
        self._apply_approved_args(outcome.args)

    def _apply_approved_args(self, approved_args: JsonObject) -> None:
        assert self._request is not None
        self._is_result_due = self._request.reports_result
        try:
            self._arguments = self._request.apply_approval(approved_args)
        except Exception as error:  # A validator can raise anything.
            raise self.refuse(format_validation_error(error)) from error

    async def arejoin(self) -> None:
        """Restore the approved args of an execution that began after `authorize`, and that the framework paused."""
        if self._request is None:
            return

        def fetch_decision() -> Operation[None]:
            with self.track_wait():
                yield from self.create_approval()
                yield from self.wait_for_decision()

        await run_or_withdraw(self.client, fetch_decision(), [self])
        outcome = self.outcome
        assert outcome is not None
        if not outcome.approved:
            raise NotApproved(outcome)
        self._arguments, self._is_result_due = self._request.apply_approval(outcome.args), self._request.reports_result

    def serialize_request(self) -> JsonObject:
        """Return JSON for `restore_request`. It has no hidden values."""
        from sayso.protocol.exact_json import dumps

        assert self._request is not None
        return {
            "body": dumps(self._request.body).decode(),  # As text, so that a framework's storage cannot alter numbers.
            "key": self._idempotency_key,
            "match": self._request.match,
            "isWithdrawable": self._request.is_withdrawable,
        }

    @classmethod
    def restore_request(cls, client: "BaseClient", serialized: JsonObject) -> Self:
        """Return a call for `wait_for_decisions`, in a process that lacks the tool. It cannot be authorized."""
        from sayso.protocol.exact_json import loads

        def refuse_approval(_: JsonObject) -> Arguments:
            raise ValueError("A restored request has no tool to validate its args.")

        body, key, match = loads(serialized["body"]), serialized["key"], serialized["match"]
        request = ApprovalRequest(body, refuse_approval, False, key, match, serialized["isWithdrawable"])
        return cls(client, Arguments({}, {}, {}), request)

    def refuse(self, reason: str) -> NotApproved:
        """Record that the approved args failed the tool's own checks. Return the error to raise."""
        assert self.outcome is not None
        self._is_result_due = True  # Also for a caller that does not report: the record must not imply that it ran.
        self.report("failed", "Not executed: the approved args failed the tool's validation.")
        message = f"{self.outcome.message} The tool did not run, because they are not valid for it: {reason}"
        self._outcome = self.outcome.mark_consumed()
        return NotApproved(self._outcome, message)

    @contextmanager
    def record_failure(self) -> Iterator[None]:
        """Report an exception. After a cancellation or an interrupt the outcome stays unknown, as after a kill."""
        try:
            yield
        except Exception as error:
            self.report("failed", type(error).__name__)  # The message can contain secrets.
            raise

    def report(self, status: ResultStatus, summary: str | None = None, url: str | None = None) -> None:
        """Send the first result in the background, and ignore later ones."""
        if self._is_result_due and (approval_id := self.approval_id):
            self._is_result_due = False
            self.client.transport.report(build_result(approval_id, status, summary, url))

    def acknowledge_refusal(self) -> None:
        """With the match "unused", make the next identical call a new request. If this fails, that call is refused."""
        if self.outcome is not None and not self.outcome.approved:
            with suppress(SaysoError):
                self.client.transport.run(SINGLE_ATTEMPT_OPERATIONS.acknowledge(self.outcome.id))

    def withdraw(self) -> None:
        """Cancel the request, for a caller that will not use it. This never raises a SaysoError."""
        with suppress(SaysoError):
            self.client.transport.run(self._withdraw())

    def withdraw_if_waiting(self, error: BaseException | None = None) -> None:
        # Withdrawing without an id repeats the first request, which is pointless if that request raised `error`.
        if shutdown.unregister(self) and (self.approval_id or not isinstance(error, Exception)):
            self.withdraw()

    @contextmanager
    def track_wait(self) -> Iterator[None]:
        """Keep the call registered for withdrawal, unless the block ends with an answer or a timeout."""
        shutdown.register(self, self.withdraw_if_waiting)
        try:
            yield
        except (SaysoError, TimeoutError) as error:
            if shutdown.unregister(self) and isinstance(error, Unreachable) and self.approval_id:
                self.client.transport.run_in_background(self._withdraw)
            raise
        if not shutdown.unregister(self):  # Another thread is withdrawing it, because the process is ending.
            from sayso.client.outcome import Outcome

            raise NotApproved(Outcome(self.approval_id or "", "cancelled", reason=_WITHDRAWAL_REASON))

    def _submit(self, operations: Operations, consumption: Consumption | None = None) -> Operation[JsonObject]:
        assert self._request is not None
        response = yield from operations.request(
            self._request.body, self._idempotency_key, match=self._request.match, consumption=consumption
        )
        self.approval_id, self.review_url = response["id"], response["reviewUrl"]
        for warning in response.get("warnings", ()):
            import warnings

            warnings.warn(f"Sayso: {warning}", stacklevel=1)
        return response

    def _withdraw(self) -> Operation[None]:
        operations = SINGLE_ATTEMPT_OPERATIONS
        if self._request is None:
            return
        # If the first response never arrived, the server may have the request all the same. A replay returns its id.
        approval_id = self.approval_id or (yield from self._submit(operations))["id"]
        if self._request.is_withdrawable:
            with suppress(RequestRefused):
                yield from operations.cancel(approval_id, _WITHDRAWAL_REASON)
                return
        # If this call consumed the approval just before it was stopped, record that the tool did not run.
        outcome = yield from operations.get(approval_id)
        if outcome.consumed and (yield from operations.consume(approval_id, self._consumption.key)):
            yield from operations.report(
                build_result(approval_id, "failed", "Not executed: the caller was stopped first.")
            )


def _parse_outcome(create_response: JsonObject) -> "Outcome":
    from sayso.client.outcome import Outcome

    # `mayExecute` means that this call consumed the approval, and not an earlier one.
    return Outcome.from_poll(create_response | ({"consumed": False} if create_response.get("mayExecute") else {}))


async def run_or_withdraw(client: "BaseClient", operation: Operation[None], calls: Sequence[GatedCall]) -> None:
    import asyncio

    try:
        await client.transport.arun(operation)
    except BaseException as error:
        # Withdraw in threads: inside an anyio cancel scope, every further await of this task is cancelled too.
        loop = asyncio.get_running_loop()
        withdrawals = [
            loop.run_in_executor(None, call.withdraw_if_waiting, error)
            for call in calls
            if shutdown.is_registered(call)
        ]
        if withdrawals:
            await asyncio.wait(withdrawals)
        raise
