"""Verify evidence: each event individually, then the chain of one approval's events."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from sayso.evidence.ambiguity import AMBIGUITY_CAUSES, find_ambiguity
from sayso.evidence.events import compute_content_hash
from sayso.evidence.log_record import Hex
from sayso.protocol.canonical import hash_json
from sayso.protocol.envelope import APPROVING
from sayso.protocol.exact_json import PARSE_ERRORS, JsonObject, loads

_Id = Annotated[str, msgspec.Meta(min_length=1, max_length=500)]


class _Integrity(msgspec.Struct):
    alg: Literal["sha256"]
    content_sha256: Hex
    prev_event_id: str | None = None
    prev_content_sha256: str | None = None


class _Action(msgspec.Struct):
    name: str
    args: JsonObject
    proposed_sha256: str | None = None
    final_sha256: str | None = None
    delta: JsonObject | None = None
    edited_args: JsonObject | None = msgspec.field(default=None, name="editedArgs")


class _Origin(msgspec.Struct):
    project_id: str = msgspec.field(default="", name="projectId")


class Event(msgspec.Struct):
    """The fields needed to verify and display an event. Its hash also covers the fields not declared here."""

    spec: Literal["hitly.evidence.v1"]
    event_id: _Id
    approval_id: _Id
    event_type: _Id
    seq: Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
    occurred_at: str
    origin: _Origin
    action: _Action
    integrity: _Integrity
    oversight: JsonObject | None = None
    is_passkey_required: bool = msgspec.field(default=False, name="passkeyRequired")

    @property
    def delta(self) -> JsonObject | None:
        return self.action.edited_args if self.action.delta is None else self.action.delta

    @property
    def is_approving(self) -> bool:
        verdict = (self.oversight or {}).get("decision")
        return isinstance(verdict, str) and verdict in APPROVING


class Link(NamedTuple):
    """The fields of an event that `check_chain` needs. It is small, so that millions can be sorted."""

    approval_id: str
    seq: int
    event_id: str
    content_sha256: str
    error_kind: str | None  # A key of _EVENT_ERROR_CAUSES if the event is invalid in itself.
    prev_event_id: str | None
    prev_content_sha256: str | None
    event_type: str
    args_sha256: str
    merged_sha256: str
    project_id: str
    occurred_at: str
    is_approving: bool
    action_name: str
    is_passkey_required: bool


class ChainError(NamedTuple):
    position: int  # The index in the `links` passed to `check_chain`.
    kind: str
    cause: str


_EVENT_ERROR_CAUSES = {
    "altered": "its content does not match its content_sha256",
    **AMBIGUITY_CAUSES,
    "proposed_sha256": "its proposed_sha256 is not the hash of its args",
    "final_sha256": "its final_sha256 is not the hash of its args with the delta",
    "delta": "its delta and its editedArgs differ",
    "response": "its response is not the JSON text of its responseData",
}


def read_event(value: Any, raw: bytes) -> tuple[Event, Link]:
    """Return the event and its link. `value` is `raw`, parsed. Raise ValidationError if it is not an event."""
    event = msgspec.convert(value, Event)
    action, integrity = event.action, event.integrity
    args_hash = hash_json(action.args)
    merged_hash = hash_json(action.args | event.delta) if event.delta else args_hash
    error_kind = _find_event_error(event, value, raw, args_hash, merged_hash)
    own_fields = (event.approval_id, event.seq, event.event_id, integrity.content_sha256, error_kind)
    previous_fields = (integrity.prev_event_id, integrity.prev_content_sha256)
    content_fields = (event.event_type, args_hash, merged_hash, event.origin.project_id, event.occurred_at)
    return event, Link(
        *own_fields, *previous_fields, *content_fields, event.is_approving, action.name, event.is_passkey_required
    )


def _find_event_error(event: Event, value: JsonObject, raw: bytes, args_hash: str, merged_hash: str) -> str | None:
    action = event.action
    if compute_content_hash(value) != event.integrity.content_sha256:
        return "altered"
    if ambiguity := find_ambiguity(value, raw):
        return ambiguity
    if action.final_sha256 not in (None, merged_hash):
        return "final_sha256"
    # After an edit, later events hold the merged args beside the hash of the proposed ones.
    if action.proposed_sha256 not in (None, args_hash) and (action.final_sha256 is None or event.delta):
        return "proposed_sha256"
    if action.edited_args is not None and hash_json(action.edited_args) != hash_json(event.delta):
        return "delta"
    if event.oversight and "responseData" in event.oversight and not _is_response_consistent(event.oversight):
        return "response"
    return None


def _is_response_consistent(oversight: JsonObject) -> bool:
    try:
        return hash_json(loads(oversight.get("response", ""))) == hash_json(oversight["responseData"])
    except (*PARSE_ERRORS, TypeError):
        return False


def check_chain(links: Sequence[Link]) -> Iterator[ChainError]:
    """Yield the errors in one approval's `links`, which must be sorted by `seq`. Exact duplicates are allowed."""
    unique_links: list[tuple[int, Link]] = []
    links_by_id: dict[str, Link] = {}
    for position, link in enumerate(links):
        first_link = links_by_id.setdefault(link.event_id, link)
        if link.error_kind:
            yield ChainError(position, link.error_kind, _EVENT_ERROR_CAUSES[link.error_kind])
        if first_link.content_sha256 != link.content_sha256:
            yield ChainError(position, "repeated", "another event has the same event_id and different content")
        elif first_link is link:
            unique_links.append((position, link))
    yield from _check_link_order(unique_links)
    yield from _check_event_sequence(unique_links)


