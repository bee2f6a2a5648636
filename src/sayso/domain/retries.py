"""The retry schedule: exponential backoff with jitter, within a retry window."""

import msgspec
from msgspec import field

from sayso.domain.attempt import Result
from sayso.protocol.times import HOUR, MINUTE, SECOND

INITIAL_RETRY_DELAY_MS = SECOND
MAX_RETRY_DELAY_MS = 5 * MINUTE
MAX_RETRY_AFTER_MS = HOUR


class RetryState(msgspec.Struct, frozen=True, omit_defaults=True):
    """Consecutive failures in one stage. If `next_at` is None, only a manual retry makes another attempt."""

    error: str = field(name="error")
    failure_count: int = field(name="failures")
    first_failed_at: int = field(name="since")
    next_at: int | None = field(default=None, name="next_at")
    is_outcome_unknown: bool = field(default=False, name="may_have_arrived")
    is_manual_retry: bool = field(default=False, name="by_hand")


def compute_retry_delay_ms(failure_count: int, retry_after_ms: int, jitter: float = 1) -> int:
    backoff_ms = min(INITIAL_RETRY_DELAY_MS << min(failure_count - 1, 20), MAX_RETRY_DELAY_MS) * (0.75 + jitter / 4)
    return max(int(backoff_ms), min(retry_after_ms, MAX_RETRY_AFTER_MS))


def record_failure(
    previous_state: RetryState | None, result: Result, now: int, jitter: float, window_ms: int | None
) -> RetryState:
    """Count a failure and schedule the next attempt. `jitter` is in [0, 1]; `window_ms=None` means no limit."""
    failure_count, first_failed_at = (
        (previous_state.failure_count + 1, previous_state.first_failed_at) if previous_state else (1, now)
    )
    next_at = now + compute_retry_delay_ms(failure_count, result.retry_after_ms, jitter)
    return RetryState(
        error=result.error or "The call failed.",
        failure_count=failure_count,
        first_failed_at=first_failed_at,
        next_at=next_at if window_ms is None or next_at <= first_failed_at + window_ms else None,
        is_outcome_unknown=result.is_outcome_unknown or bool(previous_state and previous_state.is_outcome_unknown),
    )


def restart_retries(retry_state: RetryState, now: int) -> RetryState:
    """Apply a manual retry: the next attempt is due at `now`, which also starts a new retry window."""
    return msgspec.structs.replace(retry_state, failure_count=0, first_failed_at=now, next_at=now, is_manual_retry=True)
