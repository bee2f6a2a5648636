"""Polling and port helpers. Tests wait for conditions, never for fixed durations."""

import itertools
import os
import secrets
import socket
import time
from contextlib import suppress

_MIN_POLL_INTERVAL_SECONDS, _MAX_POLL_INTERVAL_SECONDS = 0.02, 0.2
# Below the ephemeral range, so that no outgoing connection takes a port before its server binds it.
_PORTS = range(12_000, 32_000)


def wait_until(condition, timeout_seconds=15):
    """Poll `condition` and return its first truthy result. Raise AssertionError on timeout."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        started_at = time.monotonic()
        if value := condition():
            return value
        # The last poll starts after the deadline, so that a stall of this process cannot cause a timeout.
        if started_at >= deadline:
            raise AssertionError(f"Timed out after {timeout_seconds} s: {getattr(condition, '__code__', condition)}")
        # Poll an expensive condition less often, because it competes for the CPU with the work that it waits for.
        interval_seconds = 10 * (time.monotonic() - started_at)
        time.sleep(min(max(interval_seconds, _MIN_POLL_INTERVAL_SECONDS), _MAX_POLL_INTERVAL_SECONDS))


def _cycle_worker_ports():
    """Cycle through this pytest-xdist worker's share of `_PORTS`, from a random offset."""
    worker_index = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    ports = _PORTS[worker_index :: int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))]
    return itertools.islice(itertools.cycle(ports), secrets.randbelow(len(ports)), None)


_worker_ports = _cycle_worker_ports()


def find_free_port():
    """Return a port that no other worker gets, and that no earlier test's retries are still sent to."""
    while True:
        with suppress(OSError), socket.create_server(("127.0.0.1", next(_worker_ports))) as listener:
            return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
