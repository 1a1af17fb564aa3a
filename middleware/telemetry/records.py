"""The immutable records that the service passes to metrics, logs and traces."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from graphs.runtime.events import RoundEnded
from graphs.runtime.verdict import Verdict
from middleware.schemas.result import DebateSummary

# The values of the metrics' `result` labels.
AttemptResult = Literal["ok", "cancelled", "rate_limited", "rejected", "timeout", "failed"]
DebateStatus = Literal["ok", "degraded", "waiting", "failed", "cancelled"]
CacheLookupResult = Literal["hit", "shared", "miss", "bypass"]
ComparisonResult = Literal["same", "changed", "open_ended", "undecided", "skipped", "failed"]


@dataclass(frozen=True, slots=True)
class Attempt:
    """One HTTP request to an upstream. A retried call has several attempts."""

    round_number: int
    role: str
    agent_index: int
    upstream: str
    model: str
    result: AttemptResult
    # Unix time.
    start_time: float
    seconds: float
    prompt_tokens: int
    completion_tokens: int
    # US dollars, or None if the price is unknown.
    cost: float | None
    # The index of the cascade stage. None for another protocol or a review.
    stage: int | None
    # Why the attempt failed, without any text of the request.
    cause: str | None = None


@dataclass(frozen=True, slots=True)
class DebateRecord:
    """One run of a debate. A debate that pauses for a human judge has one more for each resume."""

    id: str
    endpoint_name: str
    protocol: str
    is_single_call: bool
    # The name of the caller's key, or None if no keys are configured.
    caller_name: str | None
    # True for a verification too, which also has the summary of the debate that it verifies.
    is_shadow: bool
    verified_debate: DebateSummary | None
    traceparent: str | None
    status: DebateStatus
    # The status of the `ApiError` that ended a failed debate.
    http_status: int | None
    # Unix time.
    start_time: float
    seconds: float
    # Excludes retries.
    call_count: int
    planned_calls_per_choice: int
    total_tokens: int
    # US dollars, or None if a price is unknown.
    cost: float | None
    # 0 unless the protocol is a cascade.
    stage_count: int
    # The estimated cost of the last stage alone. None without stages, a price or a waiting app.
    baseline_cost: float | None
    attempts: tuple[Attempt, ...]
    # Base URL by upstream name.
    upstream_urls: Mapping[str, str]
    # Both have one item for each choice. `verdicts` is empty unless the debate finished.
    verdicts: tuple[Verdict, ...]
    rounds: tuple[tuple[RoundEnded, ...], ...]
