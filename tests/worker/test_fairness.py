"""One project cannot use up the background capacity of another."""

import asyncio
import secrets
import socket
import threading
from contextlib import ExitStack, aclosing

import pytest

from harness.deliveries import BlockingResponder, wait_for_delivery
from harness.endpoint import Endpoint, StubResponse
from harness.instance import Instance, assert_json_response
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.outbound.client import OutboundHttpClient
from sayso.outbound.policy import AddressPolicy
from sayso.services.core.fair_share import FairShare
from sayso.services.core.outbox import MAX_CALLS_PER_DESTINATION
from tests.worker.helpers import count_leased_jobs, create_accepted_approval

LOW_LIMITS_PRELUDE = """
import sayso.services.core.outbox as outbox
outbox.MAX_CONCURRENT_CALLS, outbox.MAX_IN_FLIGHT_BYTES = 8, 1_000_000
"""


def test_fair_share_grants_half_of_free_capacity_and_at_least_one_slot():
    share, counts = FairShare(16), dict.fromkeys("abcdef", 0)
    for project_id in counts:
        while share.has_capacity(project_id):
            share.allocate(project_id)
            counts[project_id] += 1
    assert list(counts.values()) == [8, 4, 2, 1, 1, 1]

    for project_id, count in counts.items():
        share.release(project_id, count)
    assert share.total_used == 0


def test_hanging_calls_to_a_shared_destination_do_not_block_another_project(instance, project, owner, origin):
    gate = BlockingResponder()
    origin.response = lambda request: gate(request) if request.target == "/hang" else StubResponse()
    blocked_ids = [
        create_accepted_approval(project, f"{origin.url}/hang") for _ in range(MAX_CALLS_PER_DESTINATION + 2)
    ]

    wait_for_delivery(owner, create_accepted_approval(instance.create_project(), origin.url))

    assert count_leased_jobs(instance, project) == MAX_CALLS_PER_DESTINATION
    gate.open()
    for approval_id in blocked_ids:
        wait_for_delivery(owner, approval_id)


@pytest.mark.parametrize(("payload_length", "expected_call_count"), [(0, 4), (150_000, 2)], ids=["calls", "bytes"])
def test_one_project_cannot_exhaust_call_or_byte_limit(
    engine, new_database, tmp_path, origin, payload_length, expected_call_count
):
    gate, action = BlockingResponder(), {"name": "upload", "args": {"text": "x" * payload_length}}
    with Instance(tmp_path, prelude=LOW_LIMITS_PRELUDE, **new_database(engine)) as instance, ExitStack() as stack:
        project, endpoints = instance.create_project(), [stack.enter_context(Endpoint()) for _ in range(2)]
        for endpoint in endpoints:
            endpoint.response = gate
        blocked_ids = [create_accepted_approval(project, endpoint.url, action=action) for endpoint in endpoints * 5]

        wait_for_delivery(
            instance.owner, create_accepted_approval(instance.create_project(), origin.url, action=action)
        )

        assert count_leased_jobs(instance, project) == expected_call_count
        gate.open()
        for approval_id in blocked_ids:
            wait_for_delivery(instance.owner, approval_id)


def test_one_project_cannot_exhaust_notification_queue_slots(engine, new_database, tmp_path, origin):
    prelude = "import sayso.worker.runners as runners; runners.MAX_CONCURRENT_QUEUES = 4"
    webhook = {"webhookSecret": "whsec_" + secrets.token_hex(16)}
    origin.response = lambda request: origin.hang() if request.target == "/hang" else StubResponse()
    with Instance(tmp_path, prelude=prelude, **new_database(engine)) as instance:
        project = instance.create_project(webhookUrl=f"{origin.url}/hang", **webhook)
        approval_id = project.create_approval()
        for index in range(5):
            queue_values = f"'queue{index}', '{project.id}', 'webhook', 0, 0"
            execute_sql(
                instance, f"INSERT INTO lanes (id, project_id, channel, next_at, failures) VALUES ({queue_values})"
            )
            execute_sql(
                instance, f"INSERT INTO notices VALUES ('queue{index}', 'ntc', '{approval_id}', 'asked', {2**60})"
            )
        wait_until(lambda: len(origin.received) >= 2)

        origin.wait_for_successful_request(instance.create_project(webhookUrl=origin.url, **webhook).create_approval())

        assert len(origin.find_requests(approval_id)) == 2


# Each approval takes longer than a batch may, so a backlog of 40 takes as many transactions as one of 4,000.
SLOW_SWEEPS_PRELUDE = """
import time, sayso.store.queries.approvals as approvals
get_approval = approvals.get_approval
approvals.get_approval = lambda *args, lock=False: (lock and time.sleep(0.03), get_approval(*args, lock=lock))[1]
"""


@pytest.mark.parametrize(
    ("update_sql", "remaining_sql"),
    [
        ("UPDATE approvals SET expires_at = {due_at}", "SELECT id FROM approvals WHERE state = 'pending'"),
        ("UPDATE timers SET due_at = {due_at}", "SELECT approval_id FROM timers"),
    ],
    ids=["expiry", "timers"],
)
def test_sweep_backlog_does_not_delay_another_project(engine, new_database, tmp_path, update_sql, remaining_sql):
    with Instance(tmp_path, prelude=SLOW_SWEEPS_PRELUDE, **new_database(engine)) as instance:
        busy_project, other_project = instance.create_project(), instance.create_project()
        for project in (busy_project, other_project):
            project.set_rules(("true", {"escalateAfterMinutes": 60}))
        for _ in range(40):
            busy_project.create_approval()
        other_id = other_project.create_approval()
        id_column = remaining_sql.split()[1]

        execute_sql(instance, update_sql.format(due_at=f"CASE WHEN {id_column} = '{other_id}' THEN 2 ELSE 1 END"))

        [remaining_rows] = wait_until(
            lambda: [rows] if (other_id,) not in (rows := execute_sql(instance, remaining_sql)) else None
        )
        assert len(remaining_rows) > 10
        wait_until(lambda: not execute_sql(instance, remaining_sql))
        assert_json_response(other_project.get(f"/approvals/{other_id}"))


def test_slow_dns_lookups_do_not_block_other_names(monkeypatch):
    unblocked = threading.Event()

    def getaddrinfo(host, port, *_, **__):
        if host.startswith("slow"):
            unblocked.wait(20)
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", port))]

    async def resolve_during_slow_lookups():
        async with aclosing(OutboundHttpClient(AddressPolicy.from_settings("http://127.0.0.1", ""))) as outbound:
            slow_lookups = asyncio.gather(*(outbound.resolve_host(f"slow{index}.test") for index in range(100)))
            try:
                await asyncio.sleep(0)
                return await asyncio.wait_for(outbound.resolve_host("fast.test"), 5)
            finally:
                unblocked.set()
                await slow_lookups

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    assert asyncio.run(resolve_during_slow_lookups()) == ["127.0.0.1"]
