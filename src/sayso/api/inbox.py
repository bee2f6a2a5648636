"""Routes that list and count approvals."""

from typing import TypedDict

from fastapi import Request, Response

from sayso.api.authentication import AnyCaller
from sayso.api.direct_route import DirectRoute
from sayso.api.openapi import describe_query
from sayso.api.responses import build_json_response, create_router
from sayso.api.schemas.inbox import InboxResponse, serialize_inbox
from sayso.domain.listing import InboxQuery
from sayso.request_context import get_context
from sayso.services.inbox import inbox_views

router = create_router("Inbox", DirectRoute)


class InboxCounts(TypedDict):
    """`decidedToday` counts from midnight UTC."""

    pending: int
    failedResume: int
    decidedToday: int
    projectCount: int


@router.get("/inbox", response_model=InboxResponse, openapi_extra=describe_query(InboxQuery))
async def list_approvals(request: Request, caller: AnyCaller) -> Response:
    """Newest first. A project key sees its own project."""
    query = InboxQuery.parse(dict(request.query_params))
    page = await inbox_views.list_approvals(get_context(request).db, caller, query)
    return build_json_response(serialize_inbox(page))


@router.get("/inbox/summary", response_model=InboxCounts)
async def get_inbox_summary(request: Request, caller: AnyCaller) -> Response:
    counts = await inbox_views.get_inbox_counts(get_context(request).db, caller)
    return build_json_response(
        InboxCounts(
            pending=counts.pending,
            failedResume=counts.failed_resume,
            decidedToday=counts.decided_today,
            projectCount=counts.project_count,
        )
    )
