"""The SDK's exceptions. Each means that the action must not run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from sayso.protocol.errors import SaysoError, format_missing_extra_message

if TYPE_CHECKING:
    from sayso.client.outcome import Outcome


class NotApproved(SaysoError):
    """The outcome is not accept or edit, or the approval was already consumed. The message is written for a model."""

    code = "not_approved"

    def __init__(self, outcome: "Outcome", message: str | None = None) -> None:
        super().__init__(message or outcome.message)
        self.outcome = outcome

    def __reduce__(self) -> tuple[type["NotApproved"], tuple["Outcome", str]]:
        return type(self), (self.outcome, str(self))


class InvalidArguments(SaysoError, TypeError):
    """The args fail the tool's validation, or cannot be shown to a reviewer. No approval was requested."""

    code = "invalid_arguments"


class WrongKey(SaysoError):
    """The credential is missing, unknown, revoked, or of the wrong type for the route."""

    code = "wrong_key"


class Unreachable(SaysoError):
    """The server was unavailable until the retry timeout. An approval that was already created stays open."""

    code = "unreachable"


class RequestRefused(SaysoError):
    """The server rejected the request with a non-retryable status. `code` is the server's error code."""


def explain_refusal(error: SaysoError) -> str:
    """Return why the gate did not run a tool, as text for a model."""
    if isinstance(error, NotApproved):
        return str(error)
    if isinstance(error, InvalidArguments):
        return f"This did not run, because its arguments are invalid: {error}"
    return f"This did not run, because approval could not be obtained: {error}"


def format_validation_error(error: Exception) -> str:
    """Pydantic's own message quotes the input, which can include hidden values."""
    if not callable(list_errors := getattr(error, "errors", None)):
        return str(error) or type(error).__name__
    return " ".join(f"{'.'.join(map(str, entry['loc']))}: {entry['msg']}.".lstrip(": ") for entry in list_errors())


@contextmanager
def require_extra(feature: str, extra: str) -> Iterator[None]:
    """Wrap a framework's imports, so that a ModuleNotFoundError names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(format_missing_extra_message(feature, extra), name=error.name) from error
