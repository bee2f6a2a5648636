"""Determines the `Hold` of a list's row without loading its approval."""

import msgspec
from sqlalchemy import case, or_

from sayso.domain.approval import ApprovalProgress, State
from sayso.domain.usability import ApprovalStateRow, Hold, get_hold
from sayso.protocol.envelope import Verdict
from sayso.store.tables import approvals

# Null for an approval that cannot be held, so that most rows decode nothing.
PROGRESS_IF_HOLDABLE = case(
    (or_(approvals.c.state == State.RECORDING.value, approvals.c.usable_until.is_not(None)), approvals.c.progress)
)
_decode_progress = msgspec.json.Decoder(ApprovalProgress).decode


def decode_hold(
    state: str, verdict: Verdict | None, progress: bytes | None, now: int, *, is_paused: bool
) -> Hold | None:
    """`progress` is the value of PROGRESS_IF_HOLDABLE."""
    if not progress:
        return None
    # `is_polled` only distinguishes delivered approvals, and those have no `usable_until`.
    approval = ApprovalStateRow(State(state), verdict, _decode_progress(progress), is_polled=True)
    return get_hold(approval, now, is_paused=is_paused)
