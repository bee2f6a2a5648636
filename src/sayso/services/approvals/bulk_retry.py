"""Retries several stuck deliveries at once."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from sayso.domain.access import User
from sayso.protocol.errors import ConflictError
from sayso.services.approvals import review
from sayso.services.core.context import Context
from sayso.store.queries import queues

_ATTEMPT_WAIT_TIMEOUT_SECONDS = 2


async def retry_stuck_deliveries(ctx: Context, user: User, approval_ids: Collection[str]) -> int:
    """Retry the stuck deliveries of `approval_ids` in the projects that `user` administers, and return their count.

    A manual retry overrides the duplicate check and the validity, so deliveries that need manual review are skipped.
    """

    async def retry_delivery(approval_id: str) -> None:
        with suppress(ConflictError):  # The delivery has succeeded since it was listed.
            await review.retry_delivery(ctx, user, approval_id, wait_seconds=_ATTEMPT_WAIT_TIMEOUT_SECONDS)

    retryable_ids = [
        delivery.approval_id
        for delivery in await ctx.db.read(lambda tx: queues.list_stuck_deliveries(tx, user))
        if delivery.approval_id in approval_ids and not delivery.needs_manual_review
    ]
    await asyncio.gather(*map(retry_delivery, retryable_ids))
    return len(retryable_ids)