def _check_link_order(links: list[tuple[int, Link]]) -> Iterator[ChainError]:
    expected_seq = 1
    parents: set[tuple[str | None, str | None]] = {(None, None)}
    for seq, group in groupby(links, key=lambda pair: pair[1].seq):
        same_seq_links = list(group)
        if seq > expected_seq:
            missing_range = (
                f"event {expected_seq} is" if seq == expected_seq + 1 else f"events {expected_seq} to {seq - 1} are"
            )
            yield ChainError(same_seq_links[0][0], "missing", f"{missing_range} missing before it")
        for position, link in same_seq_links:
            if link is not same_seq_links[0][1]:
                yield ChainError(
                    position, "forked", f"the chain forks: {same_seq_links[0][1].event_id} is also event {seq}"
                )
            if seq == expected_seq and (link.prev_event_id, link.prev_content_sha256) not in parents:
                yield ChainError(
                    position,
                    "broken_link",
                    "its prev_event_id or prev_content_sha256 does not match the previous event",
                )
        expected_seq, parents = seq + 1, {(link.event_id, link.content_sha256) for _, link in same_seq_links}


def _check_event_sequence(links: list[tuple[int, Link]]) -> Iterator[ChainError]:
    """Check the lifecycle: decided args must equal the requested ones, and those of later events the decided."""
    requested_hash = decided_hash = None
    can_decide, is_approved, is_consumed, is_revoked, is_executed = True, False, False, False, False
    for position, link in links:
        if link.project_id != links[0][1].project_id:
            yield ChainError(position, "other_project", "its projectId differs from that of the chain's first event")
        if link.event_type == "requested":
            requested_hash = link.args_sha256
        elif link.event_type == "decided":
            if not can_decide:
                yield ChainError(position, "second_decision", "it is a second decision, and no resume had failed")
            if requested_hash not in (None, link.args_sha256):
                yield ChainError(position, "other_args", "its args differ from the requested args")
            decided_hash, can_decide, is_approved = link.merged_sha256, False, link.is_approving
        elif link.event_type == "rerouted":
            if decided_hash is not None or is_revoked:
                yield ChainError(position, "late_reroute", "it changes the reviewers of a closed approval")
        elif link.event_type == "resume_failed":
            can_decide = True  # HITLy records each retry as a decision.
        elif link.event_type == "cancelled":
            is_revoked = True
        elif link.event_type == "resumed":
            is_revoked = False  # A callback that was in progress during the revocation has arrived.
            if decided_hash not in (None, link.args_sha256):
                yield ChainError(position, "other_args", "its args differ from the decided args")
        elif link.event_type == "executed":
            if not is_approved or is_revoked:
                cause = "the approval was revoked" if is_approved else "follows no approving decision"
                yield ChainError(position, "not_approved", f"it reports a result, but {cause}")
            elif decided_hash != link.args_sha256:
                yield ChainError(position, "other_args", "its args differ from the approved args")
            if is_executed:
                yield ChainError(position, "second_result", "it is a second result")
            is_executed = is_consumed = True
        elif link.event_type == "consumed":
            if not is_approved:
                yield ChainError(
                    position, "not_approved", "it consumes the approval, but follows no approving decision"
                )
            elif decided_hash != link.args_sha256:
                yield ChainError(position, "other_args", "its args differ from the approved args")
            if is_consumed:
                yield ChainError(position, "second_consumption", "it consumes the approval a second time")
            is_consumed = True
