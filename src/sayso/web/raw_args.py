"""The page with an approval's args as JSON, for args that are too large to repeat on the approval's page."""

from functools import partial

from fastapi import APIRouter, Request, Response

from sayso.request_context import get_context
from sayso.runtime.request_body import Form
from sayso.services.inbox import inbox_views
from sayso.web import redaction
from sayso.web.dependencies import Viewer
from sayso.web.rendering import render_page

router = APIRouter()


@router.get("/inbox/{approval_id}/args")
async def show_raw_args(request: Request, viewer: Viewer, approval_id: str) -> Response:
    ctx = get_context(request)
    detail = await inbox_views.get_approval_detail(ctx.db, viewer, approval_id)
    reveal = redaction.is_reveal_requested(request, detail, Form())
    async with ctx.capacity.reserve(detail.byte_count, has_priority=True):
        displayed = await ctx.capacity.run_in_thread(partial(redaction.build_displayed_detail, detail, reveal=reveal))
        return await render_page(request, "raw_args.html", detail=displayed.detail, displayed=displayed)
