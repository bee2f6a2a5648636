import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psycopg
import pytest

from harness.deliveries import BlockingResponder, build_http_sink_config, get_receipt_event_types, wait_for_delivery
from harness.endpoint import StubResponse
from harness.instance import Instance, User, assert_json_response
from harness.rows import count_lock_waits, execute_sql
from harness.waiting import is_listening, wait_until
from sayso.store.engine.postgres import _SERVING_LOCK

# Each server process holds the serving lock on its listener's connection.
LISTENERS_QUERY = f"""
    SELECT pid FROM pg_locks JOIN pg_database ON pg_database.oid = database
    WHERE datname = current_database() AND locktype = 'advisory'
        AND (classid::bigint << 32) + objid::bigint = {_SERVING_LOCK}
"""


@pytest.fixture(scope="module")
def nodes(new_database, tmp_path_factory):
    """Two nodes that start concurrently, so that both try to migrate the empty database."""
    settings = new_database("postgres") | {"SAYSO_SECRET_KEY": "k" * 32}
    instances = [Instance(tmp_path_factory.mktemp("node"), **settings) for _ in range(2)]
    try:
        with ThreadPoolExecutor() as executor:
            list(executor.map(Instance.start, instances))
        yield instances
    finally:
        for node in instances:
            node.kill()
    assert [node.log for node in instances if "Traceback" in node.log] == []


def bind_user_to_node(node, user):
    return User(node, user.secret, user.id, user.email)


def is_long_poll_woken(polling_node, deciding_node):
    project = polling_node.create_project()
    approval_id = project.create_approval()
    with ThreadPoolExecutor() as executor:
        # The HTTP client times out after 30 s, so a poll that is not woken fails the test.
        poll = executor.submit(project.poll, approval_id, wait=60)
        assert project.poll(approval_id, wait=0.3)["status"] == "pending"
        assert not poll.done()
        assert_json_response(bind_user_to_node(deciding_node, polling_node.owner).decide(approval_id))
        return poll.result()["decision"] == "accept"


def test_decision_on_one_node_wakes_poll_on_another(nodes):
    assert is_long_poll_woken(*nodes)


def test_concurrent_decisions_on_two_nodes_have_one_winner_delivered_once(nodes, origin):
    owner, project = nodes[0].owner, nodes[0].create_project()
    with ThreadPoolExecutor() as executor:
        for _ in range(8):
            approval_id = project.create_approval(resumeUrl=origin.url, runId="run")
            node_verdicts = zip(nodes, ("accept", "reject"), strict=True)
            futures = [
                executor.submit(bind_user_to_node(node, owner).decide, approval_id, verdict)
                for node, verdict in node_verdicts
            ]
            winning_response, losing_response = sorted(
                (future.result() for future in futures), key=lambda response: response.status_code
            )

            assert losing_response.status_code == 409
            assert get_receipt_event_types(wait_for_delivery(owner, approval_id)) == ["requested", "decided", "resumed"]
            assert [request.json["decision"] for request in origin.find_requests(approval_id)] == [
                winning_response.json()["decision"]
            ]


def test_nodes_recover_when_the_database_drops_their_connections(nodes):
    wait_until(lambda: len(execute_sql(nodes[0], LISTENERS_QUERY)) == 2)
    previous_listeners = set(execute_sql(nodes[0], LISTENERS_QUERY))
    is_sayso_connection = "datname = current_database() AND application_name = 'sayso'"

    execute_sql(nodes[0], f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {is_sayso_connection}")

    wait_until(lambda: len(set(execute_sql(nodes[0], LISTENERS_QUERY)) - previous_listeners) == 2)
    wait_until(lambda: all(node.http.get(f"{node.url}/api/v1/health").is_success for node in nodes))
    assert is_long_poll_woken(*nodes)


def test_two_workers_share_port_and_exit_with_first_process(new_database, tmp_path, origin):
    with Instance(tmp_path, "--workers=2", **new_database("postgres")) as server:
        owner, project = server.owner, server.create_project()
        wait_until(lambda: len(execute_sql(server, LISTENERS_QUERY)) == 2, 60)
        approval_id = project.create_approval(resumeUrl=origin.url)

        # With the first process stopped, only the second can accept a new connection.
        server.process.send_signal(signal.SIGSTOP)
        server.http.close()
        server.http = httpx.Client(trust_env=False, timeout=30)
        assert assert_json_response(owner.decide(approval_id))["status"] == "decided"
        assert len(origin.find_requests(approval_id)) == 1

        server.kill()
        wait_until(lambda: not is_listening(server.port) and not execute_sql(server, LISTENERS_QUERY))
    assert "Traceback" not in server.log


def test_workers_that_are_still_starting_stop_cleanly(new_database, tmp_path):
    with Instance(tmp_path, "--workers=2", **new_database("postgres")) as server:
        assert server.kill(signal.SIGTERM) == 0, server.log


def test_sink_corrected_while_failure_is_being_saved_is_retried_immediately(nodes, origin, sink):
    node = nodes[0]
    project = node.create_project(**build_http_sink_config(sink))
    sink.response = gate = BlockingResponder(StubResponse(503, headers={"Retry-After": 3600}))
    approval_id = project.create_approval()
    with ThreadPoolExecutor() as executor, psycopg.connect(node.settings["SAYSO_DATABASE_URL"]) as lock_holder:
        lock_holder.execute("SELECT 1 FROM jobs WHERE approval_id = %s FOR UPDATE", [approval_id])
        gate.open()
        wait_until(lambda: count_lock_waits(node))
        settings_update = executor.submit(project.configure, **build_http_sink_config(origin))
        wait_until(lambda: settings_update.done() or count_lock_waits(node) > 1)
    assert origin.wait_for_events(approval_id, "requested")


def test_sink_failures_do_not_exhaust_pool_while_project_is_locked(nodes, sink):
    node = nodes[0]
    project, other_project = node.create_project(**build_http_sink_config(sink)), node.create_project()
    sink.response = gate = BlockingResponder(StubResponse(503))
    approval_ids = [project.create_approval() for _ in range(20)]
    with psycopg.connect(node.settings["SAYSO_DATABASE_URL"]) as lock_holder:
        lock_holder.execute("SELECT 1 FROM projects WHERE id = %s FOR NO KEY UPDATE", [project.id])
        gate.open()
        wait_until(lambda: sum(bool(request.response_status) for request in sink.received) >= len(approval_ids))
        for _ in range(5):
            assert_json_response(other_project.submit())
    sink.response = StubResponse()
    assert all(sink.wait_for_successful_request(approval_id) for approval_id in approval_ids)
