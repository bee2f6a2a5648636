import json

import pytest
from standardwebhooks import Webhook

from harness.endpoint import StubResponse
from harness.instance import Caller, Instance, assert_json_response
from tests.api.calls import UNKNOWN_ID_SUFFIX, assert_error_response, run_concurrently


def get_config(project):
    return assert_json_response(project.instance.owner.get(f"/projects/{project.id}/config"))


def create_project_with_secrets(instance, url):
    secrets = {"token": "hush-1", "evidenceSinkAuthHeader": "Bearer hush-2", "evidenceSinkHeaders": "X-Key: hush-3"}
    return instance.create_project(
        evidenceSinkType="http", evidenceSinkUrl=url, evidenceSinkMetadata='{"a":1}', **secrets
    )


def probe_sink(project):
    return assert_json_response(project.instance.owner.post(f"/projects/{project.id}/test-evidence-sink"))


def test_new_project_is_listed_without_key_or_secret(owner):
    created = assert_json_response(owner.post("/projects", {"name": " Zürich ", "plugin": "temporal"}))
    assert set(created) == {"id", "apiKey", "resumeSecret"}
    expected = {"id": created["id"], "name": "Zürich", "description": "", "plugin": "temporal", "canAdmin": True}
    assert assert_json_response(owner.get(f"/projects/{created['id']}")) == expected
    assert expected in assert_json_response(owner.get("/projects"))["projects"]


def test_project_requires_name_and_known_origin(owner):
    cases = {
        "name: is required": {},
        "name: must not be empty": {"name": " "},
        "name: must not hold line breaks": {"name": "a\0b"},
        "plugin: must be one of: hermes, http": {"name": "A", "plugin": "fax"},
    }
    for message, body in cases.items():
        assert message in assert_error_response(owner.post("/projects", body), 400)


def test_updating_only_name_keeps_sink_and_secrets(instance, owner, sink):
    project = create_project_with_secrets(instance, sink.url)
    original_config = get_config(project)
    assert project.configure(name="Payouts") == original_config | {"name": "Payouts"}
    assert probe_sink(project) == {"ok": True}
    (ping,) = sink.received
    assert ping.json == {"spec": "hitly.evidence.v1", "event_type": "ping", "test": True}
    header_values = [ping.headers[name] for name in ("X-Hitly-Ping", "Authorization", "X-Key", "X-Hitly-Metadata")]
    assert header_values == ["true", "Bearer hush-2", "hush-3", '{"a":1}']
    assert assert_json_response(owner.get(f"/projects/{project.id}"))["name"] == "Payouts"


def test_config_hides_secrets_and_round_trip_keeps_them(instance, sink):
    project = create_project_with_secrets(instance, sink.url)
    config = get_config(project)
    assert config["secretsSet"] == ["evidenceSinkAuthHeader", "evidenceSinkHeaders", "token"]
    assert project.configure(**config) == config
    assert project.resume_secret not in json.dumps(config)
    assert "hush" not in json.dumps([config, project.configure(evidenceSinkType="none")])


def test_null_or_blank_text_clears_setting(instance, sink):
    project = create_project_with_secrets(instance, sink.url)
    assert project.configure(sla="1.5")["sla"] == 1.5
    cleared = project.configure(token=None, evidenceSinkHeaders=" ", sla="")
    assert (cleared["secretsSet"], cleared["sla"]) == (["evidenceSinkAuthHeader"], 24 * 60)


def test_invalid_config_changes_nothing_and_error_omits_secrets(owner, project):
    original_config = get_config(project)
    cases = [
        ("name", {"name": None}),
        *(("sla", {"sla": value}) for value in (0, -1, True, "soon", "nan", "inf", 10**400)),
        ("retentionDays", {"retentionDays": 1.5}),
        ("baseUrl", {"baseUrl": "http://ada:hush@localhost"}),
        ("token", {"token": "hush\nhush"}),
        ("evidenceSinkType", {"evidenceSinkType": "tape"}),
        ("evidenceSinkUrl", {"evidenceSinkType": "http"}),
        ("evidenceSinkUrl", {"evidenceSinkUrl": "not a URL"}),
        ("evidenceSinkHeaders", {"evidenceSinkHeaders": "hush"}),
        ("evidenceSinkMetadata", {"evidenceSinkMetadata": "[1]"}),
        ("evidenceSinkURL", {"evidenceSinkURL": "http://localhost"}),
        ("defaultAssigneeUserId", {"defaultAssigneeUserId": f"usr_{UNKNOWN_ID_SUFFIX}"}),
    ]
    for field, fields in cases:
        message = assert_error_response(
            owner.call("PATCH", f"/projects/{project.id}/config", fields | {"description": "New"}), 400
        )
        assert message.startswith(f"invalid_input: {field}: ") and "hush" not in message
    assert get_config(project) == original_config


def test_concurrent_updates_of_different_settings_are_all_saved(project):
    changes = [{"name": "A"}, {"description": "B\0"}, {"sla": 3}, {"retentionDays": 4}, {"retryWindowHours": 5}]
    run_concurrently(len(changes), lambda index: project.configure(**changes[index]))
    saved_config = get_config(project)
    assert [change for change in changes if not change.items() <= saved_config.items()] == []


