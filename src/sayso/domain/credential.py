"""Project keys, personal tokens, sessions and password links: random secrets that are stored only as hashes."""

import hashlib
import secrets
from enum import StrEnum

import msgspec

from sayso.protocol.times import DAY

EXPIRY_WARNING_MS = 7 * DAY


class CredentialType(StrEnum):
    """Each value is the prefix of that type's secrets, so that a leaked secret can be recognised."""

    PROJECT_KEY = "sayso_pk_"
    PERSONAL_TOKEN = "sayso_pt_"
    SESSION = "sayso_ws_"
    PASSWORD_LINK = "sayso_pl_"  # An invitation or a reset.
    RECOVERY_LINK = "sayso_rl_"

    @property
    def noun(self) -> str:
        return "key" if self is CredentialType.PROJECT_KEY else "token"


API_CREDENTIAL_TYPES = (CredentialType.PROJECT_KEY, CredentialType.PERSONAL_TOKEN)


class Credential(msgspec.Struct, frozen=True):
    id: str
    name: str
    hint: str  # A few characters of the secret, by which a user recognizes it.
    created_at: int
    expires_at: int | None = None
    last_used_at: int | None = None
    agent_id: str | None = None

    def is_expired(self, now: int) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    def needs_renewal(self, now: int) -> bool:
        return self.is_expired(now + EXPIRY_WARNING_MS)


class OwnedCredential(msgspec.Struct, frozen=True):
    """A key or token that has an expiry, with its project or user."""

    credential_type: CredentialType
    id: str
    name: str
    expires_at: int
    owner_id: str
    owner_name: str  # A project's name or a user's email.


class IssuedCredential(msgspec.Struct, frozen=True):
    """A new credential with its plaintext secret, which cannot be retrieved later."""

    credential: Credential
    secret: str


def generate_secret(credential_type: CredentialType) -> str:
    return credential_type + secrets.token_hex(24)


def hash_secret(secret: str) -> bytes:
    # 192 random bits cannot be guessed, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).digest()
