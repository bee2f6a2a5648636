import base64
import hmac
import json

import pytest
from standardwebhooks import Webhook

from harness.deliveries import get_receipt_event_types, wait_for_delivery
from harness.endpoint import Endpoint, StubResponse
from harness.instance import assert_json_response
from harness.rows import list_jobs

ALL_ACTIONS = {"edit": True, "respond": True, "ignore": True, "cancel": True}
TOKEN = "origin-token-4f9a1c"


@pytest.fixture(params=["http", "hermes"])
def callback_project(request, instance):
    return instance.create_project(request.param)


def test_accept_is_posted_to_resume_url_with_unchanged_metadata(callback_project, owner, origin):
    origin.response = StubResponse(201, {"run": "continued"})
    metadata = {"z": 2**63 + 1, "a": ["東京", None]}
    approval_id = callback_project.create_approval(
        resumeUrl=f"{origin.url}/resume/a%2Fb?sig=x%3D%2b", metadata=metadata
    )

    response = assert_json_response(owner.decide(approval_id))

    [request] = origin.find_requests(approval_id)
    assert (request.method, request.target) == ("POST", "/resume/a%2Fb?sig=x%3D%2b")
    assert request.headers["Content-Type"] == "application/json"
    assert request.json == {"decision": "accept", "id": approval_id, "metadata": metadata}
    assert list(request.json["metadata"]) == ["z", "a"]
    assert (response["status"], response["resumeError"]) == ("decided", None)
    assert response["resumeResponse"] == {"resumeData": request.json, "status": 201, "body": '{"run": "continued"}'}
    assert get_receipt_event_types(owner.get_approval(approval_id)) == ["requested", "decided", "resumed"]


def test_callback_has_standard_webhooks_and_hitly_signatures(callback_project, owner, origin):
    approval_id = callback_project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id, "reject", reason="Use the Zürich account"))

    [request] = origin.find_requests(approval_id)
    verified_payload = Webhook(callback_project.resume_secret).verify(request.content, dict(request.headers))
    assert verified_payload == {
        "decision": "reject",
        "id": approval_id,
        "metadata": {},
        "reason": "Use the Zürich account",
    }
    signed_content = request.headers["x-hitly-timestamp"].encode() + b"." + request.content
    assert (
        request.headers["x-hitly-signature"]
        == hmac.digest(callback_project.resume_secret.encode(), signed_content, "sha256").hex()
    )
    assert request.headers["x-hitly-event-id"] == request.headers["webhook-id"]


def test_approvals_of_same_run_have_different_webhook_ids(project, owner, origin):
    approval_ids = [project.create_approval(resumeUrl=origin.url, runId="run") for _ in range(2)]
    for approval_id in approval_ids:
        assert_json_response(owner.decide(approval_id))
    assert (
        len({origin.wait_for_successful_request(approval_id).headers["webhook-id"] for approval_id in approval_ids})
        == 2
    )


def test_edit_callback_contains_merged_args(callback_project, owner, origin):
    editable = {"amount": {"type": "int"}}
    approval_id = callback_project.create_approval(
        resumeUrl=origin.url, allowedActions=ALL_ACTIONS, editableFields=editable
    )
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"amount": 60}))

    payload = origin.wait_for_successful_request(approval_id).json
    assert (payload["decision"], payload["editedArgs"]) == ("edit", {"orderId": "OR-123", "amount": 60})


@pytest.mark.parametrize(
    ("decision", "decision_fields", "expected_payload"),
    [
        ("respond", {"response": "Which order?"}, {"decision": "respond", "response": "Which order?"}),
        ("ignore", {}, {"decision": "reject", "outcome": "ignored"}),
        ("cancel", {}, {"decision": "reject", "outcome": "cancelled"}),
    ],
)
def test_respond_ignore_and_cancel_send_non_approving_payloads(
    callback_project, owner, origin, decision, decision_fields, expected_payload
):
    approval_id = callback_project.create_approval(resumeUrl=origin.url, allowedActions=ALL_ACTIONS)
    assert_json_response(owner.decide(approval_id, decision, **decision_fields))

    assert (
        origin.wait_for_successful_request(approval_id).json == {"id": approval_id, "metadata": {}} | expected_payload
    )
    assert callback_project.poll(approval_id)["decision"] == decision


def test_undecided_approval_expires_and_sends_reject(callback_project, owner, origin):
    callback_project.configure(sla=0.001)
    approval_id = callback_project.create_approval(resumeUrl=origin.url)

    payload = origin.wait_for_successful_request(approval_id).json
    assert payload == {"decision": "reject", "outcome": "expired", "id": approval_id, "metadata": {}}
    approval = wait_for_delivery(owner, approval_id)
    assert (approval["status"], get_receipt_event_types(approval)) == ("expired", ["requested", "expired", "resumed"])


