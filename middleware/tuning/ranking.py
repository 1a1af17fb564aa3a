"""Compares scored variants by price and accuracy."""

from collections.abc import Collection, Sequence

from middleware.evaluation.scores import VariantScore
from middleware.evaluation.statistics import compute_bonferroni_z
from middleware.evaluation.summaries import PairedSummary
from middleware.tuning.summaries import DebateComparison, PriceUnit, RankedVariantSummary


def select_price_unit(scores: Sequence[VariantScore]) -> PriceUnit:
    costs = [score.usage.cost for score in scores]
    return "cost" if None not in costs and any(costs) else "tokens"


def get_price(score: VariantScore, unit: PriceUnit) -> float:
    return score.usage.cost or 0 if unit == "cost" else score.usage.tokens


def summarize_scores(
    scores: Sequence[VariantScore],
    allowed_scores: Collection[VariantScore],
    current_score: VariantScore | None,
    best_score: VariantScore | None,
    z: float | None,
) -> list[RankedVariantSummary]:
    """`scores` is sorted by price. If the critical value `z` is None, nothing is compared."""

    def compare_scores(score: VariantScore, baseline: VariantScore | None) -> PairedSummary | None:
        if z is None or baseline is None or baseline is score:
            return None
        return score.compare_with(baseline).to_json(z)

    summaries: list[RankedVariantSummary] = []
    max_correct_count = -1
    for score in scores:
        correctness = score.correctness
        summaries.append(
            {
                **score.to_json(),
                "label": score.variant.name,
                "debates": score.variant.is_debate,
                "within_limits": score in allowed_scores,
                "against_best": compare_scores(score, best_score),
                "against_current": compare_scores(score, current_score),
                "on_frontier": correctness.total > 0
                and correctness.correct_count > max_correct_count,
                "against_reference": None,
                "cost_share": None,
                "escalation_rate": None,
            }
        )
        max_correct_count = max(max_correct_count, correctness.correct_count)
    return summaries


def compare_debate_with_vote(scores: Sequence[VariantScore]) -> DebateComparison | None:
    """Compare the most accurate debate with the most accurate of its baselines.

    They are the vote that is nearest in price, the debate's own first round, each cheaper model
    alone, and the judge's model alone. So a gain from stopping early or from a stronger judge is
    not attributed to debate.
    """
    unit = select_price_unit(scores)
    one_round_scores = [score for score in scores if not score.variant.is_debate]
    votes = [score for score in one_round_scores if _is_plain_vote(score)]

    def find_first_rounds(debate: VariantScore) -> list[VariantScore]:
        return [
            score
            for score in one_round_scores
            if score.variant.endpoint.protocol == debate.variant.endpoint.protocol
            and score.variant.agents == debate.variant.agents
        ]

    def ran_past_first_round(debate: VariantScore) -> bool:
        return all(score.usage.calls != debate.usage.calls for score in find_first_rounds(debate))

    debates = [score for score in scores if score.variant.is_debate and ran_past_first_round(score)]
    if not (debates and votes and debates[0].correctness.total):
        return None
    best_debate = max(
        debates, key=lambda score: (score.correctness.correct_count, -get_price(score, unit))
    )
    debate_price = get_price(best_debate, unit)
    judge_spec = best_debate.variant.endpoint.debate.judge_spec
    judge_models = {judge_spec.model} if judge_spec else set()
    single_scores = [
        score
        for score in votes
        if len(score.variant.agents) == 1
        and (get_price(score, unit) <= debate_price or _get_models(score) <= judge_models)
    ]
    nearest_vote = min(votes, key=lambda score: abs(get_price(score, unit) - debate_price))
    baselines = [nearest_vote, *find_first_rounds(best_debate), *single_scores]
    baseline = max(baselines, key=lambda score: score.correctness.correct_count)
    z = compute_bonferroni_z(len({score.correctness for score in debates}))
    has_costs = unit == "cost" and debate_price > 0
    return {
        "debate": best_debate.variant.name,
        "vote": baseline.variant.name,
        "token_ratio": baseline.usage.tokens / max(1, best_debate.usage.tokens),
        "cost_ratio": get_price(baseline, unit) / debate_price if has_costs else None,
        "is_other_model": len(baseline.variant.agents) == 1
        and _get_models(baseline) != _get_models(best_debate),
        **best_debate.compare_with(baseline).to_json(z),
    }


def _is_plain_vote(score: VariantScore) -> bool:
    return score.variant.is_voting and not score.variant.endpoint.debate.is_adaptive


def _get_models(score: VariantScore) -> set[str | None]:
    return {agent.model or score.variant.endpoint.debate.model for agent in score.variant.agents}
