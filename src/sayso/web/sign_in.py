"""Routes for sign-in, sign-out, password links and first-run setup."""

import re

from fastapi import APIRouter, Request, Response
from starlette.background import BackgroundTask

from sayso.protocol.errors import ConflictError, InvalidFieldError, RateLimitedError, UnauthenticatedError
from sayso.request_context import get_context, sessions
from sayso.services.identity import accounts, authentication, user_management
from sayso.services.identity.accounts import NewPassword
from sayso.services.identity.authentication import SignIn
from sayso.services.identity.user_management import NewUser
from sayso.web.dependencies import AnonymousForm, CsrfCheckedForm, get_client_ip, get_form_values
from sayso.web.rendering import build_redirect, render_page

router = APIRouter()

_LOCAL_PATH_PATTERN = re.compile(r"/[a-z][A-Za-z0-9_/-]*(\?[!-~]*)?")


def get_next_path(request: Request) -> str:
    """Return the `next` query parameter if it is a local path, and otherwise /inbox. This prevents open redirects."""
    next_path = request.query_params.get("next", "")
    return next_path if _LOCAL_PATH_PATTERN.fullmatch(next_path) else "/inbox"


@router.get("/login")
async def show_login(request: Request) -> Response:
    if await sessions.get_session_user(request):
        return build_redirect(request, get_next_path(request))
    needs_owner = await user_management.get_setup_token(get_context(request).db) is not None
    return await render_page(request, "login.html", needs_owner=needs_owner, next_path=get_next_path(request))


@router.post("/login")
async def submit_login(request: Request, form: AnonymousForm) -> Response:
    try:
        user = await authentication.check_password(
            get_context(request).db, SignIn.parse(dict(form)), get_client_ip(request)
        )
    except (InvalidFieldError, UnauthenticatedError, RateLimitedError) as error:
        return await render_page(
            request, "login.html", form=form, error=error, needs_owner=False, next_path=get_next_path(request)
        )
    response = build_redirect(request, get_next_path(request))
    await sessions.sign_in(request, response, user)
    return response


@router.get("/logout")
async def redirect_to_inbox(request: Request) -> Response:
    """GET does not sign out, because any site can make a browser send a GET request."""
    return build_redirect(request, "/inbox")


@router.post("/logout")
async def submit_logout(request: Request, form: CsrfCheckedForm) -> Response:
    response = build_redirect(request, "/login")
    await sessions.sign_out(request, response)
    return response


@router.get("/setup")
async def show_setup(request: Request, token: str = "") -> Response:
    await user_management.check_setup_token(get_context(request).db, token.strip())
    return await render_page(request, "setup.html")


@router.post("/setup")
async def submit_setup(request: Request, form: AnonymousForm, token: str = "") -> Response:
    await user_management.check_setup_token(get_context(request).db, token.strip())
    db, submitted_fields = get_context(request).db, get_form_values(form, "email", "name")
    if not db.sign_in_policy.is_sso_enforced:
        submitted_fields["password"] = form.get("password", "")
    try:
        owner = await user_management.set_up_owner(db, token.strip(), NewUser.parse(submitted_fields))
    except (InvalidFieldError, ConflictError) as error:
        return await render_page(request, "setup.html", form=form, error=error)
    if db.sign_in_policy.is_sso_enforced:
        # The link binds the owner to whichever account signs in at the provider, which may not verify emails.
        return build_redirect(request, (await accounts.create_password_link(db, None, owner.id)).path)
    response = build_redirect(request, "/projects/new")
    await sessions.sign_in(request, response, owner)
    return response


@router.get("/password")
async def show_password_form(request: Request, token: str = "") -> Response:
    return await render_page(
        request, "password.html", link_user=await accounts.get_link_user(get_context(request).db, token), token=token
    )


@router.post("/password")
async def set_password(request: Request, form: AnonymousForm, token: str = "") -> Response:
    db = get_context(request).db
    link_user = await accounts.get_link_user(db, token)
    try:
        user = await accounts.set_password_with_link(
            db, token, NewPassword.parse({"password": form.get("password", "")})
        )
    except InvalidFieldError as error:
        return await render_page(request, "password.html", link_user=link_user, token=token, error=error)
    response = build_redirect(request, "/inbox")
    await sessions.sign_in(request, response, user)
    return response


@router.get("/forgot")
async def show_password_reset_form(request: Request) -> Response:
    return await render_page(request, "forgot.html")


@router.post("/forgot")
async def request_password_reset(request: Request, form: AnonymousForm) -> Response:
    ctx, response = get_context(request), build_redirect(request, "/forgot?saved")
    ctx.db.sign_in_policy.require_local_sign_in()
    if ctx.settings.smtp_url:
        email = form.get("email", "").replace("\0", "").strip().lower()
        # Send after the response, so that the response time does not reveal whether the account exists.
        response.background = BackgroundTask(accounts.send_reset_link, ctx.db, ctx.settings, email)
    return response
