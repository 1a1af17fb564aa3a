"""Traces, as exported to a receiver on loopback."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from middleware.errors import SettingsError
from middleware.settings.schema import Settings
from middleware.telemetry.telemetry import Telemetry
from tests.support.programs import wait_until
from tests.support.proxy import run_proxy, run_proxy_process
from tests.support.upstream import make_error_response

TRACE_ID, PARENT_SPAN_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def receiver():
    """Yield a URL and its POST bodies. Runs in a thread: the last export blocks the event loop."""
    bodies = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(self.rfile.read(int(self.headers["content-length"])))
            self.do_GET(b"")

        def do_GET(self, content=b"{}"):
            self.send_response(200)
            self.send_header("content-length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", bodies
        server.shutdown()


@pytest.fixture
def export_bodies(receiver, monkeypatch):
    url, bodies = receiver
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{url}/v1/traces")
    return bodies


@pytest.fixture
def collect_spans(upstream, export_bodies):
    async def send_and_collect_spans(traceparent, tracing=("opentelemetry",)):
        main = {"base_url": upstream.url, "api_key": "sk-upstream", "max_retry_wait_seconds": 0}
        endpoints = {"default": {"agents": 2, "rounds": 2}}
        settings = {"upstreams": {"main": main}, "endpoints": endpoints, "tracing": tracing}
        async with run_proxy(settings) as proxy:
            await proxy.post_chat(headers={"traceparent": traceparent})
        return [
            span
            for body in export_bodies
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    return send_and_collect_spans


def get_attributes(span):
    return {
        attribute.key: getattr(attribute.value, attribute.value.WhichOneof("value"))
        for attribute in span.attributes
    }


async def test_debate_span_uses_traceparent_and_has_a_child_per_attempt(
    upstream, collect_spans, export_bodies
):
    upstream.script = lambda received: (
        "The answer is private." if received.index else make_error_response(503, "private")
    )
    *calls, debate = await collect_spans(f"00-{TRACE_ID}-{PARENT_SPAN_ID}-01")
    assert (debate.name, debate.parent_span_id.hex()) == ("invoke_workflow default", PARENT_SPAN_ID)
    assert get_attributes(debate)["debate.result"] == "ok"
    assert [get_attributes(call)["debate.round"] for call in calls] == [1, 1, 1, 2, 2]
    for call in calls:
        assert (call.name, call.kind) == ("chat m", Span.SPAN_KIND_CLIENT)
        assert (call.trace_id.hex(), call.parent_span_id) == (TRACE_ID, debate.span_id)
        assert debate.start_time_unix_nano <= call.start_time_unix_nano < call.end_time_unix_nano
        assert call.end_time_unix_nano <= debate.end_time_unix_nano
    (failed,) = [call for call in calls if call.status.code == Status.STATUS_CODE_ERROR]
    assert get_attributes(failed)["error.type"] == "failed"
    assert sum(get_attributes(call)["gen_ai.usage.input_tokens"] for call in calls) == 40
    for secret in (b"private", b"6 times 7", b"sk-upstream"):
        assert secret not in b"".join(export_bodies)


async def test_failure_sets_error_type_and_invalid_traceparent_is_ignored(upstream, collect_spans):
    upstream.script = lambda received: make_error_response(400)
    debate = (await collect_spans("nonsense"))[-1]
    assert (debate.parent_span_id, get_attributes(debate)["error.type"]) == (b"", "400")


async def test_no_spans_are_exported_if_unsampled_or_disabled(collect_spans):
    assert await collect_spans(f"00-{TRACE_ID}-{PARENT_SPAN_ID}-00") == []
    assert await collect_spans(f"00-{TRACE_ID}-{PARENT_SPAN_ID}-01", tracing=[]) == []


def test_missing_otel_extra_raises_settings_error(monkeypatch):
    monkeypatch.delitem(sys.modules, "middleware.telemetry.traces", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.context", None)
    with pytest.raises(SettingsError, match="otel"):
        Telemetry(Settings(tracing=["opentelemetry"]))


async def test_langsmith_receives_every_panel_response_and_no_key(upstream, tmp_path, receiver):
    url, bodies = receiver
    upstream.script = lambda received: f"Reply number {received.index}."
    settings = {
        "upstreams": {"main": {"base_url": upstream.url}},
        "endpoints": {"default": {"judge": True}},
        "tracing": ["langsmith"],
    }
    variables = {"LANGSMITH_ENDPOINT": url, "LANGSMITH_API_KEY": "unused"}
    async with run_proxy_process(tmp_path, settings, **variables) as proxy:
        assert (await proxy.post_chat(key="the-callers-own-key")).is_success
        await wait_until(
            lambda: all(b"number %d" % index in b"".join(bodies) for index in range(7)), 20
        )
    assert b"the-callers-own-key" not in b"".join(bodies)


@pytest.mark.parametrize("variable", ["LANGSMITH_TRACING", "LANGCHAIN_TRACING"])
async def test_inherited_tracing_variable_is_ignored(upstream, tmp_path, receiver, variable):
    url, bodies = receiver
    settings = {"upstreams": {"main": {"base_url": upstream.url}}}
    variables = {variable: "true", "LANGSMITH_ENDPOINT": url, "LANGSMITH_API_KEY": "unused"}
    async with run_proxy_process(tmp_path, settings, **variables) as proxy:
        assert (await proxy.post_chat()).is_success
    assert bodies == []
