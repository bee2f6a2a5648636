"""Limits on a request's size, and the results of large requests, which take a different code path from small ones."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.instance import Instance, assert_json_response
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.evidence.events import compute_content_hash
from sayso.protocol.canonical import hash_json
from tests.api.calls import list_approval_ids

EDITABLE_AMOUNT = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int"}}}


def build_enum(option_count):
    return {"type": "enum", "options": [str(index) for index in range(option_count)]}


def build_action(row_count):
    """Its canonical JSON differs from sorted JSON in numbers and in key order."""
    return {"name": "pay", "args": {"amount": 5, "rows": [{"b": 1.0, "10": 1e-7, "9": "🙂"}] * row_count}}


@pytest.mark.parametrize(
    ("fields", "expected_error"),
    [
        ({"metadata": {"rows": [0] * 200_000}}, "body: must have at most 200,000 JSON values."),
        ({"metadata": dict.fromkeys(range(20_001), 0)}, "metadata: has an object with more than 20,000 keys."),
        ({"metadata": {"id": 10**1000}}, "metadata.id: must have at most 1,000 digits."),
        (
            {"editableFields": {"from": build_enum(5000), "to": build_enum(5001)}},
            "editableFields.to.options: exceeds the limit of 10,000 options in one request.",
        ),
        (
            {"editReason": {"dropdown": {"options": [1] * 10_001}}},
            "editReason.dropdown.options: exceeds the limit of 10,000 options in one request.",
        ),
        ({"editableFields": dict.fromkeys(range(201), 1)}, "editableFields: must have at most 200 entries."),
        ({"allowedActions": dict.fromkeys(range(1000), 1)}, "allowedActions.0: is not a known key."),
    ],
    ids=["values", "keys", "digits", "options", "reason options", "fields", "unknown keys"],
)
def test_request_over_limit_names_field_and_stores_nothing(project, fields, expected_error):
    assert assert_json_response(project.submit(**fields), 400)["error"] == expected_error
    assert list_approval_ids(project) == []


def test_edited_array_has_item_limit(project, owner):
    editable_fields = {"ids": {"type": "array", "items": "string"}}
    approval_id = project.create_approval(allowedActions={"edit": True}, editableFields=editable_fields)
    response = owner.decide(approval_id, "edit", editedArgs={"ids": ["a"] * 10_001})
    assert assert_json_response(response, 400)["error"] == "editedArgs.ids: must have at most 10000 items."
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"ids": ["a"] * 10_000}))


def test_stored_envelope_over_intake_limits_is_decidable(instance, engine, project, owner):
    approval_id, args = project.create_approval(), {"id": 10**2000, "rows": [0] * 200_001}
    envelope = {"action": {"name": "pay", "args": args}, "allowedActions": {"edit": True}}
    hex_json = json.dumps(envelope | {"editableFields": {"to": build_enum(10_001)}}).encode().hex()
    literal = f"x'{hex_json}'" if engine == "sqlite" else f"decode('{hex_json}', 'hex')"
    execute_sql(instance, f"UPDATE requests SET envelope = {literal} WHERE approval_id = '{approval_id}'")
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"to": "10000"}))
    assert project.poll(approval_id)["editedArgs"] == args | {"to": "10000"}


@pytest.mark.parametrize("row_count", [1000, 5000], ids=["medium", "large"])
def test_large_approval_has_valid_event_hashes_and_delivers_edit(instance, owner, origin, row_count):
    project, action = instance.create_project(evidenceSinkType="database"), build_action(row_count)
    fields = EDITABLE_AMOUNT | {"action": action, "runId": "run", "resumeUrl": origin.url}
    created = assert_json_response(project.submit("key", **fields))
    assert created["envelope"]["action"] == action
    assert assert_json_response(project.submit("key", **fields)) == created | {"replayed": True, "consumed": False}

    expected_args = action["args"] | {"amount": 1}
    decided = assert_json_response(owner.decide(created["id"], "edit", editedArgs={"amount": 1}))
    assert decided["resumeResponse"]["resumeData"]["editedArgs"] == expected_args
    rows = execute_sql(instance, f"SELECT body FROM events WHERE approval_id = '{created['id']}' ORDER BY seq")
    events = [json.loads(body) for (body,) in rows]
    assert [event["action"]["args"] for event in events] == [action["args"], action["args"], expected_args]
    assert [compute_content_hash(event) for event in events] == [
        event["integrity"]["content_sha256"] for event in events
    ]
    assert events[1]["action"]["final_sha256"] == hash_json(expected_args)
    assert events[1]["oversight"]["decided_at"] == events[1]["occurred_at"]


def test_pause_during_wait_for_slot_stops_large_delivery(engine, new_database, tmp_path, origin):
    waiting_path = tmp_path / "waiting"
    prelude = f"""
