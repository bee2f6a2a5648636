import time

from harness.engines import sqlite_only
from harness.instance import REFUND, Instance, assert_json_response, run_sayso
from harness.rows import execute_sql
from tests.api.calls import (
    EDITABLE,
    assert_error_response,
    cancel_approval,
    create_executed_approval,
    format_time_from_now,
    list_approval_ids,
)
from tests.api.grant_calls import RUN_ID, create_grant


def list_all_pages(caller, **query):
    approval_ids, cursor = [], ""
    while cursor is not None:
        page = assert_json_response(caller.get("/inbox", **query, limit=1, cursor=cursor))
        approval_ids, cursor = approval_ids + [row["id"] for row in page["items"]], page["nextCursor"]
    return approval_ids


def test_filters_match_whole_values_including_newest_rows(instance, owner, project):
    reviewer = project.add_member("user")
    instance.create_project().create_approval(agentId="Straße")
    ids = {
        "reject": project.create_approval(agentId="Straße", systemId="billing"),
        "edit": project.create_approval(agentId="strasse-2", systemId="billing", **EDITABLE),
        "pending": project.create_approval(agentId="Straße", action={"name": "100%_off", "args": {}}),
        "revoked": project.create_approval(),
        "failed": create_executed_approval(project, "failed"),
        "granting": create_grant(project, reviewer)["id"],
        "granted": project.create_approval(runId=RUN_ID),
    }
    assert_json_response(reviewer.decide(ids["reject"], "reject"))
    assert_json_response(owner.decide(ids["edit"], "edit", editedArgs={"amount": 5}))
    assert_json_response(owner.decide(ids["revoked"]))
    assert_json_response(cancel_approval(owner, ids["revoked"]))

    for query, expected_names in (
        ({"agentId": " STRASSE "}, "pending reject"),
        ({"agentId": "stra"}, ""),
        ({"agentId": "billing"}, ""),
        ({"agentId": "Straße", "scope": "open"}, "pending"),
        ({"systemId": "Billing"}, "edit reject"),
        ({"systemId": "billing", "q": "strasse-2"}, "edit"),
        ({"systemId": "billing", "action": REFUND["name"], "reviewer": reviewer.id}, "reject"),
        ({"action": "100%_OFF"}, "pending"),
        ({"reviewer": reviewer.email.upper()}, "granted granting reject"),
        ({"reviewer": reviewer.id}, "granted granting reject"),
        ({"outcome": "approved"}, "granted granting failed revoked edit"),
        ({"outcome": "accept", "reviewer": owner.email}, "failed revoked"),
        *(({"outcome": name.upper()}, name) for name in ("reject", "edit", "revoked", "failed")),
        ({"outcome": " Accepted", "reviewer": owner.email}, "failed revoked"),
        ({"outcome": "Rejected"}, "reject"),
        ({"outcome": "failed", "execution": "succeeded"}, ""),
        ({"outcome": "revoked", "status": "pending"}, ""),
    ):
        assert list_all_pages(reviewer, **query) == [ids[name] for name in expected_names.split()], query

    assert list_approval_ids(project, agentId="Straße") == [ids["pending"], ids["reject"]]
    assert list_approval_ids(project.add_key(agentId="other"), agentId="Straße") == []
    for name, value in (("reviewer", owner.email), ("outcome", "reject")):
        assert "requires a personal token" in assert_error_response(project.get("/inbox", **{name: value}), 400)

    def count_terms(name):
        return execute_sql(instance, f"SELECT count(*) FROM approval_terms WHERE approval_id = '{ids[name]}'")[0][0]

    term_count = count_terms("reject")
    assert_json_response(owner.post(f"/approvals/{ids['reject']}/erase", {"reason": "Requested.", "confirm": True}))
    assert (list_all_pages(reviewer, systemId="billing"), count_terms("reject")) == ([ids["edit"]], term_count - 2)
    assert list_all_pages(reviewer, outcome="reject") == [ids["reject"]]


@sqlite_only
def test_filter_cannot_confirm_a_secret(owner, project):
    token = "ghp_" + "a1B2" * 9
    for _ in range(2):
        project.create_approval(agentId=f"bot {token}", action={"name": f"push {token}", "args": {}})
    reader = project.add_member("reader")
    for query in ({"agentId": f"bot {token}".upper()}, {"action": f"push {token}"}):
        assert assert_json_response(reader.get("/inbox", **query, limit=1)) == {"items": [], "nextCursor": None}


def test_period_selects_by_decision_time(tmp_path, new_database, engine):
    prelude = (
        "from sayso.store.queries import inbox_filters, inbox_scans\n"
        "inbox_filters._MAX_ID_SKEW_MS = 0\n"
        "inbox_scans.MAX_COUNT = 1"  # Selects the plans for common terms.
    )
    with Instance(tmp_path, prelude=prelude, **new_database(engine)) as server:
        owner, project = server.owner, server.create_project()
        early_id, late_id, pending_id = (project.create_approval(agentId="bot") for _ in range(3))
        assert_json_response(owner.decide(early_id))
        boundary = format_time_from_now(milliseconds=1)
        time.sleep(0.005)
        assert_json_response(owner.decide(late_id, "reject"))
        new_id = project.create_approval(agentId="bot")

        for filters in ({}, {"agentId": "bot"}, {"agentId": "bot", "q": "refund", "projectId": project.id}):
            assert list_all_pages(owner, **filters, **{"from": boundary}) == [new_id, late_id]
            assert list_all_pages(owner, **filters, to=boundary) == [pending_id, early_id]
        assert list_all_pages(owner, agentId="bot", status="pending", **{"from": boundary}) == [new_id]
        assert list_all_pages(project, **{"from": boundary}) == [new_id]
        response = assert_json_response(owner.get("/inbox", period="March 2020", timeZone="europe/berlin"))
        period = {"start": "2020-02-29T23:00:00.000Z", "end": "2020-03-31T22:00:00.000Z", "timeZone": "Europe/Berlin"}
        assert response == {"items": [], "nextCursor": None, "period": period}


@sqlite_only
def test_inbox_command_filters_and_states_time_zone(instance, owner, project):
    rejected_id, _ = (project.create_approval(agentId=project.id) for _ in range(2))
    assert_json_response(owner.decide(rejected_id, "reject"))
    options = ("--agent", project.id, "--outcome", "reject", "--from", "1 Dec 2020", "--time-zone", "asia/tokyo")
    result = run_sayso("inbox", *options, SAYSO_URL=instance.url, SAYSO_TOKEN=owner.secret)
    assert [line.split()[0] for line in result.stdout.splitlines()] == [rejected_id]
    assert result.stderr == "Period: from 2020-11-30T15:00:00.000Z until now, with dates read in Asia/Tokyo.\n"


@sqlite_only
def test_get_routes_reject_unknown_and_repeated_parameters(owner, project):
    approval_id = project.create_approval()
    for path, message in (
        ("/inbox?agent=x", "Use agentId"),
        ("/inbox?status=pending&status=decided", "must be given only once"),
        ("/inbox?from=01/12/2026", "is ambiguous"),
        (f"/projects/{project.id}/export/decisions?form=2026-12-01", "Use from"),
        ("/grants?=x", "is not a known query parameter"),
        ("/inbox/summary?projectId=x", "This route has none"),
        (f"/approvals/{approval_id}?timeout=5", "is not a known query parameter"),
    ):
        assert message in assert_error_response(owner.call("GET", path), 400), path
