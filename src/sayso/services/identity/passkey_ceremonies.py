"""Builds WebAuthn options and verifies the browser's responses. A challenge is the ASCII text of a nonce.

`webauthn` is imported on first use, because it is slow to import and most processes never need it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sayso.domain.access import User
from sayso.domain.passkey import Passkey
from sayso.domain.relying_party import RelyingParty
from sayso.evidence.base64url import encode_base64url
from sayso.protocol.errors import ForbiddenError
from sayso.protocol.exact_json import JsonObject
from sayso.services.identity.passkey_challenges import NONCE_VALIDITY_MS

# COSE identifiers of EdDSA, ES256 and RS256.
_ALGORITHMS = (-8, -7, -257)
_MAX_RESPONSE_LENGTH = 32_768
_MAX_CREDENTIAL_ID_BYTES = 1023
_MAX_CAUSE_LENGTH = 200


class InvalidPasskeyError(ForbiddenError):
    code = "invalid_passkey"


class VerifiedResponse(NamedTuple):
    """A response with a correct origin, relying party and user verification. The caller must consume `nonce`."""

    nonce: str
    credential_id: bytes
    public_key: bytes
    sign_count: int


def build_creation_options(relying_party: RelyingParty, nonce: str, user: User, existing: list[Passkey]) -> JsonObject:
    return {
        "rp": {"id": relying_party.id, "name": "Sayso"},
        "user": {"id": encode_base64url(user.id.encode()), "name": user.email, "displayName": user.name or user.email},
        "challenge": encode_base64url(nonce.encode()),
        "timeout": NONCE_VALIDITY_MS,
        "pubKeyCredParams": [{"type": "public-key", "alg": algorithm} for algorithm in _ALGORITHMS],
        "excludeCredentials": _build_descriptors(existing),
        "authenticatorSelection": {"residentKey": "required", "userVerification": "required"},
        "attestation": "none",
    }


def build_request_options(relying_party: RelyingParty, challenge: bytes, allowed: list[Passkey]) -> JsonObject:
    """If `allowed` is empty, the browser offers every passkey that it has for `relying_party`."""
    return {
        "rpId": relying_party.id,
        "challenge": encode_base64url(challenge),
        "timeout": NONCE_VALIDITY_MS,
        "allowCredentials": _build_descriptors(allowed),
        "userVerification": "required",
    }


def verify_registration(relying_party: RelyingParty, response_json: str) -> VerifiedResponse:
    from webauthn import helpers, verify_registration_response
    from webauthn.helpers.cose import COSEAlgorithmIdentifier

    with _convert_library_errors(response_json):
        credential = helpers.parse_registration_credential_json(response_json)
        challenge = helpers.parse_client_data_json(credential.response.client_data_json).challenge
        result = verify_registration_response(
            credential=credential,
            expected_challenge=challenge,
            expected_rp_id=relying_party.id,
            expected_origin=relying_party.origin,
            require_user_verification=True,
            supported_pub_key_algs=[COSEAlgorithmIdentifier(algorithm) for algorithm in _ALGORITHMS],
        )
        # Without attestation, the library does not check that the key is valid.
        helpers.decoded_public_key_to_cryptography(helpers.decode_credential_public_key(result.credential_public_key))
        if len(result.credential_id) > _MAX_CREDENTIAL_ID_BYTES:
            raise ValueError(f"the credential id exceeds {_MAX_CREDENTIAL_ID_BYTES} bytes")
        return VerifiedResponse(
            challenge.decode(), result.credential_id, result.credential_public_key, result.sign_count
        )


def read_credential_id(response_json: str) -> bytes:
    """Return the unverified credential id of an assertion."""
    from webauthn.helpers import parse_authentication_credential_json

    with _convert_library_errors(response_json):
        return bytes(parse_authentication_credential_json(response_json).raw_id)


def verify_authentication(relying_party: RelyingParty, response_json: str, passkey: Passkey) -> VerifiedResponse:
    from webauthn import helpers, verify_authentication_response

    with _convert_library_errors(response_json):
        credential = helpers.parse_authentication_credential_json(response_json)
        if credential.response.user_handle not in (None, b"", passkey.user_id.encode()):
            raise ValueError("userHandle names another user")
        challenge = helpers.parse_client_data_json(credential.response.client_data_json).challenge
        result = verify_authentication_response(
            credential=credential,
            expected_challenge=challenge,
            expected_rp_id=relying_party.id,
            expected_origin=relying_party.origin,
            credential_public_key=passkey.public_key,
            credential_current_sign_count=passkey.sign_count,
            require_user_verification=True,
        )
        return VerifiedResponse(challenge.decode(), passkey.credential_id, passkey.public_key, result.new_sign_count)


@contextmanager
def _convert_library_errors(response_json: str) -> Iterator[None]:
    if not response_json:
        raise InvalidPasskeyError("The browser sent no passkey response. Passkeys need JavaScript.")
    if len(response_json) > _MAX_RESPONSE_LENGTH:
        raise InvalidPasskeyError(f"The passkey response exceeds {_MAX_RESPONSE_LENGTH} characters.")
    try:
        yield
    except Exception as error:  # For malformed input, the library raises built-in exceptions of many types too.
        cause = str(error)[:_MAX_CAUSE_LENGTH].encode(errors="replace").decode().rstrip(".")
        raise InvalidPasskeyError(f"The passkey response was refused: {cause}.") from None


def _build_descriptors(passkeys: list[Passkey]) -> list[JsonObject]:
    return [{"type": "public-key", "id": encode_base64url(passkey.credential_id)} for passkey in passkeys]
