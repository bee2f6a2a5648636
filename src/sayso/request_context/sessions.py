"""The session cookie, and its two CSRF defenses: a token and a same-origin check."""

import hmac
from urllib.parse import urlsplit

from starlette.requests import Request
from starlette.responses import Response

from sayso.domain.access import User
from sayso.domain.sign_in_policy import SessionMethod
from sayso.protocol.errors import ForbiddenError
from sayso.protocol.times import SECOND
from sayso.request_context import get_context
from sayso.services.identity import authentication

# Key derivation labels. Changing them invalidates every session cookie and CSRF token.
_COOKIE_NAME_LABEL = "cookie name"
_CSRF_LABEL = "csrf"


def _get_cookie_name(request: Request) -> str:
    # Cookies ignore the port, so two instances on one host would sign each other out.
    return "sayso_" + get_context(request).db.cipher.derive_key(_COOKIE_NAME_LABEL)[:4].hex()


def get_session_secret(request: Request) -> str:
    return request.cookies.get(_get_cookie_name(request), "")


async def get_session_user(request: Request) -> User | None:
    secret = get_session_secret(request)
    return await authentication.authenticate_session(get_context(request).db, secret) if secret else None


async def sign_in(request: Request, response: Response, user: User, method: SessionMethod = SessionMethod.LOCAL) -> str:
    """Return the new session's secret."""
    db = get_context(request).db
    if previous_secret := get_session_secret(request):
        await authentication.close_session(db, previous_secret)
    secret = await authentication.open_session(db, user, method)
    set_cookie(request, response, _get_cookie_name(request), secret, authentication.SESSION_DURATION_MS // SECOND)
    return secret


async def sign_out(request: Request, response: Response) -> None:
    await authentication.close_session(get_context(request).db, get_session_secret(request))
    set_cookie(request, response, _get_cookie_name(request), "", 0)


def set_cookie(request: Request, response: Response, name: str, value: str, max_age_seconds: int) -> None:
    settings = get_context(request).settings
    is_secure = settings.public_url.startswith("https:")
    path = settings.base_path or "/"
    response.set_cookie(name, value, max_age_seconds, path=path, secure=is_secure, httponly=True)


def get_csrf_token(request: Request) -> str:
    return get_context(request).db.cipher.derive_key(f"{_CSRF_LABEL} {get_session_secret(request)}").hex()


def require_csrf_token(request: Request, submitted_token: str | None) -> None:
    require_same_origin(request)
    if not hmac.compare_digest((submitted_token or "").encode(), get_csrf_token(request).encode()):
        raise ForbiddenError("The CSRF token is missing or from another session. Reload the page.", code="csrf")


def require_same_origin(request: Request) -> None:
    """Reject a cross-site request. This also protects the forms that have no session yet, such as sign-in."""
    fetch_site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    own_hosts = (request.headers.get("host"), urlsplit(get_context(request).settings.public_url).netloc)
    if fetch_site not in ("same-origin", "none") and (
        fetch_site or (origin and origin.partition("://")[2] not in own_hosts)
    ):
        raise ForbiddenError("This request came from another site.", code="csrf")
