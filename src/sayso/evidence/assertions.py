"""The challenge that a passkey signs for a vote, and the check of its assertion. The server and verifier share both.

A signed `voted` or `decided` event holds a `PasskeyAssertion` in `oversight.passkey`. The `decided` event that follows
`voted` events holds none, since each of those holds its own. Every event has `passkeyRequired: true` from the time
when the rules required a passkey.
"""

import hashlib
from typing import TYPE_CHECKING

import msgspec

from sayso.evidence.base64url import decode_base64url
from sayso.protocol.canonical import encode_rfc8785, hash_json
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.passkey_assertion import PasskeyAssertion
from sayso.protocol.times import from_iso

if TYPE_CHECKING:  # `webauthn` is slow to import, so each function imports it on first use.
    from webauthn.helpers.structs import CollectedClientData

CHALLENGE_SPEC = "sayso.decision.v1"
# These verdicts permit nothing. `respond` is not among them, because an agent may act on the answer.
UNSIGNED_VERDICTS = ("reject", "ignore", "cancel")
# What `webauthn` and the decoding of an event raise for malformed values, besides WebAuthnException.
_MALFORMED_INPUT_ERRORS = (ValueError, TypeError, LookupError, AttributeError)


class InvalidAssertionError(Exception):
    """The assertion is malformed, or does not verify. The message gives the cause."""


def compute_challenge(
    approval_id: str, action_name: str, args_sha256: str, oversight: JsonObject, nonce: str, quorum: int
) -> bytes:
    """Return the challenge for the vote that `oversight` records. `args_sha256` is the hash of the merged args."""
    grant = oversight.get("grant")
    statement = {
        "spec": CHALLENGE_SPEC,
        "approvalId": approval_id,
        "action": action_name,
        "argsSha256": args_sha256,
        "reviewerId": oversight["reviewer_id"],
        "decision": oversight["decision"],
        "response": oversight.get("response"),
        "grant": None if grant is None else _build_grant_statement(grant, oversight["decided_at"]),
        "quorum": quorum,
        "nonce": nonce,
    }
    return hashlib.sha256(encode_rfc8785(statement)).digest()


def _build_grant_statement(grant: JsonObject, decided_at: str) -> JsonObject:
    """The grant's id and expiry do not exist yet when the user signs, so the challenge holds its duration."""
    duration_ms = from_iso(grant["expiresAt"]) - from_iso(decided_at)
    return {"match": grant["match"], "commandPrefix": grant.get("commandPrefix"), "durationMs": duration_ms}


def compute_event_challenge(event: JsonObject, nonce: str, quorum: int) -> bytes:
    """Recompute the challenge from a `voted` or `decided` event. It hashes the args, and trusts no stated hash."""
    try:
        action = event["action"]
        args_sha256 = hash_json(action["args"] | (action.get("delta") or action.get("editedArgs") or {}))
        return compute_challenge(event["approval_id"], action["name"], args_sha256, event["oversight"], nonce, quorum)
    except _MALFORMED_INPUT_ERRORS as error:
        raise InvalidAssertionError(f"the event has a missing or malformed field: {error}") from error


def read_assertion(event: JsonObject) -> PasskeyAssertion | None:
    """Return `oversight.passkey`, or None if `event` is unsigned. Raise InvalidAssertionError if it is malformed."""
    try:
        return msgspec.convert((event.get("oversight") or {}).get("passkey"), PasskeyAssertion | None)
    except msgspec.ValidationError as error:
        raise InvalidAssertionError(f"oversight.passkey is malformed: {error}") from error


def read_challenge(assertion: PasskeyAssertion) -> bytes:
    """Return the challenge that the browser reported. Comparing it needs no public key."""
    return bytes(_parse_client_data(assertion).challenge)


def read_origin(assertion: PasskeyAssertion) -> str:
    """Return the origin that the browser reported. It is authentic only if `verify_assertion` passes."""
    return str(_parse_client_data(assertion).origin)


def _parse_client_data(assertion: PasskeyAssertion) -> "CollectedClientData":
    from webauthn.helpers import parse_client_data_json
    from webauthn.helpers.exceptions import WebAuthnException

    try:
        return parse_client_data_json(decode_base64url(assertion.client_data_json))
    except (WebAuthnException, *_MALFORMED_INPUT_ERRORS) as error:
        raise InvalidAssertionError("clientDataJSON is malformed") from error


def verify_assertion(
    assertion: PasskeyAssertion, challenge: bytes, *, public_key: bytes, origin: str, rp_id: str, sign_count: int = 0
) -> int:
    """Return the authenticator's new signature counter, or raise InvalidAssertionError. User verification is required.

    `public_key` is a COSE key. `sign_count` is the last stored counter; an offline check leaves it at 0.
    """
    from webauthn import verify_authentication_response
    from webauthn.helpers.exceptions import WebAuthnException

    response = {
        "authenticatorData": assertion.authenticator_data,
        "clientDataJSON": assertion.client_data_json,
        "signature": assertion.signature,
    }
    credential_id = assertion.credential_id
    try:
        return verify_authentication_response(
            credential={"id": credential_id, "rawId": credential_id, "type": "public-key", "response": response},
            expected_challenge=challenge,
            expected_rp_id=rp_id,
            expected_origin=origin,
            credential_public_key=public_key,
            credential_current_sign_count=sign_count,
            require_user_verification=True,
        ).new_sign_count
    except (WebAuthnException, *_MALFORMED_INPUT_ERRORS) as error:
        raise InvalidAssertionError(str(error)) from error
