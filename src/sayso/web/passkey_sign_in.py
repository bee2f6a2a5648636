"""Routes that sign in with a passkey, or confirm the identity of a signed-in user with one."""

from collections.abc import Awaitable

from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse

from sayso.domain.access import User
from sayso.domain.passkey import Passkey
from sayso.protocol.errors import ConflictError, ForbiddenError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.times import SECOND
from sayso.request_context import get_context, sessions
from sayso.services.identity import passkey_sign_in
from sayso.services.identity.fresh_sign_in import FRESH_SIGN_IN_MS, BrowserSession
from sayso.web.dependencies import AnonymousForm, CsrfCheckedForm, Viewer
from sayso.web.rendering import build_redirect, render_page
from sayso.web.sign_in import get_next_path, show_login

router = APIRouter()

_PROOF_COOKIE_NAME = "sayso_passkey"


def get_browser_session(request: Request, viewer: User) -> BrowserSession:
    proof, public_url = request.cookies.get(_PROOF_COOKIE_NAME, ""), get_context(request).settings.public_url
    return BrowserSession(viewer, sessions.get_session_secret(request), proof, public_url)


async def set_proof_cookie(request: Request, response: Response, passkey: Passkey, session_secret: str) -> None:
    proof = await passkey_sign_in.create_passkey_proof(get_context(request).db, passkey, session_secret)
    store_proof(request, response, proof)


def store_proof(request: Request, response: Response, proof: str) -> None:
    sessions.set_cookie(request, response, _PROOF_COOKIE_NAME, proof, FRESH_SIGN_IN_MS // SECOND)


async def build_options_response(options: Awaitable[JsonObject]) -> Response:
    """An error is JSON too, because passkeys.js shows it in the form."""
    try:
        return JSONResponse(await options, headers={"Cache-Control": "no-store"})
    except (ConflictError, ForbiddenError) as error:
        return JSONResponse({"error": str(error), "code": error.code}, error.status)


@router.post("/login/passkey/options")
async def create_sign_in_options(request: Request) -> Response:
    """Reads no form, because a form's submission token would store the response."""
    sessions.require_same_origin(request)
    ctx = get_context(request)
    return await build_options_response(passkey_sign_in.create_sign_in_options(ctx.db, ctx.settings))


@router.get("/login/passkey")
async def show_passkey_login(request: Request) -> Response:
    """The browser is at this address after a failed sign-in, so a reload requests it."""
    return await show_login(request)


@router.post("/login/passkey")
async def submit_passkey_login(request: Request, form: AnonymousForm) -> Response:
    ctx, next_path = get_context(request), get_next_path(request)
    try:
        user, passkey = await passkey_sign_in.authenticate_passkey(ctx.db, ctx.settings, form.get("credential", ""))
    except (ConflictError, ForbiddenError) as error:
        return await render_page(request, "login.html", error=error, needs_owner=False, next_path=next_path)
    response = build_redirect(request, next_path)
    await set_proof_cookie(request, response, passkey, await sessions.sign_in(request, response, user))
    return response


async def confirm_identity(request: Request, session: BrowserSession, response: Response, response_json: str) -> None:
    passkey = await passkey_sign_in.confirm_identity(get_context(request).db, session, response_json)
    await set_proof_cookie(request, response, passkey, session.secret)


@router.post("/account/confirm/options")
async def create_confirmation_options(request: Request, viewer: Viewer, form: CsrfCheckedForm) -> Response:
    session = get_browser_session(request, viewer)
    return await build_options_response(passkey_sign_in.create_confirmation_options(get_context(request).db, session))
