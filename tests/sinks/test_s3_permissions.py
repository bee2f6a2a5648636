"""The S3 sink with the documented policy, temporary credentials and the server's own credential chain."""

import asyncio
import json
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from pathlib import Path

import pytest

from harness import stores
from harness.deliveries import BlockingResponder, build_http_sink_config, wait_for_approval, wait_for_delivery
from harness.endpoint import StubResponse
from harness.engines import sqlite_engine
from harness.evidence import get_problem_kinds, run_verify
from harness.instance import Instance, assert_json_response
from harness.waiting import wait_until
from sayso.outbound.aws_credentials import ServerCredentials
from sayso.outbound.client import OutboundHttpClient
from sayso.outbound.policy import AddressPolicy
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.times import MINUTE, get_time_ms, to_iso
from sayso.sinks.base import SinkError
from sayso.sinks.s3 import S3Settings, S3Sink

MANUAL = Path(__file__).parents[2] / "docs/how-to/store-evidence.md"
LOCK_CONFIG = {"evidenceSinkS3ObjectLockMode": "governance", "evidenceSinkS3ObjectLockDays": 1}
KEY_CONFIG = {"evidenceSinkS3AccessKeyId": "id", "evidenceSinkS3SecretAccessKey": "secret"}

engine = sqlite_engine


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    server = stores.start_minio(tmp_path_factory.mktemp("minio"))
    yield server
    server.stop()


def assume_documented_role(store, bucket, without=None):
    policy = json.loads(re.search(r"```json\n(.*?)```", MANUAL.read_text().partition("### Permissions")[2], re.S)[1])
    # On MinIO, either of s3:GetObject and s3:GetObjectVersion implies the other.
    removed_actions = (without, "s3:GetObjectVersion") if without == "s3:GetObject" else (without,)
    for statement in policy["Statement"]:
        statement["Resource"] = statement["Resource"].replace("evidence", bucket)
        statement["Action"] = [action for action in statement["Action"] if action not in removed_actions]
    policy["Statement"] = [statement for statement in policy["Statement"] if statement["Action"]]
    return store.assume_role(policy)


def use_documented_role(store, config, without=None):
    credentials = assume_documented_role(store, config["evidenceSinkS3Bucket"], without)
    names = ("AccessKeyId", "SecretAccessKey", "SessionToken")
    return config | {f"evidenceSinkS3{name}": credentials[name] for name in names}


def call_sink(method_name, config, *arguments):
    async def call_method():
        async with aclosing(OutboundHttpClient(AddressPolicy(allow_loopback=True))) as outbound:
            return await getattr(S3Sink(), method_name)(*arguments, S3Settings.parse(config), outbound)

    return asyncio.run(call_method())


def probe_project(instance, project):
    return assert_json_response(instance.owner.post(f"/projects/{project.id}/test-evidence-sink"))


def build_error_response(status, code):
    return StubResponse(status, f"<Error><Code>{code}</Code></Error>".encode())


@pytest.mark.parametrize("without", [None, "s3:ListBucket"])
def test_documented_policy_exports_versioned_bucket_and_reports_gap(instance, owner, origin, store, without):
    config = use_documented_role(store, store.create_bucket_config(ObjectLockEnabledForBucket=True), without)
    project, bucket = instance.create_project(**config, **LOCK_CONFIG), config["evidenceSinkS3Bucket"]
    assert probe_project(instance, project) == {"ok": True}
    assert "evidenceSinkS3SessionToken" in owner.get(f"/projects/{project.id}/config").json()["secretsSet"]
    approval_id = project.create_approval(resumeUrl=origin.url)
    owner.decide(approval_id)
    receipt = wait_for_delivery(owner, approval_id)["receipts"][1]
    key, export_path = owner.get(f"/projects/{project.id}/log/key").text, f"/projects/{project.id}/export/events"
    exit_code, report = run_verify("-", "--key", key, stdin=owner.get(export_path).content)
    assert (exit_code, report["events"]) == (0, 3)

    store.create_client().delete_object(
        Bucket=bucket,
        Key=f"{receipt['event_id']}.json",
        VersionId=receipt["version_id"],
        BypassGovernanceRetention=True,
    )
    exit_code, report = run_verify("-", "--key", key, stdin=owner.get(export_path).content)
    assert (exit_code, report["events"], "missing" in get_problem_kinds(report)) == (1, 2, True)
    exit_code, report = run_verify("-", "--key", key, stdin=owner.get(export_path, **{"from": "2020-01-01"}).content)
    assert (exit_code, "missing" in get_problem_kinds(report)) == (1, True), report


