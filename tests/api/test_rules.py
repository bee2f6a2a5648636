import json

import pytest

from harness.deliveries import wait_for_approval
from harness.evidence import run_verify
from harness.instance import assert_json_response, run_sayso
from sayso.protocol.canonical import hash_json
from tests.api.calls import assert_error_response, get_event_types, list_approval_ids, run_concurrently

EDITABLE = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int"}}}


def build_refund(amount):
    return {"action": {"name": "send_refund", "args": {"amount": amount}}}


def test_accept_rule_decides_as_service_and_requires_numeric_arg(owner, project, origin):
    project.configure(evidenceSinkType="database")
    project.set_rules(("args.amount < 50", {"decide": "accept"}))
    approval_id = project.create_approval(**build_refund(10), resumeUrl=origin.url)
    assert origin.wait_for_successful_request(approval_id).json["decision"] == "accept"
    decided_by = assert_json_response(owner.get(f"/approvals/{approval_id}/bundle"))["events"][1]["oversight"][
        "decidedBy"
    ]
    assert (decided_by["kind"], decided_by["id"]) == ("service", "rule:Rule 1@1")
    for amount in (None, "10", True):
        approval = owner.get_approval(project.create_approval(**build_refund(amount)))
        assert (approval["status"], "could not be applied" in approval["ruleRemark"]) == ("pending", True)


def test_remark_for_decimal_suggests_conversion_that_can_be_saved(owner, project):
    project.set_rules(("args.amount < 50", {"decide": "accept"}))
    remark = owner.get_approval(project.create_approval(**build_refund("5.00")))["ruleRemark"]
    assert ("args.amount is a string" in remark, "double(args.amount)" in remark, "5.00" in remark) == (
        True,
        True,
        False,
    )
    project.set_rules(("double(args.amount) < 50", {"decide": "accept"}))
    assert project.poll(project.create_approval(**build_refund("5.00")))["decision"] == "accept"


def test_edit_over_threshold_requires_quorum_of_rules_at_creation(owner, project, origin):
    project.configure(evidenceSinkType="database")
    project.set_rules(("args.amount > 9000", {"decide": "reject"}), ("args.amount > 1000", {"quorum": 2}))
    approval_id, second = (
        project.create_approval(**build_refund(900), **EDITABLE, resumeUrl=origin.url),
        project.add_member("user"),
    )
    project.set_rules()
    assert "rejected_by_rule" in assert_error_response(
        owner.decide(approval_id, "edit", editedArgs={"amount": 9001}), 400
    )
    assert (
        assert_json_response(owner.decide(approval_id, "edit", editedArgs={"amount": 5000}), 202)["status"] == "pending"
    )
    proposal_hash = hash_json({"amount": 5000})
    assert "already_voted" in assert_error_response(owner.decide(approval_id, final_sha256=proposal_hash), 409)
    for wrong_hash in (None, hash_json({"amount": 900})):
        assert "proposal_changed" in assert_error_response(second.decide(approval_id, final_sha256=wrong_hash), 409)
    assert origin.received == []
    assert_json_response(second.decide(approval_id, final_sha256=proposal_hash))
    assert (
        origin.wait_for_successful_request(approval_id).json.items()
        >= {"decision": "edit", "editedArgs": {"amount": 5000}}.items()
    )
    bundle = owner.get(f"/approvals/{approval_id}/bundle").content
    votes = [
        event["action"]["final_sha256"] for event in json.loads(bundle)["events"] if event["event_type"] == "voted"
    ]
    assert (votes, run_verify("-", stdin=bundle)[0]) == ([proposal_hash, proposal_hash], 0)


