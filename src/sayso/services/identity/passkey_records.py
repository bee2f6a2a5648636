"""Stores and deletes passkeys, with the log event, activity entry and message that each change requires."""

from sayso.domain.access import User
from sayso.domain.passkey import Passkey
from sayso.services.core import passkey_events
from sayso.services.identity.account_messages import enqueue_account_message
from sayso.store.engine.database import Transaction
from sayso.store.queries import activity, passkeys, users

_UNEXPECTED_CHANGE_ADVICE = "If you did not expect this, tell an admin at once."


def add_passkey(tx: Transaction, user: User, passkey: Passkey) -> None:
    passkeys.insert_passkey(tx, passkey)
    passkey_events.record_passkey_registered(tx, user, passkey)
    report_change(tx, user, user, f"Added {_describe_passkey(passkey)}", "A passkey was added to your account")


def delete_passkey(tx: Transaction, actor: User | None, user: User, passkey: Passkey) -> None:
    passkeys.delete_passkey(tx, passkey.id)
    passkey_events.record_passkey_removed(tx, actor, passkey)
    report_change(tx, actor, user, f"Removed {_describe_passkey(passkey)}", "A passkey was removed from your account")


def delete_all_passkeys(tx: Transaction, actor: User | None, user: User) -> int:
    user_passkeys = passkeys.list_passkeys(tx, user.id)
    for passkey in user_passkeys:
        delete_passkey(tx, actor, user, passkey)
    return len(user_passkeys)


def report_restored_passkeys(tx: Transaction) -> None:
    """Only a passkey's owner knows whether it was removed after the backup, so list the passkeys for each owner."""
    for user_id in passkeys.list_owner_ids(tx):
        descriptions = ", ".join(map(_describe_passkey, passkeys.list_passkeys(tx, user_id)))
        text = (
            f"Sayso was restored from a backup, in which your account has {descriptions}. "
            "If you have removed one since, it works again: remove it under Account, Manage passkeys."
        )
        enqueue_account_message(tx, user_id, "Check your passkeys after a restore", text)


def is_password_off(tx: Transaction, user: User) -> bool:
    has_password = users.get_user_with_password_hash(tx, user.email).password_hash is not None
    return not has_password and bool(passkeys.list_passkeys(tx, user.id))


def report_password_on(tx: Transaction, actor: User | None, user: User) -> None:
    report_change(tx, actor, user, "Turned on the password", "Your password was turned on")


def report_change(tx: Transaction, actor: User | None, user: User, change: str, subject: str) -> None:
    """`change` starts with a verb, and is completed by "of EMAIL". `actor` is None for the command line."""
    description = f"{change} of {user.email}"
    activity.add_entry(tx, actor, description)
    actor_name = actor.email if actor else "the operator"
    enqueue_account_message(tx, user.id, subject, f"{description}, by {actor_name}. {_UNEXPECTED_CHANGE_ADVICE}")


def _describe_passkey(passkey: Passkey) -> str:
    return f"the passkey “{passkey.name}” (fingerprint {passkey.fingerprint})"
