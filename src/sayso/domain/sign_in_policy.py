"""Which sessions and users the single sign-on settings accept."""

from enum import StrEnum
from typing import NamedTuple

from sayso.protocol.errors import ForbiddenError, UnauthenticatedError
from sayso.protocol.times import DAY


class SessionMethod(StrEnum):
    """How a session was opened. The value is stored as the name of the session's credential."""

    LOCAL = ""  # With a password or a passkey.
    PROVIDER = "provider"
    RECOVERY = "recovery"


class SignInState(NamedTuple):
    # The latest of: the last sign-in at the provider, the user's creation, and the first enforcement of single sign-on.
    active_at: int
    has_left_allowed_groups: bool


class SignInPolicy(NamedTuple):
    is_sso_enforced: bool = False
    max_inactive_days: int = 30
    has_allowed_groups: bool = False

    @property
    def is_restrictive(self) -> bool:
        """If False, `get_access_error` returns None for every user, so callers can skip loading a `SignInState`."""
        return self.is_sso_enforced or self.has_allowed_groups

    def allows_session(self, method: str) -> bool:
        return not self.is_sso_enforced or method in (SessionMethod.PROVIDER, SessionMethod.RECOVERY)

    def require_local_sign_in(self) -> None:
        if self.is_sso_enforced:
            raise ForbiddenError(
                "Sign-in is by single sign-on only, because SAYSO_PASSWORD_LOGIN is off. "
                "If the provider is down, run `sayso user recover EMAIL` on the server.",
                code="sso_required",
            )

    def get_access_error(self, state: SignInState, now: int) -> UnauthenticatedError | None:
        if self.has_allowed_groups and state.has_left_allowed_groups:
            return UnauthenticatedError(
                "Authorization: at your last sign-in you were in no group that may use Sayso. "
                "Ask for that membership, then sign in to the web app with single sign-on.",
                code="sign_in_required",
            )
        if self.is_sso_enforced and now - state.active_at >= self.max_inactive_days * DAY:
            period = "a day" if self.max_inactive_days == 1 else f"{self.max_inactive_days} days"
            return UnauthenticatedError(
                f"Authorization: you have not signed in for {period}. Sign in to the web app with single sign-on "
                "to restore your tokens and chat buttons.",
                code="sign_in_required",
            )
        return None
