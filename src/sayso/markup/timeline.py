"""Parses and verifies an approval's stored events, for the evidence pages."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sayso.evidence.chain import Event, check_chain, read_event
from sayso.protocol.exact_json import PARSE_ERRORS, JsonObject, loads


@dataclass
class TimelineEntry:
    name: str
    event: Event
    value: JsonObject
    errors: list[str] = field(default_factory=list)

    @property
    def oversight(self) -> JsonObject:
        return self.event.oversight or {}

    @property
    def execution(self) -> JsonObject:
        execution = self.value.get("execution")
        return execution if self.event.event_type == "executed" and isinstance(execution, dict) else {}

    @property
    def reroute(self) -> JsonObject:
        reroute = self.value.get("reroute")
        return reroute if self.event.event_type == "rerouted" and isinstance(reroute, dict) else {}

    @property
    def tone(self) -> str:
        return "bad" if self.errors or self.execution.get("status") == "failed" else "good"

    @property
    def decider(self) -> object:
        decided_by = self.oversight.get("decidedBy") or self.reroute.get("by")
        display_name = decided_by.get("display") if isinstance(decided_by, dict) else None
        name, absent_user = display_name or self.oversight.get("reviewer_id"), self.oversight.get("onBehalfOf")
        return f"{name} for {absent_user.get('display')}" if isinstance(absent_user, dict) else name


@dataclass
class Timeline:
    entries: list[TimelineEntry]
    unreadable_names: list[str]

    @property
    def is_valid(self) -> bool:
        return bool(self.entries) and not self.unreadable_names and not any(entry.errors for entry in self.entries)


def build_timeline(bodies: Mapping[str, bytes | None]) -> Timeline:
    """Verify the hash chain of `bodies`, which maps each event's name to its stored bytes, or to None if missing."""
    linked_entries, unreadable_names = [], []
    for name, body in bodies.items():
        try:
            value = loads(body or b"")
            event, link = read_event(value, body or b"")
            linked_entries.append((link, TimelineEntry(name, event, value)))
        except PARSE_ERRORS:
            unreadable_names.append(name)
    linked_entries.sort(key=lambda pair: pair[0].seq)
    for error in check_chain([link for link, _ in linked_entries]):
        linked_entries[error.position][1].errors.append(error.cause)
    return Timeline([entry for _, entry in linked_entries], unreadable_names)
