"""Notification queues and log publishing under leases, with two nodes on PostgreSQL."""

import secrets
import signal
from collections.abc import Callable
from typing import NamedTuple

import pytest

from harness.deliveries import BlockingResponder
from harness.endpoint import StubResponse
from harness.instance import Instance
from harness.rows import execute_sql
from harness.waiting import wait_until


class WorkType(NamedTuple):
    table: str
    due_column: str
    build_config: Callable
    marker: bytes  # Occurs only in the request bodies of this type of work.
    state_query: str


NOTIFICATIONS = WorkType(
    "lanes",
    "next_at",
    lambda url: {"webhookUrl": url, "webhookSecret": "whsec_" + secrets.token_hex(16)},
    b'"notices"',
    "SELECT lease, failures, (SELECT count(*) FROM notices) FROM lanes",
)
LOG_PUBLISHING = WorkType(
    "logs",
    "send_at",
    lambda url: {"evidenceSinkType": "http", "evidenceSinkUrl": url, "checkpointMinutes": 0.001},
    b'"entries"',
    "SELECT lease, sent_size FROM logs",
)

pytestmark = pytest.mark.parametrize("work", [NOTIFICATIONS, LOG_PUBLISHING], ids=lambda work: work.table)


@pytest.fixture
def nodes(new_database, tmp_path):
    """The second node is not started yet."""
    settings = new_database("postgres") | {"SAYSO_SECRET_KEY": secrets.token_hex(32)}
    first_node, second_node = Instance(tmp_path, **settings), Instance(tmp_path, **settings)
    with first_node:
        yield first_node, second_node
    assert "Traceback" not in first_node.log + second_node.log


def respond_to_work(endpoint, work, *responders):
    """Return the list that collects this work's requests. After `responders`, every request gets 200."""
    requests, remaining = [], list(responders)

    def respond(request):
        if work.marker not in request.content:
            return StubResponse()
        requests.append(request)
        return remaining.pop(0)(request) if remaining else StubResponse()

    endpoint.response = respond
    return requests


def get_due_at(instance, work):
    return execute_sql(instance, f"SELECT {work.due_column} FROM {work.table}")[0][0]


def test_saving_settings_does_not_release_held_lease(nodes, origin, work):
    first_node, second_node = nodes
    gate = BlockingResponder(StubResponse(500))
    requests = respond_to_work(origin, work, lambda _: StubResponse(500), gate)
    project = first_node.create_project(**work.build_config(f"{origin.url}/old"))
    project.create_approval()
    wait_until(lambda: len(requests) == 2)
    state, lease_expiry = execute_sql(first_node, work.state_query), get_due_at(first_node, work)

    with second_node:
        project.configure(**work.build_config(f"{origin.url}/new"))
        due_at = get_due_at(first_node, work)
        assert due_at >= lease_expiry
        wait_until(
            lambda: get_due_at(first_node, work) > due_at
        )  # A renewal, which takes several sweeps of both nodes.

        assert len(requests) == 2
        assert execute_sql(first_node, work.state_query) == state
        gate.open()
        wait_until(lambda: len(requests) > 2)
        assert requests[2].target == "/new"


def test_previous_lease_holder_cannot_overwrite_new_holder(nodes, origin, work):
    first_node, second_node = nodes
    first_gate, second_gate = BlockingResponder(), BlockingResponder()
    requests = respond_to_work(origin, work, first_gate, second_gate)
    first_node.create_project(**work.build_config(origin.url)).create_approval()
    wait_until(lambda: requests)

    with second_node:
        lease_token = execute_sql(first_node, work.state_query)[0][0]
        expire_lease_sql = f"UPDATE {work.table} SET {work.due_column} = 0 WHERE lease = {lease_token}"
        # Repeat the update, because the first node renews its lease.
        wait_until(lambda: execute_sql(first_node, expire_lease_sql) or len(requests) == 2)
        state = execute_sql(first_node, work.state_query)

        first_gate.open()
        first_node.kill(signal.SIGTERM)  # It finishes its work before it exits.

        assert requests[0].response_status == 200
        assert execute_sql(second_node, work.state_query) == state
        second_gate.open()
        wait_until(lambda: execute_sql(second_node, work.state_query)[0][0] is None)
        assert execute_sql(second_node, work.state_query)[0][1:] != state[0][1:]
        assert len(requests) == 2
