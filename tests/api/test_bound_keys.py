"""A key that is bound to an agent sets `agentId`, and sees only its own requests."""

import json
from contextlib import closing

import pytest

from harness.engines import postgres_only, sqlite_only
from harness.hook_process import Hook
from harness.instance import REFUND, assert_json_response
from sayso.client import Sayso
from tests.api.calls import assert_error_response, consume_approval, list_approval_ids, report_result, run_concurrently
from tests.client.proxy.raw_client import RawClient, ScriptedServer
from tests.origins.samples import ORIGIN_FIELDS_BY_PLUGIN, URL
from tests.web.site import parse_page


@pytest.fixture
def billing(project):
    return project.add_key(name="Billing <prod>", agentId=" billing ")


@pytest.fixture
def support(project):
    return project.add_key(agentId="support")


@sqlite_only
def test_key_sets_agent_id_for_rules_page_and_evidence(instance, owner, project, billing):
    project.set_rules(('agentId == "support"', {"decide": "accept"}))
    approval_id = billing.create_approval(agentId="support")
    detail, expected_key = owner.get_approval(approval_id), {"id": billing.key_id, "name": "Billing <prod>"}
    assert (detail["status"], detail["envelope"]["agentId"]) == ("pending", "billing")
    assert detail["projectKey"] == expected_key | {"agentId": "billing"}

    assert_json_response(owner.call("DELETE", f"/projects/{project.id}/keys/{billing.key_id}"))
    assert_json_response(owner.decide(approval_id))
    events = assert_json_response(owner.get(f"/approvals/{approval_id}/bundle"))["events"]
    assert len(events) >= 2
    for event in events:
        assert (event["projectKey"], event["agent"]) == (detail["projectKey"], {"agentId": "billing"})
    with instance.open_session(owner.email) as browser:
        assert "Agent's own key: Billing <prod>" in parse_page(browser.get(f"/inbox/{approval_id}")).text
    assert owner.get_approval(project.create_approval(agentId="billing"))["projectKey"].keys() == {"id", "name"}


def test_lists_search_and_counts_include_only_own_requests(owner, project, billing, support):
    fields = {"runId": "shared-run", "riskTier": "high", "agentId": "billing"}
    own_id, *other_ids = (key.create_approval(**fields) for key in (billing, support, project))
    for query in ({}, {"scope": "all"}, {"q": "refund"}, {"runId": "shared-run"}, {"risk": "high"}):
        assert list_approval_ids(billing, **query) == [own_id], query
        assert set(list_approval_ids(project, **query)) == {own_id, *other_ids}
    assert list_approval_ids(billing, q=other_ids[0], scope="all") == []
    assert_json_response(owner.decide(other_ids[0]))
    assert list_approval_ids(billing, scope="closed") == []
    counts = assert_json_response(billing.get("/inbox/summary"))
    assert (counts["pending"], counts["decidedToday"]) == (1, 0)


@sqlite_only
def test_other_agent_cannot_consume_or_report(owner, billing, support):
    approval_id = billing.create_approval()
    assert_json_response(owner.decide(approval_id))
    assert_error_response(consume_approval(support, approval_id), 404)
    assert_json_response(consume_approval(billing, approval_id))
    assert_error_response(report_result(support, approval_id), 404)
    response = support.post("/results", {"results": [{"id": approval_id, "status": "failed"}]})
    assert "not_found" in json.dumps(assert_json_response(response))
    assert_json_response(report_result(billing, approval_id))


@sqlite_only
def test_each_agent_has_its_own_idempotency_keys(project, billing, support):
    keys = (billing, support, project)
    approval_ids = [key.create_approval("order-1", runId="run") for key in keys]
    assert len(set(approval_ids)) == 3
    assert [key.create_approval("order-1", runId="run") for key in keys] == approval_ids
    assert approval_ids[1] in assert_error_response(support.submit("order-1", runId="other"), 409)

    project.set_rules(("true", {"decide": "accept"}))
    responses = [
        assert_json_response(key.post("/approvals?consume=true", {"action": REFUND}, headers={"Consume-Key": "same"}))
        for key in (billing, support)
    ]
    assert responses[0]["id"] != responses[1]["id"]


@sqlite_only
def test_grant_does_not_cover_other_agent(owner, billing, support):
    assert_json_response(owner.decide(billing.create_approval(runId="run"), grant={}))
    assert support.poll(support.create_approval(runId="run"))["status"] == "pending"
    assert billing.poll(billing.create_approval(runId="run"), wait=5)["status"] == "decided"