def test_cancel_by_user_sends_reject(callback_project, owner, origin):
    approval_id = callback_project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.post(f"/approvals/{approval_id}/cancel"))

    payload = origin.wait_for_successful_request(approval_id).json
    assert payload == {"decision": "reject", "outcome": "cancelled", "id": approval_id, "metadata": {}}
    assert wait_for_delivery(owner, approval_id)["status"] == "cancelled"


def test_cancel_by_agent_sends_no_callback(instance, project, origin):
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(project.post(f"/approvals/{approval_id}/cancel"))

    assert list_jobs(instance, approval_id) == []
    assert origin.find_requests(approval_id) == []


def test_nul_and_invalid_utf8_result_in_one_callback_and_closed_approval(project, owner, origin):
    origin.response = StubResponse(200, b"fine \x00 \xff\xfe")
    approval_id = project.create_approval(resumeUrl=origin.url)

    response = assert_json_response(owner.decide(approval_id, reason="before\0after"))

    assert [request.json["reason"] for request in origin.find_requests(approval_id)] == ["before\0after"]
    assert response["resumeResponse"]["body"] == "fine \0 \ufffd\ufffd"
    assert [attempt["outcome"] for attempt in owner.get_approval(approval_id)["attempts"]] == ["done"]
    assert assert_json_response(owner.get("/inbox", scope="open", projectId=project.id))["items"] == []


def test_origin_token_is_sent_only_to_base_url_scheme_host_and_port(project, owner, origin):
    project.configure(baseUrl=f"{origin.url}/base", token=TOKEN)

    def get_authorization_header(endpoint, url):
        approval_id = project.create_approval(resumeUrl=url)
        assert_json_response(owner.decide(approval_id))
        return endpoint.wait_for_successful_request(approval_id).headers["Authorization"]

    assert get_authorization_header(origin, f"{origin.url}/elsewhere") == f"Bearer {TOKEN}"
    assert get_authorization_header(origin, origin.url.replace("127.0.0.1", "localhost")) is None
    with Endpoint() as other_endpoint:
        assert get_authorization_header(other_endpoint, other_endpoint.url) is None
    project.configure(baseUrl=origin.url.replace("http:", "https:"), token="origin-token")
    assert get_authorization_header(origin, origin.url) is None


@pytest.mark.parametrize(
    ("userinfo", "expected_credentials"),
    [("ann:hunter2", "ann:hunter2"), (":hunter2", ":hunter2"), ("ann", "ann:"), ("ann:%E6%9D%B1%40", "ann:東@")],
)
def test_resume_url_credentials_override_origin_token(project, owner, origin, userinfo, expected_credentials):
    project.configure(baseUrl=origin.url, token=TOKEN)
    approval_id = project.create_approval(resumeUrl=origin.url.replace("//", f"//{userinfo}@"))

    assert assert_json_response(owner.decide(approval_id))["resumeError"] is None
    assert origin.wait_for_successful_request(approval_id).headers.get_all("Authorization") == [
        f"Basic {base64.b64encode(expected_credentials.encode()).decode()}"
    ]


@pytest.mark.parametrize("status", [200, 400, None])
@pytest.mark.parametrize("userinfo", ["", "ann:url-password@"])
def test_responses_and_logs_omit_resume_url_and_credentials(instance, project, owner, origin, status, userinfo):
    origin.response = lambda request: (
        status and StubResponse(status, f"Echo {request.target} {request.headers}".encode())
    )
    project.configure(baseUrl=origin.url, token=TOKEN)
    url = origin.url.replace("//", f"//{userinfo}") + "/resume/path-key-81c2?signature=query-key-77aa"
    created = assert_json_response(project.submit(resumeUrl=url))
    approval_id = created["id"]

    responses = [
        assert_json_response(owner.decide(approval_id)),
        owner.get_approval(approval_id),
        assert_json_response(owner.get("/inbox", projectId=project.id)),
    ]
    owner.post(f"/approvals/{approval_id}/cancel")

    visible_text = json.dumps([created, *responses]) + instance.log
    headers = origin.find_requests(approval_id)[0].headers
    assert ("Echo" if status else "connection was lost") in visible_text
    credentials = [headers["Authorization"].split()[1], headers["webhook-signature"], headers["x-hitly-signature"]]
    for secret in ["path-key-81c2", "query-key-77aa", "url-password", project.resume_secret, *credentials]:
        assert secret not in visible_text
