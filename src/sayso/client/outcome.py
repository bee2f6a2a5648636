"""The state of an approval, as the requesting agent sees it."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from sayso.client.operations import ResultStatus as ResultStatus
from sayso.protocol.json_types import JsonObject
from sayso.protocol.resume_payload import NonDecisionOutcome, ResumePayload

_NON_DECISION_OUTCOMES: dict[str, NonDecisionOutcome] = {
    "ignore": "ignored",
    "cancel": "cancelled",
    "cancelled": "cancelled",
}


@dataclass(frozen=True)
class Outcome:
    id: str
    status: str
    decision: str | None = None
    args: JsonObject = field(default_factory=dict)  # The approved args. Empty unless approved.
    response: str | None = None
    reason: str | None = None
    decided_by: str | None = None
    # True if an earlier run consumed the approval, which therefore does not authorize this run.
    consumed: bool = False
    # The reported result: `status` (succeeded, failed or unknown), and optionally `summary` and `url`.
    execution: JsonObject | None = None
    # The answer to a typed question. It can be None, so `has_response_data` says whether there is one.
    response_data: Any = None
    has_response_data: bool = False

    @classmethod
    def from_poll(cls, body: JsonObject) -> Self:
        state_fields = (body["id"], body["status"], body.get("decision"), body.get("args", {}))
        decision_fields = (body.get("response"), body.get("reason"), body.get("decidedBy", {}).get("display"))
        answer_fields = (body.get("responseData"), "responseData" in body)
        return cls(*state_fields, *decision_fields, body.get("consumed", False), body.get("execution"), *answer_fields)

    @classmethod
    def from_resume_payload(cls, approval_id: str, payload: ResumePayload, proposed_args: JsonObject) -> Self:
        """Build the outcome from the payload that the server delivered to an origin."""
        status = payload.outcome if payload.outcome in ("expired", "cancelled") else "decided"
        decision: Any = "ignore" if payload.outcome == "ignored" else None if payload.outcome else payload.verdict
        args = proposed_args if payload.edited_args is None else payload.edited_args
        return cls(
            approval_id,
            status or "decided",
            decision,
            args if payload.approves else {},
            payload.response,
            payload.reason,
            response_data=payload.response_data_field.get("responseData"),
            has_response_data=payload.has_response_data,
        )

    @property
    def approved(self) -> bool:
        return self.decision in ("accept", "edit")

    @property
    def is_open(self) -> bool:
        return self.status == "pending"

    @property
    def answer(self) -> ResumePayload:
        if self.approved and self.consumed:
            return ResumePayload("reject", reason="An earlier run has already used this approval.")
        if self.decision in ("accept", "edit", "reject", "respond"):
            verdict: Any = self.decision
            edited_args = self.args if verdict == "edit" else None
            return ResumePayload(verdict, None, edited_args, self.response, self.reason, self.has_response_data)
        return ResumePayload(
            "reject", _NON_DECISION_OUTCOMES.get(self.decision or self.status, "expired"), reason=self.reason
        )

    @property
    def message(self) -> str:
        """The outcome and its reason, as text for a model."""
        if self.approved and self.consumed:
            return f"This was already approved and used, so it did not run again.{self._describe_execution()}"
        return "This is still waiting for a decision." if self.is_open else self.answer.message

    def _describe_execution(self) -> str:
        if not self.execution:
            return ""
        if self.execution["status"] == "unknown":
            return " The outcome of that execution is unknown."
        details = ", ".join(filter(None, (self.execution.get("summary"), self.execution.get("url"))))
        return f" That execution {self.execution['status']}" + (f": {details}" if details else ".")

    def mark_consumed(self) -> Self:
        return replace(self, consumed=True)

    def __bool__(self) -> bool:
        """True only if approved and not consumed, so that `if approval.wait():` is false after a rejection."""
        return self.approved and not self.consumed
