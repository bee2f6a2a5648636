import hmac
import json

from harness.configuration import export_configuration_events
from harness.evidence import get_problem_kinds, run_verify
from harness.instance import assert_json_response
from tests.web.site import parse_page

CONDITION = "args.amount > 1 && action != '<b>'"


def test_replaced_rule_version_is_in_page_route_export_and_bundle(instance, owner):
    project = instance.create_project(evidenceSinkType="database")
    reader, version_path = project.add_member("reader"), f"/projects/{project.id}/rules/1"
    rules = project.set_rules((CONDITION, {"reviewers": [owner.email], "deadlineMinutes": 60}))["rules"]
    approval_id = project.create_approval()
    project.set_rules(("args.amount > 2", {"decide": "accept", "samplePercent": 2.5}))
    assert_json_response(owner.decide(approval_id))

    version = assert_json_response(reader.get(version_path))
    assert (version["rules"], version["savedBy"], version["reviewers"]) == (rules, owner.email, {owner.id: owner.email})
    for missing_version in ("3", "-1", "x", "²", "9" * 5000):
        assert reader.get(f"/projects/{project.id}/rules/{missing_version}").status_code == 404

    with instance.open_session(reader.email) as session:
        assert version_path in parse_page(session.get(f"/inbox/{approval_id}")).links
        page = parse_page(session.get(version_path))
        assert CONDITION in page.text
        assert f"/projects/{project.id}/settings" not in page.links
        assert "Changes from version 1" in parse_page(session.get(f"/projects/{project.id}/rules/2")).text
        assert "no rules" in parse_page(session.get(f"/projects/{project.id}/rules/0")).text
        assert "Saved version 2" in parse_page(session.get("/activity", params={"projectId": project.id})).text

    bundle, key = reader.get(f"/approvals/{approval_id}/bundle"), reader.get(f"/projects/{project.id}/log/key").text
    assert [event["routing"] for event in bundle.json()["events"]] == [{"rulesVersion": 1, "rule": "Rule 1"}] * 2
    [rules_event] = bundle.json()["configuration_events"]
    assert rules_event["data"]["rules"] == rules
    assert rules_event in export_configuration_events(reader, project)
    decided_at = bundle.json()["events"][-1]["occurred_at"]
    assert rules_event["event_id"] in reader.get(f"/projects/{project.id}/export/events", **{"from": decided_at}).text
    assert run_verify("-", "--key", key, stdin=bundle.content)[0] == 0
    altered_bundle = bundle.content.replace(json.dumps(CONDITION).encode(), b'"true"')
    assert "invalid_configuration" in get_problem_kinds(run_verify("-", "--key", key, stdin=altered_bundle)[1])


def test_literal_compared_with_secret_field_is_redacted_and_has_keyed_digest(instance, owner):
    project = instance.create_project(redactNames=["pin"])
    reader, version_path = project.add_member("reader"), f"/projects/{project.id}/rules/1"
    secret_conditions = [
        """args.password == "hunter2" && action == 'visible'""",
        r"""action in ['visible'] || 'a\'b && hunter2' != args["db-password"]""",
        "args.pin in [987654321, r'hunter2'] // It's visible",
    ]
    public_condition = "args.pin > 100 && args.token == 'USDC' && action == 'reset_password' && 'password' in args"
    conditions = [*secret_conditions, public_condition]
    project.set_rules(*((condition, {"decide": "reject"}) for condition in conditions))

    data, reader_version = export_configuration_events(reader, project)[-1]["data"], reader.get(version_path).json()
    assert (reader_version["rules"], reader_version["conditionKey"]) == (data["rules"], None)
    *redacted_conditions, last_condition = (rule["when"] for rule in data["rules"])
    assert last_condition == public_condition
    for condition in redacted_conditions:
        assert [text in condition for text in ("visible", "hunter2", "987654321")] == [True, False, False], condition

    version = assert_json_response(owner.get(version_path))
    assert [rule["when"] for rule in version["rules"]] == conditions
    key = version["conditionKey"].encode()
    assert data["condition_digests"] == [hmac.new(key, text.encode(), "sha256").hexdigest() for text in conditions]
