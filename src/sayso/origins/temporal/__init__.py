"""Temporal: a workflow that waits for the signal `hitly.decision`."""

import asyncio
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from sayso.domain.approval import Approval
from sayso.domain.attempt import DeliveryStatus, Result
from sayso.origins.base import Origin, Reading, ResumeRequest, build_resume_error, required
from sayso.origins.temporal.fields import TemporalFields, TemporalSettings
from sayso.outbound.client import OutboundHttpClient
from sayso.protocol.errors import InvalidFieldError, format_missing_extra_message
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import remove_nulls
from sayso.protocol.resume_payload import ResumePayload

if TYPE_CHECKING:
    from sayso.origins.temporal.frontend import Frontend

_MISSING_EXTRA_MESSAGE = format_missing_extra_message("Temporal", "temporal")


@cache
def _is_installed() -> bool:
    return find_spec("temporalio") is not None


async def _get_frontend(settings: TemporalSettings, outbound: OutboundHttpClient) -> "Frontend":
    if not _is_installed():
        raise build_resume_error(DeliveryStatus.RETRYABLE, _MISSING_EXTRA_MESSAGE)
    await asyncio.to_thread(import_module, f"{__name__}.frontend")  # The first import takes almost a second.
    from sayso.origins.temporal.frontend import connect_frontend

    return await connect_frontend(settings, outbound)


class Temporal(Origin[TemporalFields, TemporalSettings]):
    name = "temporal"
    title = "Temporal"
    snippet = """from sayso.client.temporal import ask, request_activity

# Add request_activity(Sayso()) to the worker's activities. Then, in a workflow:
outcome = await ask("send_refund", {"amount": 100})"""
    fields = TemporalFields
    settings = TemporalSettings
    aliases = frozenset({"action_name", "args"})

    def read(self, fields: TemporalFields, settings: TemporalSettings) -> Reading:
        workflow_id = required(fields.workflow_id, "workflowId")
        address = required(fields.address or settings.address, "address", "when the project has none")
        if not _is_installed():
            raise InvalidFieldError("plugin", _MISSING_EXTRA_MESSAGE)
        return Reading(
            workflow_id,
            fields.step_id,
            address=("address", f"grpc://{address}"),
            defaults={"action": {"name": fields.action_name or "temporal-approval", "args": fields.args}},
            details={"Namespace": fields.namespace or settings.namespace},
        )

    def resume_data(self, approval: Approval, answer: ResumePayload, fields: TemporalFields) -> JsonObject:
        feedback = {"response": answer.response, "reason": answer.reason, "outcome": answer.outcome}
        signal = remove_nulls({"decision": answer.verdict, "args": answer.edited_args, "id": approval.id} | feedback)
        return signal | answer.response_data_field

    async def resume(self, call: ResumeRequest[TemporalFields, TemporalSettings]) -> Result:
        """Temporal deduplicates signals by request id only within one run, so the run id is stored first."""
        frontend = await _get_frontend(
            call.settings.restrict_to_address(call.url.removeprefix("grpc://")), call.outbound
        )
        approval = call.approval
        workflow = (call.fields.namespace or call.settings.namespace, approval.request.pause.run_id)
        run_id = (
            call.pause_id
            or call.fields.temporal_run_id
            or await frontend.get_current_run_id(*workflow, approval.created_at)
        )
        if not call.in_doubt:
            run_id = await frontend.follow_resets(*workflow, run_id)
        if run_id != call.pause_id:
            await call.save_pause_id(run_id)
        await frontend.send_signal(*workflow, run_id, approval.id, self.resume_data(approval, call.answer, call.fields))
        return Result(DeliveryStatus.SUCCEEDED)

    async def probe(self, settings: TemporalSettings, outbound: OutboundHttpClient) -> None:
        if settings.address is None:
            raise build_resume_error(DeliveryStatus.PERMANENT_FAILURE, "The project has no address to test.")
        await (await _get_frontend(settings, outbound)).check_namespace(settings.namespace)
