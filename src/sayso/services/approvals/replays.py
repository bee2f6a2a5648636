"""Finds the approval that a repeated request replays, and ends the replay of a refusal."""

from sayso.domain import idempotency
from sayso.domain.access import ProjectKey
from sayso.domain.approval import Approval
from sayso.domain.idempotency import Fingerprint, Match
from sayso.domain.project import Project
from sayso.protocol.errors import ConflictError
from sayso.services.core import authorization
from sayso.services.core.context import Context
from sayso.services.delivery import transitions
from sayso.store.engine.database import Transaction
from sayso.store.queries import approvals


def find_replayed_approval(
    tx: Transaction,
    ctx: Context,
    project: Project,
    fingerprint: Fingerprint | None,
    match: Match,
    consume_key: str | None,
) -> Approval | None:
    """Return the approval that a request with `fingerprint` replays, or None if a new one may be inserted.

    An existing approval that is no longer replayed loses its fingerprint, and an overdue one is expired. Raise
    ConflictError if an undecided approval has the same idempotency key and a different body.
    """
    if fingerprint is None:
        return None
    attempt_fingerprint = None
    if match == "unused" and consume_key:
        attempt_fingerprint = idempotency.compute_attempt_fingerprint(fingerprint, consume_key)
    if not approvals.has_fingerprint(tx, fingerprint, attempt_fingerprint):  # A new request needs only this statement.
        return None
    same_request = approvals.lock_same_request(tx, fingerprint)
    if attempt_fingerprint and (own := _lock_own_approval(tx, attempt_fingerprint, same_request, consume_key)):
        return _require_not_erased(own)
    if same_request:
        is_replayed = idempotency.is_replayed_until_used if match == "unused" else idempotency.is_replayed
        if is_replayed(same_request, tx.now):
            return _require_not_erased(same_request)
        if not (match == "unused" and _reserve_for_consumer(tx, fingerprint, same_request)):
            # Store the expiry first, so that a concurrent consume cannot use both the approval and its replacement.
            approvals.clear_request_fingerprint(tx, transitions.expire_if_overdue(tx, ctx, same_request, project))
    if same_key := approvals.lock_undecided_with_key(tx, fingerprint):
        if not same_key.is_overdue(tx.now):
            # On PostgreSQL, the same request may have been committed since the first lookup.
            if (same_request := approvals.lock_same_request(tx, fingerprint)) and same_request.id == same_key.id:
                return same_request
            message = f"Idempotency-Key: {same_key.id} has this key and another body, and is still undecided."
            raise ConflictError(message, code="idempotency_conflict")
        transitions.expire_if_overdue(tx, ctx, same_key, project)
    return None


def _require_not_erased(approval: Approval) -> Approval:
    """An erased approval has no args to return, and a new one in its place could run the action twice."""
    if approval.progress.is_erased:
        message = f"Idempotency-Key: this request was answered by {approval.id}, whose content has been erased."
        raise ConflictError(f"{message} Use a new key only for a new action.", code="erased")
    return approval


def _lock_own_approval(
    tx: Transaction, attempt_fingerprint: Fingerprint, same_request: Approval | None, consume_key: str | None
) -> Approval | None:
    """Return the approval that the attempt with `consume_key` has consumed, even if a newer one has replaced it."""
    if same_request and same_request.progress.consumed_with == consume_key:
        return same_request
    return approvals.lock_same_request(tx, attempt_fingerprint)


def _reserve_for_consumer(tx: Transaction, fingerprint: Fingerprint, approval: Approval) -> bool:
    """The attempt that consumed `approval` may have lost the response. Return whether it can still find it."""
    if (consume_key := approval.progress.consumed_with) is None:
        return False
    attempt_fingerprint = idempotency.compute_attempt_fingerprint(fingerprint, consume_key)
    if approvals.lock_same_request(tx, attempt_fingerprint):  # The client has used one key for two approvals.
        return False
    approvals.set_request_fingerprint(tx, approval, attempt_fingerprint)
    return True


async def acknowledge_refusal(ctx: Context, key: ProjectKey, approval_id: str) -> None:
    def clear_fingerprint(tx: Transaction) -> None:
        approval, _ = authorization.get_approval_for_key(tx, key, approval_id, lock=True)
        # A refusal that is delivered to an origin must stay attached to its pause, which a new approval could resume.
        if approval.is_polled and idempotency.is_refused(approval):
            approvals.clear_request_fingerprint(tx, approval)

    await ctx.db.write(clear_fingerprint)
