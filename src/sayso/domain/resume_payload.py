"""Build the payload that is sent to the origin for a decided, expired or cancelled approval."""

from sayso.domain.approval import Approval, State
from sayso.protocol.resume_payload import NonDecisionOutcome, ResumePayload


def has_resume_payload(approval: Approval) -> bool:
    return approval.state in (State.EXPIRED, State.CANCELLED) or approval.released_decision is not None


def build_resume_payload(approval: Approval) -> ResumePayload:
    if approval.state is State.EXPIRED:
        return ResumePayload("reject", "expired")
    if approval.state is State.CANCELLED:
        cancellation = approval.progress.cancellation
        return ResumePayload("reject", "cancelled", reason=cancellation.reason if cancellation else None)
    decision = approval.released_decision
    if decision is None:
        raise ValueError(f"An approval in state {approval.state} has no resume payload.")
    if decision.verdict == "ignore" or decision.verdict == "cancel":
        outcome: NonDecisionOutcome = "ignored" if decision.verdict == "ignore" else "cancelled"
        return ResumePayload("reject", outcome, None, decision.response, decision.reason)
    merged_args = decision.get_merged_args(approval.envelope)
    return ResumePayload(
        decision.verdict, None, merged_args, decision.response, decision.reason, decision.has_response_data
    )