@sqlite_only
def test_rotated_and_added_keys_keep_the_agents_requests(owner, project, billing):
    approval_id = billing.create_approval("order-1", runId="run")
    rotated = assert_json_response(owner.post(f"/projects/{project.id}/keys/{billing.key_id}/rotate"))
    assert rotated["agentId"] == "billing"
    assert_error_response(billing.get("/inbox"), 401)
    billing.secret = rotated["apiKey"]
    for key in (billing, project.add_key(agentId="billing")):
        assert key.create_approval("order-1", runId="run") == approval_id
        assert list_approval_ids(key) == [approval_id]
    assert_json_response(owner.decide(approval_id))
    assert_json_response(consume_approval(billing, approval_id))


@pytest.mark.parametrize("plugin", ORIGIN_FIELDS_BY_PLUGIN)
def test_agent_cannot_request_approval_for_another_agents_pause(instance, owner, plugin):
    project = instance.create_project(plugin)
    billing, support = (project.add_key(agentId=agent_id) for agent_id in ("billing", "support"))
    body = {"action": REFUND, "interruptId": "first", "resumeUrl": URL} | ORIGIN_FIELDS_BY_PLUGIN[plugin]
    approval_id = assert_json_response(billing.post("/approvals", body))["id"]
    assert owner.get_approval(approval_id)["envelope"]["agentId"] == "billing"
    error = assert_error_response(support.post("/approvals", body), 409)
    assert error.startswith("pause_conflict") and approval_id not in error and "billing" not in error

    other_run = {name: "run-2" if value == "run-1" else value for name, value in body.items()}
    assert_json_response(support.post("/approvals", other_run))
    assert_json_response(billing.post(f"/approvals/{approval_id}/cancel"))
    assert_json_response(support.post("/approvals", body))


@postgres_only
def test_only_one_of_concurrent_agents_gets_a_pause(project):
    keys = [project.add_key(agentId=f"agent-{index}") for index in range(4)]
    for run_id in map(str, range(10)):
        responses = run_concurrently(4, lambda index, run_id=run_id: keys[index].submit(runId=run_id, resumeUrl=URL))
        assert sorted(response.status_code for response in responses) == [200, 409, 409, 409]


@sqlite_only
def test_agents_of_one_run_can_have_separate_callbacks(billing, support):
    approval_ids = {key.create_approval(runId="run", resumeUrl=f"{URL}/{key.key_id}") for key in (billing, support)}
    assert len(approval_ids) == 2


@sqlite_only
def test_sdk_that_sends_its_own_agent_id_works_with_bound_key(instance, owner, project, billing):
    project.set_rules(('agentId == "billing"', {"decide": "accept"}))
    with Sayso(url=instance.url, api_key=billing.secret) as sayso:

        @sayso.requires_approval(agent_id="assistant")
        def double(amount: int):
            return amount * 2

        assert double(21) == 42
    [approval_id] = list_approval_ids(billing, scope="all")
    assert owner.get_approval(approval_id)["envelope"]["agentId"] == "billing"


@sqlite_only
def test_mcp_tools_see_only_own_requests(instance, billing, support):
    def call_tool(key, approval_id):
        call = {"name": "get_decision", "arguments": {"id": approval_id}}
        response = instance.http.post(
            f"{instance.url}/mcp",
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call},
            headers={"Authorization": f"Bearer {key.secret}", "Accept": "application/json, text/event-stream"},
        )
        return assert_json_response(response)["result"]

    approval_id = billing.create_approval()
    assert_json_response(instance.owner.decide(approval_id, "reject"))
    assert not call_tool(billing, approval_id)["isError"]
    assert call_tool(support, approval_id)["isError"]


@sqlite_only
def test_hook_and_proxy_work_with_bound_key(tmp_path, instance, owner, project, billing):
    project.set_rules(('agentId == "billing"', {"decide": "accept"}))
    hook = Hook("claude-code", tmp_path, instance.url, billing.secret)
    event = hook.build_event()
    hook.run(event)
    hook.run(hook.build_after_event(event, {"stdout": "", "interrupted": False}))
    settings = {"SAYSO_URL": instance.url, "SAYSO_API_KEY": billing.secret}
    with closing(RawClient(["--", *ScriptedServer(tmp_path).command], settings)) as proxy:
        assert proxy.call("fail")["result"] == {"content": [], "isError": True}
    approvals = map(owner.get_approval, list_approval_ids(billing, scope="all"))
    results = [(approval["envelope"]["agentId"], approval["execution"]["status"]) for approval in approvals]
    assert results == [("billing", "failed"), ("billing", "succeeded")]
