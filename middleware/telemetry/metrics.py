"""Prometheus metrics. Every label value comes from the settings or from this file."""

import asyncio
import os
import time
from collections.abc import Sequence
from functools import cache
from typing import Any, get_args

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
    multiprocess,
)

from graphs.runtime.settings import MAX_ROUNDS
from middleware.settings.schema import Settings
from middleware.telemetry.records import (
    Attempt,
    AttemptResult,
    CacheLookupResult,
    ComparisonResult,
    DebateStatus,
)

# The `endpoint` label of a request rejected before routing. It is not a valid endpoint name.
NO_ENDPOINT = "(none)"

_LATENCY_BUCKETS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)
_AGREEMENT_BUCKETS = (0.25, 0.34, 0.5, 0.67, 0.75, 0.9, 1)
_COMMON_STATUSES = ("200", "400", "429", "499", "500", "502", "503", "504")
_REJECTION_STATUSES = ("400", "401", "403", "404", "413")
_BOOLEAN_LABELS = ("true", "false")
_SAMPLE_INTERVAL_SECONDS = 5


class Metrics:
    def __init__(self, settings: Settings) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = CollectorRegistry()
        counter, histogram, gauge = self._create_counter, self._create_histogram, self._create_gauge

        self.requests = counter(
            "requests", "Requests by HTTP status; 499 is a disconnect.", "status"
        )
        self.latency = histogram(
            "request_duration_seconds", "Time to the last response byte.", _LATENCY_BUCKETS
        )
        self.first_token_latency = histogram(
            "first_token_seconds", "Time to the first token.", _LATENCY_BUCKETS
        )
        self.cache_lookups = counter("cache_requests", "Cache lookups by result.", "result")

        self.calls = counter("upstream_calls", "Calls, retries included.", "upstream", "result")
        self.call_latency = histogram(
            "upstream_duration_seconds", "Time of successful calls.", _LATENCY_BUCKETS, "upstream"
        )
        self.tokens = counter("tokens", "Tokens spent.", "kind")
        self.dollars = counter("cost_dollars", "US dollars spent on priced models.")
        self.unpriced_tokens = counter(
            "unpriced_tokens", "Tokens spent on models with no known price."
        )
        self.saved_tokens = counter("saved_tokens", "Tokens saved.", "reason")
        self.saved_dollars = counter("saved_dollars", "US dollars saved.", "reason")

        self.debates = counter("debates", "Debates by result.", "result")
        self.rounds = histogram("rounds", "Rounds run.", range(1, MAX_ROUNDS + 1))
        self.agreement = histogram(
            "agreement", "Agreement on the final answer.", _AGREEMENT_BUCKETS
        )
        self.early_stops = counter("early_stops", "Debates that stopped early on agreement.")
        self.final_answers = counter(
            "final_answers", "Final answers vs. the round 1 vote.", "changed"
        )
        self.judge_decisions = counter(
            "judge_rulings", "Judge decisions vs. the vote.", "overruled"
        )

        self.round_agreement = histogram(
            "round_agreement", "Agreement on a round's leading answer.", _AGREEMENT_BUCKETS, "round"
        )
        self.round_answers = counter(
            "round_answers", "Answers vs. the agent's previous answer.", "round", "changed"
        )
        self.round_leaders = counter(
            "round_leaders", "Leading answers vs. the previous round.", "round", "changed"
        )
        self.round_tokens = counter("round_tokens", "Tokens by round, or by the judge.", "round")
        self.round_dollars = counter("round_cost_dollars", "US dollars by round.", "round")

        self.shadow_debates = counter(
            "shadow_debates", "Shadow answers vs. direct answers.", "result"
        )
        self.shadow_tokens = counter("shadow_tokens", "Tokens spent by shadow debates.")
        self.shadow_dollars = counter("shadow_cost_dollars", "US dollars spent by shadow debates.")

        self.verdicts = counter("verdicts", "Choices returned to apps, excluding cache hits.")
        self.abstentions = counter("abstentions", "Choices that were abstentions.")
        self.stage_answers = counter("stage_answers", "Verdicts by cascade stage.", "stage")
        self.stage_dollars = counter("stage_cost_dollars", "US dollars by cascade stage.", "stage")
        self.verifications = counter("verifications", "Last stage vs. early answers.", "result")
        self.verification_tokens = counter("verification_tokens", "Tokens spent by verifications.")
        self.verification_dollars = counter(
            "verification_cost_dollars", "US dollars spent by verifications."
        )
        self.cascade_baseline_dollars = counter(
            "cascade_baseline_dollars", "Estimated US dollars for the last stage alone."
        )
        self.cascade_dollars = counter(
            "cascade_cost_dollars", "US dollars spent on the requests that have a baseline."
        )
        self.cascade_unpriced = counter(
            "cascade_unpriced", "Cascade debates omitted from both, because a price is unknown."
        )

        self.running_debates = gauge("in_flight", "Debates running now.", "livesum")
        self.redis_up = gauge("redis_up", "0 while a configured Redis is down or full.", "livemin")
        self.settings_hash = gauge("settings_hash", "The settings' hash.", "livemostrecent")
        self.settings_valid = gauge("settings_valid", "0 after a rejected reload.", "livemin")
        self._memory = gauge("memory_bytes", "Resident memory, on Linux.", "livesum")
        self._cpu = Counter("debate_cpu_seconds", "CPU time.", registry=self._registry)
        self.redis_up.set(1)
        for status in _REJECTION_STATUSES:
            self.requests(NO_ENDPOINT, status)
        self.initialize_series(settings)

    def _create_counter(self, name: str, description: str, *labels: str) -> Any:
        label_names = ("endpoint", *labels)
        # Memoized: `labels` takes a lock on each call, which adds to a cache hit's latency.
        return cache(
            Counter(f"debate_{name}", description, label_names, registry=self._registry).labels
        )

    def _create_histogram(
        self, name: str, description: str, buckets: Sequence[float], *labels: str
    ) -> Any:
        label_names = ("endpoint", *labels)
        metric = Histogram(
            f"debate_{name}", description, label_names, buckets=buckets, registry=self._registry
        )
        return cache(metric.labels)

    def _create_gauge(self, name: str, description: str, multiprocess_mode: Any) -> Gauge:
        return Gauge(
            f"debate_{name}",
            description,
            registry=self._registry,
            multiprocess_mode=multiprocess_mode,
        )

    def initialize_series(self, settings: Settings) -> None:
        """Create each series at zero, because `rate()` ignores the first sample of a series."""
        self.settings_hash.set(int(settings.digest, 16))
        self.settings_valid.set(1)
        for name, endpoint in settings.endpoints.items():
            self._initialize_endpoint_series(name, endpoint.debate.round_count)
            if stage_count := len(endpoint.debate.stage_settings):
                self._initialize_cascade_series(name, stage_count)
            for upstream in settings.upstreams:
                self.call_latency(name, upstream)
                for result in get_args(AttemptResult):
                    self.calls(name, upstream, result)

    def _initialize_endpoint_series(self, name: str, round_count: int) -> None:
        round_labels = [str(index + 1) for index in range(round_count)]
        for metric in (
            *(
                self.latency,
                self.first_token_latency,
                self.dollars,
                self.unpriced_tokens,
                self.rounds,
            ),
            *(self.agreement, self.early_stops, self.shadow_tokens, self.shadow_dollars),
            *(self.verdicts, self.abstentions),
        ):
            metric(name)
        for metric, values in (
            (self.requests, _COMMON_STATUSES),
            (self.cache_lookups, get_args(CacheLookupResult)),
            (self.tokens, ("prompt", "completion")),
            (self.saved_tokens, ("cache", "early_stop")),
            (self.saved_dollars, ("cache", "early_stop")),
            (self.debates, get_args(DebateStatus)),
            (self.final_answers, _BOOLEAN_LABELS),
            (self.judge_decisions, _BOOLEAN_LABELS),
            (self.round_agreement, round_labels),
            (self.round_tokens, [*round_labels, "judge"]),
            (self.round_dollars, [*round_labels, "judge"]),
            (self.shadow_debates, get_args(ComparisonResult)),
        ):
            for value in values:
                metric(name, value)
        for round_label in round_labels[1:] or ["2"]:
            for changed in _BOOLEAN_LABELS:
                self.round_answers(name, round_label, changed)
                self.round_leaders(name, round_label, changed)

    def _initialize_cascade_series(self, name: str, stage_count: int) -> None:
        for metric in (
            *(self.verification_tokens, self.verification_dollars),
            *(self.cascade_baseline_dollars, self.cascade_dollars, self.cascade_unpriced),
        ):
            metric(name)
        for index in range(stage_count):
            self.stage_answers(name, str(index))
            self.stage_dollars(name, str(index))
        for result in get_args(ComparisonResult):
            self.verifications(name, result)

    async def monitor_process(self) -> None:
        """Sample memory and CPU time in each worker, because any worker may serve a scrape."""
        process, previous_cpu_seconds = ProcessCollector(registry=None), 0.0
        while True:
            for family in process.collect():
                if family.name == "process_resident_memory_bytes":
                    self._memory.set(family.samples[0].value)
            cpu_seconds = time.process_time()
            self._cpu.inc(cpu_seconds - previous_cpu_seconds)
            previous_cpu_seconds = cpu_seconds
            await asyncio.sleep(_SAMPLE_INTERVAL_SECONDS)

    def render_metrics(self) -> bytes:
        if "PROMETHEUS_MULTIPROC_DIR" not in os.environ:
            return generate_latest(self._registry)
        merged_registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(merged_registry)  # type: ignore[no-untyped-call]
        return generate_latest(merged_registry)

    def record_request(self, endpoint: str, status: int, seconds: float) -> None:
        self.requests(endpoint, str(status)).inc()
        self.latency(endpoint).observe(seconds)

    def record_cache_lookup(self, endpoint: str, result: CacheLookupResult) -> None:
        self.cache_lookups(endpoint, result).inc()

    def record_attempt(self, endpoint: str, attempt: Attempt) -> None:
        self.calls(endpoint, attempt.upstream, attempt.result).inc()
        if attempt.result == "ok":
            self.call_latency(endpoint, attempt.upstream).observe(attempt.seconds)
        self.tokens(endpoint, "prompt").inc(attempt.prompt_tokens)
        self.tokens(endpoint, "completion").inc(attempt.completion_tokens)
        if attempt.cost is None:
            self.unpriced_tokens(endpoint).inc(attempt.prompt_tokens + attempt.completion_tokens)
        else:
            self.dollars(endpoint).inc(attempt.cost)

    def record_savings(
        self, endpoint: str, reason: str, tokens: float, dollars: float | None
    ) -> None:
        self.saved_tokens(endpoint, reason).inc(tokens)
        if dollars:
            self.saved_dollars(endpoint, reason).inc(dollars)
