"""What is recorded for a forwarded call: results, rounds, tasks, crashes and shutdown."""

import signal
import subprocess

import pytest

from harness.instance import assert_json_response
from harness.waiting import wait_until
from tests.client.proxy.raw_client import (
    ACCEPT_ALL,
    REFUND_TOOL,
    STATELESS_META,
    get_text,
    list_approval_ids,
    wait_for_execution,
    wait_for_pending_id,
)


def test_results_of_calls_and_tasks_are_reported(start_proxy, upstream, project):
    project.set_rules(ACCEPT_ALL)
    client = start_proxy()

    def get_last_status():
        return wait_for_execution(project, list_approval_ids(project)[-1])["status"]

    assert client.call("fail")["result"] == {"content": [], "isError": True}
    assert get_last_status() == "failed"
    assert client.call("raise")["error"] == {"code": -32602, "message": "Bad args."}
    assert get_last_status() == "failed"
    for task_id, params, method, expected in [
        ("one", {"task": {"ttl": 1}}, "tasks/result", "succeeded"),
        ("failed", {"task": {}}, "tasks/get", "failed"),
        ("completed", {"_meta": STATELESS_META}, "tasks/get", "succeeded"),
    ]:
        client.call("start_task", {"taskId": task_id}, **params)
        assert params.items() <= upstream.list_params()[-1].items()
        assert project.poll(list_approval_ids(project)[-1])["execution"] == {"status": "unknown"}
        client.request(method, taskId=task_id)
        assert get_last_status() == expected

    request_id = client.start_call("hang")
    wait_until(lambda: upstream.list_params()[-1]["name"] == "hang")
    client.cancel(request_id)
    assert upstream.list_params("notifications/cancelled") == [{"requestId": request_id}]
    assert project.poll(list_approval_ids(project)[-1])["execution"] == {"status": "unknown"}


def test_rounds_share_one_approval_and_cannot_be_altered_or_replayed(start_proxy, upstream, owner, project):
    upstream.set_tools([REFUND_TOOL | {"name": "ask"}])
    client = start_proxy("--hold", "0")
    answer = {"inputResponses": {"confirm": {"action": "accept"}}}
    client.call("ask", {"amount": 100})
    approval_id = wait_for_pending_id(project)
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"amount": 40}))
    token = client.call("ask", {"amount": 100}, requestState="forged", **answer)["result"]["requestState"]
    assert upstream.list_params() == [{"name": "ask", "arguments": {"amount": 40}}]

    for name, amount, state in [("ask", 900, token), ("refund", 100, token), ("ask", 100, "step-1")]:
        assert "was not executed" in get_text(client.call(name, {"amount": amount}, requestState=state, **answer))
    assert "A person changed" in get_text(client.call("ask", {"amount": 100}, requestState=token, **answer))
    assert "was not executed" in get_text(client.call("ask", {"amount": 100}, requestState=token, **answer))
    assert upstream.list_params()[1:] == [
        {"name": "ask", "arguments": {"amount": 40}, "requestState": "step-1"} | answer
    ]
    assert wait_for_execution(project, approval_id) == {"status": "succeeded"}


def test_crashed_upstream_gives_an_error_and_an_unknown_outcome(start_proxy, project):
    project.set_rules(('action == "crash"', {"decide": "accept"}))
    client = start_proxy()
    held_request_id = client.start_call("refund")
    held_id = wait_for_pending_id(project)
    message = client.call("crash")["error"]["message"]
    assert message == "The upstream server exited with code 3. It is unknown whether the tool ran."
    assert client.wait_for_response(held_request_id)["error"]["message"] == "The upstream server exited with code 3."
    assert client.process.wait(30) == 2
    assert project.poll(list_approval_ids(project)[-1])["execution"] == {"status": "unknown"}
    assert project.poll(held_id)["status"] == "pending"


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True, check=False).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("stop_signal", [None, signal.SIGTERM])
def test_shutdown_ends_a_child_that_ignores_it(start_proxy, stop_signal):
    client = start_proxy("--allow", "*")
    pids = client.call("ignore_shutdown")["result"]["structuredContent"]["pids"]
    assert all(map(is_running, pids))
    client.process.send_signal(stop_signal) if stop_signal else client.process.stdin.close()
    assert client.process.wait(30) == 0
    wait_until(lambda: not any(map(is_running, pids)))
