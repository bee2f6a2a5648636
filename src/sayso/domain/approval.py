"""The approval aggregate: its immutable request, its decision and its delivery state."""

from collections.abc import Collection
from enum import StrEnum
from functools import lru_cache
from typing import Literal

import msgspec
from msgspec import field
from msgspec.structs import replace

from sayso.domain.attempt import Attempt
from sayso.domain.retries import RetryState
from sayso.domain.routing import Routing, get_current_votes
from sayso.evidence.events import Cancellation, ChainHead, Execution, RequestingKey, Reroute
from sayso.protocol.decisions import Decision
from sayso.protocol.envelope import Envelope, Verdict
from sayso.protocol.exact_json import dumps, loads
from sayso.runtime.capacity import MAX_MEDIUM_BYTES

Status = Literal["pending", "failed_resume", "decided", "expired", "cancelled"]


class State(StrEnum):
    PENDING = "pending"
    RECORDING = "recording"
    RESUMING = "resuming"
    RESUME_FAILED = "resume_failed"
    DONE = "done"
    EXPIRED = "expired"
    CANCELLED = "cancelled"


OPEN_STATES = (State.PENDING, State.RECORDING, State.RESUME_FAILED)
RELEASED_STATES = (State.RESUMING, State.RESUME_FAILED, State.DONE)

_STATUS_BY_STATE: dict[str, Status] = {
    State.PENDING: "pending",
    State.RECORDING: "pending",
    State.RESUMING: "decided",
    State.RESUME_FAILED: "failed_resume",
    State.DONE: "decided",
    State.EXPIRED: "expired",
    State.CANCELLED: "cancelled",
}


def get_status(state: str, expires_at: int, now: int) -> Status:
    """Return the API status. A pending approval past `expires_at` is expired even before the worker closes it."""
    return "expired" if state == State.PENDING and expires_at <= now else _STATUS_BY_STATE[state]


class Pause(msgspec.Struct, frozen=True, omit_defaults=True):
    """The non-secret identifiers of a paused run. The data needed to resume it is in `Request.sealed_handle`."""

    origin: str = field(name="origin")
    run_id: str = field(name="run_id")
    step_id: str | None = field(default=None, name="step_id")
    # Scheme, host and port. None when the caller polls.
    destination: str | None = field(default=None, name="destination")
    details: dict[str, str] = field(default_factory=dict, name="details")
    # A hash shared by approvals whose resume payloads depend on each other.
    group: str | None = field(default=None, name="group")
    # True if a non-local client supplied the destination. The callback may then not go to a loopback address.
    is_remote: bool = field(default=False, name="is_remote")


class Request(msgspec.Struct, frozen=True):
    """The part of an approval that never changes."""

    # None if it is large. Decoded JSON takes up to 30 times its size, so a large envelope is held only as JSON.
    decoded_envelope: Envelope | None
    proposed_sha256: str
    pause: Pause
    sealed_handle: bytes
    envelope_json: bytes = b""

    @classmethod
    def from_json(cls, envelope_json: bytes, proposed_sha256: str, pause: Pause, sealed_handle: bytes) -> "Request":
        envelope = None if len(envelope_json) > MAX_MEDIUM_BYTES else _decode_envelope(envelope_json)
        return cls(envelope, proposed_sha256, pause, sealed_handle, envelope_json)

    @classmethod
    def from_envelope(cls, envelope: Envelope, proposed_sha256: str, pause: Pause, sealed_handle: bytes) -> "Request":
        envelope_json = dumps(envelope.dump_by_alias())
        is_large = len(envelope_json) > MAX_MEDIUM_BYTES
        return cls(None if is_large else envelope, proposed_sha256, pause, sealed_handle, envelope_json)

    @property
    def envelope(self) -> Envelope:
        return self.decoded_envelope or _decode_large_envelope(self.envelope_json)

    @property
    def byte_count(self) -> int:
        return len(self.envelope_json) + len(self.sealed_handle)


def _decode_envelope(envelope_json: bytes) -> Envelope:
    return Envelope.model_validate(loads(envelope_json))


# One entry for the holder of the large slot, and one for a request that has just released it.
@lru_cache(maxsize=2)
def _decode_large_envelope(envelope_json: bytes) -> Envelope:
    envelope = _decode_envelope(envelope_json)
    if envelope.tool_definition:
        _ = envelope.tool_definition.sha256  # Cache the hash in this thread, so that no transaction computes it.
    return envelope


