"""Push notifications through an ntfy topic."""

from collections.abc import Mapping

from pydantic import Field
from yarl import URL

from sayso.channels.base import Channel, NotificationBatch, format_args, format_heading, truncate_text
from sayso.outbound.urls import CredentialFreeUrl
from sayso.plugins import HeaderValue, PluginSettings, declare_secret_field
from sayso.protocol.exact_json import dumps
from sayso.protocol.invisible import escape_line
from sayso.settings import Settings

# In characters. ntfy accepts 4,096 bytes, and a character takes up to 4 bytes in UTF-8.
_MAX_MESSAGE_LENGTH = 900


class NtfySettings(PluginSettings):
    address_names = ("ntfyUrl",)
    ntfy_url: CredentialFreeUrl | None = Field(
        None, title="Topic URL", description="Whoever can read the topic sees the args."
    )
    ntfy_token: HeaderValue | None = declare_secret_field("Access token")

    def addresses(self) -> Mapping[str, str | None]:
        return {"ntfyUrl": self.ntfy_url}


class Ntfy(Channel[NtfySettings]):
    name = "ntfy"
    title = "ntfy"
    settings = NtfySettings
    needs = "ntfyUrl"

    def is_on(self, settings: NtfySettings, instance: Settings) -> bool:
        return settings.ntfy_url is not None

    async def send(self, batch: NotificationBatch[NtfySettings]) -> None:
        notifications, token = batch.notices, batch.settings.ntfy_token
        topic = URL((batch.settings.ntfy_url or "").rstrip("/"))
        if len(notifications) == 1:
            [notification] = notifications
            text, click_url = f"{escape_line(notification.status_text)}\n{format_args(notification)}", notification.url
        else:
            text = "\n".join(format_heading([notification]) for notification in notifications)
            click_url = f"{batch.instance.public_url}/inbox"
        body = {
            "topic": topic.name,
            "title": format_heading(notifications),
            "message": truncate_text(text, _MAX_MESSAGE_LENGTH),
            "click": click_url,
        }
        await batch.post(str(topic.parent), dumps(body), {"Authorization": f"Bearer {token}"} if token else {})
