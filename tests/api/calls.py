"""Shared helpers of the API tests."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from harness.instance import assert_json_response

EDITABLE = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int", "min": 1, "max": 500}}}
UNKNOWN_ID_SUFFIX = "0" * 32


def assert_error_response(response, status):
    """Return the error as `code: message`."""
    error = assert_json_response(response, status)
    assert set(error) == {"error", "code"}
    return f"{error['code']}: {error['error']}"


def run_concurrently(count, call):
    """Run `call(0)` to `call(count - 1)` in threads that start together."""
    barrier = threading.Barrier(count)

    def call_after_barrier(index):
        barrier.wait()
        return call(index)

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(call_after_barrier, range(count)))


def format_time_from_now(**duration):
    return (datetime.now(UTC) + timedelta(**duration)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def create_short_lived_approval(project, key=None, **fields):
    """Expires after 120 ms. It uses `sla`, because on a slow machine an `expiresAt` could be past on arrival."""
    project.configure(sla=0.002)
    approval_id = project.create_approval(key, **fields)
    project.configure(sla=None)
    return approval_id


def create_expired_approval(project, key=None, **fields):
    approval_id = create_short_lived_approval(project, key, **fields)
    assert project.poll(approval_id, wait=20)["status"] == "expired"
    return approval_id


def consume_approval(project, approval_id, idempotency_key=None):
    headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
    return project.post(f"/approvals/{approval_id}/consume", headers=headers)


def report_result(project, approval_id, status="succeeded", **fields):
    return project.post(f"/approvals/{approval_id}/result", {"status": status} | fields)


def create_executed_approval(project, status, **fields):
    """Create an approval that the owner accepts and the agent consumes. For "unknown", report no result."""
    approval_id = project.create_approval()
    assert_json_response(project.instance.owner.decide(approval_id))
    assert_json_response(project.post(f"/approvals/{approval_id}/consume?report=true"))
    if status != "unknown":
        assert_json_response(report_result(project, approval_id, status, **fields))
    return approval_id


def cancel_approval(caller, approval_id):
    return caller.post(f"/approvals/{approval_id}/cancel")


def get_event_types(user, approval_id):
    return [receipt["event_type"] for receipt in user.get_approval(approval_id)["receipts"]]


def list_approval_ids(caller, **query):
    return [row["id"] for row in assert_json_response(caller.get("/inbox", **query))["items"]]
