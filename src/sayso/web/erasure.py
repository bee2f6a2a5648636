"""The page on which a project admin erases one approval, and which then shows the erasure's record."""

from fastapi import APIRouter, Request, Response

from sayso.request_context import get_context
from sayso.services.maintenance import requested_erasure
from sayso.services.maintenance.requested_erasure import ErasureRequest
from sayso.web.dependencies import CsrfCheckedForm, Viewer, get_form_values
from sayso.web.rendering import FORM_ERRORS, build_redirect, render_page

router = APIRouter()


@router.get("/inbox/{approval_id}/erase")
async def show_erasure(request: Request, viewer: Viewer, approval_id: str) -> Response:
    status = await requested_erasure.get_erasure_status(get_context(request).db, viewer, approval_id)
    return await render_page(request, "erasure.html", erasure=status)


@router.post("/inbox/{approval_id}/erase")
async def erase_approval(request: Request, viewer: Viewer, form: CsrfCheckedForm, approval_id: str) -> Response:
    ctx = get_context(request)
    try:
        erasure_request = ErasureRequest.parse(get_form_values(form, "reason", "confirm"))
        status = await requested_erasure.erase_approval(ctx, viewer, approval_id, erasure_request)
    except FORM_ERRORS as error:
        status = await requested_erasure.get_erasure_status(ctx.db, viewer, approval_id)
        return await render_page(request, "erasure.html", erasure=status, form=form, error=error)
    return build_redirect(request, f"/inbox/{status.approval.id}/erase")
