"""Authenticates API requests. A route declares the callers that it accepts with one of the annotations below."""

from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer

from sayso.domain.access import Caller, ProjectKey, User
from sayso.protocol.errors import UnauthenticatedError, WrongCredentialTypeError
from sayso.request_context import get_context, sessions
from sayso.runtime.capacity import current_tenant
from sayso.services.identity import authentication


class _Authenticator(HTTPBearer):
    """Subclasses `HTTPBearer` so that FastAPI adds the security scheme to the OpenAPI document."""

    def __init__(self, scheme: str, *caller_types: type[Caller], is_rate_limited: bool = True) -> None:
        super().__init__(scheme_name=scheme)
        self._caller_types = caller_types
        self._is_rate_limited = is_rate_limited

    async def __call__(self, request: Request) -> Caller:  # type: ignore[override]
        caller = await _identify_caller(request)
        if not isinstance(caller, self._caller_types):
            if isinstance(caller, User):
                raise WrongCredentialTypeError(
                    "Authorization: this route requires a project key, not a personal token."
                )
            raise WrongCredentialTypeError("Authorization: this route requires a personal token, not a project key.")
        if self._is_rate_limited and isinstance(caller, ProjectKey):
            get_context(request).rate_limit.record_request(caller.id)
        current_tenant.set(caller.project.id if isinstance(caller, ProjectKey) else caller.id)
        return caller


async def _identify_caller(request: Request) -> Caller:
    if header := request.headers.get("authorization"):
        scheme, _, secret = header.strip().partition(" ")
        if scheme.lower() == "bearer":
            return await authentication.authenticate_bearer(get_context(request).db, secret.strip())
    if user := await sessions.get_session_user(request):
        if request.method not in ("GET", "HEAD"):
            sessions.require_csrf_token(request, request.headers.get("x-csrf-token"))
        return user
    raise UnauthenticatedError("Authorization: send `Bearer` and a project key or a personal token.")


authenticate_project_key = _Authenticator("ProjectKey", ProjectKey)
CurrentProjectKey = Annotated[ProjectKey, Depends(authenticate_project_key)]
CurrentUser = Annotated[User, Depends(_Authenticator("PersonalToken", User))]
AnyCaller = Annotated[Caller, Depends(_Authenticator("KeyOrToken", User, ProjectKey))]
AnyCallerWithoutRateLimit = Annotated[
    Caller, Depends(_Authenticator("KeyOrToken", User, ProjectKey, is_rate_limited=False))
]
