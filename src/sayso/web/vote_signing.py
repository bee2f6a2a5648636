"""The route that issues the passkey challenge for a decision form, and what the form shows about signing."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from sayso.protocol.errors import ConflictError, ForbiddenError, InvalidFieldError, SaysoError
from sayso.request_context import get_context
from sayso.services.approvals import review, vote_signing
from sayso.services.approvals.vote_signing import PasskeyRequiredError, SigningAvailability
from sayso.services.core.context import Context
from sayso.services.inbox.approval_detail import ApprovalDetail
from sayso.web.dependencies import CsrfCheckedForm, Viewer
from sayso.web.forms import decision_form

router = APIRouter()


class SigningView(NamedTuple):
    may_be_required: bool  # The script then requests a challenge before it submits the form.
    availability: SigningAvailability | None = None  # None unless a signature is known to be required.
    was_refused: bool = False  # The submitted decision had no signature.


@router.post("/inbox/{approval_id}/decide/challenge")
async def issue_vote_challenge(request: Request, viewer: Viewer, form: CsrfCheckedForm, approval_id: str) -> Response:
    """Respond with `{}` if the decision needs no signature or would be refused.

    The script then submits the form unsigned, so that the server renders any error beside its field.
    """
    read_decision, challenge = partial(decision_form.read_decision, form=form), None
    with suppress(InvalidFieldError, ConflictError, ForbiddenError):
        challenge = await review.issue_vote_challenge(get_context(request), viewer, approval_id, read_decision)
    return JSONResponse(challenge._asdict() if challenge else {}, headers={"Cache-Control": "no-store"})


async def build_signing_view(ctx: Context, detail: ApprovalDetail, error: SaysoError | None) -> SigningView:
    routing, rule_set = detail.approval.progress.routing, detail.project.rules
    was_refused = isinstance(error, PasskeyRequiredError)
    if detail.can_act and (routing.requires_passkey or was_refused):
        return SigningView(True, await vote_signing.get_signing_availability(ctx, detail.viewer), was_refused)
    # If only the approval's older version of the rules requires a passkey for an edit, `was_refused` applies.
    return SigningView(any(rule.then.require_passkey for rule in rule_set.rules))
