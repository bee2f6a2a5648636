"""The addressees whose approvals the "mine" filter lists: the caller, their absent delegators, and their teams."""

from sqlalchemy import BigInteger, bindparam, exists, select, union

from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement
from sayso.store.tables import Id, addressees, approvals, delegations, team_members

_caller_id = bindparam("caller_id", type_=Id)
_is_delegated_to_caller = (delegations.c.delegate_id == _caller_id) & (
    delegations.c.expires_at > bindparam("now", type_=BigInteger)
)
_caller_references = union(
    select(team_members.c.team.label("reference")).where(team_members.c.user_id == _caller_id),
    select(_caller_id),
    select(delegations.c.user_id).where(_is_delegated_to_caller),
    select(team_members.c.team)
    .join_from(delegations, team_members, team_members.c.user_id == delegations.c.user_id)
    .where(_is_delegated_to_caller),
).subquery("caller_references")

IS_ADDRESSED_TO_CALLER = exists().where(
    addressees.c.approval_id == approvals.c.id, addressees.c.user_id.in_(select(_caller_references))
)
# A user can be in hundreds of a provider's groups, of which rules name few.
_LIST_ADDRESSED = Statement(
    select(_caller_references).where(exists().where(addressees.c.user_id == _caller_references.c.reference))
)


def list_caller_references(tx: Transaction, caller_id: str) -> list[str]:
    """Omit those to which no approval is addressed."""
    return [reference for (reference,) in tx.fetch_all(_LIST_ADDRESSED, caller_id=caller_id, now=tx.now)]
