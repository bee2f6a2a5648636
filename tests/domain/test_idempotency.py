import pytest

from sayso.domain.approval import ApprovalProgress, State
from sayso.domain.idempotency import compute_fingerprint, is_replayed
from sayso.evidence.events import Cancellation
from sayso.protocol.decisions import Decider, Decision
from sayso.protocol.times import DAY
from tests.domain.samples import ADA, DEADLINE, build_approval, build_decision

BODY = {"runId": "run-1", "args": {"amount": 100, "traceId": "a"}}
BASE_FINGERPRINT = compute_fingerprint("prj_1", "key", BODY)


@pytest.mark.parametrize(
    ("state", "is_polled", "now", "expected"),
    [
        (State.PENDING, False, DEADLINE - 1, True),
        (State.PENDING, True, DEADLINE, False),
        (State.RECORDING, True, 2 * DEADLINE, True),
        (State.RESUMING, False, 2 * DEADLINE, True),
        (State.RESUME_FAILED, False, 30 * DAY - 1, True),
        (State.RESUME_FAILED, False, 30 * DAY, False),
        (State.DONE, False, 0, False),
        (State.DONE, True, 30 * DAY - 1, True),
        (State.DONE, True, 30 * DAY, False),
        (State.EXPIRED, True, DEADLINE, False),
        (State.CANCELLED, True, 0, False),
    ],
)
def test_repeat_is_replayed_while_decision_is_still_deliverable(state, is_polled, now, expected):
    decision = None if state in (State.PENDING, State.EXPIRED) else build_decision()
    cancellation = Cancellation(ADA, "api", 0) if state is State.CANCELLED else None
    progress = ApprovalProgress(usable_until=30 * DAY, cancellation=cancellation)
    assert (
        is_replayed(build_approval(is_polled=is_polled, state=state, decision=decision, progress=progress), now)
        is expected
    )


@pytest.mark.parametrize(("verdict", "consumed_at"), [("reject", None), ("accept", 0), ("accept", 20 * DAY)])
def test_polled_outcome_is_replayed_for_ten_days_after_its_last_use(verdict, consumed_at):
    existing = build_approval(
        is_polled=True,
        state=State.DONE,
        decision=build_decision(verdict),
        progress=ApprovalProgress(consumed_at=consumed_at),
    )
    deadline = (consumed_at or 0) + 10 * DAY
    assert (is_replayed(existing, deadline), is_replayed(existing, deadline + 1)) == (True, False)


@pytest.mark.parametrize("verdict", ["accept", "reject"])
def test_delivered_rule_decision_is_replayed_for_24_hours(verdict):
    rule_decision = Decision(verdict, Decider("service", "rule:Small@1", "the rule"), "rule", 0)
    existing = build_approval(state=State.DONE, decision=rule_decision)
    assert (is_replayed(existing, DAY), is_replayed(existing, DAY + 1)) == (True, False)


def test_key_order_and_volatile_fields_do_not_change_fingerprint():
    repeated_body = {"expiresAt": "later", "traceId": "t", "spanId": "s"} | dict(reversed(BODY.items()))
    assert compute_fingerprint("prj_1", "key", repeated_body) == BASE_FINGERPRINT


@pytest.mark.parametrize("args", [{"amount": 101}, {"amount": "100"}, {"traceId": "b"}, {"coupon": None}])
def test_changed_args_change_request_hash_but_not_key_hash(args):
    fingerprint = compute_fingerprint("prj_1", "key", BODY | {"args": BODY["args"] | args})
    assert fingerprint.key == BASE_FINGERPRINT.key and fingerprint.request != BASE_FINGERPRINT.request


@pytest.mark.parametrize(("project_id", "key"), [("prj_2", "key"), ("prj_1", "Key"), ("prj_1", ["key"])])
def test_different_project_or_key_changes_both_hashes(project_id, key):
    fingerprint = compute_fingerprint(project_id, key, BODY)
    assert fingerprint.key != BASE_FINGERPRINT.key and fingerprint.request != BASE_FINGERPRINT.request
