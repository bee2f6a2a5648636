"""One OpenTelemetry span for each approval, from the request to its outcome, inside the agent's own trace."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sayso.domain.approval import Approval
from sayso.protocol.models import remove_nulls

_FLUSH_TIMEOUT_SECONDS = 1
_NANOSECONDS_PER_MS = 1_000_000

type TraceOutcome = Callable[[Approval, int], None]


@contextmanager
def start_tracing() -> Iterator[TraceOutcome | None]:
    """Yield None unless an OTLP endpoint is configured. A thread exports the spans from a bounded queue."""
    if not (os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")):
        yield None
        return

    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME") or "sayso"})
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    tracer = provider.get_tracer("sayso")

    def record_span(approval: Approval, now: int) -> None:
        parent = TraceContextTextMapPropagator().extract({"traceparent": _build_traceparent(approval)})
        start_ns, end_ns = approval.created_at * _NANOSECONDS_PER_MS, now * _NANOSECONDS_PER_MS
        attributes = _build_span_attributes(approval)
        tracer.start_span("sayso.approval", parent, attributes=attributes, start_time=start_ns).end(end_ns)

    try:
        yield record_span
    finally:
        flush_thread = threading.Thread(target=provider.shutdown, daemon=True)
        flush_thread.start()
        flush_thread.join(_FLUSH_TIMEOUT_SECONDS)


def _build_traceparent(approval: Approval) -> str:
    """If the envelope has no span id, the span still joins the trace, under a nonexistent parent."""
    envelope = approval.envelope
    trace_id, span_id = (
        raw_id.strip().lower().replace("-", "") for raw_id in (envelope.trace_id or "", envelope.span_id or "")
    )
    return f"00-{trace_id}-{span_id or approval.id[-16:]}-01"


def _build_span_attributes(approval: Approval) -> dict[str, str]:
    """Omit args, context and reviewer text, because users without inbox access can read the collector."""
    decision = approval.decision
    return remove_nulls(
        {
            "sayso.approval.id": approval.id,
            "sayso.project.id": approval.project_id,
            "sayso.action.name": approval.envelope.action.name,
            "sayso.outcome": decision.verdict if decision else approval.state.value,
            "sayso.decided_by.id": decision.by.id if decision else None,
        }
    )
