"""Builds the errors that explain why an approval's state does not allow a transition."""

from sayso.domain.approval import Approval, State
from sayso.domain.usability import Usability
from sayso.protocol.errors import ConflictError


def build_unusable_error(approval: Approval, reason: Usability, now: int) -> ConflictError:
    cancellation = approval.progress.cancellation
    match reason:
        case Usability.CONSUMED:
            return ConflictError("This approval has already been used.", code="already_consumed")
        case Usability.EXPIRED:
            return ConflictError("This approval was not used within its validity. Ask again.", code="approval_expired")
        case Usability.PAUSED:
            return ConflictError("This project is paused, so no approval can be used.", code="paused")
        case Usability.UNCONFIRMED:
            message = "This approval was restored from a backup. A user must confirm it before it can be used."
            return ConflictError(message, code="confirmation_required")
        case Usability.REVOKED if cancellation:
            return ConflictError(f"This approval was revoked by {cancellation.by.display}.", code="not_approved")
    return build_not_approved_error(approval, now, "be consumed")


def build_not_approved_error(approval: Approval, now: int, operation: str) -> ConflictError:
    decision = approval.released_decision
    status = f"decided as {decision.verdict}" if decision else approval.get_status(now)
    return ConflictError(f"Only an approved request can {operation}; this one is {status}.", code="not_approved")


def build_closed_error(approval: Approval) -> ConflictError:
    decision, cancellation = approval.decision, approval.progress.cancellation
    if approval.state is State.CANCELLED and cancellation:
        verb = "revoked" if decision and decision.approves else "cancelled"
        return ConflictError(f"This request was {verb} by {cancellation.by.display}.", code="cancelled")
    if decision:
        message = f"This request was already decided by {decision.by.display}: {decision.verdict}."
        return ConflictError(message, code="already_decided")
    return ConflictError("This request has expired.", code="expired")
