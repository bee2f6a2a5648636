import json
import re
from datetime import datetime, timedelta

import pytest

from harness.instance import REFUND, assert_json_response
from tests.api.calls import UNKNOWN_ID_SUFFIX, assert_error_response, format_time_from_now, list_approval_ids
from tests.origins.samples import FULL_ENVELOPE, ORIGIN_FIELDS_BY_PLUGIN

MAX_BODY_BYTES = 2 * 1024 * 1024


def get_lifetime(approval):
    return datetime.fromisoformat(approval["expiresAt"]) - datetime.fromisoformat(approval["createdAt"])


def test_create_returns_pending_approval_with_review_url(instance, owner, project):
    created = assert_json_response(project.post("/approvals", {"action": REFUND}))
    assert re.fullmatch("apr_[0-9a-f]{32}", created["id"])
    allowed_actions = {
        "accept": True,
        "reject": True,
        "edit": False,
        "respond": False,
        "ignore": False,
        "cancel": False,
    }
    assert created == {
        "id": created["id"],
        "status": "pending",
        "replayed": False,
        "envelope": {"action": REFUND, "allowedActions": allowed_actions},
        "reviewUrl": f"{instance.url}/inbox/{created['id']}",
    }
    approval = owner.get_approval(created["id"])
    assert (approval["actionName"], approval["projectId"], approval["projectName"]) == (
        "send_refund",
        project.id,
        "Refunds",
    )
    assert (approval["canAct"], approval["canCancel"], approval["decisions"]) == (True, True, [])
    assert get_lifetime(approval) == timedelta(hours=24)


@pytest.mark.parametrize("plugin", ORIGIN_FIELDS_BY_PLUGIN)
def test_detail_has_full_envelope_and_no_resume_address(instance, owner, plugin):
    project = instance.create_project(plugin)
    created = assert_json_response(
        project.post(
            "/approvals", ORIGIN_FIELDS_BY_PLUGIN[plugin] | FULL_ENVELOPE | {"plugin": plugin, "projectId": project.id}
        )
    )
    approval = owner.get_approval(created["id"])
    assert created["envelope"] == approval["envelope"] == FULL_ENVELOPE
    assert (approval["plugin"], approval["runId"], approval["expiresAt"]) == (
        plugin,
        "run-1",
        "2999-01-31T16:00:00.000Z",
    )
    assert "127.0.0.1" not in json.dumps(approval)


def test_json_values_round_trip_exactly(owner, project):
    args = {"z": 2**53 + 1, "10": -(10**40), "9": "a\0b", "\0": None, "名": "مرحبا 😀", "f": [50.0, 1e-7], "": {}}
    fields = {"action": {"name": "pay\0 ", "args": args}, "metadata": args, "contextMarkdown": " \0\r\n"}
    created = assert_json_response(project.submit(**fields, runId="run\0"))
    for envelope in (created["envelope"], owner.get_approval(created["id"])["envelope"]):
        assert repr({name: envelope[name] for name in fields}) == repr(fields)
    assert assert_json_response(project.get("/inbox"))["items"][0]["actionName"] == "pay\0 "


def test_null_field_is_treated_as_absent(project):
    null_fields = dict.fromkeys([*FULL_ENVELOPE, "plugin", "projectId", "resumeUrl"]) | {"action": REFUND}
    assert (
        assert_json_response(project.submit(**null_fields))["envelope"]
        == assert_json_response(project.submit())["envelope"]
    )


def test_unknown_fields_are_ignored_with_warnings(project):
    created = assert_json_response(project.submit(colour="red", context_markdown="Why"))
    assert [warning.split()[0] for warning in created["warnings"]] == ["colour", "context_markdown"]
    assert set(created["envelope"]) == {"action", "allowedActions"}