@pytest.mark.parametrize("action", ["s3:PutObject", "s3:GetObject", "s3:PutObjectRetention", "s3:GetObjectRetention"])
def test_probe_names_missing_action(store, action):
    config = use_documented_role(store, store.create_bucket_config(ObjectLockEnabledForBucket=True), action)
    with pytest.raises(SinkError, match=rf"need [^.]*{action}\b"):
        call_sink("probe", config | LOCK_CONFIG)


def test_fetch_distinguishes_deleted_object_from_denied_access(sink):
    """The stub answers as AWS does for credentials without s3:ListBucket."""
    config = {"evidenceSinkS3Endpoint": sink.url, "evidenceSinkS3Bucket": "logs"} | KEY_CONFIG
    stored_paths, denied = set(), build_error_response(403, "AccessDenied")

    def respond(request):
        path = request.target.partition("?")[0]
        if request.method == "PUT":
            stored_paths.add(path)
        is_allowed = path in stored_paths and (can_read_versions or "versionId" not in request.target)
        return StubResponse(headers={"x-amz-version-id": "v1"}) if is_allowed else denied

    def get_fetch_error():
        with pytest.raises(SinkError) as raised:
            call_sink("fetch", config, "s3://logs/evt_1.json", "v1")
        return raised.value

    sink.response, can_read_versions = respond, True
    assert [get_fetch_error().is_missing for _ in range(2)] == [True, True]
    assert [request.method for request in sink.received].count("PUT") == 1
    can_read_versions = False
    assert not get_fetch_error().is_missing
    with pytest.raises(SinkError, match="need s3:GetObjectVersion"):
        call_sink("probe", config)
    for sink.response in (denied, build_error_response(403, "InvalidAccessKeyId"), StubResponse(503), None):
        assert not get_fetch_error().is_missing


def test_export_omits_foreign_object_that_a_receipt_names(instance, owner, origin, sink, store):
    config = store.create_bucket_config()
    bucket, foreign_event = config["evidenceSinkS3Bucket"], {"approval_id": "apr_other", "args": "confidential"}
    store.create_client().put_object(Bucket=bucket, Key="other/evt_1.json", Body=json.dumps(foreign_event).encode())
    sink.response = StubResponse(body=json.dumps({"store_uri": f"s3://{bucket}/other/evt_1.json"}).encode())
    project = instance.create_project(**build_http_sink_config(sink))
    approval_id = project.create_approval(resumeUrl=origin.url)
    owner.decide(approval_id)
    wait_for_approval(owner, approval_id, lambda item: sum(bool(row["store_uri"]) for row in item["receipts"]) == 3)
    project.configure(**config)
    export_path = f"/projects/{project.id}/export/events"
    for path in (f"/approvals/{approval_id}/bundle", export_path, f"{export_path}?from=2020-01-01"):
        response = owner.call("GET", path)
        assert (response.status_code, "confidential" in response.text) == (200, False), path


def test_configuration_events_reach_bucket_after_opting_in(instance, owner, store):
    config = store.create_bucket_config()
    project = instance.create_project(**config, sendConfigurationEvents=True, checkpointMinutes=0.001)
    project.set_rules(("true", {}))
    client, bucket = store.create_client(), config["evidenceSinkS3Bucket"]

    def list_stored_event_types():
        keys = [item["Key"] for item in client.list_objects_v2(Bucket=bucket).get("Contents", ())]
        records = [json.load(client.get_object(Bucket=bucket, Key=key)["Body"]) for key in keys]
        return {event["event_type"] for record in records for event in record.get("configuration_events", ())}

    wait_until(lambda: list_stored_event_types() >= {"project_created", "rules_saved"})
    project.configure(checkpointMinutes=None, sendConfigurationEvents=False)


def test_verify_uses_profile_with_session_token(instance, store, tmp_path):
    config = store.create_bucket_config()
    bucket = config["evidenceSinkS3Bucket"]
    instance.create_project(**config).create_approval()
    wait_until(lambda: store.create_client().list_objects_v2(Bucket=bucket)["KeyCount"])
    credentials = assume_documented_role(store, bucket)
    (tmp_path / "config").write_text(
        f"[profile audit]\nregion = {stores.REGION}\naws_access_key_id = {credentials['AccessKeyId']}\n"
        f"aws_secret_access_key = {credentials['SecretAccessKey']}\naws_session_token = {credentials['SessionToken']}\n"
    )
    arguments, variables = (f"s3://{bucket}", "--endpoint", store.url), {"AWS_CONFIG_FILE": str(tmp_path / "config")}
    exit_code, report = run_verify(*arguments, env=variables | {"AWS_PROFILE": "audit"})
    assert (exit_code, report["events"]) == (0, 1)
    for profile, expected_text in ((None, "No AWS credentials"), ("other", "could not be found")):
        exit_code, report = run_verify(*arguments, env=variables | {"AWS_PROFILE": profile})
        assert (exit_code, expected_text in json.dumps(report["problems"])) == (2, True)


