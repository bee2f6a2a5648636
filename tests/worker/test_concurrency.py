from contextlib import ExitStack

from harness.deliveries import BlockingResponder, build_http_sink_config, wait_for_delivery
from harness.endpoint import Endpoint, StubResponse
from harness.instance import assert_json_response
from harness.rows import execute_sql, list_jobs
from harness.waiting import wait_until
from sayso.services.core.outbox import MAX_CALLS_PER_DESTINATION
from tests.worker.helpers import count_leased_jobs, create_accepted_approval


def test_unresponsive_origins_do_not_block_other_projects(instance, project, owner, origin, sink):
    gate = BlockingResponder()
    with ExitStack() as stack:
        hanging_endpoints = [stack.enter_context(Endpoint()) for _ in range(35)]
        for endpoint in hanging_endpoints:
            endpoint.response = gate
        blocked_ids = [create_accepted_approval(project, endpoint.url) for endpoint in hanging_endpoints]
        wait_until(lambda: all(endpoint.received for endpoint in hanging_endpoints))

        other_project = instance.create_project(**build_http_sink_config(sink))
        callback_id, polled_id = other_project.create_approval(resumeUrl=origin.url), other_project.create_approval()
        assert assert_json_response(owner.decide(callback_id))["resumeResponse"]["status"] == 200
        assert_json_response(owner.decide(polled_id, "reject"))
        assert other_project.poll(polled_id, wait=20)["decision"] == "reject"
        assert len(assert_json_response(owner.get("/inbox", projectId=other_project.id))["items"]) == 2

        assert count_leased_jobs(instance, project) == len(blocked_ids)
        gate.open()
        for approval_id in blocked_ids:
            assert len(wait_for_delivery(owner, approval_id)["attempts"]) == 1


def test_calls_per_destination_are_limited_and_backlog_drains(instance, project, owner, origin):
    for _ in range(2):  # The second round would get fewer calls if the first had leaked a slot.
        origin.response, origin.received = (gate := BlockingResponder()), []
        approval_ids = [
            create_accepted_approval(project, f"{origin.url}/{index}") for index in range(MAX_CALLS_PER_DESTINATION + 6)
        ]
        wait_until(lambda: len(origin.received) >= MAX_CALLS_PER_DESTINATION)
        assert (count_leased_jobs(instance, project), len(origin.received)) == (
            MAX_CALLS_PER_DESTINATION,
            MAX_CALLS_PER_DESTINATION,
        )

        gate.open()

        for approval_id in approval_ids:
            wait_for_delivery(owner, approval_id)
        assert sorted(request.json["id"] for request in origin.received) == sorted(approval_ids)


def test_resumes_of_one_run_are_serialized_without_blocking_other_runs(instance, project, owner, origin):
    gates = {}
    origin.response = lambda request: gates[request.target](request) if request.target in gates else StubResponse()
    approval_ids = {}
    for target in ("/third", "/first", "/second"):
        gates[target] = BlockingResponder()
        approval_ids[target] = create_accepted_approval(project, origin.url + target, runId="shared")

    received_targets = []
    for _ in approval_ids:
        request = wait_until(
            lambda: [request for request in origin.received if request.target in gates.keys() - set(received_targets)]
        )[0]
        received_targets.append(request.target)
        wait_for_delivery(owner, create_accepted_approval(project, origin.url, runId="another"))
        assert [request.target for request in origin.received if request.target in gates] == received_targets
        assert (request.json["id"], count_leased_jobs(instance, project)) == (approval_ids[request.target], 1)
        gates[request.target].open()
    wait_for_delivery(owner, approval_ids[received_targets[-1]])


def test_lease_is_renewed_during_slow_call(instance, project, owner, origin):
    origin.response = gate = BlockingResponder()
    approval_id = create_accepted_approval(project, origin.url)
    [(_, lease_expiry, lease)] = list_jobs(instance, approval_id)

    wait_until(lambda: list_jobs(instance, approval_id)[0][1] > lease_expiry)

    assert list_jobs(instance, approval_id)[0][2] == lease
    gate.open()
    wait_for_delivery(owner, approval_id)


def test_server_does_not_repeat_own_in_flight_call_after_lease_expiry(instance, project, owner, origin):
    origin.response = gate = BlockingResponder()
    approval_id = create_accepted_approval(project, f"{origin.url}/webhook-waiting/7")

    execute_sql(instance, f"UPDATE jobs SET due_at = 0 WHERE approval_id = '{approval_id}'")
    wait_until(lambda: all(due_at for _, due_at, _ in list_jobs(instance, approval_id)))
    gate.open()

    assert [attempt["outcome"] for attempt in wait_for_delivery(owner, approval_id)["attempts"]] == ["done"]
    assert len(origin.find_requests(approval_id)) == 1
