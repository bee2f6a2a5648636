import json
import re
import sys

import httpx
import pytest
from playwright.sync_api import expect

from harness.browser import launch_browser, open_watched_page, sign_in
from harness.deliveries import wait_for_delivery
from harness.evidence import build_bundle, build_chain, build_log_records, rehash_events, run_verify
from harness.instance import assert_json_response, run_sayso
from harness.processes import Process
from harness.waiting import find_free_port

BEARER = {"Authorization": "Bearer a-long-token"}
EDITABLE = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int"}}}


def create_receiver_process(directory, *options):
    port = find_free_port()
    return Process(
        [sys.executable, "-m", "sayso", "receiver", "--dir", "events", "--port", port, *options], port, directory
    )


@pytest.fixture(scope="module")
def receiver(tmp_path_factory):
    with create_receiver_process(tmp_path_factory.mktemp("receiver"), "--token", "a-long-token") as process:
        yield process
    assert "Traceback" not in process.log


@pytest.fixture
def http(receiver):
    with httpx.Client(base_url=receiver.url, trust_env=False) as client:
        yield client


@pytest.fixture
def post_event(http):
    return lambda event: http.post("/events", content=json.dumps(event), headers=BEARER)


def test_duplicate_event_returns_same_receipt_after_index_is_deleted(tmp_path):
    events = build_chain()
    with create_receiver_process(tmp_path) as receiver, httpx.Client(base_url=receiver.url, trust_env=False) as http:
        receipts = [
            assert_json_response(http.post("/events", json=document))
            for document in [*events, build_log_records(events)]
        ]
        assert receipts[0]["content_sha256"] == events[0]["integrity"]["content_sha256"]
        receiver.stop()
        for path in (tmp_path / "events").glob(".index*"):
            path.unlink()
        receiver.start()
        assert "The chain verifies" in http.get(f"/a/{events[0]['approval_id']}").text
        assert events[0]["approval_id"] in http.get("/").text
        assert assert_json_response(http.post("/events", json=events[0])) == receipts[0]
        assert assert_json_response(http.get(receipts[1]["store_uri"])) == events[1]
        assert http.get("/", headers={"Host": "elsewhere.example.com"}).status_code == 403
        assert http.post("/events", json=events[0], headers={"Origin": "https://example.com"}).status_code == 400
    assert run_verify(tmp_path / "events")[1]["events"] == 3


def test_wrong_hash_conflicting_content_and_path_like_id_are_rejected(receiver, post_event):
    event = build_chain()[0]
    assert_json_response(post_event(event))
    stored = set(receiver.directory.rglob("*.json"))
    assert assert_json_response(post_event(event | {"toolName": "other"}), 400)["code"] == "hash_mismatch"
    assert (
        assert_json_response(post_event(rehash_events([event | {"toolName": "other"}])[0]), 409)["code"]
        == "event_differs"
    )
    for event_id in ("../outside", "evt_" + "a" * 32 + "\n", ".index"):
        assert assert_json_response(post_event(rehash_events([event | {"event_id": event_id}])[0]), 400)[
            "error"
        ].startswith("event_id")
    assert [post_event(body).status_code for body in ([], {}, {"event_type": "ping"})] == [400, 400, 200]
    assert set(receiver.directory.rglob("*.json")) == stored


def test_unverifiable_content_is_rejected_and_not_stored(receiver, http):
    events = build_chain(note=10**20)
    record = build_log_records(events)
    bodies = [
        json.dumps(events[0]).replace(str(10**20), "100000000000000008000.0"),
        json.dumps(record | {"action": {}}),
        json.dumps(record | {"events": events}),
        json.dumps(record).replace('"first": 0', '"first": 7, "first": 0'),
        json.dumps(build_bundle(events, [0])),
    ]
    stored_paths = set(receiver.directory.rglob("*.json"))
    assert [http.post("/events", content=body, headers=BEARER).status_code for body in bodies] == [400] * 5
    assert set(receiver.directory.rglob("*.json")) == stored_paths


