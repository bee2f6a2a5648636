"""OpenID Connect authorization code flow with PKCE. The state of a flow is stored in an encrypted cookie."""

import hmac
from contextlib import suppress

import msgspec
from cryptography.exceptions import InvalidTag
from fastapi import APIRouter, Request, Response

from sayso.domain.sign_in_policy import SessionMethod
from sayso.protocol.errors import ForbiddenError
from sayso.protocol.exact_json import dumps, loads
from sayso.protocol.times import SECOND, get_time_ms
from sayso.request_context import get_context, sessions
from sayso.services.identity import provider_sign_in
from sayso.services.identity.fresh_sign_in import StaleSignInError
from sayso.web.dependencies import AnonymousForm
from sayso.web.oidc_client import OidcClient
from sayso.web.passkey_sign_in import get_browser_session, store_proof
from sayso.web.rendering import build_redirect, render_page
from sayso.web.sign_in import get_next_path

router = APIRouter()
_COOKIE_NAME = "sayso_sso"
_MAX_FLOW_SECONDS = 600
_STALE_AUTHENTICATION_MESSAGE = (
    "The provider did not report a new sign-in: the claim auth_time is missing or more than 5 minutes old. "
    "Use your password, have an admin add that claim, or ask the operator for a link from `sayso user recover`."
)


class _FlowState(msgspec.Struct):
    state: str
    nonce: str
    code_verifier: str = msgspec.field(name="verifier")
    expires_at: int = msgspec.field(name="ends_at")
    next_path: str = msgspec.field(name="then")
    invitation_token: str | None = msgspec.field(name="token")
    linking_user_id: str | None = msgspec.field(name="user_id")  # The signed-in user who is linking their account.
    is_sign_in_fresh: bool = False  # Of the linking user, at the start of the flow.
    is_confirmation: bool = False


@router.post("/sso")
async def start_sign_on(request: Request, form: AnonymousForm, token: str = "", confirm: str = "") -> Response:
    ctx = get_context(request)
    authorization = await OidcClient(ctx.settings).create_authorization(reauthenticate=bool(confirm))
    user = await sessions.get_session_user(request)
    session = get_browser_session(request, user) if user else None
    flow = _FlowState(
        state=authorization["state"],
        nonce=authorization["nonce"],
        code_verifier=authorization["code_verifier"],
        expires_at=get_time_ms() + _MAX_FLOW_SECONDS * SECOND,
        next_path=get_next_path(request),
        invitation_token=token or None,
        linking_user_id=user.id if user else None,
        is_sign_in_fresh=session is not None and await provider_sign_in.check_sign_in_freshness(ctx.db, session),
        is_confirmation=bool(confirm),
    )
    # The CSP directive `form-action 'self'` also blocks a redirect to the provider, so use a meta refresh.
    response = await render_page(request, "sso_redirect.html", url=authorization["url"])
    sessions.set_cookie(
        request, response, _COOKIE_NAME, ctx.db.cipher.encrypt(dumps(flow), _COOKIE_NAME).hex(), _MAX_FLOW_SECONDS
    )
    return response


@router.get("/sso")
async def complete_sign_on(
    request: Request, state: str = "", code: str = "", error: str = "", error_description: str = ""
) -> Response:
    ctx = get_context(request)
    client = OidcClient(ctx.settings)
    flow = _read_flow_state(request, state)
    if error:
        raise client.report_rejection(error, error_description)
    identity = await client.fetch_identity(code, flow.code_verifier, flow.nonce)
    is_recent = provider_sign_in.is_authentication_recent(identity)
    if flow.is_confirmation and not is_recent:
        raise StaleSignInError(_STALE_AUTHENTICATION_MESSAGE)
    session_user = await sessions.get_session_user(request)
    linking_user = session_user if session_user and session_user.id == flow.linking_user_id else None
    user = await provider_sign_in.authenticate_identity(
        ctx.db, ctx.settings, identity, linking_user, flow.invitation_token, is_sign_in_fresh=flow.is_sign_in_fresh
    )
    response = build_redirect(request, flow.next_path)
    session_secret = await sessions.sign_in(request, response, user, SessionMethod.PROVIDER)
    if is_recent:
        store_proof(request, response, await provider_sign_in.create_provider_proof(ctx.db, session_secret))
    sessions.set_cookie(request, response, _COOKIE_NAME, "", 0)
    return response


def _read_flow_state(request: Request, state: str) -> _FlowState:
    with suppress(InvalidTag, ValueError):
        ciphertext = bytes.fromhex(request.cookies.get(_COOKIE_NAME, ""))
        flow = loads(get_context(request).db.cipher.decrypt(ciphertext, _COOKIE_NAME), type=_FlowState)
        if hmac.compare_digest(flow.state.encode(), state.encode()) and get_time_ms() < flow.expires_at:
            return flow
    raise ForbiddenError("This sign-in did not start in this browser, or took too long. Start again.")
