import json

from harness.engines import sqlite_only
from harness.erasure import ERASURE_CONFIG, backdate_approval, run_erasure
from harness.instance import assert_json_response, run_sayso
from harness.rows import execute_sql
from harness.teams import Team
from sayso.protocol.times import DAY, get_time_ms, to_iso
from tests.api.grant_calls import RUN_ID, create_grant, is_granted
from tests.quorum.calls import delegate, set_suspended
from tests.web.site import Visitor, build_editable_envelope, parse_page


def add_members(project, count):
    return [project.add_member("user") for _ in range(count)]


def get_error(response):
    return response.status_code, response.json()["code"]


def list_own_ids(user, **query):
    return [item["id"] for item in assert_json_response(user.get("/inbox", mine="true", **query))["items"]]


def test_delegation_is_stored_listed_as_mine_and_expires(instance, owner, project):
    absent_user, substitute = add_members(project, 2)
    uncovered_project = instance.create_project()
    assert owner.call("PUT", f"/projects/{uncovered_project.id}/members/{absent_user.id}", {"role": "user"}).is_success
    team = Team(owner.instance, absent_user)
    project.set_rules(("args.amount == 1", {"reviewers": [team.id]}), ("true", {"reviewers": [absent_user.id]}))
    ids = [project.create_approval(action={"name": "pay", "args": {"amount": amount}}) for amount in (1, 2)]
    assert list_own_ids(substitute) == []

    until = to_iso(get_time_ms() + DAY)
    body = {"userId": f" {substitute.email.upper()} ", "until": until}
    status = assert_json_response(absent_user.call("PUT", "/me/delegation", body))
    assert status == assert_json_response(absent_user.get("/me/delegation"))
    assert status["delegation"] == {"userId": substitute.id, "email": substitute.email, "until": until}
    assert [item["id"] for item in status["uncoveredProjects"]] == [uncovered_project.id]
    assert assert_json_response(substitute.get("/me/delegation"))["received"][0]["userId"] == absent_user.id
    assert list_own_ids(substitute) == list_own_ids(substitute, q="pay") == ids[::-1]

    execute_sql(instance, f"UPDATE delegations SET expires_at = 1 WHERE user_id = '{absent_user.id}'")
    assert list_own_ids(substitute) == []
    assert assert_json_response(absent_user.get("/me/delegation"))["delegation"] is None
    assert get_error(substitute.decide(ids[0])) == (403, "not_a_reviewer")


@sqlite_only
def test_invalid_delegation_names_its_field(owner, project):
    user, colleague, suspended_user = add_members(project, 3)
    set_suspended(owner, suspended_user, is_suspended=True)
    for field, value in [
        *(("userId", value) for value in (user.id, suspended_user.id, suspended_user.email, "x@unknown.test", "\0")),
        *(("until", value) for value in ("2020-01-01T00:00Z", "2999-01-01T00:00Z", "2030-01-31", "soon")),
        ("timeZone", "Mars/Olympus"),
    ]:
        body = {"userId": colleague.id, "until": to_iso(get_time_ms() + DAY)} | {field: value}
        assert field in assert_json_response(user.call("PUT", "/me/delegation", body), 400)["error"]
    assert assert_json_response(user.get("/me/delegation"))["delegation"] is None


@sqlite_only
def test_delegated_decision_names_absent_user_in_api_pages_cli_and_evidence(instance, project):
    absent_user, substitute = add_members(project, 2)
    project.set_rules(("true", {"reviewers": [absent_user.id]}))
    approval_id, bulk_id = project.create_approval(), project.create_approval()
    delegate(absent_user, substitute)
    phrase = f"{substitute.email} for {absent_user.email}"
    with Visitor(instance) as visitor:
        visitor.sign_in(substitute.email)
        assert f"You are deciding for {absent_user.email}" in visitor.open_approval(approval_id).text
        assert visitor.submit(f"/inbox/{approval_id}/decide", {"decision": "accept"}).status_code == 303
        assert phrase in visitor.open_approval(approval_id).text
        assert phrase in parse_page(visitor.get(f"/inbox/{approval_id}/evidence")).text
        visitor.submit("/bulk", {"decision": "reject", "id": bulk_id, "confirmed": "1"})

    for result in (project.poll(approval_id), project.poll(bulk_id)):
        assert (result["decidedBy"]["id"], result["onBehalfOf"]["id"]) == (substitute.id, absent_user.id)
    output = run_sayso("show", approval_id, SAYSO_URL=instance.url, SAYSO_TOKEN=substitute.secret).stdout
    assert phrase in output
    events = json.loads(instance.run_command("export", "bundle", approval_id).stdout)["events"]
    assert events[1]["oversight"]["onBehalfOf"]["id"] == absent_user.id


@sqlite_only
def test_quorum_needs_distinct_voters_and_distinct_represented_users(project):
    first, second, substitute = add_members(project, 3)
    project.set_rules(("true", {"reviewers": [first.id, second.id], "quorum": 2}))
    delegate(first, substitute)
    approval_id = project.create_approval()
    assert first.decide(approval_id).status_code == 202
    assert get_error(substitute.decide(approval_id)) == (409, "already_voted")

    delegate(second, substitute)
    other_id = project.create_approval()
    assert substitute.decide(other_id).status_code == 202
    assert get_error(substitute.decide(other_id)) == (409, "already_voted")
    assert substitute.decide(approval_id).status_code == 200
    assert (
        project.poll(approval_id)["decidedBy"]["display"] == f"{first.email} and {substitute.email} for {second.email}"
    )


