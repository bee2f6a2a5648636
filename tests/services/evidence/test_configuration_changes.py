"""Every change of a project's configuration enters its signed log, without secrets."""

import json
import secrets

from harness.configuration import export_configuration_events
from harness.deliveries import build_http_sink_config, respond_in_sequence
from harness.endpoint import StubResponse
from harness.engines import sqlite_only
from harness.evidence import get_problem_kinds, run_verify
from harness.instance import assert_json_response
from harness.rows import execute_sql
from harness.teams import Team
from harness.waiting import wait_until
from tests.api.calls import format_time_from_now
from tests.web.route_callers import RouteResources, create_caller
from tests.web.site import Visitor
from tests.web.test_authorization import ROUTE_ROWS, TERMINAL_ACTIONS, send_request

_TEAMS = "SELECT team FROM project_teams WHERE project_id = '{id}'"
_USERS = f"""
    SELECT id FROM users WHERE role != 'member' UNION SELECT user_id FROM members WHERE project_id = '{{id}}'
    UNION SELECT user_id FROM team_members WHERE team IN ({_TEAMS})
"""
# Everything that decides who may ask, approve or read in a project.
CONFIGURATION_QUERIES = (
    "SELECT version FROM rule_sets WHERE project_id = '{id}'",
    "SELECT * FROM members WHERE project_id = '{id}'",
    "SELECT * FROM project_teams WHERE project_id = '{id}'",
    f"SELECT * FROM teams WHERE reference IN ({_TEAMS})",
    f"SELECT * FROM team_members WHERE team IN ({_TEAMS})",
    f"SELECT id, name, role, suspended_at, removed_at FROM users WHERE id IN ({_USERS})",
    f"SELECT * FROM delegations WHERE user_id IN ({_USERS})",
    "SELECT id, expires_at, agent_id FROM credentials WHERE owner_id = '{id}'",
    "SELECT id, revoked_at FROM grants WHERE project_id = '{id}'",
)


@sqlite_only
def test_every_route_that_changes_configuration_writes_an_event(instance, owner, project):
    """The route table lists every route, so a new route is checked with the body that it has there."""
    caller, other_user = create_caller("owner-session", project), instance.create_user()
    resources = RouteResources(project, caller)
    project_route = "/api/v1/projects/{project_id}"
    effective_bodies = {
        "/projects/{project_id}/members": {"email": other_user.email},
        "/projects/{project_id}/settings": {"name": "Renamed"},
        "/api/v1/me/delegation": {"userId": other_user.id, "until": format_time_from_now(seconds=600)},
        "/api/v1/approvals/{approval_id}/decide": {"grant": {}},
        "/api/v1/users": {"email": f"{secrets.token_hex(6)}@example.com", "role": "admin"},
        f"{project_route}/config": {"sla": 5},
        f"{project_route}/rules": {"rules": [{"name": "Never", "when": "false"}]},
        f"{project_route}/members/{{user_id}}": {"role": "reader"},
    }

    def list_event_types():
        query = f"SELECT event_type FROM configuration_events WHERE project_id = '{project.id}' ORDER BY event_id"
        return [event_type for (event_type,) in execute_sql(instance, query)]

    def read_configuration():
        rows = [execute_sql(instance, query.format(id=project.id)) for query in CONFIGURATION_QUERIES]
        return rows, assert_json_response(owner.get(f"/projects/{project.id}/config"))

    written_types = set()
    with Visitor(instance, headers=caller.headers) as visitor:
        for _, method, template, *pairs in ROUTE_ROWS:
            if method == "GET" or template == "/logout":
                continue
            body = dict(pair.format(project_id=project.id).split("=") for pair in pairs)
            body = {name: True if value == "true" else value for name, value in body.items()}
            path = resources.build_path(template, body)
            if "{team_name}" in template:
                team_path = f"/projects/{project.id}/members/team:{resources.get_id('team_name')}"
                assert_json_response(owner.call("PUT", team_path, {"role": "user"}))
            configuration, event_count = read_configuration(), len(list_event_types())
            send_request(visitor, method, path, body | effective_bodies.get(template, {}))
            new_types = list_event_types()[event_count:]
            assert new_types or read_configuration() == configuration, f"{method} {template} wrote no event"
            written_types.update(new_types)
            if method == "DELETE" or template.endswith(TERMINAL_ACTIONS):
                resources.discard_last_resource(template)
    assert written_types >= {
        *("settings_changed", "resume_secret_rotated", "rules_saved", "role_set", "role_removed"),
        *("team_changed", "team_deleted", "team_member_removed", "user_changed", "user_removed"),
        *("delegation_started", "delegation_ended", "key_created", "key_rotated", "key_revoked"),
        *("grant_created", "grant_revoked"),
    }


