"""Estimates a run's usage by a dry run of its graphs on a sample of the examples."""

from collections.abc import Sequence
from typing import Any

from graphs.core.models import ModelRequest, ModelResponse
from middleware.datasets.example import Example
from middleware.evaluation.budget import BudgetLimiter
from middleware.evaluation.call_store import CallStore
from middleware.evaluation.formatting import format_dollars
from middleware.evaluation.recording import (
    DEFAULT_COMPLETION_TOKENS,
    CallRecorder,
    estimate_call_usage,
)
from middleware.evaluation.runner import (
    Experiment,
    ProgressFactory,
    ReplayCache,
    Runner,
    ignore_progress,
)
from middleware.evaluation.summaries import Estimate, UsageSummary
from middleware.evaluation.variants import Variant
from middleware.service.service import Service
from middleware.settings.schema import Settings

_SAMPLE_SIZE = 5
_FILLER_TEXT = "And so on. "
_FILLER_TOKENS = 3


class DryRunModelClient:
    """Returns a placeholder response of the estimated length for every request."""

    def __init__(self, answer_count: int) -> None:
        """`answer_count` is the number of distinct answers that the agents give."""
        self._answer_count = answer_count

    async def complete(self, model_request: ModelRequest) -> ModelResponse:
        token_usage, agent = estimate_call_usage(model_request), model_request.agent
        filler = _FILLER_TEXT * (token_usage["completion_tokens"] // _FILLER_TOKENS)
        text = f"Step {agent}. {filler}\nThe answer is {agent % self._answer_count}."
        return ModelResponse(ModelResponse.from_text(text).choice, {"usage": token_usage})


async def estimate_run_usage(
    experiment: Experiment[Any, Any],
    examples: Sequence[Example],
    settings: Settings,
    call_store: CallStore,
    grader: Variant | None,
    replay_cache: ReplayCache,
    progress: ProgressFactory,
) -> Estimate | None:
    """Return the usage of new calls if the agents always agree, and if they give three answers.

    Returns None with a human judge. Examples whose calls are all recorded are added to
    `replay_cache`, so that the run does not evaluate them again.
    """
    if any(variant.has_human_judge for variant in experiment.variants):
        return None
    sample_size = min(len(examples), _SAMPLE_SIZE)
    sample = [
        examples[(len(examples) - 1) * index // max(1, sample_size - 1)]
        for index in range(sample_size)
    ]
    async with Service(settings.model_copy(update={"redis_url": None, "tracing": []})) as service:

        async def simulate_run(subset: Sequence[Example], answer_count: int) -> UsageSummary:
            dry_run_client = DryRunModelClient(answer_count)
            recorder = CallRecorder(settings, call_store, BudgetLimiter(1), dry_run_client)
            subset_progress = progress if len(subset) > sample_size else ignore_progress
            runner = Runner(service, recorder, grader, subset_progress, replay_cache=replay_cache)
            await experiment.run(runner, subset)
            total = recorder.limiter.usage.compute_mean(len(subset) / len(examples))
            return {
                "calls": round(total["calls"]),
                "tokens": round(total["tokens"]),
                "cost": total["cost"],
            }

        unanimous_usage = await simulate_run(sample, 1)
        if not unanimous_usage["calls"] and sample_size < len(examples):
            # A run with no new calls skips the confirmation, so every example must be checked.
            sample = list(examples)
            unanimous_usage = await simulate_run(sample, 1)
        split_usage = await simulate_run(sample, 3) if unanimous_usage["calls"] else unanimous_usage
    min_usage, max_usage = sorted([unanimous_usage, split_usage], key=lambda usage: usage["tokens"])
    return {"least": min_usage, "most": max_usage}


def format_estimate(estimate: Estimate | None, completion_tokens: int | None) -> str:
    if estimate is None:
        return "There is no estimate with a human judge."
    min_usage, max_usage = estimate["least"], estimate["most"]
    if not max_usage["calls"]:
        return "Estimate: no new calls, since they are recorded."
    calls = _format_range(f"{min_usage['calls']:,}", f"{max_usage['calls']:,}")
    tokens = _format_range(f"{min_usage['tokens']:,}", f"{max_usage['tokens']:,}")
    cost = "price unknown"
    if max_usage["cost"] is not None:
        cost = _format_range(format_dollars(min_usage["cost"]), format_dollars(max_usage["cost"]))
    return (
        f"Estimate for replies of {completion_tokens or DEFAULT_COMPLETION_TOKENS:,} tokens: "
        f"about {calls} new calls, {tokens} tokens, {cost}. Shorter replies can mean more "
        "calls; only --budget or --budget-tokens sets a limit."
    )


def _format_range(low: str, high: str) -> str:
    return low if low == high else f"{low} to {high}"
