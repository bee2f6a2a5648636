"""Stand-ins for a LangGraph server with only a resume route, for other Mastra versions, and for n8n."""

import json
import subprocess
import sys

import pytest

from harness.deliveries import wait_for_approval, wait_for_delivery
from harness.endpoint import StubResponse
from harness.instance import SubprocessServer, assert_json_response, build_environment
from harness.programs import CHECKOUT, get_tool_directory
from sayso.protocol.signatures import verify_claim

EDITABLE = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int"}}}
MERGED = {"orderId": "OR-123", "amount": 50}


def respond_only_to_posts(response):
    return lambda request: StubResponse(404) if request.method == "GET" else response


@pytest.mark.parametrize(("form", "args"), [("flat", MERGED), ("nested", {"action": "send_refund", "args": MERGED})])
def test_server_without_state_route_gets_plain_resume_with_api_key(instance, owner, origin, form, args):
    origin.response = respond_only_to_posts(StubResponse(body={}))
    project = instance.create_project("langgraph", baseUrl=origin.url, token="the-api-key")
    approval = project.create_approval(threadId="a/b", graphId="refunds", editFormat=form, **EDITABLE)
    result = assert_json_response(owner.decide(approval, "edit", editedArgs={"amount": 50}))
    sent = origin.received[-1]
    assert (sent.target, sent.headers["x-api-key"]) == ("/threads/a%2Fb/runs/wait", "the-api-key")
    resume = sent.json["command"]["resume"]
    assert verify_claim(project.resume_secret, resume, run_id="a/b") == resume.pop("hitly")
    assert resume == result["resumeResponse"]["resumeData"] == {"type": "edit", "args": args}


def test_plain_resume_with_unknown_outcome_is_not_retried(instance, owner, origin):
    origin.response = respond_only_to_posts(None)
    approval = instance.create_project("langgraph").create_approval(
        threadId="t", graphId="refunds", deploymentUrl=origin.url
    )
    assert "outcome is unknown" in assert_json_response(owner.decide(approval))["resumeError"]
    assert owner.get_approval(approval)["nextAttemptAt"] is None


@pytest.mark.parametrize("status", [200, 409, 500])
def test_mastra_error_fails_resume_and_redacts_claim(instance, owner, origin, status):
    def respond(request):
        if request.method == "GET":
            return StubResponse(
                body={"status": "suspended", "steps": {"pay": {"status": "suspended", "suspendedAt": 1}}}
            )
        return StubResponse(status, {"error": f"This workflow run was not suspended: {request.json['resumeData']}"})

    origin.response = respond
    approval = instance.create_project("mastra", baseUrl=origin.url).create_approval(workflowId="refunds", stepId="pay")
    owner.decide(approval, "reject")
    detail = wait_for_approval(owner, approval, lambda detail: detail["resumeError"])
    sent = origin.received[1].json["resumeData"]
    assert ("was not suspended" in detail["resumeError"], sent["approved"]) == (True, False)
    assert sent["hitly"]["sig"] not in json.dumps(detail)


def test_n8n_workflow_sends_request_and_reads_callback(instance, owner, project, origin):
    """Node evaluates the workflow's own expressions, with the variables that n8n documents."""
    nodes = {
        node["name"]: node["parameters"]
        for node in json.loads((CHECKOUT / "examples/http/n8n-workflow.json").read_text())["nodes"]
    }
    refund, url = json.loads(nodes["Refund"]["jsonOutput"]), f"{origin.url}/webhook-waiting/7?signature=abc"

    def evaluate(expression, node_input):
        variables = (
            f"$json = {json.dumps(node_input)}, $execution = {{id: '7', resumeUrl: '{url}'}}, $workflow = {{name: 'R'}}"
        )
        script = (
            f"const {variables}, $ = () => ({{item: {{json: {json.dumps(refund)}}}}}); console.log({expression[3:-2]})"
        )
        return json.loads(subprocess.check_output([get_tool_directory("servers") / "bin/node", "-e", script]))

    approval = assert_json_response(project.post("/approvals", evaluate(nodes["Ask Sayso"]["jsonBody"], refund)))["id"]
    owner.decide(approval, "edit", editedArgs={"amount": 50})
    callback = origin.wait_for_successful_request(approval)
    assert (callback.method, callback.target) == (nodes["Wait"]["httpMethod"], "/webhook-waiting/7?signature=abc")
    condition = nodes["Approved?"]["conditions"]["conditions"][0]["leftValue"]
    assert [evaluate(condition, {"body": body}) for body in (callback.json, {"decision": "respond"})] == [True, False]
    assert evaluate(nodes["Pay these args"]["jsonOutput"], {"body": callback.json}) == MERGED


