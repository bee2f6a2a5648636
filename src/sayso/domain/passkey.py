"""A registered WebAuthn credential."""

import msgspec

from sayso.evidence.passkey_registrations import compute_fingerprint


class Passkey(msgspec.Struct, frozen=True):
    id: str
    user_id: str
    name: str
    credential_id: bytes  # Chosen by the authenticator.
    public_key: bytes  # A COSE key.
    rp_id: str
    sign_count: int
    created_at: int
    last_used_at: int | None = None

    @property
    def fingerprint(self) -> str:
        return compute_fingerprint(self.public_key)
