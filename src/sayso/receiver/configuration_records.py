"""Reads the configuration events that a log record carries."""

from sayso.evidence.checkpoints import get_log_name
from sayso.evidence.configuration_events import ConfigurationEvent, read_configuration_event
from sayso.evidence.log_record import parse_log_record
from sayso.protocol.exact_json import JsonObject, loads


def read_configuration_events(body: bytes) -> list[tuple[ConfigurationEvent, JsonObject]]:
    """Return each event with its JSON value. Raise ValueError if the record or any of its events is invalid."""
    value = loads(body, type=JsonObject)
    record, events = parse_log_record(value, body), []
    for raw_event, event_value in zip(record.configuration_events, value.get("configuration_events", []), strict=True):
        event = read_configuration_event(event_value, bytes(raw_event))
        if get_log_name(event.project_id) != record.log:
            raise ValueError(f"the project_id of {event.event_id} is not that of the record's log")
        events.append((event, event_value))
    return events
