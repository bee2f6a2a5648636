"""Suspends and reinstates users. `actor` is None for an operator with direct database access."""

from msgspec.structs import replace

from sayso.domain.access import User
from sayso.services.core import access_events, authorization
from sayso.services.identity import user_management
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import suspensions, users


async def suspend_user(db: Database, actor: User | None, user_id: str) -> User:
    """Suspending a suspended user is a no-op."""

    def save_suspension(tx: Transaction) -> User:
        user = _lock_user(tx, actor, user_id)
        if not user.is_suspended:
            suspensions.set_suspended(tx, user.id, is_suspended=True)
            user_management.require_remaining_owner(tx, user)
            suspended_user = replace(user, is_suspended=True)
            access_events.record_user_change(tx, actor, user, suspended_user, "suspended", f"Suspended {user.email}")
            user_management.revoke_access(tx, user.id)
        return replace(user, is_suspended=True)

    return await db.write(save_suspension)


async def reinstate_user(db: Database, actor: User | None, user_id: str) -> User:
    """Reinstating an active user is a no-op."""

    def save_reinstatement(tx: Transaction) -> User:
        user = _lock_user(tx, actor, user_id)
        if user.is_suspended:
            # A request that was authenticated just before the suspension may have stored a credential after it.
            user_management.revoke_access(tx, user.id)
            suspensions.set_suspended(tx, user.id, is_suspended=False)
            active_user = replace(user, is_suspended=False)
            access_events.record_user_change(tx, actor, user, active_user, "reinstated", f"Reinstated {user.email}")
        return replace(user, is_suspended=False)

    return await db.write(save_reinstatement)


def _lock_user(tx: Transaction, actor: User | None, user_id: str) -> User:
    if actor:
        return user_management.get_manageable_user(tx, actor, user_id)
    users.lock_users(tx)
    return authorization.get_user_or_raise(tx, user_id)
