"""The page of active grants."""

from fastapi import APIRouter, Request, Response

from sayso.request_context import get_context
from sayso.services.approvals import grant_management
from sayso.services.approvals.grant_management import GrantQuery
from sayso.web.dependencies import CsrfCheckedForm, Viewer
from sayso.web.rendering import build_redirect, render_page

router = APIRouter()


@router.get("/grants")
async def show_grants(request: Request, viewer: Viewer) -> Response:
    query = GrantQuery.parse(dict(request.query_params))
    page = await grant_management.list_grants(get_context(request).db, viewer, query, for_page=True)
    return await render_page(request, "grants.html", grants=page, has_revoked="revoked" in request.query_params)


@router.post("/grants/{grant_id}/revoke")
async def revoke_grant(request: Request, viewer: Viewer, form: CsrfCheckedForm, grant_id: str) -> Response:
    await grant_management.revoke_grant(get_context(request).db, viewer, grant_id)
    return build_redirect(request, "/grants?revoked=1")
