"""Decide whether a repeated request replays an existing approval or creates a new one."""

from typing import Literal

import msgspec

from sayso.domain import usability
from sayso.domain.approval import Approval, State
from sayso.protocol.canonical import hash_json
from sayso.protocol.envelope import APPROVING, remove_volatile_fields
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.times import DAY

POLLED_REPLAY_MS = 10 * DAY
AUTOMATIC_DECISION_REPLAY_MS = DAY


# What must be equal, besides the key, for a replay: the whole body, the action, or only the action's name.
# "unused" compares the action, and ends the replay sooner: see `is_replayed_until_used`.
Match = Literal["body", "action", "key", "unused"]


class Fingerprint(msgspec.Struct, frozen=True):
    key: str  # Hash of the project id and the idempotency key.
    request: str  # Hash of the project id, the idempotency key and the body.


def compute_fingerprint(
    project_id: str, key: str | list[object], body: JsonObject, agent_id: str | None = None
) -> Fingerprint:
    """Each `agent_id` has its own namespace of keys, so that no agent replays or blocks another's request."""
    namespace = project_id if agent_id is None else [project_id, agent_id]
    stable_body = remove_volatile_fields(body)
    return Fingerprint(hash_json([namespace, key]), hash_json([namespace, key, stable_body]))


def compute_attempt_fingerprint(fingerprint: Fingerprint, consume_key: str) -> Fingerprint:
    """Return the fingerprint that only the retries of one attempt to act have."""
    return Fingerprint(fingerprint.key, hash_json([fingerprint.request, consume_key]))


def is_refused(approval: Approval) -> bool:
    """Return whether a decision or a cancellation has ruled out its use. An expiry is not a refusal."""
    if approval.progress.consumed_at is not None or usability.is_delivered(approval):
        return False
    return approval.progress.cancellation is not None or approval.verdict not in (None, *APPROVING)


def is_replayed_until_used(existing: Approval, now: int) -> bool:
    """Like `is_replayed`, for a caller to which an identical request after a use or a refusal is a new action.

    The caller can have been absent when it was refused, so a refusal is replayed until the caller acknowledges it.
    """
    if is_refused(existing):
        refusal = existing.progress.cancellation or existing.decision
        return refusal is not None and now - refusal.at <= POLLED_REPLAY_MS
    return (existing.state is State.PENDING or usability.is_unused(existing)) and is_replayed(existing, now)


def is_replayed(existing: Approval, now: int) -> bool:
    """Return whether a request with the same key and body replays `existing` instead of creating an approval."""
    decision, progress = existing.decision, existing.progress
    if usability.is_unused(existing):
        # A pause only delays an approval, so it does not matter here.
        return usability.get_usability(existing, now, is_paused=False) is not usability.Usability.EXPIRED
    # No user would see a repeat that a rule decides, so a retry would run the action again or undo a revocation.
    if decision and decision.by.kind == "service" and now - decision.at <= AUTOMATIC_DECISION_REPLAY_MS:
        return True
    if decision and existing.state is State.DONE:
        return not usability.is_delivered(existing) and now - (progress.consumed_at or decision.at) <= POLLED_REPLAY_MS
    if existing.state in (State.EXPIRED, State.CANCELLED) or existing.is_overdue(now):
        # The rejection is still to be delivered to this same pause, which a new approval could then approve.
        retries = existing.progress.resume_retries
        is_delivery_scheduled = existing.progress.is_resume_pending and (retries is None or retries.next_at is not None)
        return bool(existing.request.pause.group) and (is_delivery_scheduled or existing.is_overdue(now))
    return True
