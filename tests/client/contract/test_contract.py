"""The same scenarios through the decorator and every adapter, in Python and TypeScript, against a real server."""

import json
import uuid

import pytest

from harness.instance import assert_json_response
from harness.waiting import find_free_port, wait_until
from tests.client.contract.surfaces import PYTHON_SURFACES, TYPESCRIPT_SURFACES, Job, open_surface

# A plain function has no schema of its own, no run and no call id.
FRAMEWORK_SURFACES = [name for name in (*PYTHON_SURFACES, *TYPESCRIPT_SURFACES) if not name.endswith("function")]
ORDER = {"card_token": "tok-4242", "items": [{"sku": "A", "quantity": 1}, {"sku": "B", "quantity": 2}]}


@pytest.fixture(scope="module", params=[*PYTHON_SURFACES, *TYPESCRIPT_SURFACES])
def surface(request):
    with open_surface(request.param) as opened_surface:
        yield opened_surface


@pytest.fixture
def start(surface, instance, project):
    """Start a tool call. Return a future of its executions and of what the model was told."""

    def start_call(tool, args, *, url=instance.url, run_id=None, **options):
        return surface.start(Job(url, project.secret, tool, args, options, run_id or uuid.uuid4().hex, "call_0"))

    return start_call


@pytest.fixture
def get_request(owner, project):
    """Wait for the next undecided approval, and return its detail."""

    def wait_for_request():
        approvals = wait_until(lambda: assert_json_response(project.get("/inbox", status="pending"))["items"], 40)
        return owner.get_approval(approvals[0]["id"])

    return wait_for_request


def list_approvals(project):
    return assert_json_response(project.get("/inbox"))["items"]


def test_accepted_call_runs_once_and_reports_success(start, get_request, owner, project):
    call, request = start("send_refund", {"amount": 120}), get_request()
    assert not call.done()
    owner.decide(request["id"])
    assert call.result(40) == ([{"amount": 120}], "Refunded 120")
    assert project.poll(request["id"])["execution"] == {"status": "succeeded"}


def test_rejected_call_does_not_run_and_model_gets_reason(start, get_request, owner):
    call = start("send_refund", {"amount": 120})
    owner.decide(get_request()["id"], "reject", reason="Use the Zürich account")
    executions, message = call.result(40)
    assert (executions, "Use the Zürich account" in message) == ([], True)


def test_edited_call_runs_edit_and_model_is_told(start, get_request, owner):
    call, request = start("send_refund", {"amount": 120}, editable=["amount"]), get_request()
    assert request["envelope"]["editableFields"]["amount"].items() >= {"type": "int", "min": 1, "max": 500}.items()
    owner.decide(request["id"], "edit", editedArgs={"amount": 60})
    executions, message = call.result(40)
    assert (executions, "Refunded 60" in message, "changed the arguments" in message) == ([{"amount": 60}], True, True)


def test_edit_that_fails_validation_does_not_run(start, get_request, owner, project):
    call, request = start("send_refund", {"amount": 120}, editable=["amount"]), get_request()
    owner.decide(request["id"], "edit", editedArgs={"amount": 13})
    executions, message = call.result(40)
    assert (executions, "did not run" in message) == ([], True)
    assert project.poll(request["id"])["execution"]["status"] == "failed"


def test_rules_see_default_values(start, project):
    project.set_rules(("has(args.force) && args.force", {"decide": "reject"}), ("true", {"decide": "accept"}))
    assert start("delete_branch", {"name": "main"}).result(40).executions == []
    assert start("delete_branch", {"name": "main", "force": False}).result(40).executions == [
        {"name": "main", "force": False}
    ]


@pytest.mark.parametrize("surface", FRAMEWORK_SURFACES, indirect=True)
def test_reviewer_sees_transformed_value_and_it_is_transformed_once(start, get_request, owner):
    call, request = start("charge", {"amount": 5}, editable=["note"]), get_request()
    assert request["envelope"]["action"]["args"] == {"amount": 500, "note": ""}
    owner.decide(request["id"], "edit", editedArgs={"note": "checked"})
    assert call.result(40).executions == [{"amount": 500, "note": "checked"}]


