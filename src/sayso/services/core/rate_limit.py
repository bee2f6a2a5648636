"""Limits the requests per minute of each project key. The limit is per process."""

import math
import time

from sayso.protocol.errors import RateLimitedError


class RateLimit:
    """A token bucket for each key, with a capacity of `per_minute` and a constant refill rate."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._buckets: dict[str, tuple[float, float]] = {}  # By key id: remaining tokens and update time.

    def record_request(self, key_id: str) -> None:
        if not self._per_minute:
            return
        now, per_second = time.monotonic(), self._per_minute / 60
        remaining_tokens, updated_at = self._buckets.get(key_id, (self._per_minute, now))
        remaining_tokens = min(self._per_minute, remaining_tokens + (now - updated_at) * per_second)
        if remaining_tokens < 1:
            message = f"This key is limited to {self._per_minute} requests per minute (SAYSO_RATE_LIMIT)."
            raise RateLimitedError(message, math.ceil((1 - remaining_tokens) / per_second))
        self._buckets[key_id] = remaining_tokens - 1, now
