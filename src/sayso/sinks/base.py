"""The sink interface. A sink has no database access and does not retry."""

from dataclasses import dataclass
from typing import ClassVar

from sayso.domain.attempt import DeliveryStatus, Result
from sayso.domain.receipt import Receipt, UnsentEvent
from sayso.evidence.events import SPEC
from sayso.outbound.client import OutboundHttpClient
from sayso.outbound.urls import get_url_origin
from sayso.plugins import Plugin, PluginSettings
from sayso.protocol.exact_json import dumps

SINK_TIMEOUT_SECONDS = 5
PING = dumps({"spec": SPEC, "event_type": "ping", "test": True})


@dataclass
class SinkError(Exception):
    """The sink did not confirm an event. `message` is shown to users, so it must not contain secrets."""

    message: str
    status: int | None = None
    retry_after_ms: int = 0

    @property
    def is_missing(self) -> bool:
        """After `fetch`: True if the sink works but no longer has the event, and False for an outage."""
        return self.status == 404

    @property
    def result(self) -> Result:
        # Even a 4xx response is retried: an admin can correct the settings, and no event may be lost.
        return Result(DeliveryStatus.RETRYABLE, self.message, self.status, retry_after_ms=self.retry_after_ms)


class Sink[Config: PluginSettings](Plugin):
    """The default methods implement a local sink, which confirms an event in the transaction that creates it."""

    settings: type[Config]
    keeps_events_in_database: ClassVar[bool] = False

    def destination(self, settings: Config) -> str | None:
        """Return the scheme, host and port of a remote store, or None for a local sink."""
        url = next(filter(None, settings.addresses().values()), None)
        return url and get_url_origin(url)

    def check_allowed(self, settings: Config, outbound: OutboundHttpClient) -> None:
        """Raise InvalidFieldError if the server's operator does not allow `settings`. Called when they are saved."""

    async def store(self, event: UnsentEvent, settings: Config, outbound: OutboundHttpClient) -> Receipt:
        """Store `event` idempotently, and return only once it is stored. Raise SinkError on failure."""
        return Receipt(event.seq)

    def readable_prefix(self, settings: Config) -> str | None:
        """Return the prefix of the URIs that `fetch` can read, or None if the sink is write-only."""
        return None

    async def fetch(self, uri: str, version: str | None, settings: Config, outbound: OutboundHttpClient) -> bytes:
        """Return the event's bytes. Raise SinkError, with status 404 only if the event no longer exists."""
        raise SinkError(f"Events cannot be read back from the sink {self.name}.")

    async def probe(self, settings: Config, outbound: OutboundHttpClient) -> None:
        """Raise SinkError unless the store accepts writes."""
