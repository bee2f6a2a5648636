"""Logs failures of background work that recur on every retry, without repeating their tracebacks."""

import math
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import structlog

from sayso.protocol.errors import UnavailableError

log = structlog.get_logger()

REPEAT_INTERVAL_SECONDS = 600

_logged_at: dict[tuple[object, ...], float] = {}


def log_failure(message: str, error: Exception, project_id: str | None = None, **fields: str) -> None:
    """Log at most once in REPEAT_INTERVAL_SECONDS for each `message`, project, error type and raising line."""
    locations = [(frame.f_code, line_number) for frame, line_number in traceback.walk_tb(error.__traceback__)]
    key, now = (message, project_id, type(error), *locations[-1:]), time.monotonic()
    if now - _logged_at.get(key, -math.inf) >= REPEAT_INTERVAL_SECONDS:
        _logged_at[key] = now
        log.error(message, exc_info=error, project=project_id, **fields)


@contextmanager
def isolate_failure(message: str, project_id: str | None = None) -> Iterator[None]:
    """Log an exception of the block instead of raising it."""
    try:
        yield
    except UnavailableError:
        pass  # The store has already logged it, and the next sweep retries.
    except Exception as error:
        log_failure(message, error, project_id)
