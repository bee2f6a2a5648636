"""Extract what the signature checks need from a `voted` or `decided` event, while its args are in memory."""

import msgspec

from sayso.evidence.assertions import InvalidAssertionError, compute_event_challenge, read_assertion
from sayso.evidence.chain import Event
from sayso.protocol.canonical import hash_json
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.passkey_assertion import PasskeyAssertion
from sayso.protocol.times import from_iso


class Vote(msgspec.Struct, frozen=True):
    reviewer_id: str  # The ids of a quorum's voters are joined by commas.
    verdict: str
    grant_sha256: str | None
    assertion: PasskeyAssertion | None = None
    challenge: bytes = b""
    error: str | None = None  # Why the event's assertion cannot be checked.

    @property
    def claims_signature(self) -> bool:
        return bool(self.assertion or self.error)


def read_vote(event: Event, value: JsonObject) -> Vote | None:
    """Return None unless `event` is a vote or decision that has or requires a signature. `value` is all of `event`."""
    oversight = event.oversight or {}
    is_relevant = event.is_passkey_required or oversight.get("passkey") is not None
    if not is_relevant or event.event_type not in ("voted", "decided"):
        return None
    grant, decider = oversight.get("grant"), oversight.get("decidedBy")
    vote = Vote(str(oversight.get("reviewer_id")), str(oversight.get("decision")), hash_json(grant) if grant else None)
    # Readers display `decidedBy`, but the challenge covers `reviewer_id`.
    if not isinstance(decider, dict) or decider.get("id") != vote.reviewer_id:
        return msgspec.structs.replace(vote, error="its decidedBy.id differs from its reviewer_id")
    try:
        if (assertion := read_assertion(value)) is None:
            return vote
        challenge = compute_event_challenge(value, assertion.nonce, assertion.quorum)
        from_iso(event.occurred_at)
    except InvalidAssertionError as error:
        return msgspec.structs.replace(vote, error=str(error))
    except ValueError as error:
        return msgspec.structs.replace(vote, error=f"its occurred_at {error}")
    return msgspec.structs.replace(vote, assertion=assertion, challenge=challenge)
