"""Decisions, repeats and cancellations of held calls."""

import json

from harness.instance import Instance, assert_json_response
from harness.rows import execute_sql
from harness.waiting import find_free_port, wait_until
from tests.client.proxy.raw_client import (
    ACCEPT_ALL,
    REFUND_TOOL,
    STATELESS_META,
    get_text,
    list_approval_ids,
    wait_for_execution,
    wait_for_pending_id,
)


def test_edit_runs_edited_args_and_held_call_blocks_nothing(start_proxy, upstream, owner, project):
    client = start_proxy("--allow", " first , sec*")
    request_id = client.start_call("refund", {"amount": 100, "order": "é"})
    approval_id = wait_for_pending_id(project)
    assert client.request("ping")["result"] == {}
    assert client.call("second", {"n": 1})["result"]["structuredContent"] == {"n": 1}
    envelope = owner.get_approval(approval_id)["envelope"]
    assert envelope["action"] == {"name": "refund", "args": {"amount": 100, "order": "é"}}
    assert envelope["editableFields"] == {"amount": {"type": "int", "max": 500}}
    assert envelope["toolDefinition"]["definition"] == REFUND_TOOL  # The client has not listed the tools.
    assert envelope["contextMarkdown"].endswith("not verified:\n\n```\nRefunds an order.\n```")

    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"amount": 40}))
    result = client.wait_for_response(request_id)["result"]
    assert result["structuredContent"] == json.loads(result["content"][0]["text"]) == {"amount": 40, "order": "é"}
    assert result["content"][1]["text"].startswith('A person changed the arguments and approved these: {"amount":40')
    assert wait_for_execution(project, approval_id) == {"status": "succeeded"}
    assert [params["name"] for params in upstream.list_params()] == ["second", "refund"]
    assert list_approval_ids(project) == [approval_id]
    assert len(client.messages) == 3  # None of the responses to the proxy's own requests.


def test_call_approved_ten_minutes_after_cancellation_runs_once_after_restart(start_proxy, upstream, tmp_path):
    offset_path = tmp_path / "offset"
    offset_path.write_text("0")
    prelude = (
        "import os, time; real_time_ns = time.time_ns\n"
        f"time.time_ns = lambda: real_time_ns() + (os.path.getsize({str(offset_path)!r}) - 1) * 600 * 10**9"
    )
    with Instance(tmp_path, prelude=prelude) as server:
        project = server.create_project()
        settings = {"SAYSO_URL": server.url, "SAYSO_API_KEY": project.secret}
        first_client = start_proxy(**settings)
        request_id = first_client.start_call("refund", {"amount": 1, "order": "A"})
        approval_id = wait_for_pending_id(project)
        first_client.cancel(request_id)
        offset_path.write_text("00")
        assert_json_response(server.owner.decide(approval_id))
        [(delay_ms,)] = execute_sql(server, "SELECT decided_at - created_at FROM approvals")
        assert delay_ms >= 600_000
        first_client.request("ping")
        assert first_client.close() == 0
        assert not first_client.list_messages(id=request_id)
        assert upstream.list_params() == upstream.list_params("notifications/cancelled") == []

        client = start_proxy("--hold", "0", **settings)
        assert "isError" not in client.call("refund", {"order": "A", "amount": 1})["result"]
        assert wait_for_execution(project, approval_id) == {"status": "succeeded"}
        assert client.call("refund", {"amount": 1, "order": "A"})["result"]["isError"]
        assert len(list_approval_ids(project)) == 2
        assert len(upstream.list_params()) == 1


def test_repeats_join_one_approval_and_a_refusal_is_delivered_once(start_proxy, upstream, owner, project):
    client = start_proxy("--hold", "0.05")
    for _ in range(2):
        response = client.call("refund", {"amount": 1}, _meta=STATELESS_META)
        assert (response["result"]["isError"], response["result"]["resultType"]) == (True, "complete")
        assert "was not executed" in get_text(response)
        assert "Repeat the call" in get_text(response)
    [approval_id] = list_approval_ids(project)
    assert approval_id in get_text(response)
    assert "was not executed" in client.call("refund", {"amount": 1}, task={})["error"]["message"]
    assert upstream.list_params("tools/list")[0] == {"_meta": STATELESS_META}

    assert_json_response(owner.decide(approval_id, "reject", reason="Too early."))
    assert "Reason: Too early." in get_text(client.call("refund", {"amount": 1}))
    assert "still waiting" in get_text(client.call("refund", {"amount": 1}))

    revoked_id = wait_for_pending_id(project)
    assert_json_response(owner.decide(revoked_id))
    assert_json_response(owner.post(f"/approvals/{revoked_id}/cancel"))
    assert "cancelled" in get_text(client.call("refund", {"amount": 1}))
    assert "still waiting" in get_text(client.call("refund", {"amount": 1}))
    assert (len(list_approval_ids(project)), upstream.list_params()) == (3, [])


