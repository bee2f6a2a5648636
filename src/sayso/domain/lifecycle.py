"""The approval state machine. No other module assigns a `State`.

A `Transition` applies one event to an approval. It then holds the updated approval, the evidence events to append
and the jobs to enqueue, which the caller commits in one transaction.
"""

from typing import Any

from msgspec.structs import replace

from sayso.domain import quorum, retries, usability, voting
from sayso.domain.approval import Approval, ApprovalProgress, State
from sayso.domain.attempt import Attempt, DeliveryStatus, Result, Stage
from sayso.domain.routing import Routing
from sayso.domain.transition_errors import build_closed_error, build_not_approved_error, build_unusable_error
from sayso.domain.usability import Usability
from sayso.evidence.events import Cancellation, EventType, Execution, Reroute
from sayso.protocol.decisions import Decision
from sayso.protocol.errors import ConflictError

MAX_STORED_ATTEMPTS = 20
MAX_REROUTES = 50


class Transition:
    """Each public method applies one event, and raises ConflictError if the current state does not allow it."""

    def __init__(
        self,
        approval: Approval,
        now: int,
        *,
        has_remote_sink: bool,
        retry_window_ms: int,
        validity_ms: int,
        jitter: float,
    ) -> None:
        self.before = self.approval = approval
        self.now = now
        self.evidence: list[EventType] = []
        self.jobs: dict[Stage, int] = {}  # The due time of each job to enqueue.
        self.cancels_resume_job = False
        self._has_remote_sink = has_remote_sink
        self._retry_window_ms = retry_window_ms
        self._validity_ms = validity_ms
        self._jitter = jitter

    def submit(self) -> None:
        self._append_event("requested")

    def decide(self, decision: Decision) -> None:
        require_undecided(self.approval, self.now)
        self.approval = replace(self.approval, state=State.RECORDING, decision=decision)
        if decision.approves:
            self._update_progress(
                usable_until=usability.compute_usable_until(self.approval.envelope, self.now, self._validity_ms)
            )
        if previous_retry_state := self.approval.progress.evidence_retries:
            self._update_progress(evidence_retries=replace(previous_retry_state, first_failed_at=self.now))
        self._append_event("decided")
        self._release_if_recorded()

    def vote(self, vote: Decision, routing: Routing, roster: quorum.Roster) -> None:
        """Record `vote`. Decide the approval if the vote is not approving, or if the quorum is now met.

        A vote counts towards the quorum only while its voter and its represented user are in `roster.deciders`.
        """
        require_undecided(self.approval, self.now)
        if routing is not self.approval.progress.routing:
            self._update_progress(routing=routing)
        if not vote.approves or not (self.approval.progress.votes or quorum.count_missing_votes([vote], routing)):
            self.decide(vote)
            return
        self._update_progress(votes=(*self.approval.progress.votes, vote))
        self._append_event("voted")
        counted_votes = quorum.list_counted_votes(self.approval.voters.values(), routing, roster)
        if not quorum.count_missing_votes(counted_votes, routing):
            self.decide(voting.combine_votes(counted_votes, self.approval.proposed_edit, vote, self.now))

    def reroute(self, reroute: Reroute) -> None:
        require_undecided(self.approval, self.now)
        progress = self.approval.progress
        if len(progress.reroutes) >= MAX_REROUTES:
            raise ConflictError(f"An approval can be rerouted at most {MAX_REROUTES} times.", code="limit_exceeded")
        self._update_progress(
            routing=progress.routing.reroute(reroute.reviewers), reroutes=(*progress.reroutes, reroute)
        )
        self._append_event("rerouted")

    def escalate(self) -> None:
        self._update_progress(routing=replace(self.approval.progress.routing, is_escalated=True))

    def assign(self, user_id: str | None) -> None:
        if not self.approval.is_open(self.now):
            raise build_closed_error(self.approval)
        self.approval = replace(self.approval, assigned_user_id=user_id)

    def expire(self) -> None:
        if self.approval.is_overdue(self.now):
            self._set_state(State.EXPIRED)
            self._append_event("expired")
            self._enqueue_resume()
        elif usability.is_expiry_due(self.approval, self.now):
            progress = self.approval.progress
            self._update_progress(usable_until=None)
            # The resume job sends nothing now: it records the expiry as a permanent failure, which notifies the admins.
            if progress.is_resume_pending and (progress.resume_retries is None or progress.resume_retries.next_at):
                self.jobs["resume"] = self.now

    def cancel(self, cancellation: Cancellation, *, is_by_user: bool) -> None:
        """Close an undecided request, revoke an unused approval, or stop the retries of any other outcome."""
        if is_by_user and self.approval.has_undelivered_rejection:
            self._cancel_resume()
            return
        if self.approval.progress.consumed_at is not None:
            raise build_unusable_error(self.approval, Usability.CONSUMED, self.now)
        if not is_cancellable(self.approval, self.now):
            raise build_closed_error(self.approval)
        is_undecided = self.approval.state is State.PENDING
        self._set_state(State.CANCELLED)
        self._update_progress(cancellation=cancellation)
        self._cancel_resume()
        self._append_event("cancelled")
        if is_undecided and is_by_user:
            self._enqueue_resume()

    def consume(self, key: str | None, *, is_paused: bool, expects_result: bool = False) -> None:
        """Mark the approval as used. A repeat with the same `key` is a no-op, so a lost response can be retried."""
        current_usability = usability.get_usability(self.approval, self.now, is_paused=is_paused)
        if current_usability is Usability.CONSUMED and key is not None and key == self.approval.progress.consumed_with:
            return
        if current_usability is not Usability.USABLE:
            raise build_unusable_error(self.approval, current_usability, self.now)
        self._append_event("consumed" if usability.is_delivered(self.approval) else "resumed")
        self._mark_consumed(key)
        if expects_result:
            self._update_progress(expects_result=True)

    def record_execution(self, execution: Execution) -> None:
        """Record the first result. An identical repeat is a no-op. A result also consumes an unconsumed approval."""
        progress = self.approval.progress
        if progress.execution == execution:
            return
        if progress.execution:
            message = f"A different result was already reported, with status {progress.execution.status}."
            raise ConflictError(message, code="already_reported")
        if progress.consumed_at is None:
            self._consume_for_result()
        # The action has run, so a repeat of the consuming request must no longer permit it.
        self._update_progress(execution=execution, consumed_with=None)
        self._append_event("executed")

    def _consume_for_result(self) -> None:
        # A pause or a restore does not refuse a result: the approval would stay usable although its action has run.
        current_usability = usability.get_usability(self.approval, self.now, is_paused=False)
        if current_usability in (Usability.NOT_APPROVED, Usability.RECORDING):
            raise build_not_approved_error(self.approval, self.now, "have a result")
        if not usability.is_delivered(self.approval):
            if current_usability in (Usability.EXPIRED, Usability.REVOKED):
                raise build_unusable_error(self.approval, current_usability, self.now)
            self._append_event("resumed")
        self._mark_consumed(None)

    def _mark_consumed(self, key: str | None) -> None:
        self._update_progress(consumed_at=self.now, consumed_with=key, needs_confirmation=False)
        if self.approval.progress.is_resume_pending:
            self._set_state(State.DONE)
            self._update_progress(is_callback_skipped=True)
            self._cancel_resume()

    def confirm(self) -> None:
        if not is_confirmable(self.approval, self.now):
            raise ConflictError(
                "This is not a restored approval that waits for confirmation.", code="nothing_to_confirm"
            )
        self._update_progress(needs_confirmation=False)
        if self.approval.progress.deferral_reason:
            self.jobs["resume"] = self.now

    def retry(self) -> None:
        progress = self.approval.progress
        stage = get_retryable_stage(self.approval)
        if stage is None:
            raise ConflictError("This approval has no failed delivery to retry.", code="nothing_to_retry")
        if stage == "resume" and progress.needs_confirmation:
            raise build_unusable_error(self.approval, Usability.UNCONFIRMED, self.now)
        self.jobs[stage] = self.now
        if stage == "resume" and progress.resume_retries:
            self._update_progress(resume_retries=retries.restart_retries(progress.resume_retries, self.now))
        elif progress.evidence_retries:
            self._update_progress(evidence_retries=retries.restart_retries(progress.evidence_retries, self.now))

    def record_sink_result(self, confirmed_count: int, failure: Result | None, initial_event_count: int) -> None:
        """Record that the sink has stored the first `confirmed_count` events.

        `failure` is the result for the next event, if that failed. `initial_event_count` is the approval's event
        count when the attempt started.
        """
        progress = self.approval.progress
        if confirmed_count > progress.confirmed_event_count:
            self._update_progress(confirmed_event_count=confirmed_count, evidence_retries=None)
        if failure:
            self._handle_sink_failure(failure, has_newer_event=progress.event_count > initial_event_count)
        elif confirmed_count < progress.event_count:
            self.jobs["evidence"] = self.now
        self._release_if_recorded()

    def set_pause_id(self, pause_id: str) -> None:
        self._update_progress(pause_id=pause_id)

    def record_delivery_by_peer(self, result: Result) -> None:
        """Record a delivery in another approval's resume call, even if this one expired or was revoked meanwhile."""
        self.cancels_resume_job = True
        self.record_origin_result(result)

    def record_origin_result(self, result: Result) -> None:
        if usability.is_delivered(self.approval):  # A peer approval's call has already delivered it.
            return
        if result.outcome is DeliveryStatus.DEFERRED:
            if self.approval.progress.is_resume_pending:
                self._update_progress(deferral_reason=result.error)
                self.jobs["resume"] = self.now + result.retry_after_ms
            return
        if self.approval.progress.deferral_reason:
            self._update_progress(deferral_reason=None)
        self._append_attempt("resume", result)
        if result.outcome is DeliveryStatus.SUCCEEDED:
            self._handle_resume_success()
        elif self.approval.progress.is_resume_pending:
            self._handle_resume_failure(result)

    def _handle_sink_failure(self, failure: Result, *, has_newer_event: bool) -> None:
        # Limit retries while a decision waits, so that its action cannot run unexpectedly days later. Other events
        # block nothing, so they are retried indefinitely.
        window_ms = self._retry_window_ms if self.approval.state is State.RECORDING else None
        retry_state = retries.record_failure(
            self.approval.progress.evidence_retries, failure, self.now, self._jitter, window_ms
        )
        if has_newer_event:
            retry_state = replace(retry_state, next_at=self.now)
        self._update_progress(evidence_retries=retry_state)
        self._append_attempt("evidence", failure)
        if retry_state.next_at is not None:
            self.jobs["evidence"] = retry_state.next_at

    def _handle_resume_success(self) -> None:
        # The origin has received the decision, so the state is DONE even after a cancel during the call.
        if self.approval.decision:
            self._set_state(State.DONE)
        progress = self.approval.progress
        if _is_validity_over(progress, self.now) and _is_manual_retry(progress):
            # The receiver of a callback that a user sent after the validity may still want to consume it.
            self._update_progress(usable_until=self.now + usability.GRACE_PERIOD_MS)
        self._update_progress(is_resume_pending=False, resume_retries=None, is_callback_skipped=False)
        if not progress.is_callback_skipped:  # Otherwise `consume` has already recorded the event.
            self._append_event("resumed")

    def _handle_resume_failure(self, result: Result) -> None:
        previous_retry_state = self.approval.progress.resume_retries
        retry_state = retries.record_failure(
            previous_retry_state, result, self.now, self._jitter, self._retry_window_ms
        )
        is_expired = usability.is_unused(self.approval) and _is_validity_over(self.approval.progress, self.now)
        if result.outcome is not DeliveryStatus.RETRYABLE or is_expired:
            retry_state = replace(retry_state, next_at=None)
        self._update_progress(resume_retries=retry_state)
        if self.approval.decision:
            self._set_state(State.RESUME_FAILED)
        if previous_retry_state is None or retry_state.next_at is None:
            self._append_event("resume_failed")
        if retry_state.next_at is not None:
            self.jobs["resume"] = retry_state.next_at

    def _release_if_recorded(self) -> None:
        """Fail closed: a decision leaves RECORDING for the origin only here, once the sink has stored every event."""
        progress = self.approval.progress
        if self.approval.state is State.RECORDING and progress.confirmed_event_count == progress.event_count:
            self._set_state(State.DONE if self.approval.is_polled else State.RESUMING)
            self._enqueue_resume()

    def _enqueue_resume(self) -> None:
        # After a restore, an expiry or a cancel could contradict a decision that was made after the backup.
        if not self.approval.is_polled and (self.approval.decision or not self.approval.progress.is_restored):
            self._update_progress(is_resume_pending=True)
            self.jobs["resume"] = self.now

    def _cancel_resume(self) -> None:
        self._update_progress(is_resume_pending=False, resume_retries=None, deferral_reason=None)
        self.jobs.pop("resume", None)
        self.cancels_resume_job = True

    def _append_event(self, event_type: EventType) -> None:
        progress = self.approval.progress
        self.evidence.append(event_type)
        event_count = progress.event_count + 1
        if self._has_remote_sink or progress.confirmed_event_count < progress.event_count:
            self._update_progress(event_count=event_count)
            self.jobs["evidence"] = self.now
        else:
            self._update_progress(event_count=event_count, confirmed_event_count=event_count)

    def _append_attempt(self, stage: Stage, result: Result) -> None:
        progress = self.approval.progress
        attempts = (*progress.attempts, Attempt(stage, self.now, result))[-MAX_STORED_ATTEMPTS:]
        self._update_progress(attempts=attempts, attempt_count=progress.attempt_count + 1)

    def _set_state(self, state: State) -> None:
        self.approval = replace(self.approval, state=state)

    def _update_progress(self, **changes: Any) -> None:
        self.approval = replace(self.approval, progress=replace(self.approval.progress, **changes))


