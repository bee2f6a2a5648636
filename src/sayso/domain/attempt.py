"""The result of one call to an origin or a sink."""

from enum import StrEnum
from typing import Literal

import msgspec
from msgspec import field

Stage = Literal["evidence", "resume"]


class DeliveryStatus(StrEnum):
    SUCCEEDED = "done"
    RETRYABLE = "try_again"
    DEFERRED = "waiting"  # Not an error: nothing was sent, because a precondition is not met yet.
    PERMANENT_FAILURE = "never"  # Retrying the same request cannot succeed.
    UNKNOWN = "unknown"  # The request may have arrived and is not idempotent, so a user must check.


class Result(msgspec.Struct, frozen=True, omit_defaults=True):
    """`error` and `body` are displayed to users, so they must not contain secrets."""

    outcome: DeliveryStatus = field(name="outcome")
    error: str | None = field(default=None, name="error")
    status: int | None = field(default=None, name="status")
    body: str | None = field(default=None, name="body")
    is_outcome_unknown: bool = field(default=False, name="may_have_arrived")
    retry_after_ms: int = field(default=0, name="retry_after_ms")


class Attempt(msgspec.Struct, frozen=True):
    stage: Stage = field(name="stage")
    at: int = field(name="at")
    result: Result = field(name="result")
