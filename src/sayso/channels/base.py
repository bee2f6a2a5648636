"""The base class of channels, and shared formatting. A channel has no database access and never retries."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from sayso.domain.notification import HEADINGS, REVIEW_REQUEST_TYPES, Notification, NotificationType
from sayso.outbound.client import OutboundHttpClient, TransportError
from sayso.plugins import Plugin, PluginSettings
from sayso.protocol.invisible import escape_json, escape_text
from sayso.settings import Settings

CHANNEL_TIMEOUT_SECONDS = 20
_WHITESPACE = re.compile(r"(?:[ \t\n]|\r\n)+")


@dataclass
class ChannelError(Exception):
    """The message is shown to admins, so it must not contain a secret."""

    message: str
    retry_after_ms: int = 0


@dataclass
class NotificationBatch[Config: PluginSettings]:
    notices: list[Notification]  # Several, if they accumulated during `quiet_seconds`.
    settings: Config
    instance: Settings
    outbound: OutboundHttpClient
    to: str | None  # An email address, for a personal channel.
    # The ids of the notifications that were sent. A channel that makes several calls adds them as it goes, so that a
    # retry after a failure does not repeat them.
    done: set[str] = field(default_factory=set)
    # The reference of each posted message, by approval id. It comes back as `Notification.message_reference`.
    cards: dict[str, str] = field(default_factory=dict)

    async def post(self, url: str, body: bytes, headers: Mapping[str, str]) -> None:
        try:
            response = await self.outbound.post(url, body, headers, CHANNEL_TIMEOUT_SECONDS)
        except TransportError as error:
            raise ChannelError(str(error)) from None
        if not response.ok:
            raise ChannelError(
                f"HTTP {response.status}. {response.get_redacted_body()[:300]}".strip(), response.retry_after_ms
            )


class Channel[Config: PluginSettings](Plugin, ABC):
    settings: type[Config]
    kinds: ClassVar[frozenset[NotificationType]] = REVIEW_REQUEST_TYPES | {
        "expired",
        "stuck",
        "failed",
        "unsatisfiable",
    }
    is_personal: ClassVar[bool] = False
    # The minimum interval between messages. Notifications that arrive during it are sent as one batch.
    quiet_seconds: ClassVar[float] = 10
    needs: ClassVar[str]  # The settings that enable the channel, as shown to admins.

    @abstractmethod
    def is_on(self, settings: Config, instance: Settings) -> bool: ...

    def has_message(self, notification: Notification) -> bool:
        """Whether `send` would call the service for `notification`. Only such a call ends a channel's failure."""
        return True

    @abstractmethod
    async def send(self, batch: NotificationBatch[Config]) -> None:
        """Raise ChannelError unless the service has accepted every notification in `batch`."""


def format_single_line(text: str, max_length: int = 100) -> str:
    line = escape_text(_WHITESPACE.sub(" ", text[:max_length]).strip(" "))
    return line if max(len(text), len(line)) <= max_length else line[:max_length] + "…"


def format_heading(notifications: list[Notification]) -> str:
    first = notifications[0]
    if len(notifications) > 1:
        return f"{len(notifications)} approvals in {format_single_line(first.project)}"
    return f"{HEADINGS[first.kind]}: {format_single_line(first.action)} in {format_single_line(first.project)}"


def format_args(notification: Notification, max_length: int = 3000) -> str:
    """Format one arg a line, as JSON so that an agent's text cannot forge a line. Truncate above `max_length`."""
    if notification.args is None:
        return "" if notification.kind == "test" else "This request is sensitive. Open it to see what it is about."
    text = ""
    for name, value in notification.args.items():
        text += f"\n{json.dumps(name, ensure_ascii=False)}: {json.dumps(value, ensure_ascii=False)}"
        if len(text) > max_length + 1:
            break
    return truncate_text(escape_json(text[1 : max_length + 2]), max_length)


def truncate_text(text: str, max_length: int) -> str:
    return (
        text
        if len(text) <= max_length
        else f"{text[:max_length]}\n… This is shortened. Open the request to see all of it."
    )
