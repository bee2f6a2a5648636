"""The Temporal adapter. Import it under `workflow.unsafe.imports_passed_through()`."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, Unpack

from sayso.client.core import BaseClient
from sayso.client.envelope import Envelope, build_request_body
from sayso.client.errors import RequestRefused, require_extra
from sayso.client.outcome import Outcome
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.resume_payload import ResumePayload

with require_extra("Temporal", "temporal"):
    from temporalio import activity, workflow
    from temporalio.exceptions import ApplicationError

_SIGNAL_NAME = "hitly.decision"
_ACTIVITY_NAME = "sayso.request"


def request_activity(client: BaseClient) -> Callable[..., Any]:
    """Return the activity that creates approvals. Register it with the worker."""

    @activity.defn(name=_ACTIVITY_NAME)
    async def request_approval(body: JsonObject, idempotency_key: str) -> str:
        try:
            return str((await client.transport.arun(client.operations.request(body, idempotency_key)))["id"])
        except RequestRefused as error:
            raise ApplicationError(str(error), non_retryable=True) from None

    return request_approval


async def ask(action: str, args: Mapping[str, Any], **envelope: Unpack[Envelope]) -> Outcome:
    """Request approval from a workflow and wait until it closes. Concurrent calls are supported."""
    info, signals = workflow.info(), _register_signal_handler()
    if isinstance(lifetime := envelope.get("expires_at"), timedelta):
        envelope["expires_at"] = workflow.now() + lifetime
    run_fields = {"workflowId": info.workflow_id, "temporalRunId": info.run_id, "namespace": info.namespace}
    body: JsonObject = run_fields | build_request_body(action, args, envelope)
    approval_id = await workflow.execute_activity(
        _ACTIVITY_NAME, args=[body, workflow.uuid4().hex], start_to_close_timeout=timedelta(minutes=1)
    )
    await workflow.wait_condition(lambda: approval_id in signals)
    signal = signals.pop(approval_id)
    payload = ResumePayload(
        signal["decision"],
        signal.get("outcome"),
        signal.get("args"),
        signal.get("response"),
        signal.get("reason"),
        "responseData" in signal,
    )
    return Outcome.from_resume_payload(approval_id, payload, body["action"]["args"])


def _register_signal_handler() -> dict[str, JsonObject]:
    """Register the decision handler, and return the received signals by approval id.

    They are stored on the workflow instance, which is the only state that the code of one run shares.
    """
    signals: dict[str, JsonObject] = vars(workflow.instance()).setdefault("_sayso_answers", {})

    def store_signal(signal: JsonObject) -> None:
        signals.setdefault(signal.get("id", ""), signal)

    workflow.set_signal_handler(_SIGNAL_NAME, store_signal)
    return signals
