"""Signs and verifies callbacks and claims, so that an origin can authenticate a decision."""

import base64
import hmac
import secrets
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from standardwebhooks import Webhook, WebhookVerificationError

from sayso.protocol.canonical import encode_rfc8785
from sayso.protocol.errors import BadSignature
from sayso.protocol.exact_json import JsonObject, loads

CLAIM_TTL_SECONDS = 300


def generate_resume_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def build_callback_headers(secret: str, message_id: str, body: bytes, timestamp: int) -> dict[str, str]:
    """Return the Standard Webhooks and HITLy signature headers. `timestamp` is in seconds."""
    return {
        "webhook-id": message_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": Webhook(secret).sign(message_id, datetime.fromtimestamp(timestamp, UTC), body),
        "x-hitly-event-id": message_id,
        "x-hitly-timestamp": str(timestamp),
        "x-hitly-signature": _compute_hmac(secret, f"{timestamp}.".encode() + body),
    }


def attach_claim(secret: str, data: JsonObject, run_id: str, step_id: str | None, approval_id: str) -> JsonObject:
    now = int(time.time())
    step_field = {} if step_id is None else {"stepId": step_id}
    claim = {"v": 1, "runId": run_id, **step_field, "approvalId": approval_id, "nonce": secrets.token_hex(16)}
    claim |= {"iat": now, "exp": now + CLAIM_TTL_SECONDS}
    return data | {"hitly": claim | {"sig": compute_claim_signature(secret, claim, data)}}


def compute_claim_signature(secret: str, claim: JsonObject, data: JsonObject) -> str:
    unsigned_claim = {key: value for key, value in claim.items() if key != "sig"}
    payload = {key: value for key, value in data.items() if key != "hitly"}
    return _compute_hmac(secret, encode_rfc8785(unsigned_claim) + b"." + encode_rfc8785(payload))


def verify_claim(
    secret: str, data: object, *, run_id: str, step_id: str | None = None, now: float | None = None
) -> JsonObject:
    """Return the claim. Raise BadSignature unless Sayso signed `data` for `run_id` in the last five minutes."""
    claim = data.get("hitly") if isinstance(data, dict) else None
    if not (isinstance(data, dict) and isinstance(claim, dict)):
        raise BadSignature("the data has no claim")
    if not hmac.compare_digest(
        str(claim.get("sig")).encode(), compute_claim_signature(_require_secret(secret), claim, data).encode()
    ):
        raise BadSignature("the signature does not match")
    if claim["v"] != 1 or (time.time() if now is None else now) > claim["exp"]:
        raise BadSignature("the claim has expired")
    if claim["runId"] != run_id or step_id not in (None, claim.get("stepId")):
        raise BadSignature("the claim does not match run_id or step_id")
    return claim


def verify_callback(secret: str, body: bytes, headers: Mapping[str, str]) -> JsonObject:
    """Return the parsed `body`. Raise BadSignature unless Sayso signed it in the last five minutes."""
    try:
        Webhook(_require_secret(secret)).verify(body, dict(headers))
    except (WebhookVerificationError, ValueError) as error:
        raise BadSignature(str(error).lower()) from None
    return loads(body, type=JsonObject)


def _require_secret(secret: str) -> str:
    if not secret or secret.isspace():
        raise BadSignature("no resume secret is configured")
    return secret.strip()


def _compute_hmac(secret: str, message: bytes) -> str:
    return hmac.digest(secret.encode(), message, "sha256").hex()
