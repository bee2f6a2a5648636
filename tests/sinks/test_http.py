import json

import pytest

from harness.chains import assert_valid_chain
from harness.deliveries import (
    BlockingResponder,
    build_http_sink_config,
    respond_to_event,
    wait_for_approval,
    wait_for_delivery,
)
from harness.endpoint import Endpoint, StubResponse
from harness.instance import assert_json_response
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.protocol.errors import InvalidFieldError
from sayso.sinks.http import HttpSinkSettings

UNAVAILABLE_FOR_AN_HOUR = StubResponse(503, b"Maintenance", {"Retry-After": 3600})
CREDENTIALS = {"evidenceSinkAuthHeader": "Bearer sink-token-93d1", "evidenceSinkHeaders": "X-Api-Key: sink-key-55e0"}


@pytest.fixture
def project(instance, sink):
    return instance.create_project(**build_http_sink_config(sink))


def probe_sink(owner, project):
    return assert_json_response(owner.post(f"/projects/{project.id}/test-evidence-sink"))


def test_event_is_posted_with_project_headers_and_metadata(project, sink):
    project.configure(
        evidenceSinkAuthHeader="Bearer sink-token",
        evidenceSinkHeaders="X-Tenant: acme\r\n\r\n  X-Route:eu:west ",
        evidenceSinkMetadata='{"city": "東京", "tier": 2}',
    )
    request = sink.wait_for_successful_request(project.create_approval())

    assert (request.method, request.target, request.headers["Content-Type"]) == ("POST", "/events", "application/json")
    assert [request.headers[name] for name in ("Authorization", "X-Tenant", "X-Route")] == [
        "Bearer sink-token",
        "acme",
        "eu:west",
    ]
    assert json.loads(request.headers["X-Hitly-Metadata"]) == {"city": "東京", "tier": 2}
    assert request.headers["Idempotency-Key"] == request.json["event_id"]


def test_receipts_are_stored_and_confirmed_bodies_are_dropped(instance, project, owner, origin, sink):
    def respond_with_receipt(request):
        event = request.json
        return StubResponse(
            201, {"content_sha256": event["integrity"]["content_sha256"], "store_uri": f"a:{event['seq']}"}
        )

    sink.response = respond_with_receipt
    approval_id = project.create_approval(resumeUrl=f"{origin.url}/path-key-81c2")
    assert_json_response(owner.decide(approval_id))

    events, approval = (
        sink.wait_for_events(approval_id, until_event_type="resumed"),
        wait_for_delivery(owner, approval_id),
    )
    assert assert_valid_chain(events) == ["requested", "decided", "resumed"]
    assert [(receipt["content_sha256"], receipt["store_uri"]) for receipt in approval["receipts"]] == [
        (event["integrity"]["content_sha256"], f"a:{event['seq']}") for event in events
    ]
    assert execute_sql(instance, f"SELECT count(body) FROM events WHERE approval_id = '{approval_id}'") == [(0,)]
    assert "path-key-81c2" not in json.dumps(events)


@pytest.mark.parametrize(
    "body",
    [b"", b"\xff\x00", b"[]", b"[" * 5000, {"store_uri": 7}, {"store_uri": "a\0b"}],
    ids=lambda body: repr(body)[:24],
)
def test_event_without_usable_store_uri_is_stored_and_has_no_link(instance, project, owner, sink, body):
    project.configure(evidenceSinkUrl=f"{sink.url}/events/?code=query-key")
    sink.response = StubResponse(200, body)

    approval_id = project.create_approval()
    assert assert_json_response(owner.decide(approval_id))["status"] == "decided"

    approval = owner.get_approval(approval_id)
    assert [receipt.get("store_uri") for receipt in approval["receipts"]] == [None, None]
    assert "evidenceReceipt" not in approval
    assert execute_sql(instance, f"SELECT count(body) FROM events WHERE approval_id = '{approval_id}'") == [(0,)]
    with instance.open_session(owner.email) as session:
        page = session.get(f"/inbox/{approval_id}").raise_for_status().text
    assert [text for text in (sink.url, "View evidence receipt", "not stored yet") if text in page] == []


