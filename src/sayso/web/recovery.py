"""Routes for the links that `sayso user recover` prints."""

from fastapi import APIRouter, Request, Response

from sayso.domain.sign_in_policy import SessionMethod
from sayso.request_context import get_context, sessions
from sayso.services.identity import recovery
from sayso.web.dependencies import AnonymousForm
from sayso.web.rendering import build_redirect, render_page

router = APIRouter()


@router.get("/recover")
async def show_recovery(request: Request, token: str = "") -> Response:
    link_user = await recovery.get_link_user(get_context(request).db, token)
    return await render_page(request, "recover.html", link_user=link_user)


@router.post("/recover")
async def submit_recovery(request: Request, form: AnonymousForm, token: str = "") -> Response:
    user = await recovery.consume_link(get_context(request).db, token)
    response = build_redirect(request, "/inbox")
    await sessions.sign_in(request, response, user, SessionMethod.RECOVERY)
    return response
