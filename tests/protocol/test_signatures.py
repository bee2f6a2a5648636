import base64
import hashlib
import hmac
import time

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from sayso.protocol.errors import BadSignature
from sayso.protocol.signatures import (
    attach_claim,
    build_callback_headers,
    compute_claim_signature,
    generate_resume_secret,
    verify_claim,
)

BODY = '{"decision":"accept","reason":"Zürich"}'.encode()


@pytest.fixture
def secret():
    return generate_resume_secret()


def test_resume_secret_is_32_random_bytes_with_whsec_prefix(secret):
    prefix, key = secret.split("_")
    assert (prefix, len(base64.b64decode(key, validate=True))) == ("whsec", 32)
    assert secret != generate_resume_secret()


def test_standard_webhooks_receiver_accepts_callback(secret):
    headers = build_callback_headers(secret, "msg_1", BODY, int(time.time()))
    assert Webhook(secret).verify(BODY, headers) == {"decision": "accept", "reason": "Zürich"}


@pytest.mark.parametrize("changed", ["body", "secret", "webhook-id", "webhook-timestamp"])
def test_standard_webhooks_receiver_rejects_modified_callback(secret, changed):
    now = int(time.time())
    headers = build_callback_headers(secret, "msg_1", BODY, now) | {changed: str(now + 1)}
    receiver = Webhook(generate_resume_secret() if changed == "secret" else secret)
    with pytest.raises(WebhookVerificationError):
        receiver.verify(BODY.replace(b"accept", b"reject") if changed == "body" else BODY, headers)


def test_hitly_signature_uses_secret_string_as_key(secret):
    headers = build_callback_headers(secret, "msg_1", BODY, 1_900_000_000)
    assert headers["x-hitly-signature"] == hmac.new(secret.encode(), b"1900000000." + BODY, hashlib.sha256).hexdigest()
    assert (headers["x-hitly-event-id"], headers["x-hitly-timestamp"]) == ("msg_1", "1900000000")


def test_claim_has_unique_nonce_and_expires_after_five_minutes():
    first, second = (attach_claim("secret", {"approved": True}, "run", "pay", "apr_1") for _ in range(2))
    issued_at = first["hitly"]["iat"]
    assert verify_claim("secret", first, run_id="run", now=issued_at + 300)["nonce"] != second["hitly"]["nonce"]
    with pytest.raises(BadSignature, match="expired"):
        verify_claim("secret", first, run_id="run", now=issued_at + 301)


def test_claim_signature_matches_hitly_reference_vector():
    claim = {"v": 1, "runId": "run-1", "stepId": "approve", "approvalId": "apr_" + "0" * 32}
    claim |= {"nonce": "128215d5626146cc2a015da7b8a56be3", "iat": 1799089672, "exp": 1799089972}
    signature = compute_claim_signature(
        "example-secret-for-tests", claim, {"type": "edit", "args": {"9": 2, "10": 1, "fee": 1e-5}}
    )
    assert signature == "e981a7d32384dbbfb2ec92b65f137045195a78a95a6fd4e856e4d61d08a1911e"
