"""OpenTelemetry spans (GenAI conventions), created after a debate ends. They contain no prompts.

The standard `OTEL_*` variables configure the exporter and sampling.
"""

import os
from urllib.parse import urlsplit

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from middleware.telemetry.records import Attempt, DebateRecord

# The model name can come from the request, so its length is limited.
_MAX_ATTRIBUTE_LENGTH = 200


class DebateSpanExporter:
    def __init__(self) -> None:
        name = os.environ.get("OTEL_SERVICE_NAME") or "debate-proxy"
        self._provider = TracerProvider(
            resource=Resource.create({"service.name": name}),
            span_limits=SpanLimits(max_span_attribute_length=_MAX_ATTRIBUTE_LENGTH),
            shutdown_on_exit=False,
        )
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("debate-proxy")

    def export_debate(self, record: DebateRecord) -> None:
        carrier = {"traceparent": record.traceparent or ""}
        # Only call spans have token counts, because tracing backends sum them over all spans.
        span = self._tracer.start_span(
            f"invoke_workflow {record.endpoint_name}",
            TraceContextTextMapPropagator().extract(carrier, Context()),
            start_time=_to_nanoseconds(record.start_time),
            attributes={
                "gen_ai.operation.name": "invoke_workflow",
                "gen_ai.workflow.name": record.endpoint_name,
                "debate.id": record.id,
                "debate.protocol": record.protocol,
                "debate.result": record.status,
                "debate.shadow": record.is_shadow,
            },
        )
        if record.verified_debate:
            span.set_attribute("debate.verifies", record.verified_debate["id"])
        if record.verdicts:
            span.set_attribute("debate.rounds", max(verdict.rounds for verdict in record.verdicts))
        if record.status == "failed":
            _mark_failed(span, str(record.http_status or "_OTHER"))
        if span.is_recording():
            for attempt in record.attempts:
                self._export_attempt(record, attempt, set_span_in_context(span))
        span.end(_to_nanoseconds(record.start_time + record.seconds))

    def _export_attempt(self, record: DebateRecord, attempt: Attempt, parent: Context) -> None:
        url = urlsplit(record.upstream_urls[attempt.upstream])
        model = attempt.model[:_MAX_ATTRIBUTE_LENGTH]
        span = self._tracer.start_span(
            f"chat {model}",
            parent,
            SpanKind.CLIENT,
            start_time=_to_nanoseconds(attempt.start_time),
            attributes={
                "gen_ai.operation.name": "chat",
                # The API of the call. `server.address` identifies the actual provider.
                "gen_ai.provider.name": "openai",
                "gen_ai.request.model": model,
                "gen_ai.usage.input_tokens": attempt.prompt_tokens,
                "gen_ai.usage.output_tokens": attempt.completion_tokens,
                "server.address": url.hostname or "",
                "server.port": url.port or (443 if url.scheme == "https" else 80),
                "debate.upstream": attempt.upstream,
                "debate.round": attempt.round_number,
                "debate.role": attempt.role,
                "debate.agent": attempt.agent_index,
            },
        )
        if attempt.result != "ok":
            _mark_failed(span, attempt.result)
        span.end(_to_nanoseconds(attempt.start_time + attempt.seconds))

    def close(self) -> None:
        self._provider.shutdown()


def _mark_failed(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def _to_nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
