"""Records passkeys in the projects' signed logs, so that `sayso verify` can check their signatures offline.

Call `record_passkey_removed` and `ensure_passkey_recorded` with the passkey's row locked or deleted. Otherwise a
removal can miss the log that a concurrent vote adds the registration to.
"""

import msgspec

from sayso.domain.access import User
from sayso.domain.passkey import Passkey
from sayso.evidence.base64url import encode_base64url
from sayso.evidence.configuration_events import ConfigurationEventType
from sayso.evidence.passkey_registrations import PasskeyRegistration
from sayso.protocol.times import to_iso
from sayso.store.engine.database import Transaction
from sayso.store.queries import configuration_events, projects


def _insert_event(
    tx: Transaction, project_id: str, event_type: ConfigurationEventType, actor: User | None, passkey: Passkey
) -> None:
    registration = PasskeyRegistration(
        passkey_id=passkey.id,
        user_id=passkey.user_id,
        credential_id=encode_base64url(passkey.credential_id),
        public_key=encode_base64url(passkey.public_key),
        rp_id=passkey.rp_id,
        registered_at=to_iso(passkey.created_at),
    )
    decider, data = actor.decider if actor else None, msgspec.structs.asdict(registration)
    configuration_events.insert_event(tx, project_id, event_type, passkey.id, decider, data)


def record_passkey_registered(tx: Transaction, user: User, passkey: Passkey) -> None:
    """Record the registration in each project in which `user`, the passkey's owner, has a role."""
    for project_id in projects.get_project_names(tx, user):
        _insert_event(tx, project_id, "passkey_registered", user, passkey)


def ensure_passkey_recorded(tx: Transaction, project_id: str, approval_id: str, user: User, passkey: Passkey) -> None:
    """Call this in the transaction of a vote that `user` signed with `passkey`, before its event is built."""
    if not configuration_events.has_event(tx, project_id, "passkey_registered", passkey.id):
        _insert_event(tx, project_id, "passkey_registered", user, passkey)
    configuration_events.link_approval(tx, approval_id, passkey.id)


def record_passkey_removed(tx: Transaction, actor: User | None, passkey: Passkey) -> None:
    """Record the removal in each log that has the registration. `actor` is None for the operator."""
    for project_id in configuration_events.list_projects_with_event(tx, "passkey_registered", passkey.id):
        _insert_event(tx, project_id, "passkey_removed", actor, passkey)
