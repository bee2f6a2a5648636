"""Bulk decisions: a confirmation page that lists the selected approvals, then the result for each of them."""

from fastapi import APIRouter, Request, Response

from sayso.domain.listing import build_headline
from sayso.domain.redaction import Redactor
from sayso.protocol.envelope import Envelope
from sayso.request_context import get_context
from sayso.services.approvals import bulk_review
from sayso.services.approvals.bulk_review import BulkDecisionRequest, BulkRow
from sayso.services.projects import project_management
from sayso.web.dependencies import CsrfCheckedForm, Viewer, get_form_values
from sayso.web.filters import Filters
from sayso.web.rendering import build_redirect, render_page

router = APIRouter()


def _redact_envelope(row: BulkRow) -> Envelope | None:
    """The template calls this for one row at a time, so that large envelopes are not all in memory at once."""
    if row.project is None or row.approval is None:
        return None
    return Redactor(row.project, for_page=True).redact_envelope(row.approval.envelope)


@router.get("/bulk")
async def redirect_to_inbox(request: Request, filters: Filters) -> Response:
    return build_redirect(request, f"/inbox{filters.build_query_string()}")


@router.post("/bulk")
async def submit_bulk_decision(request: Request, viewer: Viewer, form: CsrfCheckedForm, filters: Filters) -> Response:
    ctx = get_context(request)
    bulk_request = BulkDecisionRequest.parse(get_form_values(form, "decision", "reason") | {"ids": form.getlist("id")})
    is_confirmed = "confirmed" in form
    process_request = bulk_review.apply_bulk_decision if is_confirmed else bulk_review.preview_bulk_decision
    rows = await process_request(ctx, viewer, bulk_request)
    # The confirmation page submits the approvals that it excluded as "left", so that the result lists them too.
    if is_confirmed and (excluded_ids := form.getlist("left")):
        excluded_rows = await bulk_review.preview_bulk_decision(
            ctx, viewer, BulkDecisionRequest.parse({"decision": bulk_request.decision, "ids": excluded_ids})
        )
        rows += [row._replace(skip_reason=row.skip_reason or "It was left out.") for row in excluded_rows]
    project_names = await project_management.get_project_names(ctx.db, viewer)
    byte_count = max(row.approval.request.byte_count if row.approval else 0 for row in rows)
    async with ctx.capacity.reserve(byte_count, has_priority=True):
        return await render_page(
            request,
            "bulk.html",
            filters=filters,
            bulk_request=bulk_request,
            rows=rows,
            is_confirmed=is_confirmed,
            build_headline=build_headline,
            redact_envelope=_redact_envelope,
            project_names=project_names,
        )
