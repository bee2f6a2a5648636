import json

import jsonschema
import pytest

from harness.engines import sqlite_only
from harness.erasure import ERASURE_CONFIG, backdate_approval, run_erasure
from harness.evidence import get_problem_kinds, rehash_events, run_verify
from harness.instance import assert_json_response
from harness.rows import execute_sql
from harness.teams import Team
from tests.api.calls import assert_error_response
from tests.quorum.calls import delegate
from tests.verify.test_chains import build_lifecycle, verify_documents
from tests.web.site import Visitor, build_editable_envelope, parse_page

TOKEN = "ghp_" + "a1B2" * 9


def reroute(user, approval_id, reviewers, reason="On leave"):
    return user.post(f"/approvals/{approval_id}/reroute", {"reviewers": reviewers, "reason": reason})


def list_own_ids(user):
    return [item["id"] for item in assert_json_response(user.get("/inbox", mine="true"))["items"]]


def test_reroute_replaces_reviewers_keeps_quorum_and_is_in_the_evidence(instance, owner, project):
    voter, absent, second, third = (project.add_member("user") for _ in range(4))
    project.set_rules(("true", {"quorum": 2, "reviewers": [voter.id, absent.id]}))
    approval_id = project.create_approval(**build_editable_envelope())
    assert_json_response(voter.decide(approval_id), 202)
    assert_json_response(owner.post(f"/approvals/{approval_id}/assign", {"userId": absent.id}))

    assert_json_response(
        reroute(owner, approval_id, [f" {second.email.upper()} ", third.id, second.id], " On leave\r\n")
    )

    assert (list_own_ids(second), list_own_ids(absent)) == ([approval_id], [])
    assert owner.get_approval(approval_id)["votesNeeded"] == 2
    assert_error_response(absent.decide(approval_id), 403)
    [(body,)] = execute_sql(instance, f"SELECT body FROM events WHERE approval_id = '{approval_id}' AND seq = 3")
    jsonschema.validate(event := json.loads(body), owner.get("/evidence.schema.json").json())
    assert (event["event_type"], event["reroute"]) == (
        "rerouted",
        {
            "by": {"kind": "human", "id": owner.id, "display": owner.email},
            "client": {"channel": "api"},
            "reviewers": [second.id, third.id],
            "previousReviewers": sorted([voter.id, absent.id]),
            "reason": "On leave",
        },
    )
    assert_json_response(second.decide(approval_id, "edit", editedArgs={"amount": 5}), 202)
    edited_sha256 = json.loads(
        execute_sql(instance, f"SELECT body FROM events WHERE approval_id = '{approval_id}' AND seq = 4")[0][0]
    )["action"]["final_sha256"]
    assert_json_response(third.decide(approval_id, final_sha256=edited_sha256))
    key, bundle = owner.get(f"/projects/{project.id}/log/key").text, owner.get(f"/approvals/{approval_id}/bundle")
    assert run_verify("-", "--key", key, stdin=bundle.content)[0] == 0
    assert reroute(owner, approval_id, [voter.id, absent.id]).json()["code"] == "already_decided"


@sqlite_only
def test_invalid_reroute_is_refused_with_the_cause(owner, project):
    requester, reader = project.add_member("user"), project.add_member("reader")
    project.set_rules(("true", {"quorum": 2}))
    approval_id = project.create_approval(requestedBy=requester.email)
    suspended = project.add_member("user")
    assert_json_response(owner.post(f"/users/{suspended.id}/suspend"))
    assert_json_response(owner.post("/teams", {"name": project.id}))

    for reviewers, reason, expected in (
        ([owner.id], "x", "the quorum is 2, and only 1 of its reviewers can decide"),
        ([owner.id, owner.email], "x", "only 1"),
        ([owner.id, requester.id], "x", "the requester does not count"),
        ([f"team:{project.id}"], "x", "none of its reviewers"),
        ([owner.id, reader.id], "x", "cannot decide in this project"),
        ([owner.id, suspended.email], "x", "is suspended"),
        (["team:unknown"], "x", "does not exist"),
        (["nobody@example.com"], "x", "nobody@example.com"),
        ([], "x", "reviewers"),
        ([owner.id], " ", "reason"),
        ([owner.id], "x" * 2001, "reason"),
    ):
        response = reroute(owner, approval_id, reviewers, reason)
        assert (response.status_code, expected in response.text) == (400, True), response.text
    assert execute_sql(owner.instance, f"SELECT count(*) FROM events WHERE approval_id = '{approval_id}'") == [(1,)]


@sqlite_only
def test_one_admin_cannot_meet_a_quorum_of_two_through_teams_delegations_and_reroutes(instance, owner, project):
    first_absent, second_absent = project.add_member("user"), project.add_member("user")
    teams = [Team(instance, owner, absent_user) for absent_user in (first_absent, second_absent)]
    project.set_rules(("true", {"quorum": 2, "reviewers": [team.id for team in teams]}))
    approval_id, own_id = project.create_approval(), project.create_approval(requestedBy=owner.email.upper())
    for absent_user in (first_absent, second_absent):
        delegate(absent_user, owner)

    for reviewers in ([first_absent.id, second_absent.id], [owner.id, teams[0].id], [team.id for team in teams]):
        assert_json_response(reroute(owner, approval_id, reviewers))
        assert {owner.decide(approval_id).status_code for _ in range(2)} <= {202, 409}
        assert owner.get_approval(approval_id)["votesNeeded"] == 1
        assert_json_response(reroute(owner, own_id, [*reviewers, second_absent.id]))
        assert owner.decide(own_id).json()["code"] == "own_request"


@sqlite_only
def test_reroute_form_and_reason_is_escaped_redacted_and_erased(instance, owner):
    project = instance.create_project(**ERASURE_CONFIG)
    user, approval_id = project.add_member("user"), project.create_approval()
    path, reason = f"/inbox/{approval_id}", f"<b>away</b> {TOKEN}"

    with Visitor(instance) as visitor:
        visitor.sign_in(owner.email)
        page = parse_page(visitor.submit(f"{path}/reroute", {"reviewers": "ada", "rerouteReason": "Kept"}), 400)
        assert ("Reviewers: must be a user id" in page.text, page.get_input("rerouteReason")["value"]) == (True, "Kept")
        fields = {"reviewers": f"{user.email}; {owner.email}\r\n\r\n", "rerouteReason": reason}
        assert visitor.submit(f"{path}/reroute", fields).status_code == 303
        for page_path, label in ((path, "Rerouted"), (f"{path}/evidence", "Rerouted rerouted")):
            text = parse_page(visitor.get(page_path)).text
            assert (f"{label} by {owner.email}" in text, "<b>away</b>" in text, TOKEN in text) == (True, True, False)
        assert f"to {user.email}, {owner.email}" in visitor.open_approval(approval_id).text

        assert_json_response(project.post(f"/approvals/{approval_id}/cancel"))
        backdate_approval(instance, approval_id)
        run_erasure(instance, approval_id)
        assert "Rerouted by" in visitor.open_approval(approval_id).text
    assert b"away" not in execute_sql(instance, f"SELECT progress FROM approvals WHERE id = '{approval_id}'")[0][0]


@pytest.mark.parametrize(
    ("event_types", "expected_kinds"),
    [("requested rerouted decided", set()), ("requested decided rerouted", {"late_reroute"})],
)
def test_verifier_accepts_a_reroute_only_before_the_decision(event_types, expected_kinds):
    assert get_problem_kinds(verify_documents(rehash_events(build_lifecycle(event_types)))[1]) == expected_kinds
