"""Issues, revokes and rotates project keys and personal tokens, and records each change."""

from datetime import UTC
from typing import Annotated

from pydantic import AfterValidator, Field

from sayso.domain.access import User
from sayso.domain.credential import Credential, CredentialType, IssuedCredential
from sayso.evidence.configuration_events import ConfigurationEventType
from sayso.protocol.errors import InvalidFieldError, NotFoundError
from sayso.protocol.ids import is_id
from sayso.protocol.models import ApiModel, Label, Name
from sayso.protocol.times import format_utc_time, from_iso, get_time_ms, to_iso
from sayso.protocol.typed_dates import build_future_examples, parse_time_range
from sayso.services.core import access_events
from sayso.services.core.change_log import Change, record_change
from sayso.store.engine.database import Transaction
from sayso.store.queries import activity, credentials

_EVENT_TYPES: dict[str, ConfigurationEventType] = {
    "Created": "key_created",
    "Rotated": "key_rotated",
    "Revoked": "key_revoked",
}


def _normalize_expiry(text: str) -> str:
    now = get_time_ms()
    if (expires_at := parse_time_range(text, UTC, now, build_future_examples(now)).start) <= now:
        raise ValueError("must be in the future")
    return to_iso(expires_at)


class CredentialExpiry(ApiModel):
    expires_at: Annotated[Name, AfterValidator(_normalize_expiry)] | None = Field(
        None, description="A time, in UTC unless it has an offset, or a date, which means 00:00 UTC."
    )


class NewCredential(CredentialExpiry):
    name: Label


class NewProjectKey(NewCredential):
    agent_id: Label | None = Field(None, description="The key sets this `agentId`, and sees only its own requests.")


def issue_credential(
    tx: Transaction, actor: User, credential_type: CredentialType, owner_id: str, new_credential: NewCredential
) -> IssuedCredential:
    """Without `expires_at`, the credential expires together with the token that `actor` authenticated with."""
    expires_at = from_iso(new_credential.expires_at) if new_credential.expires_at else actor.token_expires_at
    _check_expiry(actor, expires_at)
    agent_id = new_credential.agent_id if isinstance(new_credential, NewProjectKey) else None
    issued = credentials.issue_credential(
        tx, credential_type, owner_id, new_credential.name, expires_at, agent_id=agent_id
    )
    _record_activity(tx, actor, credential_type, owner_id, "Created", issued.credential)
    return issued


def revoke_credential(
    tx: Transaction, actor: User, credential_type: CredentialType, owner_id: str, credential_id: str
) -> None:
    _record_activity(
        tx, actor, credential_type, owner_id, "Revoked", _revoke_or_raise(tx, credential_type, owner_id, credential_id)
    )


def rotate_credential(
    tx: Transaction,
    actor: User,
    credential_type: CredentialType,
    owner_id: str,
    credential_id: str,
    expiry: CredentialExpiry,
) -> IssuedCredential:
    """The replacement keeps the name and the agent, and also the expiry unless `expiry` has a new one."""
    previous = _revoke_or_raise(tx, credential_type, owner_id, credential_id)
    if expiry.expires_at is None and previous.is_expired(tx.now):
        raise InvalidFieldError("expiresAt", f"is required, because the {credential_type.noun} has expired")
    expires_at = from_iso(expiry.expires_at) if expiry.expires_at else previous.expires_at
    _check_expiry(actor, expires_at)
    issued = credentials.issue_credential(
        tx, credential_type, owner_id, previous.name, expires_at, agent_id=previous.agent_id
    )
    _record_activity(tx, actor, credential_type, owner_id, "Rotated", issued.credential, previous.id)
    return issued


def _check_expiry(actor: User, expires_at: int | None) -> None:
    if (limit := actor.token_expires_at) is not None and (expires_at is None or expires_at > limit):
        reason = f"must be at most {format_utc_time(limit)}, when the token of this request expires"
        raise InvalidFieldError("expiresAt", reason)


def _revoke_or_raise(tx: Transaction, credential_type: CredentialType, owner_id: str, credential_id: str) -> Credential:
    revoked = (
        credentials.revoke_credential(tx, credential_type, owner_id, credential_id) if is_id(credential_id) else None
    )
    if revoked is None:
        raise NotFoundError(credential_type.noun)
    return revoked


def _record_activity(
    tx: Transaction,
    actor: User,
    credential_type: CredentialType,
    owner_id: str,
    verb: str,
    credential: Credential,
    previous_id: str | None = None,
) -> None:
    description = f"“{credential.name}”"
    if credential.agent_id:
        description += f" of the agent “{credential.agent_id}”"
    if credential.expires_at:
        description += f", with the expiry {format_utc_time(credential.expires_at)}"
    if credential_type is CredentialType.PROJECT_KEY:
        data = access_events.serialize_key(credential) | ({"previous_key_id": previous_id} if previous_id else {})
        record_change(
            tx, actor, owner_id, Change(_EVENT_TYPES[verb], credential.id, data, f"{verb} the key {description}")
        )
    else:
        activity.add_entry(tx, actor, f"{verb} their personal token {description}")
