import subprocess

import pytest

from harness.certificates import create_self_signed_certificate
from harness.deliveries import wait_for_delivery
from harness.instance import assert_json_response
from harness.nginx import create_nginx
from harness.programs import get_tool_directory
from harness.rows import execute_sql
from harness.waiting import find_free_port, wait_until
from tests.origins import real
from tests.origins.scenarios import (
    DecisionScenarios,
    PauseScenarios,
    backdate_request,
    decide_approval,
    wait_for_finish,
    wait_for_permanent_failure,
)


@pytest.fixture(scope="module")
def origin_server(tmp_path_factory):
    with real.start_origin_server(real.Temporal, tmp_path_factory) as server:
        yield server


@pytest.fixture
def start_run(origin_server):
    return origin_server.start_example


class TestRealServer(DecisionScenarios, PauseScenarios):
    pass


def test_kill_after_signal_does_not_signal_twice(origin_server):
    origin_server.start_plan(order := origin_server.generate_order_id(), [5, 5])
    [first] = origin_server.list_approval_ids(order, 1)
    # The signal takes milliseconds, so a trigger prevents the job's deletion until the kill.
    trigger_body = f"WHEN old.approval_id = '{first}' BEGIN SELECT RAISE(ABORT, 'held'); END"
    execute_sql(origin_server.instance, f"CREATE TRIGGER held BEFORE DELETE ON jobs {trigger_body}")
    origin_server.owner.decide(first, wait=False)
    second = origin_server.list_approval_ids(order, 2)[1]
    origin_server.instance.kill()
    execute_sql(origin_server.instance, "DROP TRIGGER held")
    origin_server.instance.clear_log()
    origin_server.instance.start()
    wait_for_delivery(origin_server.owner, first)
    assert (
        origin_server.list_paid_amounts(order),
        len(origin_server.list_signals(order)),
        origin_server.owner.get_approval(second)["status"],
    ) == (
        [5],
        1,
        "pending",
    )
    decide_approval(origin_server, second, "reject")
    assert wait_for_finish(origin_server, order) == [5]


def test_signal_without_run_id_does_not_reach_newer_run(origin_server):
    origin_server.start_run("Idle", order := origin_server.generate_order_id(), {}, queue="nobody")
    current, old = (
        origin_server.project.create_approval(workflowId=order),
        origin_server.project.create_approval(workflowId=order),
    )
    decide_approval(origin_server, current, reason="Fine")
    [signal] = origin_server.list_signals(order)
    assert (signal["signalName"], signal["input"]) == (
        "hitly.decision",
        [{"decision": "accept", "id": current, "reason": "Fine"}],
    )
    backdate_request(origin_server, old)
    origin_server.terminate_run(order)
    origin_server.start_run("Idle", order, {}, queue="nobody")
    assert "has started since" in wait_for_permanent_failure(origin_server, old)
    assert origin_server.list_signals(order) == []


def test_api_key_and_mutual_tls_pass_proxy(origin_server, tmp_path):
    (server, server_key), (client, client_key) = (
        create_self_signed_certificate(tmp_path, "temporal.test"),
        create_self_signed_certificate(tmp_path, "sayso"),
    )
    port = find_free_port()
    proxy_config = f"""server {{
        listen 127.0.0.1:{port} ssl; http2 on; ssl_certificate {server}; ssl_certificate_key {server_key};
        ssl_client_certificate {client}; ssl_verify_client on;
        if ($http_authorization != "Bearer the-api-key") {{ return 401; }}
        location / {{ grpc_set_header Authorization ""; grpc_pass 127.0.0.1:{origin_server.port}; }}
    }}"""
    tls = {"tlsCa": server.read_text(), "tlsCertificate": client.read_text(), "tlsKey": client_key.read_text()}
    project = origin_server.instance.create_project(
        "temporal", address=f"127.0.0.1:{port}", tlsServerName="temporal.test", **tls
    )
    with create_nginx(tmp_path, port, proxy_config):
        assert not assert_json_response(origin_server.owner.post(f"/projects/{project.id}/test-origin"))["ok"]
        project.configure(token="the-api-key")
        assert assert_json_response(origin_server.owner.post(f"/projects/{project.id}/test-origin")) == {"ok": True}
        origin_server.start_run("Idle", order := origin_server.generate_order_id(), {}, queue="nobody")
        decide_approval(origin_server, project.create_approval(workflowId=order))
    # The plain address would fail a TLS handshake, so success shows that the credentials were not used.
    decide_approval(origin_server, project.create_approval(workflowId=order, address=f"127.0.0.1:{origin_server.port}"))
    wait_until(lambda: len(origin_server.list_signals(order)) == 2)


def test_signal_follows_workflow_reset(origin_server):
    origin_server.start_example(order := origin_server.generate_order_id(), 5)
    [approval] = origin_server.list_approval_ids(order, 1)
    wait_until(
        lambda: (
            origin_server.http.get(f"/workflows/{order}/history").text.count("EVENT_TYPE_WORKFLOW_TASK_COMPLETED") == 2
        )
    )
    reset = ["workflow", "reset", "-w", order, "--type", "LastWorkflowTask", "--reason", "test"]
    command = [get_tool_directory("servers") / "bin/temporal", *reset, "--address", f"127.0.0.1:{origin_server.port}"]
    subprocess.run(command, check=True, capture_output=True, env={"HOME": origin_server.directory})
    decide_approval(origin_server, approval)
    assert wait_for_finish(origin_server, order) == [5]


def test_signal_has_outcome_and_targets_named_namespace_and_run(origin_server):
    run = origin_server.start_run("Idle", order := origin_server.generate_order_id(), {}, queue="nobody")["runId"]
    decide_approval(
        origin_server,
        origin_server.project.create_approval(workflowId=order, allowedActions={"ignore": True}),
        "ignore",
        response="No",
    )
    expected = {"decision": "reject", "outcome": "ignored", "response": "No"}
    assert origin_server.list_signals(order)[0]["input"][0].items() >= expected.items()
    assert (
        origin_server.owner.decide(origin_server.project.create_approval(workflowId=order, namespace="absent")).json()[
            "status"
        ]
        != "decided"
    )
    origin_server.terminate_run(order), origin_server.start_run("Idle", order, {}, queue="nobody")
    assert "gone" in wait_for_permanent_failure(
        origin_server, origin_server.project.create_approval(workflowId=order, temporalRunId=run)
    )
    assert origin_server.list_signals(order) == []
