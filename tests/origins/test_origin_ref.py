"""Fields that are nested in `origin` and `resumeHandle` have the same effect as top-level fields."""

import json

import pytest

from harness.deliveries import wait_for_delivery
from harness.instance import REFUND, Instance, assert_json_response
from sayso.origins import ORIGINS
from sayso.origins.origin_ref import flatten_origin_ref
from sayso.protocol.errors import InvalidFieldError

EVIDENCE_NAMES = "traceId spanId agentId systemId inventoryId policyId policyRationale riskTier toolName"
EVIDENCE_FIELDS = {name: f"value of {name}" for name in EVIDENCE_NAMES.split()}


def build_resume_handle(plugin, url):
    return {
        "http": {"resumeUrl": f"{url}/resume"},
        "hermes": {"requestId": "request-1", "taskId": "task-1"},
        "langgraph": {"threadId": "run-1", "graphId": "refunds", "deploymentUrl": url},
        "mastra": {"runId": "run-1", "stepId": "pay", "workflowId": "refunds", "mastraBaseUrl": url},
        "temporal": {"workflowId": "run-1", "address": url.removeprefix("http://")},
    }[plugin]


def submit(project, headers=None, **fields):
    return project.post("/approvals", {"action": REFUND} | fields, headers=headers)


@pytest.mark.parametrize("plugin", ["http", "hermes", "langgraph", "mastra", "temporal"])
def test_origin_ref_is_stored_and_equals_flat_request(instance, owner, origin, plugin):
    resume_handle = build_resume_handle(plugin, origin.url)
    project, headers = instance.create_project(plugin, evidenceSinkType="database"), {"Idempotency-Key": "key"}
    identifiers = {"plugin": plugin, "projectId": project.id, "runId": "run-1", "stepId": "pay"}
    origin_ref = identifiers | EVIDENCE_FIELDS | {"resumeHandle": resume_handle}

    created = assert_json_response(submit(project, headers, origin=origin_ref))

    assert not created.get("warnings")
    assert created["envelope"].items() >= EVIDENCE_FIELDS.items()
    assert assert_json_response(owner.get(f"/approvals/{created['id']}/bundle"))["events"][0]["origin"] == identifiers
    replayed = assert_json_response(submit(project, headers, **identifiers | EVIDENCE_FIELDS | resume_handle))
    assert (replayed["id"], replayed["replayed"]) == (created["id"], True)


@pytest.mark.parametrize("is_in_origin", [True, False])
def test_nested_resume_url_gets_callback_and_stays_secret(instance, owner, project, origin, is_in_origin):
    instance.secrets.add(b"secret-path-5d1c")
    fields = {"runId": 7, "resumeHandle": {"resumeUrl": f"{origin.url}/secret-path-5d1c", "metadata": {"order": 1}}}
    created = assert_json_response(submit(project, **({"origin": fields} if is_in_origin else fields)))

    assert_json_response(owner.decide(created["id"]))

    callback = origin.wait_for_successful_request(created["id"])
    assert (callback.target, callback.json["metadata"]) == ("/secret-path-5d1c", {"order": 1})
    assert "secret-path-5d1c" not in json.dumps([created, wait_for_delivery(owner, created["id"])])


def test_nested_fields_are_validated_like_flat_fields(project):
    for fields, status in (
        ({"projectId": "prj_" + "0" * 32}, 401),
        ({"plugin": "mastra"}, 400),
        ({"riskTier": 5}, 400),
        ({"runId": "run-1", "resumeUrl": "not a URL"}, 400),
    ):
        expected = assert_json_response(submit(project, **fields), status)
        assert assert_json_response(submit(project, origin=fields), status) == expected
        assert assert_json_response(submit(project, origin={"resumeHandle": fields}), status) == expected


def test_nested_resume_url_is_checked_against_address_policy(tmp_path, origin):
    with Instance(tmp_path, SAYSO_PUBLIC_URL="https://sayso.example") as instance:
        response = submit(
            instance.create_project(), origin={"runId": "run-1", "resumeHandle": {"resumeUrl": origin.url}}
        )
    assert "SAYSO_ALLOW_NETWORKS" in assert_json_response(response, 400)["error"]


def test_unknown_nested_fields_get_warnings(project):
    created = assert_json_response(
        submit(project, origin={"region": "eu", "stepId": None, "resumeHandle": {"resumeURL": "x"}})
    )
    assert [warning.split()[0] for warning in created["warnings"]] == ["origin.region", "origin.resumeHandle.resumeURL"]
    assert assert_json_response(submit(project, origin="cron"))["warnings"] == [
        "origin is not a known field and was ignored."
    ]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({"riskTier": "low", "origin": {"riskTier": "high"}}, "origin.riskTier: differs from riskTier;"),
        (
            {"origin": {"runId": "a", "resumeHandle": {"runId": "b"}}},
            "origin.resumeHandle.runId: differs from origin.runId;",
        ),
        (
            {"resumeUrl": "http://a/secret", "resumeHandle": {"resumeUrl": "http://b/secret"}},
            "resumeHandle.resumeUrl: differs from resumeUrl;",
        ),
        ({"metadata": {"a": 1}, "resumeHandle": {"metadata": {"a": True}}}, "resumeHandle.metadata: differs from"),
        ({"origin": {"resumeHandle": "http://a/secret"}}, "origin.resumeHandle: must be an object"),
    ],
)
def test_conflict_names_both_fields_and_no_value(body, expected):
    with pytest.raises(InvalidFieldError) as raised:
        flatten_origin_ref(ORIGINS["http"], body)
    assert str(raised.value).startswith(expected)
    assert "secret" not in str(raised.value)


def test_equivalent_values_do_not_conflict():
    flat_body = {"plugin": "http", "runId": "7", "metadata": {"a": 1, "b": 2}}
    origin_ref = {"plugin": " HTTP", "runId": 7, "resumeHandle": {"metadata": {"b": 2, "a": 1}}}
    assert flatten_origin_ref(ORIGINS["http"], flat_body | {"origin": origin_ref}) == flat_body
    assert "resumeHandle" in origin_ref
