"""A connection to a Temporal frontend, through Temporal's own SDK."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from temporalio.api.common.v1 import Payload, Payloads, WorkflowExecution
from temporalio.api.workflowservice import v1 as requests
from temporalio.service import ConnectConfig, RPCError, RPCStatusCode, ServiceClient, TLSConfig
from yarl import URL

from sayso.domain.attempt import DeliveryStatus
from sayso.origins.base import build_resume_error, build_run_not_found_error
from sayso.origins.temporal.fields import TemporalSettings
from sayso.outbound.client import OutboundHttpClient, TransportError
from sayso.outbound.redaction import redact_secrets
from sayso.protocol.exact_json import JsonObject, dumps
from sayso.protocol.times import SECOND

_TIMEOUT = timedelta(seconds=15)
_MAX_CLOCK_SKEW_MS = 2 * SECOND
_MAX_CONNECTIONS = 64
_PERMANENT_STATUSES = (RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNAUTHENTICATED)
_connections: dict[TemporalSettings, "Frontend"] = {}


@dataclass
class Frontend:
    client: ServiceClient
    settings: TemporalSettings

    async def check_namespace(self, namespace: str) -> None:
        with self._convert_rpc_errors():
            request = requests.DescribeNamespaceRequest(namespace=namespace)
            await self.client.workflow_service.describe_namespace(request, timeout=_TIMEOUT)

    async def get_current_run_id(self, namespace: str, workflow_id: str, requested_at: int) -> str:
        """Raise ResumeError if `workflow_id` was reused by a workflow that started after `requested_at`."""
        first = current = (await self._describe_execution(namespace, workflow_id, "")).workflow_execution_info
        if current.first_run_id not in ("", current.execution.run_id):
            first = (
                await self._describe_execution(namespace, workflow_id, current.first_run_id)
            ).workflow_execution_info
        if first.start_time.ToMilliseconds() > requested_at + _MAX_CLOCK_SKEW_MS:
            raise build_run_not_found_error("a new workflow with its id has started since.")
        return current.execution.run_id

    async def _describe_execution(
        self, namespace: str, workflow_id: str, run_id: str
    ) -> requests.DescribeWorkflowExecutionResponse:
        execution = WorkflowExecution(workflow_id=workflow_id, run_id=run_id)
        request = requests.DescribeWorkflowExecutionRequest(namespace=namespace, execution=execution)
        with self._convert_rpc_errors():
            return await self.client.workflow_service.describe_workflow_execution(request, timeout=_TIMEOUT)

    async def follow_resets(self, namespace: str, workflow_id: str, run_id: str) -> str:
        """Return the id of the run that replaced `run_id`. A reset copies the history, including the wait."""
        while next_run_id := (
            await self._describe_execution(namespace, workflow_id, run_id)
        ).workflow_extended_info.reset_run_id:
            run_id = next_run_id
        return run_id

    async def send_signal(
        self, namespace: str, workflow_id: str, run_id: str, request_id: str, data: JsonObject
    ) -> None:
        request = requests.SignalWorkflowExecutionRequest(
            namespace=namespace,
            workflow_execution=WorkflowExecution(workflow_id=workflow_id, run_id=run_id),
            signal_name="hitly.decision",
            input=Payloads(payloads=[Payload(metadata={"encoding": b"json/plain"}, data=dumps(data))]),
            identity="sayso",
            request_id=request_id,
        )
        with self._convert_rpc_errors(has_side_effect=True):
            await self.client.workflow_service.signal_workflow_execution(request, timeout=_TIMEOUT)

    @contextmanager
    def _convert_rpc_errors(self, *, has_side_effect: bool = False) -> Iterator[None]:
        try:
            yield
        except RPCError as error:
            message = f"Temporal answered: {redact_secrets(error.message, [self.settings.token or ''])[:600]}"
            if error.status is RPCStatusCode.NOT_FOUND and "amespace" not in error.message:
                raise build_run_not_found_error(message) from None
            if error.status in (*_PERMANENT_STATUSES, RPCStatusCode.NOT_FOUND):
                raise build_resume_error(DeliveryStatus.PERMANENT_FAILURE, message) from None
            _connections.pop(self.settings, None)  # The host name may now resolve to another address.
            raise build_resume_error(DeliveryStatus.RETRYABLE, message, is_outcome_unknown=has_side_effect) from None


async def connect_frontend(settings: TemporalSettings, outbound: OutboundHttpClient) -> Frontend:
    if settings not in _connections:
        frontend = Frontend(await _create_client(settings, outbound), settings)
        if len(_connections) >= _MAX_CONNECTIONS:
            del _connections[next(iter(_connections))]
        _connections[settings] = frontend
    return _connections[settings]


async def _create_client(settings: TemporalSettings, outbound: OutboundHttpClient) -> ServiceClient:
    url, last_error = URL(f"grpc://{settings.address}"), ""
    try:
        addresses = await outbound.resolve_host(url.raw_host or "")
    except TransportError as error:
        raise build_resume_error(DeliveryStatus.RETRYABLE, str(error)) from None
    for address in addresses:
        target = f"[{address}]:{url.port}" if ":" in address else f"{address}:{url.port}"
        try:
            return await ServiceClient.connect(ConnectConfig(target, settings.token, _build_tls_config(settings, url)))
        except (RuntimeError, ValueError) as error:
            last_error = redact_secrets(str(error), [settings.token or ""])[:400]
    raise build_resume_error(DeliveryStatus.RETRYABLE, f"No connection could be made. {last_error}")


def _build_tls_config(settings: TemporalSettings, url: URL) -> TLSConfig | bool:
    pems = [pem.encode() if pem else None for pem in (settings.tls_ca, settings.tls_certificate, settings.tls_key)]
    if not (settings.token or any(pems) if settings.tls is None else settings.tls):
        return False
    name = settings.tls_server_name or url.raw_host
    return TLSConfig(server_root_ca_cert=pems[0], client_cert=pems[1], client_private_key=pems[2], domain=name)
