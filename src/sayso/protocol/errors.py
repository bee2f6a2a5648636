"""The errors that Sayso reports, each with an HTTP status and a stable code."""

_MAX_DISPLAYED_FIELD_LENGTH = 600


class SaysoError(Exception):
    """The base class. The message must be safe to return to the caller."""

    status = 500
    code = "internal_error"

    def __init__(self, message: str, *, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code


class InvalidFieldError(SaysoError):
    """One input field is invalid. `field` is its dotted path, and `reason` completes the message."""

    status = 400
    code = "invalid_input"

    def __init__(self, field: str, reason: str, *, code: str | None = None) -> None:
        displayed_field = (
            field if len(field) <= _MAX_DISPLAYED_FIELD_LENGTH else field[:_MAX_DISPLAYED_FIELD_LENGTH] + "…"
        )
        super().__init__(f"{displayed_field}: {reason}.", code=code)
        self.field = field
        self.reason = reason


class UnauthenticatedError(SaysoError):
    status = 401
    code = "unauthenticated"


class ForbiddenError(SaysoError):
    status = 403
    code = "forbidden"


class WrongCredentialTypeError(ForbiddenError):
    """A project key on a route that requires a personal token, or the reverse.

    The response has `challenge` (RFC 6750) in WWW-Authenticate, which distinguishes it from other `forbidden` errors.
    The message must start with "Authorization", because the 0.1.0 SDK matches that prefix.
    """

    challenge = 'Bearer error="insufficient_scope"'


class NotFoundError(SaysoError):
    """Also raised for a resource that exists but is not visible to the caller."""

    status = 404
    code = "not_found"

    def __init__(self, resource_name: str) -> None:
        super().__init__(f"There is no such {resource_name}.")


class MethodNotAllowedError(SaysoError):
    status = 405
    code = "method_not_allowed"


class RequestTimeoutError(SaysoError):
    status = 408
    code = "too_slow"


class ConflictError(SaysoError):
    status = 409
    code = "conflict"


class PayloadTooLargeError(SaysoError):
    status = 413
    code = "too_large"


class RetryableError(SaysoError):
    def __init__(self, message: str, retry_after: int) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RateLimitedError(RetryableError):
    status = 429
    code = "rate_limited"


class UnavailableError(RetryableError):
    status = 503
    code = "unavailable"


class SetupError(SaysoError):
    """A configuration problem that the operator must fix before Sayso can start."""

    code = "setup_error"


class BadSignature(SaysoError):
    code = "bad_signature"

    def __init__(self, reason: str) -> None:
        super().__init__(f"Verification failed: {reason}.")


def format_missing_extra_message(feature: str, extra: str) -> str:
    from sayso.distribution import build_extra_install_command  # importlib.metadata is slow to import.

    return f"{feature} needs an extra. In Sayso's checkout, run: {build_extra_install_command(extra)}"
