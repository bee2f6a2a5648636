"""The second half of a create request that waits for the outcome, and can then consume the approval."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from sayso.domain import usability
from sayso.domain.access import ProjectKey
from sayso.domain.approval import Approval
from sayso.domain.execution import ConsumeRequest
from sayso.domain.project import Project
from sayso.services.approvals import polling
from sayso.services.approvals.creation import CreationResult
from sayso.services.core import authorization
from sayso.services.core.context import Context
from sayso.services.delivery import transitions
from sayso.store.engine.database import Transaction


class PendingCreation(NamedTuple):
    """What a waiting request keeps of its `CreationResult`. The envelope is reloaded for the response."""

    approval_id: str
    replayed: bool
    warnings: list[str]


def get_pending_creation(result: CreationResult) -> PendingCreation | None:
    """Return None if the project key can already read an outcome."""
    approval = result.approval
    withheld_status = usability.get_withheld_status(approval, result.now, is_paused=result.project.config.paused)
    is_pending = (withheld_status or approval.get_status(result.now)) == "pending"
    return PendingCreation(approval.id, result.replayed, result.warnings) if is_pending else None


def _is_usable(result: CreationResult) -> bool:
    is_paused = result.project.config.paused
    return usability.get_usability(result.approval, result.now, is_paused=is_paused) is usability.Usability.USABLE


async def wait_and_consume(
    ctx: Context,
    key: ProjectKey,
    pending: PendingCreation,
    wait_seconds: float,
    consume_request: ConsumeRequest | None,
    is_disconnected: Callable[[], Awaitable[bool]],
) -> CreationResult:
    """A disconnected client would never learn that it may execute, so its approval is left unconsumed."""

    def build_result(approval: Approval, project: Project, now: int, may_execute: bool = False) -> CreationResult:
        return CreationResult(approval, project, pending.replayed, pending.warnings, now, may_execute)

    def save_consumption(tx: Transaction) -> CreationResult:
        assert consume_request
        approval, project = authorization.get_approval_for_key(tx, key, pending.approval_id, lock=True)
        with transitions.apply_transition(tx, ctx, approval, project) as transition:
            transition.expire()
            may_execute = transitions.consume_if_usable(transition, project, consume_request)
        return build_result(transition.approval, project, tx.now, may_execute)

    # The server stops reading from a socket after a large body, and notices a disconnect only once this has resumed it.
    await is_disconnected()
    is_approved = (await polling.poll_approval(ctx, key, pending.approval_id, wait_seconds)).args is not None
    should_consume = consume_request is not None and not await is_disconnected()
    if not (should_consume and is_approved):
        result = await polling.load_approval(ctx, key, pending.approval_id, build_result)
        # A decision can arrive between the two reads. Approved with `may_execute` false would read as already used.
        if not (should_consume and _is_usable(result)):
            return result
    return await ctx.db.write(save_consumption)