def test_quorum_counts_only_named_reviewers_excluding_requester_and_removed_members(owner, project):
    first, second, third, requester = reviewers = [project.add_member("user") for _ in range(4)]
    project.set_rules(("true", {"quorum": 2, "reviewers": [user.id for user in reviewers]}))
    approval_id = project.create_approval(requestedBy=requester.email)
    assert [user.decide(approval_id).status_code for user in (owner, requester, first)] == [403, 403, 202]
    assert [row["id"] for row in assert_json_response(third.get("/inbox", mine="true"))["items"]] == [approval_id]
    assert_json_response(owner.call("DELETE", f"/projects/{project.id}/members/{first.id}"))
    assert [user.decide(approval_id).status_code for user in (second, third)] == [202, 200]


def test_concurrent_votes_of_one_user_count_once_and_reject_is_final(owner, project):
    project.set_rules(("true", {"quorum": 2}))
    approval_id = project.create_approval()
    assert sorted(run_concurrently(6, lambda _: owner.decide(approval_id).status_code)) == [202] + [409] * 5
    assert_json_response(project.add_member("user").decide(approval_id, "reject"))
    assert get_event_types(owner, approval_id) == ["requested", "voted", "decided"]


def test_rule_with_non_member_reviewer_returns_400_with_rule_index(instance, owner, project):
    rules = [{"name": "A", "when": "true", "then": {"reviewers": [instance.create_user().id]}}]
    assert "rules.0.then.reviewers" in assert_error_response(
        owner.call("PUT", f"/projects/{project.id}/rules", {"rules": rules}), 400
    )


def test_pause_withholds_accepted_approvals_until_unpaused(owner, project, origin):
    project.set_rules(("args.amount < 50", {"decide": "accept"}))
    polled_id, callback_id, rejected_id = (
        project.create_approval("key", runId="r"),
        *(project.create_approval(resumeUrl=origin.url) for _ in range(2)),
    )
    assert_json_response(owner.decide(polled_id))
    project.configure(paused=True)
    owner.decide(callback_id), owner.decide(rejected_id, "reject")
    wait_for_approval(owner, callback_id, lambda approval: approval["waitingFor"])
    for result in (
        project.poll(polled_id),
        project.poll(callback_id),
        assert_json_response(project.submit("key", runId="r")),
        assert_json_response(project.submit(**build_refund(1))),
    ):
        assert (result["status"], "decision" in result) == ("pending", False)
    assert "accept" not in project.get("/inbox").text
    assert "paused" in assert_error_response(project.post(f"/approvals/{polled_id}/consume"), 409)
    assert [callback.json["id"] for callback in origin.received] == [rejected_id]

    poll_result, _ = run_concurrently(
        2, lambda index: project.configure(paused=False) if index else project.poll(polled_id, wait=20)
    )
    assert (poll_result["decision"], origin.wait_for_successful_request(callback_id).json["decision"]) == (
        "accept",
        "accept",
    )


def test_approval_withheld_by_pause_can_be_cancelled(owner, project, origin):
    project.configure(paused=True, evidenceSinkType="database")
    polled_id, callback_id, kept_id = (
        project.create_approval(),
        *(project.create_approval(resumeUrl=origin.url) for _ in range(2)),
    )
    for approval_id in (polled_id, callback_id, kept_id):
        owner.decide(approval_id)
    assert list_approval_ids(project, status="decided") == []
    for caller, approval_id in ((project, polled_id), (owner, callback_id)):
        assert assert_json_response(caller.post(f"/approvals/{approval_id}/cancel")) == {
            "id": approval_id,
            "status": "cancelled",
        }
        assert run_verify("-", stdin=owner.get(f"/approvals/{approval_id}/bundle").content)[0] == 0
    project.configure(paused=False)
    origin.wait_for_successful_request(kept_id)
    assert (origin.find_requests(callback_id), project.poll(polled_id)["status"]) == ([], "cancelled")


def test_pause_during_body_upload_prevents_accept_rule(project):
    project.set_rules(("true", {"decide": "accept"}))

    def generate_body():
        yield b'{"actionName": '
        project.configure(paused=True)
        yield b'"pay"}'

    assert assert_json_response(project.post("/approvals", content=generate_body()))["status"] == "pending"


