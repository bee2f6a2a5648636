"""`Idempotency-Match: unused`, and the acknowledgement of a refusal."""

from harness.instance import REFUND, assert_json_response
from harness.rows import execute_sql
from tests.api.calls import run_concurrently


def submit(project, consume_key, **fields):
    headers = {"Idempotency-Key": "key", "Idempotency-Match": "unused", "Consume-Key": consume_key}
    body = {"action": REFUND, "runId": consume_key} | fields
    return assert_json_response(project.post("/approvals?consume=true&report=true", body, headers=headers))


def acknowledge(project, approval_id):
    assert_json_response(project.post(f"/approvals/{approval_id}/acknowledge"))


def test_approval_is_replayed_until_it_is_consumed_or_expires(instance, owner, project):
    approval_id = submit(project, "a")["id"]
    acknowledge(project, approval_id)
    assert submit(project, "b")["id"] == approval_id
    assert_json_response(owner.decide(approval_id))
    acknowledge(project, approval_id)
    response = submit(project, "c")
    assert (response["id"], response["mayExecute"]) == (approval_id, True)
    next_id = submit(project, "d")["id"]
    execute_sql(instance, f"UPDATE approvals SET expires_at = 1 WHERE id = '{next_id}'")
    assert len({approval_id, next_id, submit(project, "e")["id"]}) == 3


def test_lost_response_is_retryable_after_other_attempts(project):
    project.set_rules(("true", {"decide": "accept"}))
    first_ids = [submit(project, consume_key)["id"] for consume_key in "abc"]
    retries = [submit(project, consume_key) for consume_key in "abc"]
    assert len(set(first_ids)) == 3
    assert [(retry["id"], retry["mayExecute"]) for retry in retries] == [(first_id, True) for first_id in first_ids]


def test_concurrent_attempts_that_a_rule_accepts_each_get_an_approval(project):
    project.set_rules(("true", {"decide": "accept"}))
    responses = run_concurrently(8, lambda index: submit(project, f"key-{index}"))
    assert len({response["id"] for response in responses if response["mayExecute"]}) == 8


def test_refusal_is_replayed_until_it_is_acknowledged(instance, owner, project):
    approval_id = submit(project, "a")["id"]
    assert_json_response(owner.decide(approval_id, "reject"))
    assert instance.create_project().post(f"/approvals/{approval_id}/acknowledge").status_code == 404
    assert [submit(project, consume_key)["decision"] for consume_key in "bc"] == ["reject", "reject"]
    acknowledge(project, approval_id)
    assert submit(project, "d")["status"] == "pending"


def test_new_request_does_not_undo_revocation_of_a_rule_decision(owner, project):
    project.set_rules(("true", {"decide": "accept"}))
    headers = {"Idempotency-Key": "key", "Idempotency-Match": "unused"}
    approval_id = assert_json_response(project.post("/approvals", {"action": REFUND}, headers=headers))["id"]
    assert_json_response(owner.post(f"/approvals/{approval_id}/cancel"))
    response = submit(project, "a")
    assert (response["id"], response["mayExecute"]) == (approval_id, False)
