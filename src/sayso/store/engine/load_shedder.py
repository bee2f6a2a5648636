"""Rejects new transactions while the database is overloaded, so that callers fail fast and the queue is bounded."""

import math
import time
from collections import deque

import structlog

from sayso.protocol.errors import UnavailableError

log = structlog.get_logger()

_MIN_OVERLOAD_QUEUE_LENGTH = 200
_MAX_WAIT_SECONDS = 2
_LOG_INTERVAL_SECONDS = 10


class LoadShedder:
    """A context manager around each transaction. It assumes that transactions finish roughly in arrival order."""

    def __init__(self) -> None:
        self._arrival_times: deque[float] = deque()
        self._logged_at = -math.inf

    def __enter__(self) -> None:
        now = time.monotonic()
        if len(self._arrival_times) >= _MIN_OVERLOAD_QUEUE_LENGTH and now - self._arrival_times[0] > _MAX_WAIT_SECONDS:
            if now - self._logged_at > _LOG_INTERVAL_SECONDS:
                self._logged_at = now
                log.error("The database is overloaded. Rejecting new transactions.", waiting=len(self._arrival_times))
            raise UnavailableError("Sayso is overloaded. Retry after 2 seconds.", retry_after=2)
        self._arrival_times.append(now)

    def __exit__(self, *_: object) -> None:
        self._arrival_times.popleft()
