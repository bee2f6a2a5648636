"""Posts signed notifications to a URL. The secret is not the resume secret, so a POST cannot pass as a callback."""

import base64
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from sayso.channels.base import Channel, NotificationBatch
from sayso.outbound.urls import CredentialFreeUrl
from sayso.plugins import HeaderValue, PluginSettings, declare_secret_field
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import dumps
from sayso.protocol.models import remove_nulls
from sayso.protocol.signatures import build_callback_headers
from sayso.settings import Settings


def _validate_webhook_secret(text: str) -> str:
    with suppress(ValueError):
        if text.startswith("whsec_") and len(base64.b64decode(text.removeprefix("whsec_"), validate=True)) >= 24:
            return text
    raise ValueError("must be whsec_ and at least 24 random bytes in base64")


class WebhookSettings(PluginSettings):
    webhook_url: CredentialFreeUrl | None = Field(None, title="Webhook URL")
    webhook_secret: Annotated[HeaderValue, AfterValidator(_validate_webhook_secret)] | None = declare_secret_field(
        "Signing secret", "`whsec_`, followed by the output of `openssl rand -base64 32`."
    )

    @model_validator(mode="after")
    def _require_secret_with_url(self) -> Self:
        if self.webhook_url and not self.webhook_secret:
            raise InvalidFieldError("webhookSecret", "is required with a webhookUrl")
        return self

    def addresses(self) -> Mapping[str, str | None]:
        return {"webhookUrl": self.webhook_url}


class Webhook(Channel[WebhookSettings]):
    name = "webhook"
    title = "Webhook"
    settings = WebhookSettings
    kinds = Channel.kinds | {"changed"}
    quiet_seconds = 1
    needs = "webhookUrl"

    def is_on(self, settings: WebhookSettings, instance: Settings) -> bool:
        return settings.webhook_url is not None

    async def send(self, batch: NotificationBatch[WebhookSettings]) -> None:
        entries = [
            {
                "id": notification.id,
                "type": notification.kind,
                "approvalId": notification.approval_id,
                "project": notification.project,
            }
            | remove_nulls(
                {
                    "action": notification.action,
                    "args": notification.args,
                    "redacted": notification.is_redacted or None,
                    "toolDefinitionStatus": notification.definition_status,
                    "status": notification.status,
                    "reviewUrl": notification.url,
                }
            )
            for notification in batch.notices
        ]
        body, settings = dumps({"notices": entries}), batch.settings
        message_id = f"{batch.notices[0].id}_{len(entries)}"
        headers = build_callback_headers(settings.webhook_secret or "", message_id, body, int(time.time()))
        await batch.post(settings.webhook_url or "", body, headers)
