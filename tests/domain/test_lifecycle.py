import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from sayso.domain.approval import State
from sayso.domain.attempt import DeliveryStatus, Result
from sayso.domain.lifecycle import MAX_STORED_ATTEMPTS, Transition
from sayso.domain.resume_payload import build_resume_payload
from sayso.domain.usability import Usability, get_usability
from sayso.evidence.events import Cancellation, Execution
from sayso.protocol.errors import ConflictError
from sayso.protocol.times import DAY, MINUTE, SECOND
from tests.domain.samples import ADA, DEADLINE, VERDICTS, build_approval, build_decision

FAILURE = Result(DeliveryStatus.RETRYABLE, "Refused")
DELIVERED = Result(DeliveryStatus.SUCCEEDED)


class LifecycleModel:
    """An in-memory stand-in for the store: one approval, its evidence and its queued jobs."""

    def __init__(self, *, is_polled=False, has_remote_sink=False):
        self.approval, self.now, self.has_remote_sink = build_approval(is_polled=is_polled), 0, has_remote_sink
        self.evidence, self.jobs = [], {}
        self.apply_event("submit")

    def apply_event(self, event, *arguments, **options):
        transition = Transition(
            self.approval,
            self.now,
            has_remote_sink=self.has_remote_sink,
            retry_window_ms=DAY,
            validity_ms=DAY,
            jitter=0.5,
        )
        getattr(transition, event)(*arguments, **options)
        self.approval = transition.approval
        self.evidence += transition.evidence
        if transition.cancels_resume_job:
            self.jobs.pop("resume", None)
        self.jobs |= transition.jobs
        return self

    def try_event(self, event, *arguments, **options):
        """Apply `event`. Return the ConflictError's code, or None on success."""
        try:
            self.apply_event(event, *arguments, **options)
        except ConflictError as conflict:
            return conflict.code
        return None

    def run_job(self, stage, event, *arguments):
        self.now = max(self.now, self.jobs.pop(stage))
        return self.apply_event(event, *arguments)