def test_receipt_link_grants_read_access_to_one_approval_only(http, post_event):
    linked_event, other_event = build_chain()[0], build_chain()[0]
    link, _ = (httpx.URL(assert_json_response(post_event(event))["store_uri"]) for event in (linked_event, other_event))
    allowed_paths = [link.path, f"/a/{linked_event['approval_id']}"]
    denied_paths = ["/", f"/events/{other_event['event_id']}", f"/a/{other_event['approval_id']}", "/events/unknown"]
    assert {http.get(path, params=link.params).status_code for path in allowed_paths} == {200}
    assert {http.get(path, params=link.params).status_code for path in denied_paths} == {401}
    assert {http.get(path).status_code for path in allowed_paths} == {401}
    assert http.post("/events", params=link.params, json=linked_event).status_code == 401
    assert http.get("/", auth=("", "a-long-token")).status_code == 200


def test_chain_page_reports_altered_and_deleted_files_and_escapes_html(receiver, http, post_event):
    events = build_chain(note="<script>alert(1)</script>")
    paths = [
        receiver.directory / f"events/{assert_json_response(post_event(event))['event_id']}.json" for event in events
    ]
    paths[1].write_text(paths[1].read_text().replace("usr_1", "usr_2"))
    paths[2].unlink()
    html = http.get(f"/a/{events[0]['approval_id']}", headers=BEARER).text
    assert all(
        expected_text in html
        for expected_text in ("does not verify", "does not match", "is gone", "&lt;script&gt;alert")
    )


def test_chain_page_shows_event_types(http, post_event):
    events = build_chain()
    for event in events:
        assert_json_response(post_event(event))
    html = http.get(f"/a/{events[0]['approval_id']}", headers=BEARER).text
    assert re.findall(r'class="event-type">(\w+)<', html) == ["requested", "decided", "resumed"]


def test_non_loopback_host_without_token_exits_with_1(tmp_path):
    result = run_sayso("receiver", "--dir", tmp_path, "--host", "0.0.0.0")
    assert (result.returncode, "needs --token" in result.stderr) == (1, True)


def test_reroute_is_stored_shown_and_verified(shared_instances, receiver, http, origin):
    instance = shared_instances("sqlite")
    project = instance.create_project(
        evidenceSinkType="http",
        evidenceSinkUrl=f"{receiver.url}/events",
        evidenceSinkAuthHeader=BEARER["Authorization"],
    )
    owner, approval_id = instance.owner, project.create_approval(resumeUrl=origin.url)
    body = {"reviewers": [owner.email], "reason": "<b>On leave</b>"}
    assert_json_response(owner.post(f"/approvals/{approval_id}/reroute", body))
    assert_json_response(owner.decide(approval_id))
    wait_for_delivery(owner, approval_id)
    html = http.get(f"/a/{approval_id}", headers=BEARER).text
    for expected_text in ("The chain verifies", "Rerouted", "&lt;b&gt;On leave"):
        assert expected_text in html


def test_evidence_receipt_link_opens_verified_chain(shared_instances, receiver, origin):
    instance = shared_instances("sqlite")
    http_sink_config = {"evidenceSinkUrl": f"{receiver.url}/events", "evidenceSinkAuthHeader": BEARER["Authorization"]}
    approvals = []
    for config in (http_sink_config | {"evidenceSinkType": "http"}, {"evidenceSinkType": "database"}):
        approvals.append(instance.create_project(**config).create_approval(**EDITABLE, resumeUrl=origin.url))
        instance.owner.decide(approvals[-1], "edit", editedArgs={"amount": 50}, editReasonText="Half arrived")
        wait_for_delivery(instance.owner, approvals[-1])
    with launch_browser() as browser, open_watched_page(browser, base_url=instance.url) as page:
        page.goto(f"/inbox/{approvals[0]}")
        sign_in(page, instance.owner.email)
        with page.expect_popup() as popup:
            page.get_by_text("View evidence receipt").click()
        popup.value.get_by_text("View the whole chain").click()
        page.goto(f"/inbox/{approvals[1]}")
        page.get_by_text("View evidence receipt").click()
        for chain_page in (popup.value, page):
            expect(chain_page.locator("#chain > li .badge")).to_have_text(["Verifies"] * 3)
            for expected_text in (instance.owner.email, "from 100 to 50", "Half arrived"):
                expect(chain_page.locator("#chain > li").nth(1)).to_contain_text(expected_text)
