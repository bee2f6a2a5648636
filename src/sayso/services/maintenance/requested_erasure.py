"""Erases one approval's content at a project admin's request, regardless of the project's retention."""

from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field, StringConstraints

from sayso.domain import access, erasability
from sayso.domain.access import User
from sayso.domain.approval import Approval
from sayso.domain.project import Project
from sayso.domain.receipt import EventRecord
from sayso.domain.redaction import Redactor
from sayso.evidence.configuration_events import ConfigurationEvent
from sayso.protocol.errors import ConflictError, InvalidFieldError
from sayso.protocol.models import ApiModel, BooleanFlag
from sayso.protocol.times import DAY
from sayso.services.core import authorization
from sayso.services.core.change_log import Change, record_change
from sayso.services.core.context import Context
from sayso.services.delivery import transitions
from sayso.services.maintenance import content_erasure
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import configuration_events, erasure, events, projections

# The hourly sweep completes a compaction that takes longer.
_COMPACTION_TIMEOUT_SECONDS = 5


def _require_true(is_confirmed: bool) -> bool:
    if not is_confirmed:
        raise ValueError("must be true, because an erasure cannot be undone")
    return is_confirmed


class ErasureRequest(ApiModel):
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)] = Field(
        description="It is stored permanently in the signed log, so it must not quote the content."
    )
    confirm: Annotated[BooleanFlag, AfterValidator(_require_true)] = Field(description="Must be true.")


class ErasureStatus(NamedTuple):
    approval: Approval
    project: Project
    receipts: list[EventRecord]
    record: ConfigurationEvent | None  # None until it has been erased on request.
    blocker: str | None
    is_within_retention: bool


def _load_status(tx: Transaction, approval: Approval, project: Project) -> ErasureStatus:
    receipts = events.list_event_records(tx, approval.id)
    retention_start = tx.now - project.config.retention_days * DAY
    return ErasureStatus(
        approval,
        project,
        receipts,
        erasure.find_erasure_event(tx, approval),
        erasability.get_blocker(approval, tx.now),
        any(receipt.occurred_at >= retention_start for receipt in receipts),
    )


def _get_administered_approval(
    tx: Transaction, user: User, approval_id: str, *, lock: bool
) -> tuple[Approval, Project]:
    approval, project, role = authorization.get_visible_approval(tx, user, approval_id, lock=lock)
    access.require_project_admin(role)
    return approval, project


async def get_erasure_status(db: Database, user: User, approval_id: str) -> ErasureStatus:
    return await db.read(lambda tx: _load_status(tx, *_get_administered_approval(tx, user, approval_id, lock=False)))


async def erase_approval(ctx: Context, user: User, approval_id: str, request: ErasureRequest) -> ErasureStatus:
    """Raise ConflictError if the approval is still in use. A repeated call keeps the first record."""
    project_id = (await get_erasure_status(ctx.db, user, approval_id)).project.id

    def save_erasure(tx: Transaction) -> None:
        projections.lock_cursor(tx, project_id)
        approval, project = _get_administered_approval(tx, user, approval_id, lock=True)
        # Store an elapsed deadline first, or the approval would stay in the open list.
        approval = transitions.expire_if_overdue(tx, ctx, approval, project)
        status = _load_status(tx, approval, project)
        if status.blocker:
            raise ConflictError(f"{approval.id} cannot be erased yet. {status.blocker}", code="not_erasable")
        if erasability.quotes_content(request.reason, approval):
            raise InvalidFieldError("reason", "must not quote the approval's content, because it is stored permanently")
        if approval.progress.is_erased:
            erasure.delete_dependent_rows(tx, approval.id)  # Comments that were added since.
        else:
            content_erasure.revoke_created_grant(tx, user, approval)
            erasure.erase_approval(tx, approval, keeps_fingerprint=erasability.may_be_replayed(approval, tx.now))
        if status.record is None:
            reason = Redactor(project).redact_text(request.reason)
            record_change(tx, user, project_id, _describe_erasure(status, reason))
            configuration_events.link_approval(tx, approval.id, approval.id)
        tx.changed_topics[project_id] = None

    await ctx.db.write(save_erasure)
    await content_erasure.compact_search_index(ctx.db, _COMPACTION_TIMEOUT_SECONDS)
    await ctx.db.purge_deleted_data()
    return await get_erasure_status(ctx.db, user, approval_id)


def _describe_erasure(status: ErasureStatus, reason: str) -> Change:
    approval_id, retention_days = status.approval.id, status.project.config.retention_days
    data = {
        "approval_ids": [approval_id],
        "cause": "request",
        "reason": reason,
        "event_count": len(status.receipts),
        "retention_days": retention_days,
        "overrides_retention": status.is_within_retention,
    }
    override = f", overriding the retention of {retention_days} days" if status.is_within_retention else ""
    return Change("content_erased", approval_id, data, f"Erased {approval_id}{override}: {reason}")
