"""FastAPI dependencies that authenticate the session and read a form, with CSRF and duplicate checks."""

from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Request

from sayso.domain.access import User
from sayso.protocol.errors import ForbiddenError, InvalidFieldError, PayloadTooLargeError, UnauthenticatedError
from sayso.protocol.exact_json import JsonObject
from sayso.request_context import sessions
from sayso.runtime.capacity import current_tenant
from sayso.runtime.request_body import LARGE_FORM_BYTES, Form, read_form
from sayso.web import idempotency


async def _require_session_user(request: Request) -> User:
    user = request.state.viewer = await sessions.get_session_user(request)
    if user is None:
        if request.method == "POST":
            with suppress(ForbiddenError, InvalidFieldError, PayloadTooLargeError):
                sessions.require_same_origin(request)
                await idempotency.replay_redirect(request, await read_form(request))
        raise UnauthenticatedError("Sign in first.")
    current_tenant.set(user.id)
    return user


Viewer = Annotated[User, Depends(_require_session_user)]


async def _read_csrf_checked_form(request: Request, viewer: Viewer) -> Form:
    form = await read_form(request, LARGE_FORM_BYTES)
    sessions.require_same_origin(request)
    try:
        sessions.require_csrf_token(request, form.get("csrf"))
    except ForbiddenError:
        await idempotency.replay_redirect(request, form)
        raise
    await idempotency.claim_submission(request, form)
    return form


async def _read_anonymous_form(request: Request) -> Form:
    sessions.require_same_origin(request)
    form = await read_form(request)
    await idempotency.claim_submission(request, form)
    return form


CsrfCheckedForm = Annotated[Form, Depends(_read_csrf_checked_form)]
AnonymousForm = Annotated[Form, Depends(_read_anonymous_form)]


def get_form_values(form: Form, *names: str) -> JsonObject:
    """Return the stripped value of each field in `names`, or None for a field that is blank or missing."""
    return {name: form.get(name, "").replace("\r\n", "\n").strip() or None for name in names}


def get_client_ip(request: Request) -> str:
    return request.client.host if request.client else "unknown"
