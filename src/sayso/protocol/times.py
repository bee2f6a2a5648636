"""Timestamps are integers: milliseconds since the Unix epoch. The duration constants are in milliseconds too."""

import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def get_time_ms() -> int:
    return time.time_ns() // 1_000_000


def to_iso(timestamp_ms: int) -> str:
    return f"{_format_second(timestamp_ms // SECOND)}.{timestamp_ms % SECOND:03}Z"


def format_utc_time(timestamp_ms: int) -> str:
    """Return the time for a message, such as "2030-01-31 17:00 UTC". Seconds are truncated."""
    return f"{to_iso(timestamp_ms)[:16].replace('T', ' ')} UTC"


@lru_cache(maxsize=256)
def _format_second(epoch_seconds: int) -> str:
    return (_EPOCH + timedelta(seconds=epoch_seconds)).isoformat().removesuffix("+00:00")


def from_iso(text: str) -> int:
    """Return the timestamp in milliseconds. Raise ValueError unless `text` is ISO 8601 with a UTC offset."""
    try:
        parsed = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError("must be an ISO 8601 time, such as 2030-01-31T17:00:00Z") from None
    if parsed.tzinfo is None:
        raise ValueError("needs a UTC offset, such as Z or +01:00")
    try:
        return (parsed.astimezone(UTC) - _EPOCH) // timedelta(milliseconds=1)
    except OverflowError:
        raise ValueError("must be between the years 1 and 9999") from None
