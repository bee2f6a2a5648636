"""Identifiers: a prefix and 32 hex digits."""

import os
import re
import time

_ID_PATTERN = re.compile("[a-z]{3}_[0-9a-f]{32}")


def generate_id(prefix: str) -> str:
    """Return `prefix`, the time in microseconds and 72 random bits. Ids sort by age, so inserts append to an index."""
    return f"{prefix}_{time.time_ns() // 1000:014x}{os.urandom(9).hex()}"


def get_first_id_at(prefix: str, timestamp_ms: int) -> str:
    """Return a lower bound of the ids that are generated from `timestamp_ms` on."""
    return f"{prefix}_{min(max(timestamp_ms * 1000, 0), 16**14 - 1):014x}{'0' * 18}"


def build_id_pattern(prefix: str) -> str:
    return f"^{prefix}_[0-9a-f]{{32}}$"


def is_id(text: str) -> bool:
    return _ID_PATTERN.fullmatch(text) is not None
