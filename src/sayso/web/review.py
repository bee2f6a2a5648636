"""Routes for the inbox, an approval's page, and the actions that a reviewer takes on an approval."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from fastapi import APIRouter, Request, Response

from sayso.domain import grants
from sayso.domain.access import User
from sayso.domain.redaction import Redactor
from sayso.markup.timeline import build_timeline
from sayso.protocol.canonical import hash_json
from sayso.protocol.decisions import CancelRequest
from sayso.protocol.errors import ConflictError, ForbiddenError, InvalidFieldError, NotFoundError, SaysoError
from sayso.request_context import get_context
from sayso.runtime.request_body import Form
from sayso.services.approvals import collaboration, rerouting, review
from sayso.services.approvals.collaboration import AssignmentRequest, CommentRequest
from sayso.services.evidence import exporting
from sayso.services.inbox import inbox_views
from sayso.services.inbox.approval_detail import ApprovalDetail
from sayso.services.inbox.redacted_views import redact_detail
from sayso.web import redaction
from sayso.web.dependencies import CsrfCheckedForm, Viewer, get_form_values
from sayso.web.filters import Filters
from sayso.web.forms import decision_form
from sayso.web.forms.assertion_form import read_assertion
from sayso.web.forms.question_form import build_question_form
from sayso.web.forms.reroute_form import read_reroute
from sayso.web.passkey_sign_in import get_browser_session
from sayso.web.rendering import build_redirect, render_page
from sayso.web.vote_signing import build_signing_view

router = APIRouter()
# Keep this short so that a slow origin does not block the reviewer. The next page shows the delivery's status live.
_DELIVERY_WAIT_TIMEOUT_SECONDS = 1


@router.get("/")
async def redirect_to_inbox(request: Request) -> Response:
    return build_redirect(request, "/inbox")


@router.get("/inbox")
async def show_inbox(request: Request, viewer: Viewer, filters: Filters) -> Response:
    return await _render_inbox(request, viewer, filters, detail=None)


@router.get("/inbox/{approval_id}")
async def show_approval(request: Request, viewer: Viewer, filters: Filters, approval_id: str) -> Response:
    return await _render_approval(request, viewer, filters, approval_id, Form())


@router.get("/inbox/{approval_id}/evidence")
async def show_evidence(request: Request, viewer: Viewer, approval_id: str) -> Response:
    ctx = get_context(request)
    detail = await inbox_views.get_approval_detail(ctx.db, viewer, approval_id)
    reveal = redaction.is_reveal_requested(request, detail, Form())
    event_bodies = await exporting.load_event_bodies(ctx.db, ctx.outbound, detail.project, approval_id)
    async with ctx.capacity.reserve(detail.byte_count, has_priority=True):
        chain = await ctx.capacity.run_in_thread(
            partial(build_timeline, {f"Event {seq}": body for seq, body in enumerate(event_bodies, 1)})
        )
        displayed = await ctx.capacity.run_in_thread(partial(redaction.build_displayed_detail, detail, reveal=reveal))
        if not reveal:
            chain = await ctx.capacity.run_in_thread(partial(redaction.redact_timeline, chain, detail))
        return await render_page(request, "evidence.html", detail=displayed.detail, displayed=displayed, chain=chain)


@router.get("/inbox/{approval_id}/{verb}")
async def redirect_to_approval(request: Request, filters: Filters, approval_id: str) -> Response:
    """Handle GET on a form action URL, which stays in the address bar after a failed POST and may be reopened."""
    return build_redirect(request, f"/inbox/{quote(approval_id)}{filters.build_query_string()}")


@router.post("/inbox/{approval_id}/decide")
async def submit_decision(
    request: Request, viewer: Viewer, form: CsrfCheckedForm, filters: Filters, approval_id: str
) -> Response:
    ctx, read_decision = get_context(request), partial(decision_form.read_decision, form=form)
    try:
        async with _save_comment_afterwards(request, viewer, approval_id, form):
            result = await review.decide_approval(
                ctx, viewer, approval_id, read_decision, _DELIVERY_WAIT_TIMEOUT_SECONDS, assertion=read_assertion(form)
            )
    except (InvalidFieldError, ConflictError, ForbiddenError) as error:
        return await _render_approval(request, viewer, filters, approval_id, form, error)
    if result.evidence_error or (result.resume and result.resume.error):
        return await redirect_to_approval(request, filters, approval_id)
    if next_approval_id := await inbox_views.find_next_to_decide(ctx.db, viewer, filters.query, approval_id):
        return build_redirect(request, f"/inbox/{next_approval_id}{filters.build_query_string(done=approval_id)}")
    return await redirect_to_approval(request, filters, approval_id)


@router.post("/inbox/{approval_id}/{verb}")
async def submit_action(
    request: Request, viewer: Viewer, form: CsrfCheckedForm, filters: Filters, approval_id: str, verb: str
) -> Response:
    ctx = get_context(request)
    try:
        match verb:
            case "retry":
                await review.retry_delivery(ctx, viewer, approval_id, _DELIVERY_WAIT_TIMEOUT_SECONDS)
            case "cancel":
                cancel_request = CancelRequest.parse({"reason": form.get("note")})
                async with _save_comment_afterwards(request, viewer, approval_id, form):
                    await review.cancel_approval(ctx, viewer, approval_id, cancel_request, only_if_undecided=True)
            case "revoke" | "stop":
                await review.cancel_approval(ctx, viewer, approval_id, CancelRequest())
            case "confirm":
                await review.confirm_restored(ctx, viewer, approval_id, get_browser_session(request, viewer))
            case "reroute":
                await rerouting.reroute_approval(ctx, viewer, approval_id, read_reroute(form))
            case "comment":
                await collaboration.add_comment(
                    ctx, viewer, approval_id, CommentRequest.parse(get_form_values(form, "text"))
                )
            case "assign":
                assignment_fields = get_form_values(form, "userId") | {"note": get_form_values(form, "text")["text"]}
                await collaboration.assign_approval(
                    ctx, viewer, approval_id, AssignmentRequest.parse(assignment_fields)
                )
            case _:
                raise NotFoundError("address")
    except (InvalidFieldError, ConflictError, ForbiddenError) as error:
        return await _render_approval(request, viewer, filters, approval_id, form, error)
    if verb in ("comment", "assign") and "note" in form:
        # The whole decision form was submitted with the comment. Render its values again, without the comment text.
        draft_form = Form([pair for pair in form.multi_items() if pair[0] != "text"])
        return await _render_approval(request, viewer, filters, approval_id, draft_form)
    return await redirect_to_approval(request, filters, approval_id)


@asynccontextmanager
async def _save_comment_afterwards(request: Request, viewer: User, approval_id: str, form: Form) -> AsyncIterator[None]:
    """Validate the form's note for colleagues before the block, and save it if the block succeeds."""
    fields = get_form_values(form, "text")
    comment = CommentRequest.parse(fields) if fields["text"] else None
    yield
    if comment:
        await collaboration.add_comment(get_context(request), viewer, approval_id, comment)