def test_failed_sink_probe_returns_http_status(instance, sink):
    sink.response = StubResponse(401)
    result = probe_sink(create_project_with_secrets(instance, sink.url))
    assert result["ok"] is False and "401" in result["error"]


def test_default_assignee_applies_only_while_user_can_decide(owner, project):
    user = project.add_member("user")
    project.configure(defaultAssigneeUserId=user.id)
    assert owner.get_approval(project.create_approval())["assignedUserId"] == user.id
    assert_json_response(owner.call("PUT", f"/projects/{project.id}/members/{user.id}", {"role": "reader"}))
    assert owner.get_approval(project.create_approval())["assignedUserId"] is None


def test_keys_can_be_added_listed_rotated_and_revoked(instance, owner, project):
    path = f"/projects/{project.id}/keys"
    added = assert_json_response(owner.post(path, {"name": "Staging"}))
    assert_json_response(Caller(instance, added["apiKey"]).get(f"/approvals/{project.create_approval()}"))
    keys_response = owner.get(path)
    assert [(key["name"], bool(key["lastUsedAt"])) for key in assert_json_response(keys_response)["keys"]] == [
        ("First key", True),
        ("Staging", True),
    ]
    assert added["apiKey"] not in keys_response.text

    rotated = assert_json_response(owner.post(f"{path}/{added['id']}/rotate"))
    assert_error_response(Caller(instance, added["apiKey"]).get("/inbox"), 401)
    assert_json_response(Caller(instance, rotated["apiKey"]).get("/inbox"))
    assert_json_response(owner.call("DELETE", f"{path}/{rotated['id']}"))
    assert_error_response(Caller(instance, rotated["apiKey"]).get("/inbox"), 401)
    assert_json_response(project.get("/inbox"))


def test_key_returns_404_under_another_project(instance, owner, project):
    (key,) = assert_json_response(owner.get(f"/projects/{project.id}/keys"))["keys"]
    other_project_path = f"/projects/{instance.create_project().id}/keys/{key['id']}"
    assert_error_response(owner.call("DELETE", other_project_path), 404)
    assert_error_response(owner.post(f"{other_project_path}/rotate"), 404)
    assert_json_response(project.get("/inbox"))


def test_rotated_resume_secret_signs_callbacks_of_existing_approvals(owner, project, origin):
    approval_id = project.create_approval(resumeUrl=origin.url)
    secret = assert_json_response(owner.post(f"/projects/{project.id}/resume-secret/rotate"))["resumeSecret"]
    assert secret != project.resume_secret
    assert_json_response(owner.decide(approval_id))
    callback = origin.wait_for_successful_request(approval_id)
    assert Webhook(secret).verify(callback.content, dict(callback.headers))["id"] == approval_id


def test_changing_sink_host_requires_reentering_secret(owner, project, sink, origin):
    project.configure(evidenceSinkType="http", evidenceSinkUrl=sink.url, evidenceSinkAuthHeader="Bearer private")
    project.configure(evidenceSinkUrl=f"{sink.url}/another/path")
    for change in ({"evidenceSinkUrl": origin.url}, {"evidenceSinkType": "none", "evidenceSinkUrl": None}):
        error_body = assert_json_response(owner.call("PATCH", f"/projects/{project.id}/config", change), 400)
        assert error_body["error"].startswith("evidenceSinkAuthHeader: must be entered again")
    assert project.configure(evidenceSinkUrl=origin.url, evidenceSinkAuthHeader="")["secretsSet"] == []


def test_blank_sink_type_keeps_sink(project, sink):
    project.configure(evidenceSinkType="http", evidenceSinkUrl=sink.url)
    assert project.configure(evidenceSinkType="")["evidenceSinkType"] == "http"


@pytest.mark.parametrize("allowed_networks", ["", "127.0.0.0/8"])
def test_private_address_requires_allow_networks_on_public_server(tmp_path, origin, allowed_networks):
    with Instance(tmp_path, SAYSO_PUBLIC_URL="https://sayso.example", SAYSO_ALLOW_NETWORKS=allowed_networks) as server:
        project = server.create_project()
        config_response = server.owner.call("PATCH", f"/projects/{project.id}/config", {"baseUrl": origin.url})
        create_response = project.submit(resumeUrl=origin.url)
        if allowed_networks:
            assert assert_json_response(config_response)["baseUrl"] == origin.url
            assert (
                assert_json_response(server.owner.decide(assert_json_response(create_response)["id"]))["status"]
                == "decided"
            )
        else:
            assert all(
                "SAYSO_ALLOW_NETWORKS" in assert_error_response(response, 400)
                for response in (config_response, create_response)
            )


def test_config_has_documented_defaults_and_hides_s3_secret(instance, sink):
    s3 = {"Endpoint": sink.url, "Bucket": "logs", "AccessKeyId": "id", "SecretAccessKey": "hush-hush-s3"}
    fields = {f"evidenceSinkS3{name}": value for name, value in (s3 | {"ForcePathStyle": True}).items()}
    config = get_config(instance.create_project(evidenceSinkType="s3", **fields))
    assert ("hush" in json.dumps(config), config["evidenceSinkS3ForcePathStyle"]) == (False, True)
    assert (config["retentionDays"], config["retryWindowHours"], config["sla"]) == (184, 24, 1440)