class ApprovalProgress(msgspec.Struct, frozen=True, omit_defaults=True):
    """An approval's routing, votes and delivery progress. Each `name=` is a stored JSON key and must not change."""

    event_count: int = field(default=0, name="events")
    confirmed_event_count: int = field(default=0, name="confirmed_events")
    head: ChainHead | None = field(default=None, name="head")
    is_resume_pending: bool = field(default=False, name="owes_answer")
    evidence_retries: RetryState | None = field(default=None, name="evidence_retries")
    resume_retries: RetryState | None = field(default=None, name="resume_retries")
    attempts: tuple[Attempt, ...] = field(default=(), name="attempts")
    attempt_count: int = field(default=0, name="attempt_count")
    cancellation: Cancellation | None = field(default=None, name="cancellation")
    routing: Routing = field(default=Routing(), name="routing")
    # Every vote cast under a quorum, including those that a later edit invalidated.
    votes: tuple[Decision, ...] = field(default=(), name="votes")
    # The indexes in `votes` of those whose voter has lost the right to decide. They never count again.
    withdrawn_vote_indexes: tuple[int, ...] = field(default=(), name="withdrawn_votes")
    reroutes: tuple[Reroute, ...] = field(default=(), name="reroutes")
    # Why the resume call is deferred, or None if it is not.
    deferral_reason: str | None = field(default=None, name="waiting_for")
    # The origin's id for the pause, saved before the first resume attempt.
    pause_id: str | None = field(default=None, name="pause_mark")
    consumed_at: int | None = field(default=None, name="consumed_at")
    # The idempotency key of the call that consumed the approval.
    consumed_with: str | None = field(default=None, name="consumed_with")
    is_erased: bool = field(default=False, name="is_erased")
    # The approval was unfinished in a restored backup, so its origin may have been resumed after the backup.
    is_restored: bool = field(default=False, name="is_restored")
    # When an approving decision stops being usable. Set to None on expiry, so that a clock rollback cannot revive it.
    usable_until: int | None = field(default=None, name="usable_until")
    # It was approved and not consumed in a backup. A user must confirm that it was not used after the backup.
    needs_confirmation: bool = field(default=False, name="needs_confirmation")
    # The agent consumed it before its callback was delivered.
    is_callback_skipped: bool = field(default=False, name="is_callback_skipped")
    # The client has declared that it reports a result, so a used approval without one has an unknown outcome.
    expects_result: bool = field(default=False, name="expects_result")
    execution: Execution | None = field(default=None, name="execution")
    # The project key that created it, to which a grant is bound. None without a `runId`, or if a rule decided.
    key_id: str | None = field(default=None, name="key_id")
    # None if it was created by a version that did not record the key.
    project_key: RequestingKey | None = field(default=None, name="project_key")

    @property
    def retries(self) -> RetryState | None:
        return self.resume_retries or self.evidence_retries


class Approval(msgspec.Struct, frozen=True):
    id: str
    project_id: str
    created_at: int
    expires_at: int
    request: Request
    assigned_user_id: str | None = None
    state: State = State.PENDING
    decision: Decision | None = None
    progress: ApprovalProgress = ApprovalProgress()

    @property
    def envelope(self) -> Envelope:
        return self.request.envelope

    @property
    def byte_count(self) -> int:
        """The estimated JSON size of the request and all edits, for rendering or delivering the approval."""
        decisions = (*self.progress.votes, self.decision)
        edit_sizes = (len(dumps(decision.delta)) for decision in decisions if decision and decision.delta)
        return self.request.byte_count + sum(edit_sizes)

    @property
    def bound_agent_id(self) -> str | None:
        """The agent whose key created it. Unlike the envelope's `agentId`, a caller cannot choose this."""
        return self.progress.project_key.agent_id if self.progress.project_key else None

    @property
    def agent_run_id(self) -> str | None:
        """None if the agent sent no run id, so that the pause holds the approval's id, or if it was erased."""
        run_id = self.request.pause.run_id
        return None if run_id in ("", self.id) else run_id

    @property
    def recipient_ids(self) -> set[str]:
        """The ids of the assignee and of the reviewers that the rules name."""
        reviewer_ids = self.progress.routing.named_reviewer_ids
        return reviewer_ids | {self.assigned_user_id} if self.assigned_user_id else reviewer_ids

    @property
    def voters(self) -> dict[str, Decision]:
        """The votes for the current args, by user id."""
        votes, withdrawn_indexes = self.progress.votes, self.progress.withdrawn_vote_indexes
        indexes = range(len(votes) - len(get_current_votes(votes)), len(votes))
        return {votes[index].by.id: votes[index] for index in indexes if index not in withdrawn_indexes}

    def withdraw_votes(self, user_ids: Collection[str]) -> "Approval":
        """Return a copy in which the votes by or for `user_ids` so far do not count. A proposed edit stays."""
        indexes = {
            index
            for index, vote in enumerate(self.progress.votes)
            if vote.by.id in user_ids or vote.represented_user_id in user_ids
        }
        withdrawn_indexes = tuple(sorted(indexes.union(self.progress.withdrawn_vote_indexes)))
        return replace(self, progress=replace(self.progress, withdrawn_vote_indexes=withdrawn_indexes))

    @property
    def proposed_edit(self) -> Decision | None:
        """The latest edit vote, which the other voters must accept."""
        return next((vote for vote in reversed(self.progress.votes) if vote.verdict == "edit"), None)

    @property
    def current_envelope(self) -> Envelope:
        if (proposal := self.proposed_edit) is None:
            return self.envelope
        # Accepting another voter's edit counts as an edit, so it is allowed even if the envelope forbids `accept`.
        allowed_actions = self.envelope.allowed_actions.model_copy(update={"accept": True})
        return self.envelope.with_args(proposal.delta).model_copy(update={"allowed_actions": allowed_actions})

    @property
    def verdict(self) -> Verdict | None:
        return self.decision.verdict if self.decision else None

    @property
    def is_polled(self) -> bool:
        return self.request.pause.destination is None

    @property
    def released_decision(self) -> Decision | None:
        """The decision, once it may be sent to the origin: its evidence is stored and it is not cancelled."""
        return self.decision if self.state in RELEASED_STATES else None

    def get_status(self, now: int) -> Status:
        return get_status(self.state, self.expires_at, now)

    def is_undecided(self, now: int) -> bool:
        return self.state is State.PENDING and now < self.expires_at

    def is_overdue(self, now: int) -> bool:
        return self.state is State.PENDING and now >= self.expires_at

    def is_open(self, now: int) -> bool:
        return self.state in OPEN_STATES and not self.is_overdue(now)

    @property
    def has_undelivered_rejection(self) -> bool:
        """Whether the approval expired or was cancelled, and sending that rejection to the origin has failed."""
        return self.decision is None and self.progress.resume_retries is not None