def test_edit_is_never_transformed_after_approval(start, get_request, owner):
    call = start("charge", {"amount": 5}, editable=["amount"])
    owner.decide(get_request()["id"], "edit", editedArgs={"amount": 300})
    executions, message = call.result(40)
    assert (executions, "did not run" in message) == ([], True)


def test_nested_field_is_hidden_and_rows_are_edited(start, get_request, owner):
    call = start("pay_order", {"order": ORDER}, editable=["order.items.quantity"], hide=["order.card_token"])
    request, rows = get_request(), [{"sku": "B", "quantity": 7}]
    assert "tok-4242" not in json.dumps(request)
    assert request["envelope"]["action"]["args"] == {"order": {"items": ORDER["items"]}}
    assert_json_response(owner.decide(request["id"], "edit", editedArgs={"order": {"items": rows}}))
    assert call.result(40).executions == [{"order": {"card_token": "tok-4242", "items": rows}}]


@pytest.mark.parametrize("surface", list(PYTHON_SURFACES), indirect=True)
def test_nested_secret_is_masked_in_request_and_reaches_tool(start, get_request, owner):
    login = {"user": "ada", "passphrase": "open sesame"}
    call, request = start("sign_in", {"login": login}, context=lambda login: f"Sign in as {login}"), get_request()
    assert ("ada" in request["envelope"]["contextMarkdown"], "sesame" in json.dumps(request)) == (True, False)
    owner.decide(request["id"])
    assert call.result(40).executions == [{"passphrase": "open sesame"}]


def test_approval_is_skipped_only_where_condition_is_false(start, project):
    project.set_rules(("true", {"decide": "reject"}))
    assert start("send_refund", {"amount": 5}, skipBelow=50).result(40).executions == [{"amount": 5}]
    assert list_approvals(project) == []
    assert start("send_refund", {"amount": 50}, skipBelow=50).result(40).executions == []


def test_failure_is_reported_by_type_without_its_message(start, owner, project):
    project.set_rules(("true", {"decide": "accept"}))
    assert start("migrate", {"name": "users"}).result(40).executions == [{"name": "users"}]
    [approval] = list_approvals(project)
    assert project.poll(approval["id"])["execution"] == {"status": "failed", "summary": "RuntimeError"}
    assert "secret detail" not in json.dumps(owner.get_approval(approval["id"]))


def test_two_runs_with_same_call_id_get_two_approvals(start, get_request, owner, project):
    calls = [start("send_refund", {"amount": 120}) for _ in range(2)]
    wait_until(lambda: len(list_approvals(project)) == 2, 40)
    for verdict in ("accept", "reject"):
        owner.decide(get_request()["id"], verdict)
    assert sorted(len(call.result(40).executions) for call in calls) == [0, 1]


def test_repeated_call_does_not_run_again_and_model_gets_recorded_result(start, project):
    project.set_rules(("true", {"decide": "accept"}))
    assert start("send_refund", {"amount": 120}, run_id="repeated").result(40).executions == [{"amount": 120}]
    executions, message = start("send_refund", {"amount": 120}, run_id="repeated").result(40)
    assert (executions, "already approved and used" in message, "succeeded" in message) == ([], True, True)


def test_cancelled_call_is_withdrawn(start, get_request, project):
    call, request = start("send_refund", {"amount": 120}), get_request()
    call.cancel()
    wait_until(lambda: project.poll(request["id"])["status"] == "cancelled")


def test_unreachable_server_runs_nothing_and_model_is_told(start):
    executions, message = start("send_refund", {"amount": 120}, url=f"http://127.0.0.1:{find_free_port()}").result(40)
    assert (executions, "did not run" in message, "unavailable" in message) == ([], True, True)


@pytest.mark.parametrize("args", [{"amount": "many"}, {"amount": 9000}, {}])
@pytest.mark.parametrize("surface", FRAMEWORK_SURFACES, indirect=True)
def test_invalid_args_run_nothing_and_request_nothing(start, project, args):
    executions, message = start("send_refund", args).result(40)
    assert (executions, bool(message), list_approvals(project)) == ([], True, [])
