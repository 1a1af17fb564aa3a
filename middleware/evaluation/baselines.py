"""`eval`: compares endpoints with a single sample and with a vote of equal token usage."""

from collections.abc import Sequence

from graphs.runtime.settings import MAX_AGENTS
from middleware.datasets.example import Example
from middleware.evaluation.results import ResultRow
from middleware.evaluation.runner import Runner
from middleware.evaluation.scores import VariantScore
from middleware.evaluation.summaries import EndpointSummary, EvaluationSummary, RunSummary
from middleware.evaluation.variants import Variant


class Evaluation:
    def __init__(self, endpoints: Sequence[Variant]) -> None:
        self._endpoints = endpoints
        self.variants = list(dict.fromkeys([*endpoints, *map(_derive_single_sample, endpoints)]))

    async def run(self, runner: Runner, examples: Sequence[Example]) -> list[ResultRow]:
        def derive_votes(rows: list[ResultRow]) -> list[Variant]:
            return [_derive_equal_vote(variant, rows) for variant in self._endpoints]

        return await runner.run(examples, self.variants, self._endpoints, derive_votes)

    def summarize_rows(
        self, rows: Sequence[ResultRow], run_summary: RunSummary
    ) -> EvaluationSummary:
        scores = [VariantScore(variant, rows) for variant in self._endpoints]
        endpoints = {
            score.variant.name: _summarize_endpoint(score, scores, rows) for score in scores
        }
        return {**run_summary, "endpoints": endpoints}


def compute_equal_vote_size(variant: Variant, sample: Variant, rows: Sequence[ResultRow]) -> int:
    """Return how many runs of `sample` use as many tokens as `variant`, prompts included."""
    variant_tokens = sample_tokens = 0
    for row in rows:
        variant_usage, sample_usage = row.results[variant].usage, row.results[sample].usage
        # A failed call uses no tokens, which would bias the ratio.
        if variant_usage.tokens and sample_usage.tokens:
            variant_tokens += variant_usage.tokens
            sample_tokens += sample_usage.tokens
    ratio = variant_tokens / sample_tokens if sample_tokens else 1
    return min(MAX_AGENTS, max(1, round(ratio)))


def _derive_single_sample(variant: Variant) -> Variant:
    return variant.derive_vote(1, review=None)


def _derive_equal_vote(variant: Variant, rows: Sequence[ResultRow]) -> Variant:
    vote_size = compute_equal_vote_size(variant, _derive_single_sample(variant), rows)
    return variant.derive_vote(vote_size, review=None)


def _find_evaluated_vote(variant: Variant, rows: Sequence[ResultRow]) -> Variant:
    """Return the vote in `rows` whose size is closest to equal token usage.

    The size may be inexact, because a budget can drop rows from which it was computed.
    """
    equal_size = compute_equal_vote_size(variant, _derive_single_sample(variant), rows)
    sizes = sorted(range(1, MAX_AGENTS + 1), key=lambda size: abs(size - equal_size))
    votes = (variant.derive_vote(size, review=None) for size in sizes)
    return next(vote for vote in votes if all(vote in row.results for row in rows))


def _summarize_endpoint(
    score: VariantScore, endpoint_scores: list[VariantScore], rows: Sequence[ResultRow]
) -> EndpointSummary:
    sample_score = VariantScore(_derive_single_sample(score.variant), rows)
    vote_score = VariantScore(_find_evaluated_vote(score.variant, rows), rows)
    return {
        **score.to_json(),
        "rounds": score.summarize_rounds(),
        "one_sample": sample_score.to_json(),
        "equal_vote": vote_score.to_json(),
        "against_one_sample": score.compare_with(sample_score).to_json(),
        "against_equal_vote": score.compare_with(vote_score).to_json(),
        "against_endpoints": {
            other_score.variant.name: score.compare_with(other_score).to_json()
            for other_score in endpoint_scores
            if other_score is not score
        },
    }
