"""Whether an approval may be used now. Every poll, list, consume, replay and delivery calls `get_usability`."""

from enum import StrEnum
from typing import Literal, NamedTuple, Protocol

from sayso.domain.approval import ApprovalProgress, State, Status
from sayso.protocol.envelope import APPROVING, Envelope, Verdict
from sayso.protocol.times import MINUTE, from_iso

# How long an approval stays valid after the envelope's expiresAt, and after a user's retry of its callback.
GRACE_PERIOD_MS = MINUTE
# Why a decision does not reach the agent until a user acts. `evidence_failed`: the sink is no longer retried.
Hold = Literal["evidence_failed", "paused", "unconfirmed"]


class Usability(StrEnum):
    USABLE = "usable"
    NOT_APPROVED = "not_approved"
    RECORDING = "recording"  # The sink has not confirmed the `decided` event.
    PAUSED = "paused"
    UNCONFIRMED = "unconfirmed"  # It comes from a backup, and may have been used since.
    EXPIRED = "expired"
    REVOKED = "revoked"
    CONSUMED = "consumed"

    @property
    def is_held(self) -> bool:
        """Whether the approval becomes usable once a sink or a user releases it."""
        return self in (Usability.RECORDING, Usability.PAUSED, Usability.UNCONFIRMED)


class ApprovalState(Protocol):
    @property
    def state(self) -> State: ...
    @property
    def verdict(self) -> Verdict | None: ...
    @property
    def progress(self) -> ApprovalProgress: ...
    @property
    def is_polled(self) -> bool: ...


class ApprovalStateRow(NamedTuple):
    """An `ApprovalState` for a list, which does not load envelopes."""

    state: State
    verdict: Verdict | None
    progress: ApprovalProgress
    is_polled: bool


def get_usability(approval: ApprovalState, now: int, *, is_paused: bool) -> Usability:
    """Permanent causes take precedence over temporary ones. `is_paused` is the project's current setting."""
    progress = approval.progress
    if approval.verdict not in APPROVING:
        return Usability.NOT_APPROVED
    if progress.consumed_at is not None:
        return Usability.CONSUMED
    if progress.cancellation:
        return Usability.REVOKED
    if is_past_validity(progress, now):
        return Usability.EXPIRED
    if approval.state is State.RECORDING:
        return Usability.RECORDING
    if is_paused:
        return Usability.PAUSED
    return Usability.UNCONFIRMED if progress.needs_confirmation else Usability.USABLE


def get_hold(approval: ApprovalState, now: int, *, is_paused: bool) -> Hold | None:
    retries = approval.progress.evidence_retries
    if approval.state is State.RECORDING and retries and retries.next_at is None:
        return "evidence_failed"
    if not is_unused(approval):
        return None
    usability = get_usability(approval, now, is_paused=is_paused)
    return "paused" if usability is Usability.PAUSED else "unconfirmed" if usability is Usability.UNCONFIRMED else None


def get_withheld_status(approval: ApprovalState, now: int, *, is_paused: bool) -> Status | None:
    """The status that a project key reads instead of an approving decision. None if nothing is withheld."""
    usability = get_usability(approval, now, is_paused=is_paused)
    if usability is Usability.REVOKED:
        return "cancelled"
    if is_delivered(approval):
        return None
    return "expired" if usability is Usability.EXPIRED else "pending" if usability.is_held else None


def compute_usable_until(envelope: Envelope, decided_at: int, validity_ms: int) -> int:
    usable_until = decided_at + validity_ms
    if envelope.expires_at is None:
        return usable_until
    return min(usable_until, from_iso(envelope.expires_at) + GRACE_PERIOD_MS)


def is_past_validity(progress: ApprovalProgress, now: int) -> bool:
    retries = progress.resume_retries
    if retries and retries.is_manual_retry and now < retries.first_failed_at + GRACE_PERIOD_MS:
        return False
    return progress.usable_until is None or now >= progress.usable_until


def is_delivered(approval: ApprovalState) -> bool:
    return approval.state is State.DONE and not (approval.is_polled or approval.progress.is_callback_skipped)


def is_unused(approval: ApprovalState) -> bool:
    """Whether it was approved, and neither consumed, delivered nor revoked. It may be held or past its validity."""
    progress = approval.progress
    is_ended = progress.consumed_at is not None or progress.cancellation is not None or progress.is_erased
    return approval.verdict in APPROVING and not (is_ended or is_delivered(approval))


def is_expiry_due(approval: ApprovalState, now: int) -> bool:
    """Whether its validity has ended and that is not stored yet, so a concurrent consume may still be committing."""
    usable_until = approval.progress.usable_until
    return usable_until is not None and now >= usable_until and is_unused(approval)
