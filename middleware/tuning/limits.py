"""The user's limits on the cost, tokens and latency of a recommended variant."""

from dataclasses import dataclass
from math import inf

from middleware.errors import ProxyError
from middleware.evaluation.budget import Usage
from middleware.tuning.summaries import LimitsSummary


@dataclass(frozen=True, slots=True)
class Limits:
    """Limits per example, on the mean cost, the mean tokens and the 95th percentile of latency."""

    max_cost: float | None = None
    max_tokens: float | None = None
    max_latency_seconds: float | None = None

    def allows_usage(self, total_usage: Usage, p95_seconds: float, example_count: int) -> bool:
        mean_usage = total_usage.compute_mean(example_count)
        if self.max_cost is not None and mean_usage["cost"] is None:
            raise ProxyError(
                "--max-cost needs prices: add them under `prices` in the settings, or use "
                "--max-question-tokens. The calls are recorded, so a rerun makes no new calls."
            )
        return (
            (mean_usage["cost"] or 0) <= (self.max_cost or inf)
            and mean_usage["tokens"] <= (self.max_tokens or inf)
            and p95_seconds <= (self.max_latency_seconds or inf)
        )

    def to_json(self) -> LimitsSummary:
        return {
            "cost": self.max_cost,
            "tokens": self.max_tokens,
            "latency": self.max_latency_seconds,
        }