@pytest.mark.parametrize(
    ("sink_path", "uri_path", "is_from_first_release", "is_visible"),
    [
        ("/audit/?code=key", "/audit", True, False),
        ("/audit", "/audit", False, True),
        ("/audit", "/stored", True, True),
        ("/events", "/events", True, True),
    ],
    ids=["synthesized", "returned by the sink", "another path", "local receiver"],
)
def test_only_synthesized_store_uri_is_hidden(
    instance, project, owner, sink, sink_path, uri_path, is_from_first_release, is_visible
):
    project.configure(evidenceSinkUrl=sink.url + sink_path)
    sink.response = lambda request: StubResponse(body={"store_uri": f"{sink.url}{uri_path}/{request.json['event_id']}"})
    assert_json_response(owner.decide(approval_id := project.create_approval()))
    if is_from_first_release:
        execute_sql(instance, f"UPDATE events SET store_version = NULL WHERE approval_id = '{approval_id}'")

    approval = owner.get_approval(approval_id)

    assert ["store_uri" in receipt for receipt in approval["receipts"]] == [is_visible, is_visible]
    assert ("evidenceReceipt" in approval) is is_visible


@pytest.mark.parametrize(
    ("stub_response", "cause"),
    [
        (StubResponse(200, {"content_sha256": "0" * 64}), "another content_sha256"),
        (StubResponse(200, b'{"content_sha', {"Content-Length": 99}), "was truncated"),
        (StubResponse(401, b"Who are you?"), "answered 401. Who are you?"),
        (StubResponse(307, headers={"Location": "/other"}), "answered 307"),
        (None, "connection was lost"),
    ],
    ids=["wrong hash", "truncated", "unauthorized", "redirected", "dropped"],
)
def test_decision_is_withheld_until_sink_confirms(project, owner, origin, sink, stub_response, cause):
    sink.response = respond_to_event("decided", stub_response)
    approval_id = project.create_approval(resumeUrl=origin.url)

    response = assert_json_response(owner.decide(approval_id), 202)

    assert (response["status"], response["resumeResponse"]) == ("pending", None)
    assert cause in response["evidenceError"]
    assert (project.poll(approval_id), origin.find_requests(approval_id)) == (
        {"id": approval_id, "status": "pending"},
        [],
    )
    assert owner.decide(approval_id, "reject").status_code == 409

    sink.response = StubResponse()
    assert project.poll(approval_id, wait=20)["decision"] == "accept"
    assert origin.wait_for_successful_request(approval_id).json["decision"] == "accept"


def test_other_events_do_not_block_and_are_retried(project, owner, origin, sink):
    sink.response = gate = BlockingResponder()
    approval_id = project.create_approval(resumeUrl=origin.url)
    [request] = wait_until(lambda: sink.find_requests(approval_id))
    assert (request.response_status, owner.get_approval(approval_id)["canAct"]) == (None, True)

    sink.response = respond_to_event("resumed", StubResponse(500))
    gate.open()
    assert assert_json_response(owner.decide(approval_id))["status"] == "decided"
    assert wait_for_approval(owner, approval_id, lambda approval: approval["evidenceError"])["status"] == "decided"

    sink.response = StubResponse()
    assert wait_for_delivery(owner, approval_id)["evidenceError"] is None
    assert assert_valid_chain(sink.wait_for_events(approval_id, until_event_type="resumed")) == [
        "requested",
        "decided",
        "resumed",
    ]


def test_corrected_settings_release_withheld_decision(project, owner, origin, sink):
    sink.response = UNAVAILABLE_FOR_AN_HOUR
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id), 202)

    with Endpoint() as working_sink:
        project.configure(**build_http_sink_config(working_sink))
        assert assert_valid_chain(working_sink.wait_for_events(approval_id, until_event_type="resumed")) == [
            "requested",
            "decided",
            "resumed",
        ]
    assert len(origin.find_requests(approval_id)) == 1


