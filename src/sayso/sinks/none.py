"""A sink that discards events. Sayso retains only the receipt of each one."""

from sayso.domain.project import NO_SINK
from sayso.outbound.client import OutboundHttpClient
from sayso.plugins import PluginSettings
from sayso.sinks.base import Sink, SinkError


class NoSink(Sink[PluginSettings]):
    name = NO_SINK
    title = "Receipts only"
    settings = PluginSettings

    async def probe(self, settings: PluginSettings, outbound: OutboundHttpClient) -> None:
        raise SinkError("This project stores no events: its evidenceSinkType is none.")
