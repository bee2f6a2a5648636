"""Typed answers: `resumeSchema` on creation, and `responseData` on a decision."""

import json

import jsonschema_rs

from harness.deliveries import wait_for_delivery
from harness.engines import sqlite_engine
from harness.erasure import ERASURE_CONFIG, backdate_approval, run_erasure
from harness.evidence import encode_lines, get_problem_kinds, rehash_events, run_verify
from harness.instance import assert_json_response, run_sayso

RESPOND = {"accept": False, "respond": True}
SHIPMENT = {
    "type": "object",
    "properties": {
        "carrier": {"$ref": "#/$defs/carrier"},
        "boxes": {"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}]},
        "extras": {"type": "array", "items": {"enum": ["insured", "express"]}},
    },
    "required": ["carrier"],
    "additionalProperties": False,
    "$defs": {"carrier": {"enum": ["DHL", "UPS"]}},
}

# An answer is stored in the decision's JSON, so no SQL is specific to it.
engine = sqlite_engine


def create_question(project, schema, **fields):
    return project.create_approval(resumeSchema=schema, allowedActions=RESPOND, **fields)


def test_falsy_answers_reach_poll_callback_and_evidence(owner, project, origin, sink, tmp_path):
    project.configure(evidenceSinkType="http", evidenceSinkUrl=sink.url)
    evidence_schema = assert_json_response(owner.get("/evidence.schema.json"))
    for answer in (None, False, 0, "", [], {"a": None, "b": 10**30}):
        approval_id = create_question(project, {}, resumeUrl=origin.url)
        assert_json_response(owner.decide(approval_id, "respond", responseData=answer))
        events = sink.wait_for_events(approval_id, "resumed")
        callback = origin.wait_for_successful_request(approval_id).json
        for view in (project.poll(approval_id), callback, events[1]["oversight"]):
            assert json.dumps(view["responseData"]) == json.dumps(answer)
            assert view["response"] == json.dumps(answer, separators=(",", ":"))
        jsonschema_rs.validate(evidence_schema, events[1])
    path = tmp_path / "events.jsonl"
    path.write_bytes(encode_lines(events))
    assert get_problem_kinds(run_verify(path)[1]) == set()
    events[1]["oversight"]["responseData"] = {"a": 1}
    rehash_events(events)
    path.write_bytes(encode_lines(events))
    assert get_problem_kinds(run_verify(path)[1]) == {"response"}


def test_invalid_answer_is_400_naming_field_and_text_response_still_works(owner, project):
    approval_id = create_question(project, SHIPMENT)
    for fields, expected_error in [
        ({"responseData": {}}, "responseData.carrier: is required."),
        ({"responseData": None}, "responseData: must be an object."),
        ({"responseData": {"carrier": "dhl"}}, 'responseData.carrier: must be one of ["DHL","UPS"].'),
        ({"responseData": {"carrier": "DHL", "boxes": 0}}, "responseData.boxes: must be at least 1."),
        ({"responseData": {"carrier": "DHL", "extras": ["x"]}}, "responseData.extras.0: must be one of"),
        ({"responseData": {"carrier": "DHL", "other": 1}}, "responseData.other: is not a known key."),
        ({"responseData": "x" * 20_000}, "responseData: must be at most 20,000 characters"),
        ({"responseData": json.loads("[" * 33 + "]" * 33)}, "responseData: is nested more than 32"),
        ({"responseData": 1, "response": "text"}, "responseData: cannot be combined"),
        ({"responseData": 1, "decision": "reject"}, "responseData: is only valid with the decision respond"),
        ({}, "response: is required"),
    ]:
        response = owner.post(f"/approvals/{approval_id}/decide", {"decision": "respond"} | fields)
        assert assert_json_response(response, 400)["error"].startswith(expected_error)
    assert_json_response(owner.decide(approval_id, "respond", response="Ask Bo", responseData=None))
    poll_result = project.poll(approval_id)
    assert poll_result["response"] == "Ask Bo" and "responseData" not in poll_result
    response = owner.decide(project.create_approval(allowedActions=RESPOND), "respond", responseData=1)
    assert "requires a request with a resumeSchema" in assert_json_response(response, 400)["error"]


def test_unusable_schema_is_stored_with_warning_and_refuses_answers(owner, project, origin, tmp_path):
    (path := tmp_path / "schema.json").write_text("{}")
    doubling = {f"d{index}": {"allOf": [{"$ref": f"#/$defs/d{index + 1}"}] * 2} for index in range(14)}
    for schema, expected_warning in [
        ({"type": "text"}, "is not a valid JSON Schema at type"),
        ({"properties": 1}, "is not a valid JSON Schema"),
        ({"description": "x" * 70_000}, "is larger than 65,536 bytes"),
        ({"$ref": f"{origin.url}/schema"}, "not a local JSON pointer"),
        ({"$defs": {"unused": {"$ref": path.as_uri()}}}, "not a local JSON pointer"),
        ({"$schema": f"{origin.url}/draft"}, "of a known draft"),
        ({"items": {"$id": origin.url, "$ref": "#"}}, "has an $id below its root"),
        ({"$ref": "#/$defs/missing"}, "does not exist"),
        ({"anyOf": [{"$ref": "#"}]}, "has a $ref cycle"),
        ({"$ref": "#/$defs/d0", "$defs": doubling | {"d14": {}}}, "more than 2,000 subschemas"),
        ({"pattern": r"(a*)*\1"}, "has a pattern"),
        ({"pattern": r"\p{L}" * 2000}, "more than 8,000 characters"),
        ({"pattern": r"(?i)\p{L}"}, "inline flag"),
        ({"pattern": "((a{1000}){1000}){1000}"}, "has a pattern"),
    ]:
        approval = assert_json_response(project.submit(resumeSchema=schema, allowedActions=RESPOND))
        [warning] = approval["warnings"]
        assert warning.startswith("resumeSchema ") and expected_warning in warning
        assert approval["envelope"]["resumeSchema"] == schema
        error = assert_json_response(owner.decide(approval["id"], "respond", responseData="a"), 400)["error"]
        assert error.startswith("responseData: cannot be validated")
    assert origin.received == []


def test_validation_cost_is_bounded_for_patterns_and_recursion(owner, project):
    def get_error(schema, answer):
        return owner.decide(create_question(project, schema), "respond", responseData=answer).json().get("error")

    assert "must match the pattern" in get_error({"pattern": "^(a+)+$"}, "a" * 10_000 + "b")
    assert "is too large" in get_error({"pattern": "[ab]*a[ab]{2000}c"}, "aab" * 6000)
    nested_lists = json.loads("[" * 30 + "]" * 30)
    assert "is too large" in get_error({"allOf": [{"items": {"$ref": "#"}}] * 3}, nested_lists)
    assert get_error({"type": "array", "items": {"$ref": "#"}}, nested_lists) is None


def test_grant_does_not_close_question(owner, project):
    assert_json_response(owner.decide(project.create_approval(runId="run"), grant={"match": "action"}))
    assert project.poll(project.create_approval(runId="run"))["decision"] == "accept"
    assert project.poll(create_question(project, SHIPMENT, runId="run"))["status"] == "pending"


def test_answer_is_redacted_for_reader_and_erased(isolated_server, origin):
    instance = isolated_server
    project = instance.create_project(**ERASURE_CONFIG)
    reader, approval_id = project.add_member("reader"), create_question(project, {}, resumeUrl=origin.url)
    answer = {"password": 73519264, "city": "Zürich"}
    assert_json_response(instance.owner.decide(approval_id, "respond", responseData=answer))
    assert project.poll(approval_id)["responseData"] == answer
    [decision] = reader.get_approval(approval_id)["decisions"]
    assert decision["responseData"] == {"password": "⟦redacted 8 characters⟧", "city": "Zürich"}
    assert json.loads(decision["response"]) == decision["responseData"]
    with instance.open_session(reader.email) as session:
        for path in (f"/inbox/{approval_id}", f"/inbox/{approval_id}/evidence"):
            html = session.get(f"{instance.url}{path}").text
            assert "Zürich" in html and "73519264" not in html
    wait_for_delivery(instance.owner, approval_id)
    backdate_approval(instance, approval_id)
    run_erasure(instance, approval_id)
    assert not instance.owner.get_approval(approval_id)["decisions"][0].keys() & {"response", "responseData"}


def test_cli_shows_question_and_sends_answer(instance, owner, project):
    approval_id, settings = create_question(project, SHIPMENT), {"SAYSO_URL": instance.url, "SAYSO_TOKEN": owner.secret}
    assert 'carrier: one of ["DHL", "UPS"]' in run_sayso("show", approval_id, **settings).stdout
    options = [f"--answer={text}" for text in ("carrier= dhl", "boxes=1 200", "extras=express", "extras=insured")]
    assert run_sayso("decide", approval_id, "respond", *options, **settings).returncode == 0
    expected_answer = {"carrier": "DHL", "boxes": 1200, "extras": ["express", "insured"]}
    assert project.poll(approval_id)["responseData"] == expected_answer
