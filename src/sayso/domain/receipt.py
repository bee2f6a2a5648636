"""Unsent evidence events, and the receipts with which a sink confirms that it has stored them."""

import msgspec

# The `store_version` of a URI that an HTTP sink returned. Version 0.1.0 stored NULL, also for synthesized URIs.
UNVERSIONED = ""


class UnsentEvent(msgspec.Struct, frozen=True):
    seq: int
    event_id: str
    content_sha256: str
    body: bytes
    may_be_stored: bool = False  # A previous attempt may have stored it.


class Receipt(msgspec.Struct, frozen=True):
    seq: int
    store_uri: str | None = None
    store_version: str | None = None
    is_stored: bool = False  # The sink holds the event although it gave no `store_uri`.


class EventRecord(msgspec.Struct, frozen=True):
    """The metadata that Sayso stores for every event, regardless of the sink."""

    seq: int
    event_id: str
    event_type: str
    occurred_at: int
    content_sha256: str
    store_uri: str | None
    store_version: str | None
    is_stored_locally: bool
