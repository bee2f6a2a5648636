"""The requests to the OpenID provider. Each failure is logged with the provider's error, and reported with its fix."""

from functools import cache
from typing import Any

import structlog

from sayso.domain import provider_claims
from sayso.domain.provider_claims import Claims, GroupClaim, Identity
from sayso.protocol.errors import ForbiddenError, NotFoundError, SaysoError, UnavailableError
from sayso.protocol.times import SECOND
from sayso.settings import Settings

log = structlog.get_logger()

_TIMEOUT_SECONDS = 10
_MAX_LOGGED_ERROR_LENGTH = 500
_CLIENT_FIX = (
    "The provider rejected Sayso's credentials. An admin must check SAYSO_OIDC_CLIENT_ID, and replace "
    "SAYSO_OIDC_CLIENT_SECRET if it has expired."
)
_FIXES_BY_ERROR_CODE = {
    "invalid_client": _CLIENT_FIX,
    "unauthorized_client": _CLIENT_FIX,
    "invalid_scope": "The provider rejected a scope. An admin must set SAYSO_OIDC_SCOPES to scopes that it supports.",
    "invalid_grant": "The authorization code has expired or has been used. Start again.",
    "mismatching_issuer": (
        "An admin must set SAYSO_OIDC_ISSUER to the issuer in the provider's metadata. For Entra ID, that ends in "
        "/TENANT_ID/v2.0, and not in /common/v2.0."
    ),
    "access_denied": "You cancelled, or the provider has not assigned you to this application.",
}
_DEFAULT_FIX = "The server's log has the cause."


def _describe_exception(error: Exception) -> str:
    """The `repr` of an Authlib error omits its description, and the `str` of a timeout is empty."""
    return f"{type(error).__name__}: {error}"


@cache
def _create_oauth_client(issuer: str, client_id: str | None, secret: str | None) -> Any:
    from authlib.integrations.starlette_client import OAuth

    return OAuth().register(
        "provider",
        client_id=client_id,
        client_secret=secret,
        server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={"code_challenge_method": "S256", "timeout": _TIMEOUT_SECONDS},
    )


