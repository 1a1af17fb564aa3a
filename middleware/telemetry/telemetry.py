"""Send each debate's record to metrics, logs and traces."""

import asyncio
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from langsmith import tracing_context

from middleware.errors import SettingsError
from middleware.settings.schema import Settings
from middleware.telemetry.debate_metrics import record_debate_metrics
from middleware.telemetry.metrics import Metrics
from middleware.telemetry.records import DebateRecord

log = logging.getLogger("debate")

# Records are processed after the response is sent, to keep them out of its latency. This is the
# maximum delay if no request calls `flush_records` first.
_FLUSH_DELAY_SECONDS = 0.01
_MAX_LOGGED_CAUSES = 5


class Telemetry:
    def __init__(self, settings: Settings) -> None:
        self.metrics = Metrics(settings)
        self._is_langsmith_enabled = "langsmith" in settings.tracing
        self._pending_records: list[DebateRecord] = []
        self._span_exporter = None
        if "opentelemetry" in settings.tracing:
            self.check_dependencies(settings)
            from middleware.telemetry.traces import DebateSpanExporter

            self._span_exporter = DebateSpanExporter()

    @staticmethod
    def check_dependencies(settings: Settings) -> None:
        """Raise `SettingsError` if `settings.tracing` needs a package that is not installed."""
        try:
            if "opentelemetry" in settings.tracing:
                import_module("middleware.telemetry.traces")
        except ModuleNotFoundError:
            message = "tracing: opentelemetry needs the `otel` extra: pip install '.[otel]'"
            raise SettingsError(message) from None

    @contextmanager
    def track_debate(self) -> Iterator[None]:
        """Count the block as a running debate, and apply the `langsmith` setting to its graphs."""
        # This overrides an inherited LANGSMITH_TRACING, which would export every prompt.
        with (
            self.metrics.running_debates.track_inprogress(),
            tracing_context(enabled=self._is_langsmith_enabled),
        ):
            yield

    def record_debate(self, record: DebateRecord) -> None:
        if not self._pending_records:
            asyncio.get_running_loop().call_later(_FLUSH_DELAY_SECONDS, self.flush_records)
        self._pending_records.append(record)

    def flush_records(self) -> None:
        """Process the pending records."""
        records, self._pending_records = self._pending_records, []
        for record in records:
            record_debate_metrics(self.metrics, record)
            _log_debate(record)
            if self._span_exporter:
                self._span_exporter.export_debate(record)

    def render_metrics(self) -> bytes:
        self.flush_records()
        return self.metrics.render_metrics()

    def close(self) -> None:
        self.flush_records()
        if self._span_exporter:
            self._span_exporter.close()


def _log_debate(record: DebateRecord) -> None:
    level = logging.WARNING if record.status in ("failed", "degraded") else logging.INFO
    if not log.isEnabledFor(level):
        return
    fields: dict[str, object] = {
        "debate_id": record.id,
        "endpoint": record.endpoint_name,
        "caller": record.caller_name,
        "result": record.status,
        "status": record.http_status,
        "calls": record.call_count,
        "tokens": record.total_tokens,
        "seconds": round(record.seconds, 3),
    }
    if level > logging.INFO:
        fields["failed_calls"] = Counter(
            f"{attempt.upstream}: {attempt.result}"
            for attempt in record.attempts
            if attempt.result != "ok"
        )
    # Also logged for a successful debate, because a fallback may hide an exhausted account.
    if causes := [
        f"{attempt.upstream}: {attempt.cause}" for attempt in record.attempts if attempt.cause
    ]:
        fields["failure_causes"] = dict(Counter(causes).most_common(_MAX_LOGGED_CAUSES))
    log.log(level, "debate ended", extra={"fields": fields})
