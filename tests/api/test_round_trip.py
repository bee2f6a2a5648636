"""A create request that also waits for the outcome and consumes the approval."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from harness.deliveries import build_http_sink_config
from harness.instance import REFUND, assert_json_response
from harness.rows import list_jobs
from harness.waiting import wait_until
from tests.api.calls import (
    EDITABLE,
    assert_error_response,
    consume_approval,
    get_event_types,
    list_approval_ids,
    run_concurrently,
)

LARGE_CONTEXT = {"contextMarkdown": "x" * 300_000}


def post_create(project, consume_key="attempt", *, key="call", match=None, fields=None, timeout=30, **query):
    headers = {"Idempotency-Key": key, "Consume-Key": consume_key, "Idempotency-Match": match}
    return project.post(
        "/approvals",
        {"action": REFUND, "runId": "run-1"} | (fields or {}),
        headers={name: value for name, value in headers.items() if value},
        params={"consume": True, "args": True, "report": True} | query,
        timeout=timeout,
    )


def create_and_consume(*arguments, **options):
    return assert_json_response(post_create(*arguments, **options))


def wait_for_approval_ids(project, count=1):
    wait_until(lambda: len(list_approval_ids(project)) == count)
    return list_approval_ids(project)


@pytest.fixture
def accepting_project(project):
    project.set_rules(("true", {"decide": "accept"}))
    return project


def test_rule_accepts_and_consumes_in_one_transaction(owner, accepting_project):
    response = create_and_consume(accepting_project, wait=30)
    assert (response["mayExecute"], response["consumed"], response["replayed"]) == (True, True, False)
    assert (response["args"], response["execution"]) == (REFUND["args"], {"status": "unknown"})
    assert get_event_types(owner, response["id"]) == ["requested", "decided", "resumed"]


@pytest.mark.parametrize("key", ["call", None])
def test_retry_after_lost_response_may_execute_until_a_result_is_reported(accepting_project, key):
    approval_id = create_and_consume(accepting_project, key=key)["id"]
    retry = create_and_consume(accepting_project, key=key)
    assert (retry["id"], retry["replayed"], retry["mayExecute"]) == (approval_id, True, True)
    assert_json_response(accepting_project.post(f"/approvals/{approval_id}/result", {"status": "succeeded"}))
    assert create_and_consume(accepting_project, key=key)["mayExecute"] is False


@pytest.mark.parametrize(("first_key", "second_key"), [("first", "second"), ("first", None), (None, None)])
def test_restarted_agent_may_not_execute_again(accepting_project, first_key, second_key):
    assert create_and_consume(accepting_project, first_key)["mayExecute"] is True
    second = create_and_consume(accepting_project, second_key)
    assert (second["mayExecute"], second["consumed"], second["execution"]) == (False, True, {"status": "unknown"})


def test_one_of_concurrent_creates_may_execute(accepting_project):
    responses = run_concurrently(8, lambda index: create_and_consume(accepting_project, f"attempt-{index}"))
    assert len({response["id"] for response in responses}) == 1
    assert sorted(response["mayExecute"] for response in responses) == [False] * 7 + [True]


def test_one_of_concurrent_waiters_may_execute_the_edited_args(owner, project):
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(create_and_consume, project, key, fields=EDITABLE, wait=30) for key in "abcd"]
        [approval_id] = wait_for_approval_ids(project)
        assert_json_response(owner.decide(approval_id, "edit", editedArgs={"amount": 5}))
        responses = [future.result() for future in futures]
    assert sorted(response["mayExecute"] for response in responses) == [False, False, False, True]
    assert all(response["args"]["amount"] == 5 for response in responses)
    assert all(response["envelope"]["action"] == REFUND for response in responses)


def test_pending_and_rejected_approvals_return_200_without_permission(owner, project):
    pending = create_and_consume(project, wait=0.05)
    assert (pending["status"], pending["mayExecute"], "execution" in pending) == ("pending", False, False)
    assert_json_response(owner.decide(pending["id"], "reject"))
    rejected = create_and_consume(project, wait=30)
    assert (rejected["decision"], rejected["mayExecute"], "execution" in rejected) == ("reject", False, False)


def test_wait_without_consume_leaves_the_approval_usable(accepting_project):
    response = create_and_consume(accepting_project, consume=False, wait=0)
    assert (response["consumed"], "mayExecute" in response, "execution" in response) == (False, False, False)
    assert assert_json_response(consume_approval(accepting_project, response["id"]))["consumed"]


@pytest.mark.parametrize("fields", [{}, LARGE_CONTEXT], ids=["small", "large"])
def test_disconnected_waiter_does_not_consume(instance, owner, project, fields):
    approval_id = create_and_consume(project, fields=fields)["id"]
    with pytest.raises(httpx.ReadTimeout):
        post_create(project, "abandoned", fields=fields, wait=30, timeout=0.5)
    log_offset = len(instance.log)
    assert_json_response(owner.decide(approval_id))
    wait_until(lambda: '"POST /api/v1/approvals"' in instance.log[log_offset:].replace("'", '"'))
    assert create_and_consume(project, "restarted", fields=fields)["mayExecute"] is True


def test_waiters_with_large_bodies_do_not_block_the_projects_next_body(owner, project):
    with ThreadPoolExecutor() as pool:
        futures = [
            pool.submit(create_and_consume, project, key=secrets.token_hex(), fields=LARGE_CONTEXT, wait=60)
            for _ in range(4)
        ]
        for approval_id in wait_for_approval_ids(project, 4):
            assert_json_response(owner.decide(approval_id))
        assert [future.result()["mayExecute"] for future in futures] == [True] * 4


def test_paused_project_holds_the_approval_until_it_is_unpaused(owner, project):
    approval_id = create_and_consume(project)["id"]
    assert_json_response(owner.decide(approval_id))
    project.configure(paused=True)
    held = create_and_consume(project)
    assert (held["status"], held["mayExecute"], "args" in held) == ("pending", False, False)
    with ThreadPoolExecutor() as pool:
        future = pool.submit(create_and_consume, project, wait=30)
        project.configure(paused=False)
        assert future.result()["mayExecute"] is True


def test_waiter_consumes_after_a_remote_sink_has_stored_the_decision(accepting_project, sink):
    accepting_project.configure(**build_http_sink_config(sink))
    assert create_and_consume(accepting_project, wait=30)["mayExecute"] is True


def test_consume_in_create_skips_the_callback(instance, owner, accepting_project, origin):
    response = create_and_consume(accepting_project, fields={"resumeUrl": origin.url})
    assert response["mayExecute"] is True
    assert (list_jobs(instance, response["id"]), owner.get_approval(response["id"])["attempts"]) == ([], [])


def test_match_by_key_ignores_args_and_compares_the_action_name(project):
    def post_action(name, request_id):
        return post_create(project, match="key", fields={"action": {"name": name, "args": {"id": request_id}}})

    first, second = (assert_json_response(post_action("deploy", request_id)) for request_id in (1, 2))
    assert (second["id"], second["envelope"]["action"]["args"]) == (first["id"], {"id": 1})
    assert assert_error_response(post_action("delete", 1), 409).startswith("idempotency_conflict")


@pytest.mark.parametrize("query", [{"wait": -1}, {"wait": "nan"}, {"consume": "maybe"}, {"report": "2"}])
def test_invalid_query_creates_nothing(project, query):
    assert next(iter(query)) in assert_error_response(post_create(project, **query), 400)
    assert list_approval_ids(project) == []
