"""Resumes a run with a signed POST to its `resumeUrl`."""

import time

from sayso.domain.approval import Approval
from sayso.domain.attempt import DeliveryStatus, Result
from sayso.origins.base import (
    Id,
    Origin,
    OriginFields,
    ResumeError,
    ResumeRequest,
    ServerSettings,
    build_unknown_outcome_error,
)
from sayso.origins.server import Server, judge
from sayso.outbound.client import OutboundHttpClient, TransportError
from sayso.outbound.urls import HttpUrl
from sayso.protocol.exact_json import JsonObject, dumps
from sayso.protocol.models import remove_nulls
from sayso.protocol.resume_payload import ResumePayload
from sayso.protocol.signatures import build_callback_headers

CALLBACK_TIMEOUT_SECONDS = 30


class CallbackFields(OriginFields):
    resume_url: HttpUrl | None = None
    step_id: Id | None = None

    @property
    def address(self) -> tuple[str, str] | None:
        return None if self.resume_url is None else ("resumeUrl", self.resume_url)

    @property
    def group(self) -> list[object] | None:
        """n8n's URL identifies the execution, not a Wait node, so whichever node is waiting receives the POST."""
        return [self.resume_url] if self.resume_url and "/webhook-waiting/" in self.resume_url else None


class CallbackOrigin[Fields: CallbackFields](Origin[Fields, ServerSettings]):
    settings = ServerSettings

    def resume_data(self, approval: Approval, answer: ResumePayload, fields: Fields) -> JsonObject:
        resume_data = remove_nulls(
            {
                "decision": answer.verdict,
                "id": approval.id,
                "metadata": approval.envelope.metadata or {},
                "editedArgs": answer.edited_args,
                "response": answer.response,
                "reason": answer.reason,
                "outcome": answer.outcome,
            }
        )
        return resume_data | answer.response_data_field

    async def resume(self, call: ResumeRequest[Fields, ServerSettings]) -> Result:
        if call.fields.group is None:
            return await self._post(call, {})
        call.require_latest()
        if call.in_doubt:
            raise build_unknown_outcome_error("An earlier attempt may have arrived.")
        result = await self._post(call, {"Connection": "close"})
        if result.is_outcome_unknown:
            raise build_unknown_outcome_error(f"{result.error} The answer may have arrived.")
        return result

    async def probe(self, settings: ServerSettings, outbound: OutboundHttpClient) -> None:
        """Fail only on authentication and gateway errors, because a receiver need not support GET."""
        response = await Server.from_settings(settings, outbound).send("GET", "")
        if response.status in (401, 403, 502, 503, 504):
            raise ResumeError(judge(response))

    async def _post(self, call: ResumeRequest[Fields, ServerSettings], headers: dict[str, str]) -> Result:
        body = dumps(self.resume_data(call.approval, call.answer, call.fields))
        # An approval has one payload, so the receiver can deduplicate by a message id derived from the approval id.
        headers |= build_callback_headers(call.secret, call.approval.id.replace("apr_", "msg_"), body, int(time.time()))
        if token := call.settings.get_token_for(call.url):
            headers["Authorization"] = f"Bearer {token}"
        try:
            return judge(await call.outbound.post(call.url, body, headers, CALLBACK_TIMEOUT_SECONDS))
        except TransportError as error:
            return Result(DeliveryStatus.RETRYABLE, str(error), is_outcome_unknown=error.is_outcome_unknown)