class LifecycleStateMachine(RuleBasedStateMachine):
    """Each call starts and finishes in separate rules, so that any other event can occur while it is in progress."""

    @initialize(is_polled=st.booleans(), has_remote_sink=st.booleans(), prefix_length=st.integers(0, 6))
    def submit(self, is_polled, has_remote_sink, prefix_length):
        self.model = LifecycleModel(is_polled=is_polled, has_remote_sink=has_remote_sink)
        self.stored_count = 0 if has_remote_sink else 1
        self.first_decision = self.in_flight_event_count = self.sent_payload = None
        self.is_call_in_flight = self.is_withdrawn = self.is_delivered = False
        self.retried_at = None
        self.consume_keys = []
        # Run a prefix of the happy path: most random sequences cancel or expire before they reach the later states.
        sink_actions = [self.start_sink_call, lambda: self.finish_sink_call(0)] if has_remote_sink else []
        final_action = (lambda: self.consume(None, False)) if is_polled else self.start_origin_call
        for action in [*sink_actions, lambda: self.decide("accept"), *sink_actions, final_action][:prefix_length]:
            action()

    @rule(duration_ms=st.sampled_from([SECOND, MINUTE, DEADLINE, 2 * DAY]))
    def advance_time(self, duration_ms):
        self.model.now += duration_ms

    @rule(verdict=st.sampled_from(VERDICTS))
    def decide(self, verdict):
        model, decision = self.model, build_decision(verdict, self.model.now)
        is_decidable = model.now < DEADLINE and model.evidence == ["requested"]
        assert (model.try_event("decide", decision) is None) == is_decidable
        if is_decidable:
            self.first_decision = decision

    @rule()
    def expire(self):
        self.model.apply_event("expire")

    @rule(is_by_user=st.booleans())
    def cancel(self, is_by_user):
        model = self.model
        is_approved = bool(self.first_decision and self.first_decision.approves)
        is_unused = is_approved and not (self.consume_keys or self.is_delivered or self.is_withdrawn)
        is_open = is_unused or model.approval.get_status(model.now) in ("pending", "failed_resume")
        if is_by_user and model.approval.has_undelivered_rejection:
            assert not model.apply_event("cancel", None, is_by_user=True).approval.progress.is_resume_pending
            return
        assert (
            model.try_event("cancel", Cancellation(ADA, "api", model.now), is_by_user=is_by_user) is None
        ) == is_open
        self.is_withdrawn |= is_open and not (is_by_user and self.first_decision is None)

    def assert_within_validity(self):
        is_retried = self.retried_at is not None and self.model.now < self.retried_at + MINUTE
        assert is_retried or self.model.now < self.first_decision.at + DAY

    @rule(key=st.sampled_from([None, "a", "b"]), is_paused=st.booleans())
    def consume(self, key, is_paused):
        if self.model.try_event("consume", key, is_paused=is_paused) is None:
            if not self.consume_keys:
                self.assert_within_validity()
                assert not (is_paused or self.is_withdrawn)
            assert self.model.approval.released_decision.approves
            assert not self.consume_keys or (key and key == self.consume_keys[0])
            self.consume_keys.append(key)

    @rule(status=st.sampled_from(["succeeded", "failed"]))
    def report_result(self, status):
        previous_execution = self.model.approval.progress.execution
        if self.model.try_event("record_execution", Execution(status)) is None:
            assert previous_execution in (None, Execution(status))
            assert self.model.approval.released_decision.approves
            if not (self.consume_keys or self.is_delivered):
                self.assert_within_validity()
                assert not self.is_withdrawn
            self.consume_keys = [None]  # No key may consume it again.
        else:
            assert previous_execution != Execution(status)
            assert previous_execution or not self.consume_keys

    @rule()
    def retry(self):
        if self.model.try_event("retry") is None:
            self.retried_at = self.model.now

    @precondition(lambda self: "evidence" in self.model.jobs and self.in_flight_event_count is None)
    @rule()
    def start_sink_call(self):
        del self.model.jobs["evidence"]
        self.in_flight_event_count = len(self.model.evidence)

    @precondition(lambda self: self.in_flight_event_count is not None)
    @rule(lost_count=st.sampled_from([0, 0, 1, 9]))
    def finish_sink_call(self, lost_count):
        self.stored_count = max(self.stored_count, self.in_flight_event_count - lost_count)
        self.model.apply_event(
            "record_sink_result",
            self.stored_count,
            FAILURE if self.stored_count < self.in_flight_event_count else None,
            self.in_flight_event_count,
        )
        self.in_flight_event_count = None

    @precondition(lambda self: "resume" in self.model.jobs and not self.is_call_in_flight)
    @rule()
    def start_origin_call(self):
        del self.model.jobs["resume"]
        if get_usability(self.model.approval, self.model.now, is_paused=False) is Usability.EXPIRED:
            self.model.apply_event("record_origin_result", Result(DeliveryStatus.PERMANENT_FAILURE))
        elif self.model.approval.progress.is_resume_pending:
            payload = build_resume_payload(self.model.approval)
            assert self.sent_payload in (None, payload), "the origin received two different resume payloads"
            assert not (self.is_withdrawn or self.consume_keys or self.model.approval.is_polled)
            if payload.approves:
                self.assert_within_validity()
            assert payload.approves == bool(self.first_decision and self.first_decision.approves)
            self.sent_payload, self.is_call_in_flight = payload, True

    @precondition(lambda self: self.is_call_in_flight)
    @rule(outcome=st.sampled_from(DeliveryStatus))
    def finish_origin_call(self, outcome):
        self.is_call_in_flight = False
        if outcome is DeliveryStatus.SUCCEEDED:
            self.is_delivered, self.retried_at = True, self.retried_at and self.model.now
        self.model.apply_event("record_origin_result", Result(outcome))

    @invariant()
    def check_release_requires_stored_evidence(self):
        model = self.model
        if (
            model.has_remote_sink
            and model.approval.decision
            and (model.approval.released_decision or self.sent_payload)
        ):
            assert "decided" in model.evidence[: self.stored_count]

    @invariant()
    def check_stored_decision_leaves_recording(self):
        if "decided" in self.model.evidence[: self.stored_count]:
            assert self.model.approval.state is not State.RECORDING

    @invariant()
    def check_decision_is_final(self):
        model = self.model
        assert model.approval.decision is self.first_decision
        is_expired = model.now >= DEADLINE and not {"decided", "cancelled"} & set(model.evidence)
        assert (model.approval.get_status(model.now) == "expired") == is_expired

    @invariant()
    def check_evidence_is_consistent(self):
        evidence = self.model.evidence
        assert all(evidence.count(event_type) <= 1 for event_type in set(evidence) - {"resume_failed"})
        assert not self.consume_keys or "resumed" in evidence
        if self.consume_keys and "cancelled" in evidence:  # Only a result can follow a revocation that came too late.
            assert self.is_delivered
            assert "consumed" not in evidence
            assert evidence.index("cancelled") < evidence.index("resumed") < evidence.index("executed")
        assert "expired" not in evidence or not {"decided", "cancelled"} & set(evidence)
        assert self.model.approval.progress.event_count == len(evidence)

    @invariant()
    def check_pending_work_has_job_or_permanent_failure(self):
        model, progress = self.model, self.model.approval.progress
        if progress.is_resume_pending and not (self.is_call_in_flight or "resume" in model.jobs):
            assert progress.resume_retries.next_at is None
        if (
            progress.confirmed_event_count < progress.event_count
            and self.in_flight_event_count is None
            and "evidence" not in model.jobs
        ):
            assert model.approval.state is State.RECORDING
            assert progress.evidence_retries.next_at is None


