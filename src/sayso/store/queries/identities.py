"""Maps accounts at single sign-on providers to users, and records their sign-ins.

A removed user's identities are kept, so that their next sign-in does not create a new account.
"""

from typing import NamedTuple

from sqlalchemy import and_, bindparam, delete, func, select, update

from sayso.domain.credential import CredentialType
from sayso.domain.sign_in_policy import SessionMethod, SignInState
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns
from sayso.store.tables import credentials, identities, instance, users

_this_identity = and_(identities.c.issuer == bindparam("issuer"), identities.c.subject == bindparam("subject"))
_has_user = identities.c.user_id == bindparam("user_id")

_FIND_LINK = Statement(
    select(identities.c.user_id, identities.c.provisioned_at, identities.c.denied_at, users.c.removed_at)
    .join_from(identities, users)
    .where(_this_identity)
)
_LIST_ISSUERS = Statement(select(identities.c.issuer).where(_has_user))
_LINK = Statement(lambda insert: insert(identities).on_conflict_do_nothing())
_UNLINK = Statement(delete(identities).where(_has_user))
_RECORD_SIGN_IN = Statement(update(identities).where(_has_user).values(bind_columns("signed_in_at", "denied_at")))
_RECORD_DENIAL = Statement(update(identities).where(_has_user).values(bind_columns("denied_at")))
_GET_SIGN_IN_STATE = Statement(
    select(
        users.c.created_at,
        select(instance.c.sso_first_enforced_at).scalar_subquery(),
        select(func.max(identities.c.signed_in_at)).where(_has_user).scalar_subquery(),
        select(func.max(identities.c.denied_at)).where(_has_user).scalar_subquery(),
    ).where(users.c.id == bindparam("user_id"))
)
_FIND_ANY_USER_BY_EMAIL = Statement(select(users.c.id).where(users.c.email == bindparam("email")).limit(1))
_GET_SESSION_METHOD = Statement(select(credentials.c.name).where(credentials.c.id == bindparam("credential_id")))
_REVOKE_LOCAL_SESSIONS = Statement(
    delete(credentials).where(
        credentials.c.kind == CredentialType.SESSION.name, credentials.c.name == SessionMethod.LOCAL.value
    )
)


class IdentityLink(NamedTuple):
    user_id: str
    is_provisioned: bool
    is_denied: bool
    is_user_removed: bool


def find_link(tx: Transaction, issuer: str, subject: str) -> IdentityLink | None:
    row = tx.fetch_one(_FIND_LINK, issuer=issuer, subject=subject)
    return IdentityLink(row[0], *(timestamp is not None for timestamp in row[1:])) if row else None


def is_linked(tx: Transaction, user_id: str) -> bool:
    return bool(tx.fetch_all(_LIST_ISSUERS, user_id=user_id))


def link_identity(tx: Transaction, issuer: str, subject: str, user_id: str, *, is_provisioned: bool = False) -> bool:
    """Return False if the account or the user is already linked."""
    timestamps = {"provisioned_at": tx.now if is_provisioned else None, "signed_in_at": None, "denied_at": None}
    return tx.execute_and_check_affected(_LINK, issuer=issuer, subject=subject, user_id=user_id, **timestamps)


def unlink_identities(tx: Transaction, user_id: str) -> None:
    tx.execute(_UNLINK, user_id=user_id)


def record_sign_in(tx: Transaction, user_id: str) -> None:
    tx.execute(_RECORD_SIGN_IN, user_id=user_id, signed_in_at=tx.now, denied_at=None)


def record_denial(tx: Transaction, user_id: str) -> None:
    tx.execute(_RECORD_DENIAL, user_id=user_id, denied_at=tx.now)


def get_sign_in_state(tx: Transaction, user_id: str) -> SignInState:
    [(*timestamps, denied_at)] = tx.fetch_all(_GET_SIGN_IN_STATE, user_id=user_id)
    return SignInState(max(timestamp or 0 for timestamp in timestamps), denied_at is not None)


def has_email_been_used(tx: Transaction, email: str) -> bool:
    """Removed and suspended users count."""
    return tx.fetch_one(_FIND_ANY_USER_BY_EMAIL, email=email) is not None


def get_session_method(tx: Transaction, credential_id: str) -> str:
    return str(tx.fetch_scalar(_GET_SESSION_METHOD, credential_id=credential_id) or SessionMethod.LOCAL)


def revoke_local_sessions(tx: Transaction) -> None:
    tx.execute(_REVOKE_LOCAL_SESSIONS)
