"""Routes that list and revoke grants. `decide` creates them."""

from typing import TypedDict

from fastapi import Request, Response

from sayso.api.authentication import CurrentUser
from sayso.api.openapi import describe_query
from sayso.api.responses import OkResponse, build_json_response, build_ok_response, create_router
from sayso.api.schemas.approvals import DecidedBy
from sayso.protocol.grants import GrantMatch
from sayso.protocol.times import to_iso
from sayso.request_context import get_context
from sayso.services.approvals import grant_management
from sayso.services.approvals.grant_management import GrantQuery, GrantSummary

router = create_router("Grants")


class GrantUseView(TypedDict):
    approvalId: str
    at: str


class GrantView(TypedDict):
    """`uses` holds the latest 20 of `useCount`. A `suspended` grant accepts nothing at present."""

    id: str
    projectId: str
    projectName: str
    approvalId: str
    grantedBy: DecidedBy
    runId: str
    actionName: str
    match: GrantMatch
    commandPrefix: str | None
    createdAt: str
    expiresAt: str
    suspended: bool
    useCount: int
    uses: list[GrantUseView]


class GrantList(TypedDict):
    items: list[GrantView]
    nextCursor: str | None


def _serialize_grant(summary: GrantSummary) -> GrantView:
    record = summary.record
    scope, decider = record.scope, record.user.decider
    return GrantView(
        id=scope.id,
        projectId=record.project_id,
        projectName=summary.project_name,
        approvalId=scope.approval_id,
        grantedBy=DecidedBy(kind=decider.kind, id=decider.id, display=decider.display),
        runId=record.run_id,
        actionName=record.action_name,
        match=scope.match,
        commandPrefix=scope.command_prefix,
        createdAt=to_iso(record.created_at),
        expiresAt=to_iso(scope.expires_at),
        suspended=summary.is_suspended,
        useCount=record.use_count,
        uses=[GrantUseView(approvalId=use.approval_id, at=to_iso(use.at)) for use in summary.latest_uses],
    )


@router.get("/grants", response_model=GrantList, openapi_extra=describe_query(GrantQuery))
async def list_grants(request: Request, user: CurrentUser) -> Response:
    """Active grants, newest first: the caller's own, and all in the projects that the caller administers."""
    query = GrantQuery.parse(dict(request.query_params))
    page = await grant_management.list_grants(get_context(request).db, user, query)
    return build_json_response(GrantList(items=list(map(_serialize_grant, page.items)), nextCursor=page.next_cursor))


@router.delete("/grants/{grant_id}", response_model=OkResponse)
async def revoke_grant(request: Request, user: CurrentUser, grant_id: str) -> Response:
    """Once this has responded, the grant accepts no further request."""
    await grant_management.revoke_grant(get_context(request).db, user, grant_id)
    return build_ok_response()
