"""Keeps a key that is bound to an agent from requesting an approval that would resume another agent's paused run."""

from sayso.domain.access import ProjectKey
from sayso.domain.approval import Approval
from sayso.protocol.errors import ConflictError
from sayso.protocol.exact_json import loads
from sayso.store.engine.database import Transaction
from sayso.store.queries import approvals


def require_own_pause(tx: Transaction, key: ProjectKey, approval: Approval) -> None:
    """`approval` is about to be inserted. The error names nothing of the other request, which `key` may not see."""
    if key.agent_id is None or approval.is_polled:
        return
    approvals.lock_pause(tx, approval)
    for other in approvals.iter_waiting_approvals_of_other_agents(tx, approval, key.agent_id):
        if approval.request.pause.group or _decrypt_resume_url(tx, other) == _decrypt_resume_url(tx, approval):
            message = f"This run is waiting for a request that was not made with a key of the agent {key.agent_id}."
            raise ConflictError(message, code="pause_conflict")


def _decrypt_resume_url(tx: Transaction, approval: Approval) -> str | None:
    url: str | None = loads(tx.cipher.decrypt(approval.request.sealed_handle, approval.id))["url"]
    return url
