"""Long-polling for an approval's outcome, and consuming the approval, with a project key."""

import time
from collections.abc import Callable

import msgspec

from sayso.domain import usability
from sayso.domain.access import ProjectKey
from sayso.domain.approval import Approval, Status
from sayso.domain.execution import ConsumeRequest, get_execution_status
from sayso.domain.project import Project
from sayso.evidence.events import Execution
from sayso.protocol.decisions import Decision
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.executions import ExecutionStatus
from sayso.protocol.times import SECOND
from sayso.services.core import authorization
from sayso.services.core.context import Context
from sayso.services.delivery import transitions
from sayso.store.engine.change_notifier import get_unpause_topic
from sayso.store.engine.database import Transaction

MAX_WAIT_SECONDS = 60
_EXPIRED_REASON = "It was approved, but the approval was not used within its validity."


class PollResult(msgspec.Struct, frozen=True):
    """The part of an approval that its origin may see. A waiting long poll holds this instead of the envelope."""

    id: str
    status: Status
    decision: Decision | None
    args: JsonObject | None  # The approved args, including any edit.
    consumed: bool
    cancel_reason: str | None
    remaining_seconds: float | None  # Until the deadline, or until the validity of a held approval ends.
    execution_status: ExecutionStatus | None = None
    execution: Execution | None = None


def build_poll_result(approval: Approval, project: Project, now: int) -> PollResult:
    progress = approval.progress
    cancel_reason = progress.cancellation.reason if progress.cancellation else None
    if status := usability.get_withheld_status(approval, now, is_paused=project.config.paused):
        reason = _EXPIRED_REASON if status == "expired" else cancel_reason
        remaining_seconds = max(0, (progress.usable_until or now) - now) / SECOND if status == "pending" else None
        return PollResult(approval.id, status, None, None, False, reason, remaining_seconds)
    decision = approval.released_decision
    return PollResult(
        approval.id,
        approval.get_status(now),
        decision,
        decision.get_approved_args(approval.envelope) if decision else None,
        progress.consumed_at is not None,
        cancel_reason,
        (approval.expires_at - now) / SECOND if approval.is_undecided(now) else None,
        get_execution_status(approval),
        progress.execution,
    )


async def poll_approval(ctx: Context, key: ProjectKey, approval_id: str, wait_seconds: float = 0) -> PollResult:
    """Return as soon as there is an outcome, and at the latest after `wait_seconds`."""
    deadline = time.monotonic() + min(wait_seconds, MAX_WAIT_SECONDS)
    with ctx.db.changes.watch(approval_id, get_unpause_topic(key.project.id)) as watch:
        while True:
            result = await load_approval(ctx, key, approval_id, build_poll_result)
            remaining_seconds = deadline - time.monotonic()
            if result.status != "pending" or remaining_seconds <= 0 or ctx.db.changes.closing:
                return result
            await watch.wait(min(remaining_seconds, result.remaining_seconds or remaining_seconds))


async def load_approval[View](
    ctx: Context, key: ProjectKey, approval_id: str, build_view: Callable[[Approval, Project, int], View]
) -> View:
    """Return `build_view(approval, project, now)`, after storing an expiry that is due."""

    def read_unless_expiring(tx: Transaction) -> View | None:
        approval, project = authorization.get_approval_for_key(tx, key, approval_id)
        is_expiring = approval.is_overdue(tx.now) or usability.is_expiry_due(approval, tx.now)
        return None if is_expiring else build_view(approval, project, tx.now)

    # A decision or a consume from just before the deadline may still be committing. So report "expired" only after
    # locking the row and storing the expiry.
    def save_expiry(tx: Transaction) -> View:
        approval, project = authorization.get_approval_for_key(tx, key, approval_id, lock=True)
        return build_view(transitions.expire_if_overdue(tx, ctx, approval, project), project, tx.now)

    return await ctx.db.read_without_snapshot(read_unless_expiring) or await ctx.db.write(save_expiry)


async def consume_approval(ctx: Context, key: ProjectKey, approval_id: str, request: ConsumeRequest) -> PollResult:
    def save_consumption(tx: Transaction) -> PollResult:
        approval, project = authorization.get_approval_for_key(tx, key, approval_id, lock=True)
        with transitions.apply_transition(tx, ctx, approval, project) as transition:
            transition.consume(request.key, is_paused=project.config.paused, expects_result=request.expects_result)
        return build_poll_result(transition.approval, project, tx.now)

    return await ctx.db.write(save_consumption)