def _is_validity_over(progress: ApprovalProgress, now: int) -> bool:
    """Return whether the validity has ended, ignoring a manual retry's grace period, which covers one attempt."""
    return usability.is_past_validity(replace(progress, resume_retries=None), now)


def _is_manual_retry(progress: ApprovalProgress) -> bool:
    return bool(progress.resume_retries and progress.resume_retries.is_manual_retry)


def is_cancellable(approval: Approval, now: int) -> bool:
    return approval.is_open(now) or usability.is_unused(approval)


def is_confirmable(approval: Approval, now: int) -> bool:
    """An expired approval is confirmable only while its callback is pending, since a manual retry may send it."""
    progress = approval.progress
    current_usability = usability.get_usability(approval, now, is_paused=False)
    is_releasable = current_usability.is_held or (current_usability is Usability.EXPIRED and progress.is_resume_pending)
    return progress.needs_confirmation and is_releasable and not progress.is_erased


def get_retryable_stage(approval: Approval) -> Stage | None:
    progress = approval.progress
    if progress.resume_retries:
        return "resume"
    return "evidence" if approval.state is State.RECORDING or progress.evidence_retries else None


def require_undecided(approval: Approval, now: int) -> None:
    if not approval.is_undecided(now):
        raise build_closed_error(approval)
