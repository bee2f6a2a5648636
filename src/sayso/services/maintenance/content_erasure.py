"""Erases the content of approvals that have been closed for their project's `eraseAfterDays`."""

import math
import time
from functools import partial

from sayso.domain import erasability, idempotency
from sayso.domain.approval import Approval
from sayso.domain.project import Project
from sayso.protocol.times import DAY
from sayso.services.core import access_events
from sayso.services.core.change_log import SERVER, Actor, Change, record_change
from sayso.services.core.failure_log import isolate_failure
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import approvals, erasure, projections, projects, search, sweeps

# For this long after an erasure on request, the sweep repeats its compaction, which may have been interrupted.
_COMPACTION_RETRY_WINDOW_MS = 30 * DAY


def _is_erasable(approval: Approval, project: Project, now: int) -> bool:
    """An approval that a repeated request would still replay must be kept, or that request could be approved again."""
    is_needed = erasability.get_blocker(approval, now) is not None or idempotency.is_replayed(approval, now)
    return not (approval.progress.is_erased or is_needed)


def revoke_created_grant(tx: Transaction, actor: Actor, approval: Approval) -> None:
    """Call this before the erasure, which would end the grant without an event."""
    if approval.decision and (scope := approval.decision.grant) and scope.approval_id == approval.id:
        access_events.revoke_grant(tx, actor, scope.id, "approval_erased")


async def erase_due_approvals(db: Database) -> None:
    needs_compaction = await db.read(
        lambda tx: erasure.has_erasure_event_since(tx, tx.now - _COMPACTION_RETRY_WINDOW_MS)
    )
    for project_id in await db.read(sweeps.list_project_names):
        with isolate_failure("Erasure failed.", project_id):
            project = await db.read_without_snapshot(partial(projects.get_project, project_id=project_id))
            if project and (days := project.config.erase_after_days):
                needs_compaction = True
                await _erase_old_approvals(db, project, round(days * DAY))
    if needs_compaction:  # Even if nothing was erased now: a previous sweep may have been interrupted.
        await compact_search_index(db)
    await db.purge_deleted_data()  # Also after a migration that removed content.


async def compact_search_index(db: Database, timeout_seconds: float = math.inf) -> None:
    deadline, is_first_step = time.monotonic() + timeout_seconds, True
    while await db.write(partial(search.compact_index, is_first_step=is_first_step)) and time.monotonic() < deadline:
        is_first_step = False


async def _erase_old_approvals(db: Database, project: Project, min_age_ms: int) -> None:
    def erase_batch(tx: Transaction, approval_ids: list[str]) -> None:
        projections.lock_cursor(tx, project.id)
        erased_ids = []
        for approval, current_project in filter(
            None, (approvals.get_approval(tx, approval_id, lock=True) for approval_id in approval_ids)
        ):
            if _is_erasable(approval, current_project, tx.now):
                revoke_created_grant(tx, SERVER, approval)
                erasure.erase_approval(tx, approval)
                erased_ids.append(approval.id)
        if erased_ids:
            days = project.config.erase_after_days
            data = {"approval_ids": erased_ids, "cause": "retention", "erase_after_days": days}
            description = f"Erased the content of closed approvals ({len(erased_ids):,}) after {days:g} days"
            record_change(tx, SERVER, project.id, Change("content_erased", project.id, data, description))

    def list_erasable_ids(tx: Transaction, after_id: str) -> list[str]:
        return erasure.list_erasable_approvals(
            tx, project.id, tx.now - min_age_ms, tx.now - project.config.retention_days * DAY, after_id
        )

    last_id = ""
    while approval_ids := await db.read(partial(list_erasable_ids, after_id=last_id)):
        await db.write(partial(erase_batch, approval_ids=approval_ids))
        last_id = approval_ids[-1]
