"""Reads the passkey assertion that sign-decision.js adds to the decision form."""

from sayso.evidence.base64url import encode_base64url
from sayso.protocol.passkey_assertion import PasskeyAssertion
from sayso.runtime.request_body import Form
from sayso.services.approvals.vote_signing import InvalidPasskeyError

# The assertion is stored in the evidence. One with the longest credential id and an RSA key has about 4,000.
_MAX_CREDENTIAL_LENGTH = 16_000


def read_assertion(form: Form) -> PasskeyAssertion | None:
    """Every binary value is encoded again, so that the evidence holds one spelling of it."""
    if not (credential_json := form.get("passkey.credential")):
        return None
    if len(credential_json) > _MAX_CREDENTIAL_LENGTH:
        raise InvalidPasskeyError(f"passkey.credential exceeds {_MAX_CREDENTIAL_LENGTH:,} characters")
    from webauthn.helpers import parse_authentication_credential_json  # Slow to import.
    from webauthn.helpers.exceptions import WebAuthnException

    try:
        credential = parse_authentication_credential_json(credential_json)
    except (WebAuthnException, ValueError, RecursionError):
        raise InvalidPasskeyError("passkey.credential is not a WebAuthn assertion") from None
    return PasskeyAssertion(
        credential_id=encode_base64url(credential.raw_id),
        nonce=form.get("passkey.nonce", ""),
        authenticator_data=encode_base64url(credential.response.authenticator_data),
        client_data_json=encode_base64url(credential.response.client_data_json),
        signature=encode_base64url(credential.response.signature),
    )
