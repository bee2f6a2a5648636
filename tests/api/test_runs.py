import pytest

from harness.instance import assert_json_response
from harness.rows import execute_sql
from tests.api.calls import list_approval_ids
from tests.web.site import Visitor, parse_page


def list_entry_ids(page):
    return [link.removeprefix("/inbox/") for link in page.links if link.startswith("/inbox/apr_")][1:]


@pytest.fixture
def open_visitor(instance):
    def sign_in(user):
        visitors.append(visitor := Visitor(instance))
        visitor.sign_in(user.email)
        return visitor

    visitors = []
    yield sign_in
    for visitor in visitors:
        visitor.close()


def test_inbox_filters_by_exact_run_id(instance, owner, project):
    run_id = f"../a b?&#%2F\0東京\u202e'{project.id}"
    first_id, second_id = (project.create_approval(runId=run_id) for _ in range(2))
    project.create_approval(runId=run_id.upper())
    foreign_id = instance.create_project().create_approval(runId=run_id)
    assert_json_response(owner.decide(first_id, "reject"))
    assert list_approval_ids(owner, runId=run_id) == [foreign_id, second_id, first_id]
    for caller in (project, project.add_member("reader")):
        assert list_approval_ids(caller, runId=run_id) == [second_id, first_id]
        assert list_approval_ids(caller, runId=run_id, scope="open", q="refund") == [second_id]
        assert list_approval_ids(caller, runId=run_id, status="decided") == [first_id]
        assert list_approval_ids(caller, runId=run_id, cursor=second_id) == [first_id]
    assert list_approval_ids(owner, runId=run_id, mine=True, projectId=project.id, status="expired") == []
    assert_json_response(owner.get("/inbox", runId="x" * 501), 400)


def test_request_without_run_id_has_no_run(instance, owner, project, open_visitor):
    approval_id, visitor = project.create_approval(runId=None), open_visitor(project.add_member("reader"))
    assert execute_sql(instance, f"SELECT run_key FROM approvals WHERE id = '{approval_id}'") == [(None,)]
    assert "View the run" not in visitor.get(f"/inbox/{approval_id}").text
    assert visitor.get(f"/runs/{approval_id}").status_code == 404


def test_run_page_shows_decisions_results_and_totals_without_secrets(instance, owner, project, open_visitor):
    secret = "ghp_" + "a1B2" * 9
    project.set_rules(('action == "list"', {"decide": "accept"}))

    def create_call(name, **fields):
        action = {"name": name, "args": {"text": "<b>", "password": "hunter2"}}
        return project.create_approval(runId=f"run {secret}", action=action, **fields)

    editable = {"allowedActions": {"edit": True}, "editableFields": {"text": {"type": "string"}}}
    ids = [create_call("list"), create_call("write", **editable), create_call("delete"), create_call(secret)]
    instance.create_project().create_approval(runId=f"run {secret}")
    assert_json_response(project.post(f"/approvals/{ids[0]}/result", {"status": "failed"}))
    assert_json_response(owner.decide(ids[1], "edit", editedArgs={"text": "long " * 5000}))
    assert_json_response(owner.decide(ids[2], "reject"))

    response = open_visitor(project.add_member("reader")).get(f"/runs/{ids[2]}")
    page = parse_page(response)
    text = " ".join(page.text.split())
    assert list_entry_ids(page) == ids
    assert "Requests 4 Waiting 1 Approved 2 Not approved 1 Action failed 1" in text
    for expected in ("Decided by the rule “Rule 1”", "Result", "The reviewer changed text", "Rejected", "text: <b>"):
        assert expected in text
    assert secret not in response.text and "hunter2" not in response.text
    assert open_visitor(instance.create_user()).get(f"/runs/{ids[2]}").status_code == 404


def test_run_page_names_grant_as_decider(owner, project, open_visitor):
    assert_json_response(owner.decide(project.create_approval(runId="granted"), grant={"minutes": 5, "match": "args"}))
    granted_id = project.create_approval(runId="granted")
    decider = owner.get_approval(granted_id)["decisions"][0]["decidedBy"]
    page = parse_page(open_visitor(project.add_member("reader")).get(f"/runs/{granted_id}"))
    assert decider["id"].startswith("grant:")
    assert f"Decided by {decider['display']}" in page.text


def test_long_run_is_paginated_around_linked_approval(project, open_visitor):
    ids = [project.create_approval(runId="long") for _ in range(160)]
    visitor = open_visitor(project.add_member("reader"))

    def open_page(approval_id, **query):
        page = parse_page(visitor.get(f"/runs/{approval_id}", params=query))
        assert "Requests 160" in " ".join(page.text.split())
        return list_entry_ids(page), [link.partition("?start=")[2] for link in page.links if "?start=" in link]

    assert open_page(ids[3]) == (ids[:100], [ids[100], ids[60]])
    assert open_page(ids[55]) == (ids[5:105], [ids[0], ids[0], ids[105], ids[60]])
    assert open_page(ids[0], start=ids[120]) == (ids[120:], [ids[0], ids[20]])
    assert visitor.get(f"/runs/{ids[0]}?start=x").status_code == 400