@sqlite_only
def test_delegation_is_not_transitive_and_supports_no_grant_or_own_request(project):
    absent_user, substitute, second_substitute = add_members(project, 3)
    create_grant(project, substitute, match="action")
    project.set_rules(("true", {"reviewers": [absent_user.id]}))
    delegate(absent_user, substitute)
    delegate(substitute, second_substitute)

    approval_id = project.create_approval(runId=RUN_ID)
    assert not is_granted(project)
    assert get_error(substitute.decide(approval_id, grant={})) == (400, "grant_not_allowed")
    assert get_error(second_substitute.decide(approval_id)) == (403, "not_a_reviewer")
    assert get_error(substitute.decide(project.create_approval(requestedBy=absent_user.email))) == (
        403,
        "not_a_reviewer",
    )
    assert get_error(substitute.decide(project.create_approval(requestedBy=substitute.email))) == (403, "own_request")


@sqlite_only
def test_grant_follows_current_team_membership(owner, project):
    user, colleague = add_members(project, 2)
    team = Team(owner.instance, user, colleague)
    project.set_rules(("true", {"reviewers": [team.id]}))
    create_grant(project, user, match="action")
    assert is_granted(project)
    team.remove_member(user)
    assert not is_granted(project)


@sqlite_only
def test_suspension_of_absent_user_withdraws_delegated_vote(owner, project):
    absent_user, colleague, substitute = add_members(project, 3)
    project.set_rules(("true", {"reviewers": [absent_user.id, colleague.id], "quorum": 2}))
    delegate(absent_user, substitute)
    approval_id = project.create_approval()
    assert substitute.decide(approval_id).status_code == 202
    set_suspended(owner, absent_user, is_suspended=True)
    set_suspended(owner, absent_user, is_suspended=False)
    assert colleague.decide(approval_id).status_code == 202
    assert get_error(substitute.decide(approval_id)) == (403, "not_a_reviewer")


@sqlite_only
def test_request_opens_to_others_only_while_its_team_is_too_small_for_another_quorum(owner, project):
    first, second, outsider = add_members(project, 3)
    team = Team(owner.instance, first, second)
    project.set_rules(("args.amount > 200", {"quorum": 2}), ("true", {"reviewers": [team.id, first.id]}))
    approval_id, own_id = (
        project.create_approval(**build_editable_envelope(), requestedBy=email) for email in (None, second.email)
    )
    for edited_id in (approval_id, own_id):
        assert first.decide(edited_id, "edit", editedArgs={"amount": 300}).status_code == 202
    assert [outsider.get_approval(edited_id)["canAct"] for edited_id in (approval_id, own_id)] == [False, True]

    team.remove_member(second)
    final_sha256 = outsider.get_approval(approval_id)["votes"][0]["final_sha256"]
    assert outsider.decide(approval_id, final_sha256=final_sha256).status_code == 200


@sqlite_only
def test_delegate_who_joins_the_team_can_vote_again_in_their_own_name(owner, project):
    absent_user, colleague, substitute = add_members(project, 3)
    team = Team(owner.instance, absent_user, colleague)
    project.set_rules(("true", {"reviewers": [team.id], "quorum": 2}))
    delegate(absent_user, substitute)
    approval_id = project.create_approval()
    assert substitute.decide(approval_id).status_code == 202
    team.add_member(substitute)
    assert get_error(substitute.decide(approval_id)) == (409, "already_voted")
    assert absent_user.decide(approval_id).status_code == 202
    assert substitute.decide(approval_id).status_code == 200


@sqlite_only
def test_delegate_confirms_restored_approval_for_absent_user(instance, project):
    absent_user, substitute = add_members(project, 2)
    project.set_rules(("true", {"reviewers": [absent_user.id]}))
    approval_id = project.create_approval()
    assert_json_response(absent_user.decide(approval_id))
    progress = "CAST(json_set(CAST(progress AS TEXT), '$.needs_confirmation', json('true')) AS BLOB)"
    execute_sql(instance, f"UPDATE approvals SET progress = {progress} WHERE id = '{approval_id}'")

    assert get_error(substitute.post(f"/approvals/{approval_id}/confirm")) == (403, "not_a_reviewer")
    delegate(absent_user, substitute)
    assert_json_response(substitute.post(f"/approvals/{approval_id}/confirm"))
    assert f"Confirmed for {absent_user.email}" in substitute.get_approval(approval_id)["notes"][0]["text"]


@sqlite_only
def test_erasure_keeps_absent_user(isolated_server):
    project = isolated_server.create_project(**ERASURE_CONFIG)
    absent_user, substitute = add_members(project, 2)
    project.set_rules(("true", {"reviewers": [absent_user.id]}))
    delegate(absent_user, substitute)
    approval_id = project.create_approval()
    assert_json_response(substitute.decide(approval_id))
    assert_json_response(project.post(f"/approvals/{approval_id}/cancel"))
    backdate_approval(isolated_server, approval_id)
    run_erasure(isolated_server, approval_id)
    assert substitute.get_approval(approval_id)["decisions"][0]["onBehalfOf"]["id"] == absent_user.id
