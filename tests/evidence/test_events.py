import json
import re

import pytest
from msgspec.structs import replace

from harness.chains import assert_valid_chain, compute_digest
from sayso.evidence.events import Cancellation, Subject, build_event, compute_content_hash
from sayso.protocol.decisions import Decider, Decision
from sayso.protocol.envelope import Envelope

ARGS = {"orderId": "OR-123", "amount": 100, "coupon": None}
MERGED = ARGS | {"amount": 50}
ACTION = {"name": "send_refund", "args": ARGS}
PROPOSED = ACTION | {"proposed_sha256": compute_digest(ARGS)}
ADA = Decider("human", "usr_1", "ada@example.com")
BY_ADA = {
    "reviewer_id": "usr_1",
    "decided_at": "1970-01-01T00:00:02.000Z",
    "decidedBy": {"kind": "human", "id": "usr_1", "display": "ada@example.com"},
    "client": {"channel": "web"},
}
EDIT = Decision("edit", ADA, "web", 2000, {"amount": 50}, compute_digest(MERGED), "other", "Half", reason="Policy")


def build_subject(**fields):
    envelope = Envelope.parse({"action": ACTION} | fields)
    return Subject("apr_1", "http", "prj_1", "run-1", None, envelope, compute_digest(ARGS), 184)


def build_events(subject, event_types, *event_arguments):
    events, head = [], None
    for event_type in event_types:
        body, head = build_event(subject, event_type, 1500, head, *(event_arguments if head else ()))
        events.append(json.loads(body))
    return events


def test_first_event_omits_absent_fields():
    (event,) = build_events(build_subject(), ["requested"])
    assert re.fullmatch("evt_[0-9a-f]{32}", event.pop("event_id"))
    assert set(event.pop("integrity")) == {"alg", "content_sha256"}
    assert event == {
        "spec": "hitly.evidence.v1",
        "approval_id": "apr_1",
        "event_type": "requested",
        "seq": 1,
        "occurred_at": "1970-01-01T00:00:01.500Z",
        "origin": {"plugin": "http", "projectId": "prj_1", "runId": "run-1"},
        "agent": {},
        "system": {},
        "policy": {},
        "action": PROPOSED,
        "retention": {"min_days": 184},
    }


def test_every_event_contains_grouped_evidence_fields():
    groups = {
        "agent": {"agentId": "a", "traceId": "t", "spanId": "s"},
        "system": {"systemId": "y", "inventoryId": "i"},
        "policy": {"policyId": "p", "policyRationale": "r", "riskTier": "high"},
    }
    top_level_fields = {"toolName": "pay", "sensitivity": ["pii"], "dataCategories": ["money"]}
    links = ["https://example.com/a", {"url": "https://example.com/b", "label": "B"}]
    subject = build_subject(
        **groups["agent"], **groups["system"], **groups["policy"], **top_level_fields, externalUrls=links
    )
    expected = groups | top_level_fields | {"externalUrls": [{"url": links[0]}, links[1]]}
    for event in build_events(replace(subject, step_id="step"), ["requested", "decided", "resumed"], EDIT):
        assert {name: event[name] for name in expected} == expected
        assert event["origin"]["stepId"] == "step"


def test_each_event_links_to_previous_event():
    event_types = ["requested", "decided", "resume_failed", "resumed"]
    assert assert_valid_chain(build_events(build_subject(), event_types, EDIT)) == event_types


def test_edit_stores_delta_in_decided_and_merged_args_in_resumed():
    _, decided, resumed = build_events(build_subject(), ["requested", "decided", "resumed"], EDIT)
    final_hash_field = {"final_sha256": compute_digest(MERGED)}
    assert decided["action"] == PROPOSED | final_hash_field | {"editedArgs": {"amount": 50}, "delta": {"amount": 50}}
    decision_fields = {"decision": "edit", "reason": "Policy", "edit_reason": "other", "edit_reason_text": "Half"}
    assert decided["oversight"] == BY_ADA | decision_fields
    assert resumed["action"] == PROPOSED | final_hash_field | {"args": MERGED}
    assert "oversight" not in resumed


@pytest.mark.parametrize("verdict", ["accept", "reject", "respond", "ignore", "cancel"])
def test_decided_event_records_original_verdict(verdict):
    _, decided = build_events(
        build_subject(), ["requested", "decided"], Decision(verdict, ADA, "web", 2000, response="Noted")
    )
    assert decided["oversight"] == BY_ADA | {"decision": verdict, "response": "Noted"}
    assert decided["action"] == PROPOSED


def test_cancelled_event_records_actor():
    _, cancelled = build_events(build_subject(), ["requested", "cancelled"], None, Cancellation(ADA, "web", 2000))
    assert cancelled["oversight"] == BY_ADA | {"decision": "cancel"}


@pytest.mark.parametrize("args", [{}, {"10": 0, "9": 1.0, "action": 0, "😀": 1e21, "\uffff": None}])
@pytest.mark.parametrize("rationale", ["Plain", '0, null, 1.0} "1":😀'])
def test_content_hash_equals_hash_of_whole_event(args, rationale):
    subject = build_subject(action={"name": "0", "args": args}, policyRationale=rationale)
    for event in build_events(subject, ["requested", "voted", "decided", "resumed"], EDIT):
        assert event["integrity"]["content_sha256"] == compute_content_hash(event)


def test_content_hash_covers_every_other_field():
    _, event = build_events(build_subject(), ["requested", "decided"], EDIT)
    stored_hash = event["integrity"]["content_sha256"]
    assert compute_content_hash(event) == stored_hash
    altered = [event | {name: "other"} for name in event if name != "integrity"]
    altered.append(event | {"integrity": event["integrity"] | {"prev_event_id": "evt_other"}})
    assert stored_hash not in map(compute_content_hash, altered)
