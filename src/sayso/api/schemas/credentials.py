"""The response model of project keys and personal tokens. It never includes the secret."""

from typing import NotRequired, TypedDict

from sayso.domain.credential import Credential
from sayso.protocol.times import to_iso


class CredentialSummary(TypedDict):
    id: str
    name: str
    hint: str
    createdAt: str
    lastUsedAt: str | None
    expiresAt: str | None
    agentId: NotRequired[str]


def serialize_credential(credential: Credential) -> CredentialSummary:
    summary = CredentialSummary(
        id=credential.id,
        name=credential.name,
        hint=credential.hint,
        createdAt=to_iso(credential.created_at),
        lastUsedAt=to_iso(credential.last_used_at) if credential.last_used_at else None,
        expiresAt=to_iso(credential.expires_at) if credential.expires_at else None,
    )
    if credential.agent_id:
        summary["agentId"] = credential.agent_id
    return summary
