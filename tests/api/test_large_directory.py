"""Pages of a project with too many deciders to list."""

from harness.instance import assert_json_response
from harness.teams import Team, seed_directory
from tests.quorum.calls import delegate
from tests.web.site import Visitor, parse_page


def test_pages_list_a_sample_and_give_the_same_results_as_the_whole_roster(isolated_server):
    instance, owner, project = isolated_server, isolated_server.owner, isolated_server.create_project()
    seed_directory(instance, project.id, 400, 3)
    member, absent_user, substitute, outsider = (project.add_member("user") for _ in range(4))
    for user in (member, absent_user):
        assert_json_response(owner.call("PUT", f"/teams/0/members/{user.id}"))
    delegate(absent_user, substitute)
    open_id = project.create_approval()
    project.set_rules(("true", {"quorum": 3, "reviewers": ["team:0"]}))
    team_id = project.create_approval()
    small_team = Team(instance, member, absent_user, project.add_member("reader"))
    project.set_rules(("true", {"quorum": 2, "reviewers": [small_team.id]}))
    unsatisfiable_id = project.create_approval(requestedBy=member.email)

    assert [user.get_approval(team_id)["canAct"] for user in (member, substitute, outsider)] == [True, True, False]
    assert_json_response(substitute.decide(team_id), 202)
    assert outsider.get_approval(team_id)["votesNeeded"] == 2
    with Visitor(instance) as visitor:
        visitor.sign_in(owner.email)
        html = visitor.get(f"/inbox/{open_id}").text
        assert ("user399@" in html, "Üser" in html, "</bdi>·" in html) == (False, False, False)
        assert "and others (team:0)" in visitor.open_approval(team_id).text
        assert "only 1 of its reviewers can decide" in visitor.open_approval(unsatisfiable_id).text

        assert visitor.submit(f"/inbox/{team_id}/assign", {"userId": outsider.email}).status_code == 400
        assert visitor.submit(f"/inbox/{team_id}/assign", {"userId": " User399@example.com "}).status_code == 303
        assert visitor.open_approval(team_id).get_input("userId")["value"] == "user399@example.com"

        path, field = f"/projects/{project.id}/settings", "defaultAssigneeUserId"
        fields = {"section": "general", "name": "Large"}
        assert "who can decide" in parse_page(visitor.submit(path, fields | {field: "nobody@example.com"}), 400).text
        assert visitor.submit(path, fields | {field: outsider.email.upper()}).status_code == 303
        assert parse_page(visitor.get(path)).get_input(field)["value"] == outsider.email