def test_access_changes_reach_only_the_projects_that_they_affect(instance, owner):
    with_role, with_rule, unrelated = (instance.create_project() for _ in range(3))
    member, delegate = instance.create_user(), instance.create_user()
    team = Team(instance, delegate)
    team.set_role(with_role, "user")
    with_rule.set_rules(("true", {"reviewers": [f"team:{team.name}"]}))
    team.add_member(member)
    delegation = {"userId": delegate.id, "until": format_time_from_now(seconds=600)}
    assert_json_response(member.call("PUT", "/me/delegation", delegation))
    shell_call = {"action": {"name": "Bash", "args": {"command": "deploy erasable-text"}}}
    grant = {"match": "command", "commandPrefix": "deploy erasable-text"}
    assert_json_response(member.decide(with_role.create_approval(**shell_call), grant=grant))
    assert_json_response(owner.post(f"/users/{member.id}/suspend"))
    assert_json_response(owner.call("PATCH", f"/users/{member.id}", {"role": "admin"}))
    assert_json_response(owner.call("DELETE", f"/users/{member.id}"))

    events, rule_events, unrelated_events = (
        export_configuration_events(owner, project) for project in (with_role, with_rule, unrelated)
    )
    admin_types = ["user_changed", "user_removed"]
    assert [event["event_type"] for event in unrelated_events] == ["project_created", *admin_types]
    assert [event["event_type"] for event in rule_events[1:]] == [
        *("rules_saved", "team_recorded", "team_member_added", *admin_types)
    ]
    assert [event["event_type"] for event in events[1:]] == [
        *("team_recorded", "role_set", "team_member_added", "delegation_started", "grant_created"),
        *("user_changed", "grant_revoked", "delegation_ended", *admin_types),
    ]
    assert [item["user"]["id"] for item in events[1]["data"]["members"]] == [delegate.id]
    suspension, revocation = events[6:8]
    assert (suspension["actor"]["id"], suspension["data"]["user"]["suspended"]) == (owner.id, True)
    assert (revocation["actor"]["id"], revocation["data"]["reason"]) == ("sayso", "authority_lost")
    assert "erasable-text" not in json.dumps(events)


def test_events_and_activity_show_a_reader_no_secret(instance, owner, project):
    reader, hidden = project.add_member("reader"), f"hidden{secrets.token_hex(6)}"
    project.configure(
        evidenceSinkUrl=f"http://127.0.0.1:9/{hidden}?token={hidden}",
        evidenceSinkAuthHeader=f"Bearer {hidden}-header",
        evidenceSinkMetadata={"tenant": hidden},
        description=f"See https://example.com/{hidden}",
        redactPatterns=[hidden],
        paused=True,
    )
    project.set_rules((f"args.code == '{hidden}' && args.password == args.token", {"decide": "reject"}))
    key = project.add_key(agentId="billing")

    events = export_configuration_events(reader, project)
    settings = {event["data"]["field"]: (event["event_type"], event["data"]["to"]) for event in events[2:-2]}
    assert settings["evidenceSinkUrl"] == ("sink_changed", {"origin": "http://127.0.0.1:9"})
    assert settings["evidenceSinkAuthHeader"] == ("sink_changed", {"hidden": True})
    assert settings["paused"] == ("project_paused", True)
    rules = events[-2]["data"]
    assert rules["redacted"]
    assert rules["rules"][0]["when"].endswith("&& args.password == args.token")

    items, query = [], {"projectId": project.id, "limit": 3}
    while query.get("cursor", "") is not None:
        page = assert_json_response(reader.get("/activity", **query))
        items, query["cursor"] = items + page["items"], page["nextCursor"]
    assert [item["eventId"] for item in items] == [event["event_id"] for event in reversed(events)]
    visible_text = json.dumps([events, items, assert_json_response(reader.get(f"/projects/{project.id}/rules/1"))])
    assert not [
        secret for secret in (hidden, key.secret, project.secret, project.resume_secret) if secret in visible_text
    ]
    assert f"127.0.0.1:9/{hidden}" in owner.get("/activity", projectId=project.id).text
    assert reader.get("/activity").status_code == 403
    assert instance.create_user().get("/activity", projectId=project.id).status_code == 404


@sqlite_only
def test_sink_gets_configuration_events_only_after_opting_in(instance, owner, sink):
    project = instance.create_project(**build_http_sink_config(sink), checkpointMinutes=0.001)
    project.set_rules(("true", {}))
    approval_id, key = project.create_approval(), owner.get(f"/projects/{project.id}/log/key").text

    def verify_sink_files(*other_documents):
        checkpoint = owner.get(f"/projects/{project.id}/log/checkpoint").text
        wait_until(lambda: any(request.json.get("checkpoint") == checkpoint for request in sink.received))
        lines = [request.content for request in sink.received if request.json.get("spec")]
        return run_verify("-", "--key", key, stdin=b"\n".join([*lines, *other_documents]))[1]

    sink.wait_for_successful_request(approval_id)
    # The bundle has one configuration event, which must not make the others required.
    assert get_problem_kinds(verify_sink_files(owner.get(f"/approvals/{approval_id}/bundle").content)) == set()
    assert not any("configuration_events" in request.json for request in sink.received)

    sink.response = respond_in_sequence(StubResponse(503))
    project.configure(sendConfigurationEvents=True)
    report, event_count = verify_sink_files(), len(export_configuration_events(owner, project))
    assert (report["problems"], report["skipped"], report["configuration_events"]) == ([], {}, event_count)
    assert sum("configuration_events" in request.json for request in sink.received) >= 2
    project.configure(checkpointMinutes=None, sendConfigurationEvents=False)