import pathlib, time
from sayso.services.delivery import delivery_attempts as delivering
load_request, waiting_path = delivering._load_request, pathlib.Path({str(waiting_path)!r})
def load_request_slowly(*arguments):
    waiting_path.touch()
    while waiting_path.exists():
        time.sleep(0.01)
    return load_request(*arguments)
delivering._load_request = load_request_slowly
"""
    with Instance(tmp_path, prelude=prelude, **new_database(engine)) as server:
        project = server.create_project()
        approval_id = project.create_approval(action=build_action(5000), resumeUrl=origin.url)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(server.owner.decide, approval_id, wait=False)
            wait_until(waiting_path.exists)
            project.configure(paused=True)
            waiting_path.unlink()
        wait_until(lambda: "paused" in (server.owner.get_approval(approval_id)["waitingFor"] or ""))
        assert not origin.received


def test_concurrent_edits_of_large_approval_have_one_winner(project):
    reviewers = [project.add_member("user") for _ in range(2)]
    approval_id = project.create_approval(action=build_action(5000), **EDITABLE_AMOUNT)

    def edit_amount(amount):
        return reviewers[amount % 2].decide(approval_id, "edit", editedArgs={"amount": amount}).status_code

    with ThreadPoolExecutor(6) as pool:
        statuses = list(pool.map(edit_amount, range(6)))
    assert sorted(statuses) == [200] + [409] * 5
    assert project.poll(approval_id)["editedArgs"]["amount"] == statuses.index(200)


def test_rejected_large_bodies_release_their_permits(project):
    def submit_body(index):
        return project.submit(contextMarkdown="a" * 300_000, riskTier=index % 2 or "low").status_code

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(submit_body, range(8))) == [200, 400] * 4


@pytest.mark.parametrize("character_count", [5000, 300_000])
def test_normalization_does_not_multiply_search_text(instance, project, character_count):
    action = {"name": "pay", "args": {"text": "\ufdfa" * character_count}}
    approval_id = project.create_approval(action=action, contextMarkdown="Zürich")
    [(search_text,)] = execute_sql(instance, f"SELECT search_text FROM requests WHERE approval_id = '{approval_id}'")
    assert len(search_text.encode()) < min(2 * 3 * character_count, 103_000)
    assert list_approval_ids(project, q="\ufdfa zürich") == [approval_id]


def test_long_search_word_matches_literally_and_in_full(project):
    word = "(a.*[b" + "a" * 400 + "%_\\/"
    approval_id = project.create_approval(contextMarkdown="a" * 50_000 + word)
    assert list_approval_ids(project, q=word) == [approval_id]
    assert list_approval_ids(project, q=word.replace("b", "c")) == []


@pytest.mark.parametrize(
    ("query", "expected_error"),
    [
        (" ".join(map(str, range(33))), "q: must have at most 32 words."),
        ("\ufdfa" * 100, "q: must be at most 1,000 characters after Unicode normalization."),
    ],
    ids=["words", "normalized length"],
)
def test_search_over_limit_is_rejected(project, query, expected_error):
    assert assert_json_response(project.get("/inbox", q=query), 400)["error"] == expected_error


def test_mcp_body_over_value_limit_is_rejected(instance, project):
    headers = {"Authorization": f"Bearer {project.secret}"}
    response = instance.http.post(f"{instance.url}/mcp", json={"params": [0] * 200_000}, headers=headers)
    assert assert_json_response(response, 400)["code"] == "limit_exceeded"
