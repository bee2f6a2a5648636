"""Ends the grants and pending votes of users who have lost the right to decide, so that no later role revives them."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial

import msgspec

from sayso.domain.approval import ApprovalProgress
from sayso.services.core import access_events
from sayso.services.core.change_log import SERVER
from sayso.store.engine.database import Transaction
from sayso.store.queries import approvals, authority, suspensions, sweeps, users
from sayso.store.queries.authority import VotedApproval


def revoke_lost_authority(tx: Transaction, user_ids: Iterable[str]) -> None:
    """Call this after any change that can lower a project role of `user_ids`, in the same transaction.

    It also closes their live streams, which then reconnect with the current roles.
    """
    changed_ids = set(user_ids)
    if not changed_ids:
        return
    for user_id in sorted(changed_ids):
        suspensions.lock_account(tx, user_id)
        tx.changed_topics[user_id] = None
    can_decide = cache(partial(users.can_user_decide, tx))

    def has_lost_authority(user_id: str, project_id: str) -> bool:
        return user_id in changed_ids and not can_decide(user_id, project_id)

    for voted_approval in authority.list_voted_approvals(tx):
        with suppress(*sweeps.DECODE_ERRORS):  # Nobody can decide an approval that cannot be decoded.
            _withdraw_votes(tx, voted_approval, has_lost_authority)
    for grant in authority.list_active_grants(tx):
        if has_lost_authority(grant.user_id, grant.project_id):
            access_events.revoke_grant(tx, SERVER, grant.id, "authority_lost")


def _withdraw_votes(tx: Transaction, row: VotedApproval, has_lost_authority: Callable[[str, str], bool]) -> None:
    votes = msgspec.json.decode(row.encoded_progress, type=ApprovalProgress).votes
    involved_ids = {user_id for vote in votes for user_id in (vote.by.id, vote.represented_user_id)}
    user_ids = {user_id for user_id in involved_ids if has_lost_authority(user_id, row.project_id)}
    if user_ids and (locked := approvals.get_approval(tx, row.id, lock=True)) and locked.approval.is_undecided(tx.now):
        approvals.update_approval(tx, locked.approval, locked.approval.withdraw_votes(user_ids))
        tx.changed_topics[row.project_id] = None
