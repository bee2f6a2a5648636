"""The `data` of the configuration events `passkey_registered` and `passkey_removed`."""

import hashlib
from typing import Annotated

import msgspec

_Base64Url = Annotated[str, msgspec.Meta(max_length=10_000, pattern=r"^(?:[A-Za-z0-9_-]{4})*(?:[A-Za-z0-9_-]{2,3})?\Z")]


def compute_fingerprint(public_key: bytes) -> str:
    """Return the value by which a user and an auditor compare a COSE key."""
    return hashlib.sha256(public_key).hexdigest()


class PasskeyRegistration(msgspec.Struct, frozen=True):
    """Binary values are unpadded base64url, as in an assertion."""

    passkey_id: str  # Differs if the same credential is removed and registered again.
    user_id: str
    credential_id: _Base64Url
    public_key: _Base64Url  # A COSE key.
    rp_id: str
    registered_at: str  # A project's log can receive the registration later than this.
