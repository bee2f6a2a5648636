"""The page of stuck deliveries, for project admins."""

from fastapi import APIRouter, Request, Response

from sayso.request_context import get_context
from sayso.services.approvals import bulk_retry
from sayso.services.inbox import inbox_views
from sayso.web.dependencies import CsrfCheckedForm, Viewer
from sayso.web.rendering import render_page

router = APIRouter()


@router.get("/deliveries")
async def show_deliveries(request: Request, viewer: Viewer) -> Response:
    return await render_page(
        request, "deliveries.html", stuck=await inbox_views.list_stuck_deliveries(get_context(request).db, viewer)
    )


@router.post("/deliveries")
async def retry_deliveries(request: Request, viewer: Viewer, form: CsrfCheckedForm) -> Response:
    ctx = get_context(request)
    retried_count = await bulk_retry.retry_stuck_deliveries(ctx, viewer, set(form.getlist("id")))
    stuck_deliveries = await inbox_views.list_stuck_deliveries(ctx.db, viewer)
    return await render_page(request, "deliveries.html", stuck=stuck_deliveries, retried=retried_count)
