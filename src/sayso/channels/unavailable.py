"""Replaces a channel that is not installed or whose settings are invalid, so that its notifications stay queued."""

from sayso.channels.base import Channel, ChannelError, NotificationBatch
from sayso.plugins import PlaceholderSettings, UnavailablePlugin
from sayso.settings import Settings


class UnavailableChannel(UnavailablePlugin, Channel[PlaceholderSettings]):
    settings = PlaceholderSettings

    def is_on(self, settings: PlaceholderSettings, instance: Settings) -> bool:
        return True

    async def send(self, batch: NotificationBatch[PlaceholderSettings]) -> None:
        raise ChannelError(self.reason)