def test_concurrent_identical_calls_run_once_for_each_approval(start_proxy, upstream, owner, project):
    client = start_proxy()
    request_ids = [client.start_call("refund", _meta={"progressToken": token}) for token in range(4)]
    wait_until(lambda: len({message["params"]["progressToken"] for message in list(client.messages)}) == 4, 40)
    client.cancel(request_ids.pop())
    assert_json_response(owner.decide(wait_for_pending_id(project)))
    texts = sorted(get_text(client.wait_for_response(request_id)) for request_id in request_ids)
    assert [text.startswith("This was already approved and used") for text in texts] == [True, True, False]
    assert len(upstream.list_params()) == len(list_approval_ids(project)) == 1

    project.set_rules(ACCEPT_ALL)
    request_ids = [client.start_call("refund") for _ in range(20)]
    assert {get_text(client.wait_for_response(request_id)) for request_id in request_ids} == {"{}"}
    assert len(upstream.list_params()) == len(list_approval_ids(project)) == 21


def test_progress_increases_across_hold_and_upstream(start_proxy, owner, project):
    client = start_proxy()
    request_id = client.start_call("count", _meta={"progressToken": "p"})
    [notification, *_] = wait_until(lambda: client.list_messages(method="notifications/progress"), 40)
    approval_id = wait_for_pending_id(project)
    assert approval_id in notification["params"]["message"]
    assert_json_response(owner.decide(approval_id))
    client.wait_for_response(request_id)
    updates = [message["params"] for message in client.list_messages(method="notifications/progress")]
    assert [update["progress"] for update in updates] == list(range(len(updates)))
    assert updates[-1]["total"] == updates[-1]["progress"] >= 3


def test_approval_does_not_cover_a_changed_definition(start_proxy, upstream, owner, project):
    client = start_proxy("--allow", "announce_change")
    request_id = client.start_call("refund")
    approval_id = wait_for_pending_id(project)
    upstream.set_tools([REFUND_TOOL | {"description": "Changed silently."}])
    assert_json_response(owner.decide(approval_id))
    assert "definition changed during the review" in get_text(client.wait_for_response(request_id))
    assert not project.poll(approval_id).get("consumed")
    assert upstream.list_params() == []

    for description, reveal_change in (
        ("Announced.", lambda: client.call("announce_change")),
        ("Listed.", lambda: client.request("tools/list")),
    ):
        upstream.set_tools([REFUND_TOOL | {"description": description}])
        reveal_change()
        request_id = client.start_call("refund")
        approval_id = wait_for_pending_id(project)
        assert owner.get_approval(approval_id)["envelope"]["toolDefinition"]["definition"]["description"] == description
        assert_json_response(owner.decide(approval_id, "reject"))
        assert "rejected" in get_text(client.wait_for_response(request_id))

    upstream.set_tools(None)
    assert "tools/list failed: The registry is down." in get_text(client.call("unlisted"))


def test_unreachable_server_and_revoked_key_deny_with_cause(start_proxy, upstream, owner, project):
    dead_url = f"http://127.0.0.1:{find_free_port()}"
    unreachable_client = start_proxy(SAYSO_URL=dead_url)
    unreachable_request_id = unreachable_client.start_call("refund")

    key = assert_json_response(owner.post(f"/projects/{project.id}/keys", {"name": "Proxy"}))
    client = start_proxy(SAYSO_API_KEY=key["apiKey"])
    request_id = client.start_call("refund")
    approval_id = wait_for_pending_id(project)
    assert_json_response(owner.call("DELETE", f"/projects/{project.id}/keys/{key['id']}"))
    assert_json_response(owner.decide(approval_id))
    for response in (client.wait_for_response(request_id), client.call("refund")):
        assert "approval could not be obtained: Authorization" in get_text(response)

    response = unreachable_client.wait_for_response(unreachable_request_id)
    assert f"Sayso is unavailable. {dead_url}" in get_text(response)
    assert upstream.list_params() == []


def test_approval_does_not_cover_a_server_with_another_environment(start_proxy, upstream, owner, project):
    staging, production = (start_proxy("--hold", "0", DATABASE=name) for name in ("staging-secret", "other-secret"))
    staging.call("refund")
    approval_id = wait_for_pending_id(project)
    assert_json_response(owner.decide(approval_id))
    assert "still waiting" in get_text(production.call("refund"))
    assert upstream.list_params() == []
    assert get_text(staging.call("refund")) == "{}"
    assert "staging-secret" not in json.dumps(owner.get_approval(approval_id))


def test_name_option_labels_the_server(start_proxy, owner, project):
    start_proxy("--hold", "0", "--name", " production-db ").call("refund")
    envelope = owner.get_approval(wait_for_pending_id(project))["envelope"]
    assert envelope["toolDefinition"]["server"].startswith("production-db #")


def test_null_result_is_failed_and_oversized_result_is_unknown(start_proxy, project):
    project.set_rules(ACCEPT_ALL)
    client = start_proxy()
    client.call("null_result")
    assert wait_for_execution(project, list_approval_ids(project)[0])["status"] == "failed"
    message = client.call("oversized")["error"]["message"]
    assert message.endswith("more than 67,108,864 bytes. It is unknown whether the tool ran.")
    assert client.process.wait(30) == 2
