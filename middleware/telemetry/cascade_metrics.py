"""Update the metrics of a cascade: its stages, and its cost against the last stage alone."""

from middleware.telemetry.metrics import Metrics
from middleware.telemetry.records import DebateRecord


def record_cascade_metrics(metrics: Metrics, record: DebateRecord) -> None:
    endpoint = record.endpoint_name
    for verdict in record.verdicts:
        metrics.stage_answers(endpoint, str(verdict.stage)).inc()
    for attempt in record.attempts:
        if attempt.stage is not None:
            metrics.stage_dollars(endpoint, str(attempt.stage)).inc(attempt.cost or 0)
    # A shadow debate replaces no call, so it saves nothing.
    if record.is_shadow:
        return
    if record.cost is None or record.baseline_cost is None:
        metrics.cascade_unpriced(endpoint).inc()
    else:
        metrics.cascade_baseline_dollars(endpoint).inc(record.baseline_cost)
        metrics.cascade_dollars(endpoint).inc(record.cost)


def record_verification_cost(metrics: Metrics, record: DebateRecord) -> None:
    assert record.verified_debate is not None
    endpoint = record.endpoint_name
    metrics.verification_tokens(endpoint).inc(record.total_tokens)
    metrics.verification_dollars(endpoint).inc(record.cost or 0)
    # An unpriced debate has no baseline that could offset the cost of its verification.
    if record.cost is None or record.verified_debate["cost"] is None:
        metrics.cascade_unpriced(endpoint).inc()
    else:
        metrics.cascade_dollars(endpoint).inc(record.cost)
