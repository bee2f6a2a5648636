import asyncio
import base64
import hashlib
from contextlib import aclosing

import pytest
from botocore.exceptions import ClientError

from harness import stores
from harness.deliveries import wait_for_delivery
from harness.engines import sqlite_engine
from harness.evidence import get_problem_kinds, run_verify
from harness.instance import assert_json_response
from sayso.domain.receipt import UnsentEvent
from sayso.outbound.client import OutboundHttpClient
from sayso.outbound.policy import AddressPolicy
from sayso.outbound.s3 import build_bucket_url
from sayso.sinks.base import SinkError
from sayso.sinks.s3 import S3Settings, S3Sink

EDITABLE = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int"}}}


def run_only_on(name):
    return pytest.mark.parametrize("store", [name], indirect=True)


engine = sqlite_engine


@pytest.fixture(scope="module", params=["minio", "garage"])
def store(request, tmp_path_factory):
    server = getattr(stores, f"start_{request.param}")(tmp_path_factory.mktemp(request.param))
    yield server
    server.stop()


def store_event(config, body, *, is_retry):
    async def call_sink():
        async with aclosing(OutboundHttpClient(AddressPolicy(allow_loopback=True))) as outbound:
            return await S3Sink().store(UnsentEvent(1, "evt_1", "", body, is_retry), S3Settings.parse(config), outbound)

    return asyncio.run(call_sink())


def probe_sink(instance, config):
    return assert_json_response(
        instance.owner.post(f"/projects/{instance.create_project(**config).id}/test-evidence-sink")
    )


def test_edit_stores_three_objects_that_verify_and_export(instance, owner, origin, store):
    config = store.create_bucket_config() | {"evidenceSinkS3Prefix": " /audit log/zürich+1/ "}
    project, bucket = instance.create_project(**config), config["evidenceSinkS3Bucket"]
    assert probe_sink(instance, config) == {"ok": True}
    approval_id = project.create_approval(**EDITABLE, resumeUrl=origin.url)
    owner.decide(approval_id, "edit", editedArgs={"amount": 50})
    receipts = wait_for_delivery(owner, approval_id)["receipts"]
    directory = f"s3://{bucket}/audit log/zürich+1"
    assert [receipt["store_uri"] for receipt in receipts] == [
        f"{directory}/{receipt['event_id']}.json" for receipt in receipts
    ]
    exit_code, report = run_verify(directory, env=store.variables)
    assert (exit_code, report["events"]) == (0, 3)
    key, export = (owner.get(f"/projects/{project.id}/{path}") for path in ("log/key", "export/events"))
    assert run_verify("-", "--key", key.text, stdin=export.content)[1]["logs"][0]["events"] == 3

    store.create_client().delete_object(Bucket=bucket, Key=receipts[1]["store_uri"].split("/", 3)[3])
    assert get_problem_kinds(run_verify(f"s3://{bucket}", env=store.variables)[1]) == {"missing"}
    assert get_problem_kinds(run_verify("-", stdin=owner.get(f"/projects/{project.id}/export/events").content)[1]) == {
        "missing"
    }
    assert run_verify(f"s3://{bucket}/audit", env=store.variables)[0] == 2


def test_decision_is_withheld_until_stopped_store_restarts(instance, owner, origin, store):
    approval_id = instance.create_project(**store.create_bucket_config()).create_approval(resumeUrl=origin.url)
    store.stop()
    try:
        assert "did not answer" in assert_json_response(owner.decide(approval_id), 202)["evidenceError"]
        assert origin.received == []
    finally:
        store.start()
    assert origin.wait_for_successful_request(approval_id).json["decision"] == "accept"


def test_retry_accepts_only_identical_existing_object(store):
    config = store.create_bucket_config()
    # Garage returns a version id for PUT but not for GET, so only the URIs are compared.
    assert store_event(config, b"{}", is_retry=False).store_uri == store_event(config, b"{}", is_retry=True).store_uri
    with pytest.raises(SinkError, match="other bytes"):
        store_event(config, b"[]", is_retry=True)


@run_only_on("minio")
def test_first_attempt_does_not_overwrite_existing_object(store):
    config = store.create_bucket_config()
    assert store_event(config, b"{}", is_retry=False) == store_event(config, b"{}", is_retry=False)
    with pytest.raises(SinkError, match="other bytes"):
        store_event(config, b"[]", is_retry=False)


@pytest.mark.parametrize(
    ("invalid_config", "expected_text"),
    [({"evidenceSinkS3SecretAccessKey": "wrong-secret"}, "403"), ({"evidenceSinkS3Bucket": "gone"}, "NoSuchBucket")],
)
def test_sink_probe_returns_s3_error_message(instance, store, invalid_config, expected_text):
    error = probe_sink(instance, store.create_bucket_config() | invalid_config)["error"]
    assert (expected_text in error, "wrong-secret" in error) == (True, False)


@run_only_on("minio")
def test_receipt_has_locked_version_that_survives_overwrite(instance, owner, origin, store):
    lock = {"evidenceSinkS3ObjectLockMode": "COMPLIANCE", "evidenceSinkS3ObjectLockDays": 1}
    assert "ObjectLock" in probe_sink(instance, store.create_bucket_config() | lock)["error"].replace(" ", "")
    config = store.create_bucket_config(ObjectLockEnabledForBucket=True) | lock
    assert probe_sink(instance, config) == {"ok": True}
    project = instance.create_project(**config)
    approval_id = project.create_approval(resumeUrl=origin.url)
    owner.decide(approval_id)
    receipt = wait_for_delivery(owner, approval_id)["receipts"][1]
    object_location = {"Bucket": config["evidenceSinkS3Bucket"], "Key": f"{receipt['event_id']}.json"}
    with pytest.raises(ClientError):
        store.create_client().delete_object(**object_location, VersionId=receipt["version_id"])
    store.create_client().put_object(**object_location, Body=b"{}")
    assert run_verify("-", stdin=owner.get(f"/projects/{project.id}/export/events").content)[0] == 0


@run_only_on("garage")
def test_sink_probe_detects_store_that_ignores_object_lock(instance, store):
    config = store.create_bucket_config() | {"evidenceSinkS3ObjectLockMode": "governance"}
    assert "does not show it as locked" in probe_sink(instance, config)["error"]


def test_put_has_checksum_and_if_none_match(sink):
    config = {"evidenceSinkS3Endpoint": sink.url, "evidenceSinkS3Bucket": "logs"}
    store_event(
        config | {"evidenceSinkS3AccessKeyId": "id", "evidenceSinkS3SecretAccessKey": "secret"}, b"{}", is_retry=False
    )
    headers = sink.received[0].headers
    assert (base64.b64decode(headers["Content-MD5"]), headers["If-None-Match"]) == (hashlib.md5(b"{}").digest(), "*")


@pytest.mark.parametrize(
    ("endpoint", "bucket", "path_style", "url"),
    [
        (None, "logs", None, "https://logs.s3.eu-west-1.amazonaws.com"),
        (None, "a.logs", None, "https://s3.eu-west-1.amazonaws.com/a.logs"),
        ("https://s3.example.com/", "logs", None, "https://s3.example.com/logs"),
        ("https://s3.example.com:9000", "logs", False, "https://logs.s3.example.com:9000"),
    ],
)
def test_bucket_url_follows_endpoint_and_path_style(endpoint, bucket, path_style, url):
    assert build_bucket_url(endpoint, "eu-west-1", bucket, path_style) == url