def test_invalid_input_names_field_and_reason_and_creates_nothing(project):
    cases = {
        "action: must be an object": {"action": "pay"},
        "action.name: must not be blank": {"action": {"name": " "}},
        "action.args: must be an object": {"action": {"name": "pay", "args": [1]}},
        "allowedActions.edit: must be true or false": {"allowedActions": {"edit": "true"}},
        "allowedActions.acept: is not a known key": {"allowedActions": {"acept": False}},
        "editableFields.amount.mx: is not a known key": {"editableFields": {"amount": {"type": "int", "mx": 5}}},
        "editableFields.kind: an enum needs options": {"editableFields": {"kind": {"type": "enum"}}},
        "editReason.text.maxLength: must be a whole number": {"editReason": {"text": {"maxLength": "5"}}},
        "externalUrls.1.url: is required": {"externalUrls": ["https://example.com", {"label": "A"}]},
        "attachments.0.name: is required": {"attachments": [{}]},
        "expiresAt: needs a UTC offset": {"expiresAt": "2999-01-01T00:00:00"},
        "expiresAt: must be in the future": {"expiresAt": format_time_from_now(seconds=-1)},
        "requestedBy: must be an email address": {"requestedBy": "Ada"},
        "resumeUrl: must be an http or https URL": {"resumeUrl": "mailto:ada@example.com"},
        "plugin: must be http": {"plugin": "mastra"},
    }
    for message, fields in cases.items():
        assert assert_error_response(project.submit(**fields), 400).startswith(f"invalid_input: {message}")
    assert list_approval_ids(project) == []


def test_invalid_json_body_returns_400(project):
    cases = {
        b"": "body: is empty",
        b"[]": "body: must be a JSON object",
        b'{"actionName":"pay","args":{"amount":NaN}}': "args.amount: must be a finite number",
        rb'{"actionName":"\ud800"}': "actionName: holds a lone surrogate",
    }
    for body, message in cases.items():
        assert assert_error_response(project.post("/approvals", content=body), 400).startswith(
            f"invalid_json: {message}"
        )


def test_other_project_id_returns_401_wrong_project(project):
    assert assert_error_response(project.submit(projectId=f"prj_{UNKNOWN_ID_SUFFIX}"), 401).startswith(
        "wrong_project: projectId"
    )


def test_value_at_limit_is_accepted_and_above_limit_is_rejected(owner, project):
    cases = [
        ("action.name", 500, lambda size: {"action": {"name": "😀" * size}}),
        ("runId", 500, lambda size: {"runId": "r" * size}),
        ("agentId", 500, lambda size: {"agentId": "a" * size}),
        ("externalUrls", 200, lambda size: {"externalUrls": ["https://example.com"] * size}),
        ("editableFields", 200, lambda size: {"editableFields": {str(key): {"type": "bool"} for key in range(size)}}),
        ("editableFields", 500, lambda size: {"editableFields": {"k" * size: {"type": "bool"}}}),
        ("args", 64, lambda size: {"action": None, "args": json.loads('{"a":' * (size - 1) + "1" + "}" * (size - 1))}),
        ("Idempotency-Key", 500, lambda size: {"key": "k" * size}),
    ]
    for field, limit, build_fields in cases:
        assert_json_response(owner.decide(project.create_approval(**build_fields(limit))))
        assert re.search(
            f": {field}: .* {limit} ", assert_error_response(project.submit(**build_fields(limit + 1)), 400)
        )


@pytest.mark.parametrize("encode_body", [bytes, lambda body: iter([body])], ids=["with a length", "in chunks"])
def test_body_over_two_mebibytes_returns_413(project, encode_body):
    body = json.dumps({"action": REFUND}).encode().ljust(MAX_BODY_BYTES)
    assert_json_response(project.post("/approvals", content=encode_body(body)))
    assert assert_error_response(project.post("/approvals", content=encode_body(body + b" ")), 413).startswith(
        "too_large: body"
    )


def test_deadline_is_expires_at_or_else_project_sla(owner, project):
    project.configure(sla="90")
    assert get_lifetime(owner.get_approval(project.create_approval())) == timedelta(minutes=90)
    expires_at = format_time_from_now(days=3)
    assert owner.get_approval(project.create_approval(expiresAt=expires_at))["expiresAt"] == expires_at


def test_likely_mistakes_return_warnings(project):
    response = assert_json_response(project.submit(editableFields={"amout": {"type": "int"}}, args={"amount": 1}))
    assert [warning.split()[0] for warning in response["warnings"]] == ["editableFields.amout", "args"]
