"""Replaces an origin that is not installed or whose settings are invalid: requests fail, resumes are retried."""

from sayso.domain.attempt import DeliveryStatus, Result
from sayso.origins.base import Origin, OriginFields, Reading, ResumeRequest, build_resume_error
from sayso.outbound.client import OutboundHttpClient
from sayso.plugins import PlaceholderSettings, UnavailablePlugin
from sayso.protocol.errors import ConflictError


class UnavailableOrigin(UnavailablePlugin, Origin[OriginFields, PlaceholderSettings]):
    fields = OriginFields
    settings = PlaceholderSettings

    def read(self, fields: OriginFields, settings: PlaceholderSettings) -> Reading:
        raise ConflictError(self.reason, code="plugin_unavailable")

    async def resume(self, call: ResumeRequest[OriginFields, PlaceholderSettings]) -> Result:
        return Result(DeliveryStatus.RETRYABLE, self.reason)

    async def probe(self, settings: PlaceholderSettings, outbound: OutboundHttpClient) -> None:
        raise build_resume_error(DeliveryStatus.PERMANENT_FAILURE, self.reason)