async def _render_approval(
    request: Request, viewer: User, filters: Filters, approval_id: str, form: Form, error: SaysoError | None = None
) -> Response:
    detail = await inbox_views.get_approval_detail(get_context(request).db, viewer, approval_id)
    reveal = redaction.is_reveal_requested(request, detail, form)
    signing = await build_signing_view(get_context(request), detail, error)
    capacity, byte_count = get_context(request).capacity, detail.byte_count
    async with capacity.reserve(byte_count, has_priority=True):
        is_form_stale = await capacity.compute(byte_count, partial(_is_form_stale, detail, form))
        if is_form_stale:  # The submitted field values would revert the other reviewer's edit.
            form = Form([pair for pair in form.multi_items() if not pair[0].startswith("field.")])
        controls = await capacity.compute(
            byte_count, lambda: decision_form.build_controls(detail.approval.current_envelope, form)
        )
        displayed = await capacity.compute(byte_count, partial(redaction.build_displayed_detail, detail, reveal=reveal))
        controls = {key: control for key, control in controls.items() if key not in displayed.concealed_keys}
        values: dict[str, Any] = {
            "detail": displayed.detail,
            "displayed": displayed,
            "controls": controls,
            "form": form,
            "signing": signing,
            "is_form_stale": is_form_stale,
        }
        values["question"] = await capacity.compute(
            byte_count, lambda: build_question_form(detail.approval.envelope, form)
        )
        build_offer = partial(
            grants.build_offer, detail.approval, viewer, detail.roster, is_paused=detail.project.config.paused
        )
        grant_offer = await capacity.compute(byte_count, build_offer) if detail.can_act else None
        return await _render_inbox(request, viewer, filters, **values, grant_offer=grant_offer, error=error)


def _is_form_stale(detail: ApprovalDetail, form: Form) -> bool:
    """Whether another reviewer edited the args after `form` was rendered."""
    return detail.can_act and "seen" in form and form["seen"] != hash_json(detail.approval.current_envelope.action.args)


async def _render_inbox(request: Request, viewer: User, filters: Filters, **values: Any) -> Response:
    """Render the inbox. With the `X-Live` header, omit the sections that live.js does not update."""
    db, decided_detail = get_context(request).db, None
    if decided_id := request.query_params.get("done"):
        with suppress(NotFoundError):
            decided_detail = await inbox_views.get_approval_detail(db, viewer, decided_id)
    if decided_detail:
        redact = partial(redact_detail, decided_detail, Redactor(decided_detail.project, for_page=True))
        decided_detail = await get_context(request).capacity.compute(decided_detail.byte_count, redact)
    overview, is_live = (
        await inbox_views.get_overview(get_context(request), viewer, filters.query),
        "x-live" in request.headers,
    )
    return await render_page(
        request,
        "inbox.html",
        filters=filters,
        overview=overview,
        decided_detail=decided_detail,
        is_live=is_live,
        **values,
    )