class OidcClient:
    def __init__(self, settings: Settings) -> None:
        if settings.oidc_issuer is None:
            raise NotFoundError("address")
        secret = settings.oidc_client_secret.get_secret_value() if settings.oidc_client_secret else None
        self._settings = settings
        self._secret = secret
        self._client = _create_oauth_client(settings.oidc_issuer, settings.oidc_client_id, secret)
        self._redirect_uri = f"{settings.public_url}/sso"

    async def create_authorization(self, *, reauthenticate: bool) -> dict[str, str]:
        """Return the keys `url`, `state`, `nonce` and `code_verifier`. `max_age` makes `auth_time` mandatory."""
        from authlib.integrations.base_client.errors import MismatchingIssuerError

        parameters = {"prompt": "login", "max_age": "0"} if reauthenticate else {}
        try:
            metadata = await self._client.load_server_metadata()
            authorization: dict[str, str] = await self._client.create_authorization_url(
                self._redirect_uri, scope=self._select_scopes(metadata.get("scopes_supported") or ()), **parameters
            )
        except MismatchingIssuerError as error:
            raise self.report_rejection(str(error.error), str(error.description)) from None
        except Exception as error:
            raise self._report_outage("discovery", error) from None
        return authorization

    def _select_scopes(self, supported_scopes: Any) -> str:
        """Okta sends groups only for the scope `groups`, which Entra ID does not list and would reject."""
        settings = self._settings
        if settings.oidc_scopes:
            return " ".join(dict.fromkeys(["openid", *settings.oidc_scopes.replace(",", " ").split()]))
        optional_scopes = {"profile": settings.oidc_groups_claim, "groups": settings.oidc_groups_claim}
        selected = [scope for scope, is_needed in optional_scopes.items() if is_needed and scope in supported_scopes]
        return " ".join(["openid", "email", *selected])

    async def fetch_identity(self, code: str, code_verifier: str, nonce: str) -> Identity:
        from authlib.integrations.base_client import OAuthError

        try:
            token = await self._client.fetch_access_token(self._redirect_uri, code=code, code_verifier=code_verifier)
        except OAuthError as error:
            raise self.report_rejection(str(error.error), str(error.description)) from None
        except Exception as error:
            raise self._report_outage("token", error) from None
        try:
            expected_claims = {"iss": self._client.server_metadata["issuer"], "aud": self._settings.oidc_client_id}
            claim_options = {name: {"essential": True, "values": [value]} for name, value in expected_claims.items()}
            claims = await self._client.parse_id_token(token, nonce, claim_options)
            if not (isinstance(subject := claims["sub"], str) and subject and "\0" not in subject):
                raise ValueError("sub must be a non-empty string without NUL")
        except Exception as error:
            raise self.report_rejection("invalid_id_token", _describe_exception(error)) from None
        return await self._build_identity(token, claims)

    async def _build_identity(self, token: Any, claims: Claims) -> Identity:
        """Request /userinfo only for what the ID token lacks. An email and its verification come from one source."""
        claim_name = self._settings.oidc_groups_claim
        email = provider_claims.read_verified_email(claims)
        groups = provider_claims.read_groups(claims, claim_name) if claim_name else None
        needs_groups = claim_name is not None and groups is None
        userinfo: Claims = {}
        if email is None or needs_groups:
            try:
                userinfo = await self._fetch_userinfo(token, claims)
            except Exception as error:
                outage_error = self._report_outage("userinfo", error)
                if needs_groups:  # Otherwise an outage would remove the user from their teams, or keep stale ones.
                    raise outage_error from None
        if claim_name and groups is None:
            groups = provider_claims.read_groups(userinfo, claim_name)
            if groups is None:  # Providers omit the claim for a user without groups.
                log.warning("The OIDC groups claim is missing.", claim=claim_name, subject=claims["sub"])
                groups = GroupClaim()
        if groups and groups.problem:
            log.warning("The OIDC groups claim is unusable.", subject=claims["sub"], fix=groups.problem)
        name = provider_claims.read_name(claims) or provider_claims.read_name(userinfo)
        email = email or provider_claims.read_verified_email(userinfo)
        auth_time = claims.get("auth_time")
        authenticated_at = auth_time * SECOND if isinstance(auth_time, int) else None
        return Identity(claims["iss"], claims["sub"], email, name, groups, authenticated_at)

    async def _fetch_userinfo(self, token: Any, claims: Claims) -> Claims:
        if not self._client.server_metadata.get("userinfo_endpoint"):
            return {}
        # Authlib rejects a response whose `sub` differs from that of `token["userinfo"]`.
        userinfo: Claims = await self._client.userinfo(token={**token, "userinfo": claims})
        return userinfo

    def report_rejection(self, error_code: str, description: str) -> SaysoError:
        """The page omits `description`, because a callback's query can hold any text."""
        fix = _FIXES_BY_ERROR_CODE.get(error_code, _DEFAULT_FIX)
        log.warning("The OIDC sign-in failed.", cause=self._format_cause(f"{error_code}: {description}"), fix=fix)
        return ForbiddenError(f"The provider did not sign you in. {fix}")

    def _report_outage(self, endpoint: str, error: Exception) -> SaysoError:
        log.error("An OIDC request failed.", endpoint=endpoint, cause=self._format_cause(_describe_exception(error)))
        alternative = "use your password"
        if self._settings.password_login == "off":
            alternative = "have the operator check SAYSO_OIDC_ISSUER or run `sayso user recover EMAIL`"
        return UnavailableError(f"The sign-on provider does not answer. Try again, or {alternative}.", 10)

    def _format_cause(self, cause: str) -> str:
        redacted_cause = cause.replace(self._secret, "[redacted]") if self._secret else cause
        return " ".join(redacted_cause[:_MAX_LOGGED_ERROR_LENGTH].split())