def test_server_credentials_are_refreshed_and_confined_to_listed_location(store, origin, sink, tmp_path):
    config = store.create_bucket_config() | dict.fromkeys(KEY_CONFIG)
    config |= {"evidenceSinkS3UseServerCredentials": True, "evidenceSinkS3Prefix": "payments/eu"}
    bucket, credential_endpoint = config["evidenceSinkS3Bucket"], sink

    def build_credentials_response(without=None):
        credentials = assume_documented_role(store, bucket, without)
        # botocore refreshes credentials on each use if they expire within 10 minutes.
        expiry = {"Token": credentials["SessionToken"], "Expiration": to_iso(get_time_ms() + 5 * MINUTE)}
        return StubResponse(body=json.dumps(credentials | expiry).encode())

    variables = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": credential_endpoint.url}
    variables["SAYSO_S3_SERVER_CREDENTIALS_FOR"] = f" {store.url.upper()}/{bucket}/payments/ , {store.url}/other"
    with Instance(tmp_path, **variables) as instance, ThreadPoolExecutor() as executor:
        owner, project = instance.owner, instance.create_project(**config)
        for name, value in (("Bucket", "elsewhere"), ("Endpoint", origin.url), ("Prefix", "payments2"), ("Prefix", "")):
            response = owner.call("PATCH", f"/projects/{project.id}/config", {f"evidenceSinkS3{name}": value})
            assert (response.status_code, response.json()["code"]) == (400, "credentials_not_allowed")

        credential_endpoint.response = StubResponse(body=b'{"Message": "provider output"}')
        assert probe_project(instance, project)["error"].startswith("The server could not load its AWS credentials")
        credential_endpoint.response = build_credentials_response("s3:PutObject")
        assert "need s3:PutObject" in probe_project(instance, project)["error"]

        credential_endpoint.response = responder = BlockingResponder(build_credentials_response())
        credential_endpoint.received.clear()
        probe = executor.submit(probe_project, instance, project)
        wait_until(lambda: credential_endpoint.received)
        assert (owner.get("/me").status_code, probe.done()) == (200, False)
        responder.open()
        assert probe.result(30) == {"ok": True}

        approval_id = project.create_approval(resumeUrl=origin.url)
        owner.decide(approval_id)
        wait_for_delivery(owner, approval_id)
        assert run_verify("-", stdin=owner.get(f"/approvals/{approval_id}/bundle").content)[1]["events"] == 3


def test_server_credentials_are_refused_unless_operator_lists_location(instance, owner, sink):
    config = {"evidenceSinkType": "s3", "evidenceSinkS3Endpoint": sink.url, "evidenceSinkS3Bucket": "logs"}
    with pytest.raises(InvalidFieldError, match="evidenceSinkS3AccessKeyId"):
        S3Settings.parse(config)
    config["evidenceSinkS3UseServerCredentials"] = True
    response = owner.call("PATCH", f"/projects/{instance.create_project().id}/config", config)
    assert assert_json_response(response, 400)["code"] == "credentials_not_allowed"
    with pytest.raises(SinkError, match="SAYSO_S3_SERVER_CREDENTIALS_FOR"):  # Saved before the operator removed it.
        call_sink("probe", config)
    assert sink.received == []


@pytest.mark.parametrize(
    ("bucket_url", "key", "is_allowed"),
    [
        ("https://s3.example.com/logs", "payments/evt_1.json", True),
        ("https://s3.example.com/logs", "salaries/evt_1.json", False),
        ("https://s3.example.com/logs", "payments/../salaries/evt_1.json", False),
        ("https://s3.example.com/logs/payments/../../other", "evt_1.json", False),
        ("https://s3.example.com/logs2", "payments/evt_1.json", False),
    ],
)
def test_listed_location_covers_only_its_own_keys(bucket_url, key, is_allowed):
    assert ServerCredentials(["https://s3.example.com/logs/payments"]).is_allowed(bucket_url, key) is is_allowed


@pytest.mark.parametrize(
    ("region", "host"),
    [
        (" EU-West-1 ", "logs.s3.eu-west-1.amazonaws.com"),
        ("cn-north-1", "logs.s3.cn-north-1.amazonaws.com.cn"),
        ("eusc-de-east-1", "logs.s3.eusc-de-east-1.amazonaws.eu"),
        ("us-gov-west-1", "logs.s3.us-gov-west-1.amazonaws.com"),
        ("us-iso-east-1", "logs.s3.us-iso-east-1.c2s.ic.gov"),
    ],
)
def test_region_selects_host_of_its_partition(region, host):
    config = {"evidenceSinkS3Bucket": "logs", "evidenceSinkS3Region": region} | KEY_CONFIG
    assert S3Settings.parse(config).url == f"https://{host}"
