import pytest

from sayso.domain.approval import State
from sayso.domain.resume_payload import ResumePayload, build_resume_payload
from tests.domain.samples import build_approval, build_decision


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        ("accept", ResumePayload("accept", reason="Because")),
        ("reject", ResumePayload("reject", reason="Because")),
        ("respond", ResumePayload("respond", reason="Because")),
        ("edit", ResumePayload("edit", edited_args={"orderId": "OR-123", "amount": 50}, reason="Because")),
        ("ignore", ResumePayload("reject", "ignored", reason="Because")),
        ("cancel", ResumePayload("reject", "cancelled", reason="Because")),
    ],
)
def test_verdict_maps_to_payload_with_ignore_and_cancel_as_reject(verdict, expected):
    assert build_resume_payload(build_approval(state=State.RESUMING, decision=build_decision(verdict))) == expected


@pytest.mark.parametrize("state", [State.EXPIRED, State.CANCELLED])
def test_expired_or_cancelled_approval_maps_to_reject(state):
    assert build_resume_payload(build_approval(state=state)) == ResumePayload("reject", state.value)


def test_decision_with_unstored_evidence_raises_value_error():
    with pytest.raises(ValueError, match="has no resume payload"):
        build_resume_payload(build_approval(state=State.RECORDING, decision=build_decision()))
