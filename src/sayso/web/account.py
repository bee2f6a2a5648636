"""Routes for the signed-in user's password, email preferences, tokens and sessions."""

from typing import Any

from fastapi import APIRouter, Request, Response

from sayso.domain.access import User
from sayso.protocol.errors import NotFoundError
from sayso.request_context import get_context, sessions
from sayso.services.identity import account_messages, accounts, delegation_management, user_management
from sayso.services.identity.accounts import PasswordChange
from sayso.services.identity.credential_rotation import CredentialExpiry, NewCredential
from sayso.services.identity.delegation_management import DelegationRequest
from sayso.services.notifications import dispatch
from sayso.web.dependencies import CsrfCheckedForm, Viewer, get_client_ip, get_form_values
from sayso.web.rendering import FORM_ERRORS, build_redirect, render_page

router = APIRouter()


@router.get("/account")
async def show_account(request: Request, viewer: Viewer) -> Response:
    return await _render_account(request, viewer)


@router.post("/account")
async def update_account(request: Request, viewer: Viewer, form: CsrfCheckedForm) -> Response:
    db, response = get_context(request).db, build_redirect(request, "/account?saved")
    try:
        match form.get("do"):
            case "password":
                change = PasswordChange.parse({name: form.get(name, "") for name in ("current", "password")})
                await accounts.change_password(db, viewer, change, get_client_ip(request))
                await sessions.sign_in(request, response, viewer)
            case "mail":
                await dispatch.save_preferences(db, viewer, form.getlist("wanted"))
            case "read":
                await account_messages.mark_messages_read(db, viewer, form.getlist("id"))
            case "delegate":
                values = get_form_values(form, "userId", "until", "timeZone")
                delegation = DelegationRequest.parse(values | {"timeZone": values["timeZone"] or "UTC"})
                await delegation_management.set_delegation(db, viewer, delegation)
            case "end-delegation":
                await delegation_management.end_delegation(db, viewer)
            case "sign-out":
                await accounts.sign_out_everywhere(db, viewer)
                return build_redirect(request, "/login")
            case "add":
                new_token = NewCredential.parse(get_form_values(form, "name", "expiresAt"))
                return await _render_account(
                    request, viewer, issued=await user_management.add_token(db, viewer, new_token)
                )
            case "rotate":
                expiry = CredentialExpiry.parse(get_form_values(form, "expiresAt"))
                return await _render_account(
                    request, viewer, issued=await user_management.rotate_token(db, viewer, form.get("id", ""), expiry)
                )
            case "revoke":
                await user_management.revoke_token(db, viewer, form.get("id", ""))
            case _:
                raise NotFoundError("action")
    except FORM_ERRORS as error:
        return await _render_account(request, viewer, form=form, error=error)
    return response


async def _render_account(request: Request, viewer: User, **values: Any) -> Response:
    db = get_context(request).db
    has_password, has_identity = await accounts.get_sign_in_methods(db, viewer)
    return await render_page(
        request,
        "account.html",
        has_password=has_password,
        has_identity=has_identity,
        preferences=dispatch.PREFERENCES,
        muted_preferences=await dispatch.get_muted_preferences(db, viewer),
        messages=await account_messages.list_messages(db, viewer),
        delegation=await delegation_management.get_status(db, viewer),
        credentials=await user_management.list_tokens(db, viewer),
        **values,
    )
