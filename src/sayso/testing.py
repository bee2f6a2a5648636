"""A test double for your own tests. It needs no server, and validates envelopes and edits as the server does."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

from sayso.client.core import BaseClient
from sayso.client.envelope import convert_to_json
from sayso.client.operations import ApiRequest, ApiResponse
from sayso.client.transport import Transport
from sayso.protocol.decisions import Decider, DecisionRequest, check_decision
from sayso.protocol.envelope import Envelope, remove_volatile_fields
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject, dumps, loads
from sayso.protocol.ids import generate_id
from sayso.protocol.models import remove_nulls

_TEST_DECIDER = Decider("human", "usr_test", "The test")


@dataclass
class _StoredApproval:
    envelope: Envelope
    poll_result: JsonObject
    consume_key: str | None = None

    def consume(self, key: str | None, query: JsonObject) -> bool:
        if "args" in self.poll_result and not self.poll_result.get("consumed"):
            self.poll_result |= {"consumed": True} | ({"execution": {"status": "unknown"}} if "report" in query else {})
            self.consume_key = key
        return key is not None and self.consume_key == key


class Reviewer(Transport):
    """Queue one decision for each expected request. A request that finds the queue empty raises AssertionError.

    Use it as `Sayso(transport=reviewer)`, or replace an existing client's transport with `standing_in`.
    """

    def __init__(self) -> None:
        self.requests: list[JsonObject] = []  # The received envelopes, with their wire names.
        self.results: list[JsonObject] = []  # The reported results, such as {"status": "succeeded"}.
        self._queued_decisions: deque[JsonObject | None] = deque()  # None expires the approval.
        self._approvals: dict[str, _StoredApproval] = {}
        self._approval_ids_by_replay_key: dict[bytes, str] = {}

    def accept(self, reason: str | None = None) -> Self:
        return self.decide("accept", reason=reason)

    def edit(self, **changes: Any) -> Self:
        """Queue an edit. If the server would reject it, the call that requests approval raises InvalidFieldError."""
        return self.decide("edit", editedArgs=changes)

    def reject(self, reason: str | None = None) -> Self:
        return self.decide("reject", reason=reason)

    def answer(self, response_data: Any) -> Self:
        """Queue the answer to a typed question. `ask` checks it against its options or type, but not a JSON Schema."""
        return self.decide("respond", responseData=convert_to_json(response_data))

    def decide(self, decision: str, **fields: Any) -> Self:
        """Queue a decision. `fields` are the other keys in the body of the API's decide request."""
        self._queued_decisions.append({"decision": decision} | fields)
        return self

    def expire(self) -> Self:
        self._queued_decisions.append(None)
        return self

    @contextmanager
    def standing_in(self, client: BaseClient) -> Iterator[Self]:
        original_transport, client.transport = client.transport, self
        try:
            yield self
        finally:
            client.transport = original_transport

    def send(self, request: ApiRequest) -> ApiResponse:
        match request.path.split("/")[1:]:
            case ["approvals"]:
                return self._create_approval(request)
            case ["approvals", approval_id, *subresource] if approval_id in self._approvals:
                return self._handle_approval_request(self._approvals[approval_id], request, *subresource)
            case ["results"]:
                results = (request.body or {})["results"]
                error = {"error": "This approval is not approved, or has another result.", "code": "conflict"}
                errors = [
                    error | {"index": index}
                    for index, result in enumerate(results)
                    if not self._record_result(**result)
                ]
                return ApiResponse(200, {"errors": errors})
            case ["inbox"]:
                approvals = [] if (request.query or {})["scope"] == "open" else list(self._approvals.values())[::-1]
                summaries = [
                    approval.poll_result | {"actionName": approval.envelope.action.name} for approval in approvals
                ]
                return ApiResponse(200, {"items": summaries, "nextCursor": None})
        return ApiResponse(404, {"error": "There is no such approval.", "code": "not_found"})

    def _create_approval(self, request: ApiRequest) -> ApiResponse:
        envelope_fields = {
            name: value for name, value in loads(dumps(request.body)).items() if name in Envelope.get_field_aliases()
        }
        try:
            envelope = Envelope.parse(envelope_fields)
        except InvalidFieldError as error:
            return ApiResponse(400, {"error": str(error), "code": error.code})
        compared_fields = {
            None: remove_volatile_fields(envelope_fields),
            "action": envelope_fields["action"],
            "key": envelope.action.name,
        }
        replay_key = dumps([request.idempotency_key, compared_fields[request.idempotency_match]])
        existing_approval = self._approvals.get(self._approval_ids_by_replay_key.get(replay_key, ""))
        if not (is_replay := existing_approval is not None and existing_approval.poll_result["status"] == "decided"):
            self.requests.append(envelope.dump_by_alias())
            self._approval_ids_by_replay_key[replay_key] = approval_id = generate_id("apr")
            self._approvals[approval_id] = _StoredApproval(
                envelope, {"id": approval_id} | self._apply_next_decision(envelope)
            )
        approval = self._approvals[self._approval_ids_by_replay_key[replay_key]]
        may_execute = request.consume_key is not None and approval.consume(request.consume_key, request.query or {})
        return ApiResponse(
            200, approval.poll_result | {"replayed": is_replay, "reviewUrl": "", "mayExecute": may_execute}
        )

    def _record_result(self, id: str, **execution: str) -> bool:
        poll_result = self._approvals[id].poll_result if id in self._approvals else {}
        if "args" in poll_result and poll_result.get("execution") in (None, {"status": "unknown"}):
            poll_result |= {"execution": execution, "consumed": True}
            self.results.append(execution)
        return poll_result.get("execution") == execution

    def _apply_next_decision(self, envelope: Envelope) -> JsonObject:
        if not self._queued_decisions:
            raise AssertionError(f"{envelope.action.name} requested approval, but no decision is queued.")
        if (decision_body := self._queued_decisions.popleft()) is None:
            return {"status": "expired"}
        decision = check_decision(envelope, DecisionRequest.parse(decision_body), _TEST_DECIDER, "test", 0)
        args = decision.get_approved_args(envelope)
        decision_fields = {
            "decision": decision.verdict,
            "args": args,
            "response": decision.response,
            "reason": decision.reason,
        }
        poll_result = {"status": "decided", "decidedBy": {"display": _TEST_DECIDER.display}}
        return poll_result | remove_nulls(decision_fields) | decision.response_data_field

    def _handle_approval_request(
        self, approval: _StoredApproval, request: ApiRequest, subresource: str | None = None
    ) -> ApiResponse:
        poll_result = approval.poll_result
        if subresource == "cancel" and "args" in poll_result and not poll_result.get("consumed"):
            approval.poll_result = {"id": poll_result["id"], "status": "cancelled"}
        elif subresource == "cancel":
            code = "cancelled" if poll_result["status"] == "cancelled" else "already_decided"
            code = "already_consumed" if poll_result.get("consumed") else code
            return ApiResponse(409, {"error": "This approval is closed.", "code": code})
        elif subresource == "consume" and not approval.consume(request.idempotency_key, request.query or {}):
            return ApiResponse(409, {"error": "This approval cannot be consumed.", "code": "already_consumed"})
        return ApiResponse(200, approval.poll_result)
