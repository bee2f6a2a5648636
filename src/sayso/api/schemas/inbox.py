"""The response model of a list of approvals, and its serializer."""

from typing import NotRequired, TypedDict

from sayso.api.schemas.approvals import (
    ApprovalHeader,
    ExecutionView,
)
from sayso.domain.listing import ApprovalPage, ApprovalSummary
from sayso.domain.usability import Hold
from sayso.protocol.envelope import Verdict
from sayso.protocol.times import to_iso


class InboxRow(ApprovalHeader):
    decision: Verdict | None
    execution: NotRequired[ExecutionView]  # Only its `status`.
    hold: NotRequired[Hold]


class PeriodView(TypedDict):
    """The period as it was understood. `end` is exclusive, and null is an open bound."""

    start: str | None
    end: str | None
    timeZone: str


class InboxResponse(TypedDict):
    items: list[InboxRow]
    nextCursor: str | None
    period: NotRequired[PeriodView]


def serialize_inbox(page: ApprovalPage) -> InboxResponse:
    view = InboxResponse(items=[_serialize_inbox_row(summary) for summary in page.items], nextCursor=page.next_cursor)
    if period := page.period:
        start, end = (None if bound is None else to_iso(bound) for bound in (period.start, period.end))
        view["period"] = PeriodView(start=start, end=end, timeZone=str(period.zone))
    return view


def _serialize_inbox_row(summary: ApprovalSummary) -> InboxRow:
    view = InboxRow(
        id=summary.id,
        status=summary.status,
        actionName=summary.action_name,
        plugin=summary.origin,
        projectId=summary.project_id,
        projectName=summary.project_name,
        createdAt=to_iso(summary.created_at),
        expiresAt=to_iso(summary.expires_at),
        decision=summary.verdict,
    )
    if summary.hold:
        view["hold"] = summary.hold
    if summary.execution:
        view["execution"] = ExecutionView(status=summary.execution)
    return view
