"""`sayso.configuration.v1`: events that belong to a project's log, but to no approval's chain."""

import hashlib
from typing import Annotated, Literal

import msgspec

from sayso.evidence.ambiguity import AMBIGUITY_CAUSES, find_ambiguity
from sayso.evidence.events import compute_content_hash
from sayso.evidence.log_record import Entry, Hex
from sayso.protocol.decisions import Decider
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.ids import generate_id
from sayso.protocol.times import from_iso, to_iso

CONFIGURATION_SPEC = "sayso.configuration.v1"
# The `seq` of a configuration event's log entry. Chains start at 1.
CONFIGURATION_SEQ = 0

ConfigurationEventType = Literal[
    "project_created",
    "baseline_recorded",
    "settings_changed",
    "project_paused",
    "project_unpaused",
    "sink_changed",
    "resume_secret_rotated",
    "rules_saved",
    "role_set",
    "role_removed",
    "team_recorded",
    "team_changed",
    "team_deleted",
    "team_member_added",
    "team_member_removed",
    "user_changed",
    "user_removed",
    "delegation_started",
    "delegation_ended",
    "key_created",
    "key_rotated",
    "key_revoked",
    "grant_created",
    "grant_revoked",
    "restored_approval_confirmed",
    "content_erased",
    "passkey_registered",
    "passkey_removed",
]


class _Integrity(msgspec.Struct, frozen=True):
    alg: Literal["sha256"]
    content_sha256: Hex


class ConfigurationEvent(msgspec.Struct, frozen=True):
    """The fields needed to verify an event. `event_type` is open, so that a verifier accepts newer types."""

    spec: Literal["sayso.configuration.v1"]
    event_id: Annotated[str, msgspec.Meta(min_length=1, max_length=500)]
    event_type: Annotated[str, msgspec.Meta(pattern=r"^[a-z_]{1,100}\Z")]
    project_id: str
    occurred_at: str
    actor: Decider | None
    data: JsonObject
    integrity: _Integrity

    @property
    def entry(self) -> Entry:
        return build_configuration_entry(self.event_type, self.integrity.content_sha256)


def build_configuration_event(
    project_id: str, event_type: ConfigurationEventType, at: int, actor: Decider | None, data: JsonObject
) -> JsonObject:
    """`actor` is None for an operator with direct database access."""
    event: JsonObject = {
        "spec": CONFIGURATION_SPEC,
        "event_id": generate_id("cfg"),
        "event_type": event_type,
        "project_id": project_id,
        "occurred_at": to_iso(at),
        "actor": msgspec.to_builtins(actor),
        "data": data,
        "integrity": {"alg": "sha256"},
    }
    event["integrity"]["content_sha256"] = compute_content_hash(event)
    return event


def read_configuration_event(value: JsonObject, raw: bytes) -> ConfigurationEvent:
    """`value` is `raw`, parsed. Raise ValueError if it is malformed or does not match its hash."""
    event = msgspec.convert(value, ConfigurationEvent)
    if compute_content_hash(value) != event.integrity.content_sha256:
        raise ValueError("its content does not match its content_sha256")
    if ambiguity := find_ambiguity(value, raw):
        raise ValueError(AMBIGUITY_CAUSES[ambiguity])
    if to_iso(from_iso(event.occurred_at)) != event.occurred_at or not "1970" <= event.occurred_at < "9999":
        raise ValueError("its occurred_at must be a UTC time in the form 2030-01-31T17:00:00.000Z")
    return event


def get_setting_subject(setting_name: str) -> str:
    return f"setting:{setting_name}"


def get_rules_subject(version: int) -> str:
    """Return the subject under which the `rules_saved` event of `version` is stored."""
    return f"rules:{version}"


def _hash_label(label: str) -> str:
    return hashlib.sha256(f"{CONFIGURATION_SPEC}\n{label}".encode()).hexdigest()


def build_configuration_entry(event_type: str, content_sha256: str) -> Entry:
    """Return the event's log entry, whose hash is derived from the label that it has in place of an approval id.

    A sink gets the entries without these events. The derivation proves to a verifier that such an entry is not the
    relabelled entry of a deleted approval.
    """
    label = f"{event_type}:{content_sha256}"
    return Entry(_hash_label(label), label, CONFIGURATION_SEQ)


def is_configuration_entry(content_sha256: str, label: str) -> bool:
    return content_sha256 == _hash_label(label)