def test_rule_rejects_by_metadata_and_sampling_leaves_some_pending(project):
    project.set_rules(
        ("metadata.kind == 'bad'", {"decide": "reject"}), ("true", {"decide": "accept", "samplePercent": 50})
    )
    assert project.poll(project.create_approval(metadata={"kind": "bad"}))["decision"] == "reject"
    assert {assert_json_response(project.submit(metadata={"kind": "good"}))["status"] for _ in range(40)} == {
        "pending",
        "decided",
    }


def test_pause_does_not_affect_consumed_or_rejected_approvals(owner, project):
    consumed_id, held_id, rejected_id = (project.create_approval() for _ in range(3))
    owner.decide(consumed_id), owner.decide(held_id), owner.decide(rejected_id, "reject")
    assert_json_response(project.post(f"/approvals/{consumed_id}/consume"))
    project.configure(paused=True)
    assert (
        list_approval_ids(project, scope="closed")
        == list_approval_ids(project, status="decided")
        == [rejected_id, consumed_id]
    )
    assert assert_error_response(project.post(f"/approvals/{rejected_id}/consume"), 409).startswith("not_approved")


def test_verify_reports_chain_that_ends_in_vote(owner, project):
    project.configure(evidenceSinkType="database")
    project.set_rules(("true", {"quorum": 2}))
    assert_json_response(owner.decide(approval_id := project.create_approval()), 202)
    assert "no ending" in run_sayso("verify", "-", stdin=owner.get(f"/approvals/{approval_id}/bundle").text).stdout


@pytest.mark.parametrize("memo", [r"\u0000", "\0", "x" * 21_000], ids=["escape_text", "nul", "large"])
def test_memo_cannot_change_reviewers_or_skip_reject_rule(project, memo):
    deploy_reviewer, wire_reviewer = project.add_member("user"), project.add_member("user")
    project.set_rules(
        ("action == 'deploy' && args.hosts.exists(host, host == 'prod')", {"reviewers": [deploy_reviewer.id]}),
        ("action == 'drop_db' || args.amount > 9000", {"decide": "reject"}),
        ("action == 'wire'", {"reviewers": [wire_reviewer.id]}),
    )
    args = {"amount": 1, "memo": memo}
    assert project.poll(project.create_approval(action={"name": "drop_db", "args": args}))["decision"] == "reject"
    approval_id = project.create_approval(action={"name": "wire", "args": args}, **EDITABLE)
    assert "not_a_reviewer" in assert_error_response(deploy_reviewer.decide(approval_id), 403)
    assert "rejected_by_rule" in assert_error_response(
        wire_reviewer.decide(approval_id, "edit", editedArgs={"amount": 9001}), 400
    )
    assert_json_response(wire_reviewer.decide(approval_id))


@pytest.mark.parametrize(("amount", "allows_reject"), [("9001", True), (9001, False)])
def test_undecided_reject_rule_blocks_accept_until_edit_passes(owner, project, amount, allows_reject):
    project.set_rules(("args.amount > 9000", {"decide": "reject"}))
    approval_id = project.create_approval(
        **build_refund(amount), **EDITABLE | {"allowedActions": {"edit": True, "reject": allows_reject}}
    )
    assert "rejected_by_rule" in assert_error_response(owner.decide(approval_id), 409)
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"amount": 10}))
    assert project.poll(approval_id)["editedArgs"] == {"amount": 10}


def test_accept_rule_with_quorum_is_not_saved(owner, project):
    rules = [{"name": "Refunds", "when": "true", "then": {"decide": "accept", "quorum": 2}}]
    path = f"/projects/{project.id}/rules"
    assert "rules.0.then.quorum" in assert_error_response(owner.call("PUT", path, {"rules": rules}), 400)
    assert assert_json_response(owner.get(path))["rules"] == []
