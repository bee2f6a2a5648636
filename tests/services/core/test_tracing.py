import signal

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from harness.instance import Instance, assert_json_response
from harness.waiting import wait_until

TRACE_ID, SPAN_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def traced_server(tmp_path, sink):
    with Instance(tmp_path, OTEL_EXPORTER_OTLP_ENDPOINT=sink.url, OTEL_BSP_SCHEDULE_DELAY="20") as instance:
        yield instance


def test_span_uses_envelope_trace_id_and_omits_content(traced_server, sink):
    approval_id = traced_server.create_project().create_approval(
        traceId=TRACE_ID.upper(), spanId=SPAN_ID, contextMarkdown="private words"
    )
    assert_json_response(traced_server.owner.decide(approval_id, "reject", reason="private words"))
    request = sink.wait_for_successful_request(approval_id)
    [span] = ExportTraceServiceRequest.FromString(request.content).resource_spans[0].scope_spans[0].spans
    assert (request.target, span.trace_id.hex(), span.parent_span_id.hex()) == ("/v1/traces", TRACE_ID, SPAN_ID)
    assert {attribute.key: attribute.value.string_value for attribute in span.attributes}["sayso.outcome"] == "reject"
    assert span.start_time_unix_nano < span.end_time_unix_nano
    assert not any(text in request.content for text in (b"OR-123", b"private words"))


def test_unresponsive_collector_does_not_block_delivery_or_shutdown(traced_server, sink, origin):
    project, owner = traced_server.create_project(), traced_server.owner
    sink.response = sink.hang
    assert_json_response(owner.decide(project.create_approval(traceId="not a trace id")))
    wait_until(lambda: len(sink.received) == 1)
    assert assert_json_response(owner.decide(project.create_approval(resumeUrl=origin.url)))["status"] == "decided"
    assert traced_server.kill(signal.SIGTERM) == 0
