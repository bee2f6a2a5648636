"""Builders for in-memory approvals and decisions."""

from sayso.domain.approval import Approval, Pause, Request
from sayso.protocol.decisions import Decider, Decision
from sayso.protocol.envelope import Envelope
from sayso.protocol.times import HOUR

ADA = Decider("human", "usr_1", "ada@example.com")
DEADLINE = HOUR
VERDICTS = ["accept", "reject", "edit", "respond", "ignore", "cancel"]

_ENVELOPE = Envelope.parse({"action": {"name": "send_refund", "args": {"orderId": "OR-123", "amount": 100}}})


def build_approval(*, is_polled=False, **fields):
    pause = Pause("http", "run-1", destination=None if is_polled else "https://example.com:443")
    return Approval("apr_1", "prj_1", 0, DEADLINE, Request(_ENVELOPE, "hash", pause, b""), **fields)


def build_decision(verdict="accept", at=0):
    return Decision(verdict, ADA, "api", at, delta={"amount": 50} if verdict == "edit" else None, reason="Because")
