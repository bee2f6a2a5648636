"""The pages that list and manage passkeys: a user's own under Account, and another user's under People."""

from typing import Any

from fastapi import APIRouter, Request, Response

from sayso.domain import access
from sayso.protocol.errors import ForbiddenError, NotFoundError
from sayso.request_context import get_context
from sayso.runtime.request_body import Form
from sayso.services.identity import passkey_management
from sayso.services.identity.accounts import NewPassword
from sayso.services.identity.fresh_sign_in import BrowserSession
from sayso.services.identity.passkey_management import PasskeyName
from sayso.web.dependencies import CsrfCheckedForm, Viewer, get_form_values
from sayso.web.passkey_sign_in import build_options_response, confirm_identity, get_browser_session, set_proof_cookie
from sayso.web.rendering import FORM_ERRORS, build_redirect, render_page

router = APIRouter()

_OWN_PAGE_PATH = "/account/passkeys"
_PASSKEY_FORM_ERRORS = (*FORM_ERRORS, ForbiddenError)


@router.get(_OWN_PAGE_PATH)
async def show_own_passkeys(request: Request, viewer: Viewer) -> Response:
    return await _render_passkeys(request, get_browser_session(request, viewer))


@router.post(f"{_OWN_PAGE_PATH}/options")
async def create_registration_options(request: Request, viewer: Viewer, form: CsrfCheckedForm) -> Response:
    session = get_browser_session(request, viewer)
    return await build_options_response(
        passkey_management.create_registration_options(get_context(request).db, session)
    )


@router.post(_OWN_PAGE_PATH)
async def change_own_passkeys(request: Request, viewer: Viewer, form: CsrfCheckedForm) -> Response:
    ctx, session = get_context(request), get_browser_session(request, viewer)
    response = build_redirect(request, _OWN_PAGE_PATH + ("" if form.get("do") == "confirm" else "?saved"))
    try:
        match form.get("do"):
            case "confirm":
                await confirm_identity(request, session, response, form.get("credential", ""))
            case "add":
                name, response_json = _parse_name(form), form.get("credential", "")
                passkey = await passkey_management.register_passkey(ctx.db, session, name, response_json)
                await set_proof_cookie(request, response, passkey, session.secret)
            case "rename":
                await passkey_management.rename_passkey(ctx.db, session, form.get("id", ""), _parse_name(form))
            case "remove":
                await passkey_management.remove_passkey(ctx.db, ctx.settings, session, form.get("id", ""))
            case "password-off":
                await passkey_management.turn_password_off(ctx.db, session)
            case "password-on":
                new_password = NewPassword.parse({"password": form.get("password", "")})
                await passkey_management.turn_password_on(ctx.db, session, new_password)
            case _:
                raise NotFoundError("action")
    except _PASSKEY_FORM_ERRORS as error:
        return await _render_passkeys(request, session, error=error)
    return response


@router.get("/people/{user_id}/passkeys")
async def show_user_passkeys(request: Request, viewer: Viewer, user_id: str) -> Response:
    if user_id == viewer.id:
        return build_redirect(request, _OWN_PAGE_PATH)
    return await _render_passkeys(request, get_browser_session(request, viewer), user_id)


@router.post("/people/{user_id}/passkeys")
async def reset_user_passkeys(request: Request, viewer: Viewer, form: CsrfCheckedForm, user_id: str) -> Response:
    access.require_workspace_admin(viewer)
    session, page_path = get_browser_session(request, viewer), f"/people/{user_id}/passkeys"
    try:
        match form.get("do"):
            case "confirm":
                response = build_redirect(request, page_path)
                await confirm_identity(request, session, response, form.get("credential", ""))
                return response
            case "reset":
                await passkey_management.reset_passkeys(get_context(request).db, session, user_id)
                return build_redirect(request, f"{page_path}?saved")
            case _:
                raise NotFoundError("action")
    except _PASSKEY_FORM_ERRORS as error:
        return await _render_passkeys(request, session, user_id, error=error)


def _parse_name(form: Form) -> str:
    return PasskeyName.parse({"name": get_form_values(form, "passkey_name")["passkey_name"] or "Passkey"}).name


async def _render_passkeys(
    request: Request, session: BrowserSession, owner_id: str | None = None, **template_values: Any
) -> Response:
    overview = await passkey_management.get_overview(get_context(request).db, session, owner_id)
    template = "passkeys/user.html" if owner_id else "passkeys/own.html"
    return await render_page(request, template, overview=overview, **template_values)
