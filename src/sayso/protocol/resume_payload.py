"""The payload that an agent receives when its approval closes."""

from typing import Literal

import msgspec

from sayso.protocol.exact_json import JsonObject, dumps, loads

NonDecisionOutcome = Literal["expired", "ignored", "cancelled"]
_OUTCOME_MESSAGES = {
    "expired": "Nobody approved this in time, so it did not run.",
    "ignored": "A reviewer dismissed this, so it did not run.",
    "cancelled": "The request for approval was cancelled, so this did not run.",
}


def build_response_data_field(response: str | None, has_response_data: bool) -> JsonObject:
    """Return `responseData` as a member to merge, or {}. Merge it after `remove_nulls`, because null is an answer."""
    return {"responseData": loads(response)} if has_response_data and response else {}


class ResumePayload(msgspec.Struct, frozen=True):
    """Expiry, ignore and cancel are sent as a reject: existing receivers treat an unknown decision as approval."""

    verdict: Literal["accept", "reject", "edit", "respond"]
    outcome: NonDecisionOutcome | None = None
    edited_args: JsonObject | None = None
    response: str | None = None
    reason: str | None = None
    has_response_data: bool = False  # True if `response` is the JSON text of a typed answer.

    @property
    def response_data_field(self) -> JsonObject:
        return build_response_data_field(self.response, self.has_response_data)

    @property
    def approves(self) -> bool:
        return self.verdict in ("accept", "edit")

    @property
    def message(self) -> str:
        """The payload as text for a model."""
        if self.outcome == "expired" and self.reason:  # Only an approval that expired unused has a reason.
            summary = "The approval has expired, so this did not run."
        elif self.outcome:
            summary = _OUTCOME_MESSAGES[self.outcome]
        elif self.verdict == "edit":
            summary = f"A person changed the arguments and approved these: {dumps(self.edited_args).decode()}"
        elif self.verdict == "respond":
            summary = "A person replied instead of approving, so this did not run."
        else:
            summary = "This was approved." if self.approves else "A reviewer rejected this, so it did not run."
        details = [f"{label}: {text}" for label, text in (("Reply", self.response), ("Reason", self.reason)) if text]
        return " ".join([summary, *details])
