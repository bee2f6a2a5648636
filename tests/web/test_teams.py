"""The pages of teams, project members and people, and teams in the rule editor."""

import secrets

from harness.instance import assert_json_response
from harness.teams import Team, seed_directory
from tests.web.site import Visitor, parse_page


def test_admin_creates_team_and_sees_role_in_force(instance, project, reviewer):
    name, reader, admin = (
        f"/<b>Ops & {secrets.token_hex(4)}",
        project.add_member("reader"),
        instance.create_user("admin"),
    )
    team_path = reviewer.submit("/teams", {"do": "create", "name": name}).headers["Location"]
    assert "already exists" in parse_page(reviewer.submit("/teams", {"do": "create", "name": name.upper()}), 409).text
    assert "belongs to no user" in parse_page(reviewer.submit(team_path, {"do": "add", "email": "a@b"}), 400).text
    assert reviewer.submit(team_path, {"do": "add", "email": f" {reader.email.upper()}"}).status_code == 303

    members_path = f"/projects/{project.id}/members"
    fields = {"do": "add-team", "teamRole": "user"}
    assert "names no team" in parse_page(reviewer.submit(members_path, fields | {"team": "none"}), 400).text
    reviewer.submit(members_path, fields | {"team": name.upper()})
    reviewer.submit(members_path, {"do": "add", "email": admin.email, "role": "reader"})
    text = parse_page(reviewer.get(members_path)).text
    assert f"{reader.email} In force: Reviewer, through the team {name}." in text
    assert f"{admin.email} In force: Admin, as an admin of the workspace." in text

    reviewer.submit(team_path, {"do": "remove", "id": reader.id})
    assert "through the team" not in parse_page(reviewer.get(members_path)).text
    reviewer.submit(team_path, {"do": "delete"})
    assert reviewer.get(team_path).status_code == 404


def test_rule_editor_takes_typed_reviewers_and_counts_team_members(instance, owner, project, reviewer):
    team, path = Team(instance, owner, name=f"Ops, {secrets.token_hex(4)}"), f"/projects/{project.id}/rules"
    team.set_role(project, "user")
    project.create_approval()
    fields = {"version": "0", "rules.0.name": "Rule", "rules.0.when": "true", "rules.0.quorum": "2"}
    fields["rules.0.reviewersText"] = f" {owner.email.upper()} ;\r\n\r\nTeam: {team.name}\r\n"
    preview = parse_page(reviewer.submit(path, fields | {"do": "replay"})).text
    assert f"{owner.email}, the team {team.name}" in preview
    assert "needs 2 to agree, and only 1 can decide" in preview
    team.add_member(instance.create_user())
    assert "needs 2 to agree" not in parse_page(reviewer.submit(path, fields | {"do": "refresh"})).text
    assert reviewer.submit(path, fields | {"do": "save"}).status_code == 303
    assert assert_json_response(owner.get(path))["rules"][0]["then"]["reviewers"] == [owner.id, team.id]


def test_pages_stay_small_and_searchable_with_5000_users(isolated_server):
    instance = isolated_server
    with Visitor(instance) as visitor:
        project = instance.create_project()
        seed_directory(instance, project.id, 5000, 40)
        project.set_rules(("true", {"reviewers": ["team:0", "team:7"]}))
        visitor.sign_in(instance.owner.email)
        project_path = f"/projects/{project.id}"
        for path in ("/people?", "/teams?team=0&", f"{project_path}/members?"):
            assert "Page 2 of" in parse_page(visitor.get(f"{path}page=2")).text
            assert "user4999@example.com" in parse_page(visitor.get(f"{path}q=üSER+4999&page=9")).text
        for path in (
            "/people",
            "/teams",
            f"{project_path}/members",
            f"{project_path}/rules",
            f"/inbox/{project.create_approval()}",
        ):
            response = visitor.get(path)
            assert response.status_code == 200
            assert len(response.content) < 100_000, path
        response = visitor.submit("/teams?team=0&q=user", {"do": "remove", "id": f"usr_{0:032x}"})
        assert response.headers["Location"] == "/teams?q=user&team=0&saved"


def test_navigation_marks_the_section_of_a_subpage(reviewer, project):
    for path, expected in (
        ("/teams", "/people"),
        ("/activity", "/people"),
        (f"/activity?projectId={project.id}", "/projects"),
        ("/deliveries", "/projects"),
    ):
        links = parse_page(reviewer.get(path)).find_all("a")
        assert next(link["href"] for link in links if "aria-current" in link) == expected, path
