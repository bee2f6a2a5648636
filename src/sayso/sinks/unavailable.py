"""Replaces a sink that is not installed or whose settings are invalid, so that its project fails closed."""

from sayso.domain.receipt import Receipt, UnsentEvent
from sayso.outbound.client import OutboundHttpClient
from sayso.plugins import PlaceholderSettings, UnavailablePlugin
from sayso.sinks.base import Sink, SinkError


class UnavailableSink(UnavailablePlugin, Sink[PlaceholderSettings]):
    settings = PlaceholderSettings

    def destination(self, settings: PlaceholderSettings) -> str:
        """It counts as remote, so events stay in the database and decisions wait for a receipt."""
        return "unavailable"

    async def store(self, event: UnsentEvent, settings: PlaceholderSettings, outbound: OutboundHttpClient) -> Receipt:
        raise SinkError(self.reason)

    async def probe(self, settings: PlaceholderSettings, outbound: OutboundHttpClient) -> None:
        raise SinkError(self.reason)