def test_settings_corrected_during_failing_call_skip_backoff(project, owner, origin, sink):
    gate = BlockingResponder(UNAVAILABLE_FOR_AN_HOUR)
    sink.response = lambda request: (
        StubResponse() if request.headers["Authorization"] else respond_to_event("decided", gate)(request)
    )
    approval_id = project.create_approval(resumeUrl=origin.url)
    assert_json_response(owner.decide(approval_id, wait=False), 202)
    sink.wait_for_events(approval_id, until_event_type="decided")

    project.configure(evidenceSinkAuthHeader="Bearer corrected")
    gate.open()

    assert wait_for_delivery(owner, approval_id)["status"] == "decided"


def test_probe_posts_ping_with_project_credentials(project, owner, sink):
    project.configure(**CREDENTIALS)

    assert probe_sink(owner, project) == {"ok": True}

    [request] = [request for request in sink.received if request.headers["X-Hitly-Ping"] == "true"]
    assert request.json == {"spec": "hitly.evidence.v1", "event_type": "ping", "test": True}
    assert request.headers["Authorization"] == CREDENTIALS["evidenceSinkAuthHeader"]


def test_credentials_echoed_by_sink_are_redacted(instance, project, owner, sink):
    project.configure(**CREDENTIALS)
    sink.response = lambda request: StubResponse(
        401, f"Bad {request.headers['Authorization']}, {request.headers['X-Api-Key']}".encode(), {"Retry-After": 3600}
    )
    approval_id = project.create_approval()

    error = "The sink answered 401. Bad [hidden], [hidden]"
    assert probe_sink(owner, project) == {"ok": False, "error": error}
    assert assert_json_response(owner.decide(approval_id), 202)["evidenceError"] == error
    visible_text = json.dumps(owner.get_approval(approval_id)) + instance.log
    assert "sink-token-93d1" not in visible_text and "sink-key-55e0" not in visible_text


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("evidenceSinkHeaders", "no colon", "line 1 must be"),
        ("evidenceSinkHeaders", "A: 1\nB: Zürich", "line 2 must be"),
        ("evidenceSinkHeaders", "A: 1\na: 2", "repeats"),
        ("evidenceSinkHeaders", "Content-Length: 0", "sets itself"),
        ("evidenceSinkAuthHeader", "Bearer a\r\nHost: b", "one line"),
        ("evidenceSinkMetadata", "[1]", "object"),
        ("evidenceSinkMetadata", {"long": "x" * 8000}, "at most"),
        ("evidenceSinkUrl", "ftp://sink.example", "http or https"),
        ("evidenceSinkUrl", "https://ann:pw@sink.example", "password"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_invalid_sink_settings_are_rejected(field, value, cause):
    with pytest.raises(InvalidFieldError, match=f"{field}.*{cause}"):
        HttpSinkSettings.parse({"evidenceSinkUrl": "https://sink.example", field: value})


def test_wrong_hash_in_large_response_is_detected(instance, owner, sink):
    sink.response = lambda request: StubResponse(body={"echo": request.json, "content_sha256": "0" * 64})
    project = instance.create_project(evidenceSinkType="http", evidenceSinkUrl=sink.url)
    approval_id = project.create_approval(action={"name": "store", "args": {"text": "x" * 200_000}})
    assert "another content_sha256" in assert_json_response(owner.decide(approval_id), 202)["evidenceError"]


def test_event_contains_step_and_retention_but_no_transport_settings(instance, sink, origin):
    transport = {"evidenceSinkHeaders": "X-Route: only-a-header", "evidenceSinkMetadata": {"a": "only-a-header"}}
    project = instance.create_project(
        "mastra", **build_http_sink_config(sink), **transport, baseUrl=origin.url, retentionDays=30
    )
    request = sink.wait_for_successful_request(project.create_approval(workflowId="w", stepId="pay"))
    assert (request.json["retention"], request.json["origin"]["stepId"]) == ({"min_days": 30}, "pay")
    assert b"only-a-header" not in request.content