TestLifecycleStateMachine = LifecycleStateMachine.TestCase
TestLifecycleStateMachine.settings = settings(max_examples=400, stateful_step_count=30)


def test_decision_enqueues_resume_only_after_sink_confirms():
    model = LifecycleModel(has_remote_sink=True).apply_event("decide", build_decision())
    model.run_job("evidence", "record_sink_result", 1, FAILURE, 2)
    assert (model.approval.get_status(model.now), list(model.jobs)) == ("pending", ["evidence"])
    model.run_job("evidence", "record_sink_result", 2, None, 2)
    assert (model.approval.get_status(model.now), list(model.jobs)) == ("decided", ["resume"])


def test_decision_stays_unreleased_when_sink_is_removed_with_unsent_events():
    model = LifecycleModel(has_remote_sink=True)
    model.has_remote_sink = False
    assert model.apply_event("decide", build_decision()).approval.released_decision is None


def test_new_event_resets_evidence_backoff():
    model = LifecycleModel(has_remote_sink=True).run_job("evidence", "record_sink_result", 0, FAILURE, 1)
    assert model.jobs["evidence"] > model.now
    assert model.apply_event("decide", build_decision()).jobs["evidence"] == model.now


@pytest.mark.parametrize(("now", "code"), [(DEADLINE - 1, None), (DEADLINE, "expired")])
def test_decision_is_accepted_only_before_deadline(now, code):
    model = LifecycleModel()
    model.now = now
    assert model.try_event("decide", build_decision()) == code


def test_first_and_final_failures_are_recorded_and_manual_retry_delivers():
    model = LifecycleModel().apply_event("decide", build_decision("reject"))
    while model.jobs:
        model.run_job("resume", "record_origin_result", FAILURE)
    assert model.evidence == ["requested", "decided", "resume_failed", "resume_failed"]
    assert DAY - 5 * MINUTE <= model.now <= DAY
    assert (model.approval.get_status(model.now), len(model.approval.progress.attempts)) == (
        "failed_resume",
        MAX_STORED_ATTEMPTS,
    )
    model.apply_event("retry").run_job("resume", "record_origin_result", DELIVERED)
    assert (model.approval.get_status(model.now), model.evidence[4:]) == ("decided", ["resumed"])


@pytest.mark.parametrize("outcome", [DeliveryStatus.PERMANENT_FAILURE, DeliveryStatus.UNKNOWN])
def test_permanent_or_unknown_failure_is_not_retried_automatically(outcome):
    model = (
        LifecycleModel()
        .apply_event("decide", build_decision())
        .run_job("resume", "record_origin_result", Result(outcome, "No"))
    )
    assert (model.approval.get_status(model.now), model.jobs) == ("failed_resume", {})


def test_events_unconfirmed_after_successful_call_are_requeued_immediately():
    model = (
        LifecycleModel(has_remote_sink=True)
        .apply_event("decide", build_decision())
        .run_job("evidence", "record_sink_result", 1, None, 2)
    )
    assert (model.approval.released_decision, model.jobs) == (None, {"evidence": model.now})
