"""Teams through the API: management, project roles, rules and the inbox."""

import secrets

from harness.instance import assert_json_response
from harness.teams import Team
from tests.api.calls import assert_error_response, cancel_approval, list_approval_ids, run_concurrently


def put_rule(project, then):
    rules = [{"name": "Rule", "when": "true", "then": then}]
    return project.instance.owner.call("PUT", f"/projects/{project.id}/rules", {"rules": rules})


def test_team_names_ignore_case_and_hold_provider_groups(instance, owner):
    user, suffix = instance.create_user(), secrets.token_hex(4)
    for prefix in ("Straße ", "/acme/members/", "Бухгалтерия ", "CN=Ops,OU=a@b?#%2F"):
        team = Team(instance, user, name=f"  {prefix}{suffix} ")
        assert (team.name, team.id) == (prefix + suffix, f"team:{prefix.casefold()}{suffix}")
        assert assert_error_response(owner.post("/teams", {"name": team.name.upper()}), 409).startswith("team_exists")
        assert [
            member["userId"]
            for member in assert_json_response(owner.get(team.path.upper().replace("/TEAMS", "/teams")))["members"]
        ] == [user.id]
        assert_json_response(owner.call("DELETE", team.path))
        assert_error_response(owner.get(team.path), 404)
    for name in ("", " ", "..", "a\x00", "a\u202eb", "\u200d", "x" * 257, 1):
        assert assert_error_response(owner.post("/teams", {"name": name}), 400).startswith("invalid_input: name:")
    assert_error_response(owner.get("/teams/%00"), 404)


def test_highest_role_is_in_force_and_names_its_source(instance, owner, project):
    reader, admin, team_member = project.add_member("reader"), instance.create_user("admin"), instance.create_user()
    members_path = f"/projects/{project.id}/members"
    saved = assert_json_response(owner.call("PUT", f"{members_path}/{admin.id}", {"role": "reader"}))
    assert (saved["role"], saved["effectiveRole"], saved["effectiveRoleSource"]) == ("reader", "admin", "workspace")
    team, readers = Team(instance, reader, team_member), Team(instance, team_member, name=f"/{secrets.token_hex(4)}/a")
    team.set_role(project, "user")
    readers.set_role(project, "reader")

    def get_roles(**query):
        members = assert_json_response(owner.get(members_path, **query))["members"]
        return {row["userId"]: (row["role"], row["effectiveRole"], row["effectiveRoleSource"]) for row in members}

    direct_roles = {reader.id: ("reader", "user", team.id), admin.id: ("reader", "admin", "workspace")}
    assert get_roles() == direct_roles
    assert get_roles(inherited="true") == direct_roles | {team_member.id: (None, "user", team.id)}
    approval_id = project.create_approval()
    assert list_approval_ids(team_member) == [approval_id]
    assert [row["id"] for row in assert_json_response(team_member.get("/projects"))["projects"]] == [project.id]
    grant_id = assert_json_response(team_member.decide(approval_id, grant={}))["grantId"]
    assert [grant["id"] for grant in assert_json_response(team_member.get("/grants"))["items"]] == [grant_id]

    assert_json_response(owner.call("DELETE", team.path))
    assert get_roles()[reader.id] == ("reader", "reader", "direct")
    assert_error_response(team_member.decide(project.create_approval()), 403)
    assert team_member.get(f"/projects/{project.id}/export/decisions").status_code == 200
    assert_json_response(owner.call("DELETE", f"{members_path}/{readers.id.upper()}"))
    assert_error_response(team_member.get(f"/approvals/{approval_id}"), 404)
    assert list_approval_ids(team_member) == assert_json_response(team_member.get("/grants"))["items"] == []
    assert assert_json_response(owner.get(Team(instance, name=team.name).path))["projects"] == []


def test_mine_filter_votes_and_assignment_follow_current_membership(instance, owner, project):
    leaver, joiner = project.add_member("user"), project.add_member("user")
    first_team, second_team = Team(instance, leaver), Team(instance)
    project.create_approval()
    project.set_rules(("true", {"reviewers": [f" TEAM: {first_team.name.upper()} ", second_team.id]}))
    approval_ids = [project.create_approval(runId=project.id) for _ in range(3)][::-1]
    assert (list_approval_ids(leaver, mine="true"), list_approval_ids(joiner, mine="true")) == (approval_ids, [])
    assert_error_response(owner.post(f"/approvals/{approval_ids[0]}/assign", {"userId": joiner.id}), 400)

    first_team.remove_member(leaver)
    first_team.add_member(joiner)
    second_team.add_member(joiner)
    assert_json_response(owner.post(f"/approvals/{approval_ids[0]}/assign", {"userId": joiner.id}))
    for filters in ({}, {"scope": "open"}, {"runId": project.id}, {"q": "refund"}):
        assert list_approval_ids(joiner, mine="true", **filters) == approval_ids
        assert list_approval_ids(leaver, mine="true", **filters) == []
    first_page = assert_json_response(joiner.get("/inbox", mine="true", limit=2))
    assert list_approval_ids(joiner, mine="true", cursor=first_page["nextCursor"]) == approval_ids[2:]
    assert assert_error_response(leaver.decide(approval_ids[0]), 403).startswith("not_a_reviewer")
    assert_json_response(joiner.decide(approval_ids[0]))


def test_rule_stores_user_id_for_email_and_refuses_unknown_reviewers(instance, owner, project):
    then = {"reviewers": [f" {owner.email.upper()} ", owner.id], "escalateAfterMinutes": 1, "escalateTo": owner.email}
    [rule] = assert_json_response(put_rule(project, then))["rules"]
    assert rule["then"]["reviewers"] == rule["then"]["escalateTo"] == [owner.id]
    for then, expected in (
        ({"reviewers": [owner.email, owner.id], "quorum": 2}, "rules.0.then: a quorum of 2 needs as many reviewers"),
        ({"reviewers": "nobody@example.com"}, "rules.0.then.reviewers: nobody@example.com belongs to no user"),
        ({"reviewers": "team:Missing"}, "team:missing does not exist"),
        ({"reviewers": "team:"}, "must have a team name"),
    ):
        assert expected in assert_error_response(put_rule(project, then), 400)


def test_team_cannot_be_deleted_while_rule_or_open_request_names_it(instance, owner, project):
    team = Team(instance, owner)
    project.set_rules(("false", {"escalateAfterMinutes": 60, "escalateTo": team.id}))
    approval_id = project.create_approval()
    assert "The rule “Rule 1” in the project" in assert_error_response(owner.call("DELETE", team.path), 409)
    project.set_rules()
    assert approval_id in assert_error_response(owner.call("DELETE", team.path), 409)
    assert assert_json_response(owner.get(team.path))["memberCount"] == 1
    assert_json_response(cancel_approval(project, approval_id))
    assert_json_response(owner.call("DELETE", team.path))


def test_concurrent_deletion_and_rule_save_never_both_succeed(instance, owner, project):
    for _ in range(5):
        team = Team(instance)

        def send_request(index, team=team):
            return owner.call("DELETE", team.path) if index else put_rule(project, {"reviewers": team.id})

        assert [response.status_code for response in run_concurrently(2, send_request)] in ([200, 409], [400, 200])