def test_example_receiver_pays_edited_amount(instance, owner, project):
    settings = {
        "SAYSO_URL": instance.url,
        "SAYSO_API_KEY": project.secret,
        "SAYSO_RESUME_SECRET": project.resume_secret,
    }
    command = [sys.executable, CHECKOUT / "examples/http/receiver.py"]
    with subprocess.Popen(command, env=build_environment(**settings), stdout=subprocess.PIPE, text=True) as receiver:
        owner.decide(receiver.stdout.readline().strip().rpartition("/")[2], "edit", editedArgs={"amount": 50})
        assert receiver.communicate(timeout=20)[0] == "Refunded 50 for OR-123\n"


def test_entry_point_adds_origin(tmp_path, origin):
    package = tmp_path / "pager_origin-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: pager-origin\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[sayso.origins]\npager = pager:Pager\n")
    with SubprocessServer(tmp_path, PYTHONPATH=f"{tmp_path}:{CHECKOUT / 'examples/origin'}") as instance:
        project = instance.create_project("pager", baseUrl=origin.url)
        assert assert_json_response(project.submit(), 400)["error"] == "ticket: is required."
        assert assert_json_response(instance.owner.decide(project.create_approval(ticket="T 1")))["status"] == "decided"
    assert [(request.target, request.json) for request in origin.received] == [("/tickets/T%201", {"approved": True})]


def test_repeated_request_during_expiry_delivery_returns_same_approval(instance, origin):
    origin.response = origin.hang
    project = instance.create_project("langgraph", baseUrl=origin.url, sla=0.001)
    pause = {"threadId": "t", "runId": "t", "graphId": "refunds", "interruptId": "i"}
    first = project.create_approval(**pause)
    assert (project.poll(first, wait=10)["status"], project.create_approval(**pause)) == ("expired", first)


SUSPENDED = StubResponse(body={"status": "suspended", "steps": {"pay": {"status": "suspended", "suspendedAt": 1}}})


@pytest.mark.parametrize(
    ("verdict", "decision_fields", "expected"),
    [
        ("respond", {"response": "Which?"}, {"approved": False, "response": "Which?"}),
        ("ignore", {}, {"approved": False, "outcome": "ignored"}),
        ("edit", {"editedArgs": {"amount": 2}}, {"approved": True, "amount": 2}),
    ],
)
def test_mastra_gets_reason_and_args_cannot_override_approved(
    instance, owner, origin, verdict, decision_fields, expected
):
    origin.response = lambda request: SUSPENDED if request.method == "GET" else StubResponse(body={"status": "success"})
    envelope = {"action": {"name": "pay", "args": {"approved": False, "amount": 1}}, "allowedActions": {verdict: True}}
    approval = instance.create_project("mastra", baseUrl=origin.url).create_approval(
        workflowId="w", stepId="pay", **EDITABLE | envelope
    )
    assert_json_response(owner.decide(approval, verdict, reason="Zürich", **decision_fields))
    sent = origin.received[-1].json["resumeData"]
    assert sent == expected | {"reason": "Zürich", "hitly": sent["hitly"]}


def test_ambiguous_tool_call_needs_id_and_long_stream_is_consumed(instance, owner, origin):
    runs = {"runs": [{"runId": "r", "toolCalls": [{"toolCallId": "a"}, {"toolCallId": "b"}]}]}
    stream = (b"data: " + b"x" * 2**20 + b"\n") * 40 + b'data: {"type":"finish"}\n'
    origin.response = lambda request: StubResponse(body=runs if request.method == "GET" else stream)
    project = instance.create_project("mastra", baseUrl=origin.url)
    assert (
        "Send a toolCallId"
        in assert_json_response(owner.decide(project.create_approval(runId="r", agentId="clerk")))["resumeError"]
    )
    owner.decide(approval_with_id := project.create_approval(runId="r", agentId="clerk", toolCallId="b"))
    assert wait_for_delivery(owner, approval_with_id)["status"] == "decided"


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [("respond", {"type": "response", "args": "Which?"}), ("ignore", {"type": "ignore", "outcome": "ignored"})],
)
def test_langgraph_gets_response_type_and_other_host_gets_no_token(instance, owner, origin, sink, verdict, expected):
    origin.response = respond_only_to_posts(StubResponse(body={}))
    project = instance.create_project("langgraph", baseUrl=sink.url, token="the-api-key")
    approval = project.create_approval(
        threadId="t", assistantId="x", deploymentUrl=origin.url, allowedActions={verdict: True}
    )
    assert_json_response(owner.decide(approval, verdict, response="Which?"))
    sent = origin.received[-1].json
    assert (sent["assistant_id"], sent["command"]["resume"].items() >= expected.items()) == ("x", True)
    assert {(request.headers["Authorization"], request.headers["x-api-key"]) for request in origin.received} == {
        (None, None)
    }


def test_repeated_request_after_failed_expiry_delivery_creates_new_approval(instance, owner, origin):
    origin.response = StubResponse(400)
    project = instance.create_project("langgraph", baseUrl=origin.url, sla=0.001)
    pause = {"threadId": "t", "runId": "t", "graphId": "refunds", "interruptId": "i"}
    wait_for_approval(owner, first := project.create_approval(**pause), lambda detail: detail["resumeError"])
    assert project.create_approval(**pause) != first
