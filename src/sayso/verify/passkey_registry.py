"""Find the registered passkey that made an assertion, and check that it was valid at the time of the vote."""

import sqlite3
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from webauthn.helpers import base64url_to_bytes

from sayso.evidence.assertions import InvalidAssertionError, read_origin, verify_assertion
from sayso.evidence.chain import Link
from sayso.evidence.checkpoints import get_log_name
from sayso.evidence.passkey_registrations import PasskeyRegistration, compute_fingerprint
from sayso.protocol.exact_json import loads
from sayso.protocol.passkey_assertion import PasskeyAssertion
from sayso.protocol.times import from_iso, to_iso
from sayso.verify.log_checks import MAX_REORDERING_MS

_LIST_PASSKEY_EVENTS = """
    SELECT registration, user_display, occurred_at,
        (SELECT min(position) FROM proven WHERE (log, content_sha256) = (:log, passkeys.entry_sha256))
    FROM passkeys WHERE (log, user_id, credential_id, event_type) = (:log, :user_id, :credential_id, :event_type)
"""
_FIND_LATER_EVENT = """
    SELECT 1 FROM proven CROSS JOIN links USING (content_sha256)
    WHERE log = :log AND position > :start AND position < :end AND occurred_at > :time LIMIT 1
"""


class PasskeyEvent(NamedTuple):
    registration: PasskeyRegistration
    user_display: str
    occurred_at: int
    log_index: int | None  # None unless the signed log is proven to hold the event.

    @property
    def fingerprint(self) -> str:
        return compute_fingerprint(base64url_to_bytes(self.registration.public_key))


class RegistrationError(Exception):
    """No passkey with the assertion's credential id was registered to the reviewer at the time of the vote."""


class PasskeyRegistry:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.executescript(
            """
            CREATE INDEX IF NOT EXISTS by_hash ON links (content_sha256, approval_id, seq);
            CREATE INDEX IF NOT EXISTS proven_by_hash ON proven (content_sha256);
            CREATE INDEX proven_by_position ON proven (position);
            CREATE INDEX passkeys_by_credential ON passkeys (log, user_id, credential_id, event_type);
            """
        )

    def find_signer(
        self, link: Link, reviewer_id: str, assertion: PasskeyAssertion, challenge: bytes
    ) -> PasskeyEvent | None:
        """Return the registration whose key verifies `assertion`, or raise InvalidAssertionError or RegistrationError.

        A vote that the signed log is proven to hold needs a registration in that log. For any other vote, return None
        if the input has no registration.
        """
        log = get_log_name(link.project_id)
        query = "SELECT min(position) FROM proven WHERE (log, content_sha256) = (?, ?)"
        [(vote_index,)] = self._db.execute(query, (log, link.content_sha256))
        error: Exception | None = None
        for event in self._iter_events(log, "passkey_registered", reviewer_id, assertion.credential_id):
            if vote_index is not None and event.log_index is None:
                continue
            try:
                _verify_signature(assertion, challenge, event.registration)
                if vote_index is not None:
                    self._require_valid_at_vote(log, event, from_iso(link.occurred_at), vote_index)
            except (InvalidAssertionError, RegistrationError) as candidate_error:
                error = candidate_error
            else:
                return event
        if error:
            raise error
        if vote_index is not None:
            raise RegistrationError(
                f"the log has no registration of its passkey to {reviewer_id}; "
                "if the events come from a sink, add the output of `sayso export log`"
            )
        return None

    def _iter_events(self, log: str, event_type: str, user_id: str, credential_id: str) -> Iterator[PasskeyEvent]:
        parameters = {"log": log, "event_type": event_type, "user_id": user_id, "credential_id": credential_id}
        for registration, *fields in self._db.execute(_LIST_PASSKEY_EVENTS, parameters):
            yield PasskeyEvent(loads(registration, type=PasskeyRegistration), *fields)

    def _require_valid_at_vote(self, log: str, event: PasskeyEvent, voted_at: int, vote_index: int) -> None:
        """Concurrent transactions can reorder the log and clocks can step, so both must show the wrong order."""
        registration = event.registration
        if (event.log_index or 0) > vote_index and event.occurred_at > voted_at + MAX_REORDERING_MS:
            raise RegistrationError(f"its passkey was registered after the vote, at {to_iso(event.occurred_at)}")
        for removal in self._iter_events(log, "passkey_removed", registration.user_id, registration.credential_id):
            if removal.registration.passkey_id != registration.passkey_id:
                continue
            if removal.log_index is None or removal.log_index > vote_index:
                continue
            deadline = removal.occurred_at + MAX_REORDERING_MS
            # A backdated vote is exposed by an event that precedes it in the log and is later than `deadline`.
            bounds = {"log": log, "start": removal.log_index, "end": vote_index, "time": to_iso(deadline)}
            if voted_at > deadline or self._db.execute(_FIND_LATER_EVENT, bounds).fetchone():
                raise RegistrationError(f"its passkey was removed before the vote, at {to_iso(removal.occurred_at)}")


def _verify_signature(assertion: PasskeyAssertion, challenge: bytes, registration: PasskeyRegistration) -> None:
    origin, rp_id = read_origin(assertion), registration.rp_id
    if not _is_origin_of_relying_party(origin, rp_id):
        raise InvalidAssertionError(f"its origin {origin[:200]} is not a secure origin of {rp_id[:200]}")
    public_key = base64url_to_bytes(registration.public_key)
    verify_assertion(assertion, challenge, public_key=public_key, origin=origin, rp_id=rp_id)


def _is_origin_of_relying_party(origin: str, rp_id: str) -> bool:
    """Any port is accepted, because a passkey stays valid when the public URL's port changes."""
    try:
        url = urlsplit(origin)
    except ValueError:
        return False
    is_secure = url.scheme == "https" or (url.scheme == "http" and f".{rp_id}".endswith(".localhost"))
    return is_secure and url.hostname == rp_id
