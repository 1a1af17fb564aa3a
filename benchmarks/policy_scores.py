"""Per-row scores of answering policies, their paired intervals, and the random routing baseline."""

import random
from collections.abc import Mapping, Sequence
from itertools import product
from statistics import fmean, quantiles
from typing import NamedTuple

from middleware.evaluation.statistics import PairedComparison

BOOTSTRAP_SAMPLE_COUNT = 1000


class RowScore(NamedTuple):
    # The probability of a correct answer. It is 0 or 1, except for a randomized policy.
    correctness: float
    # In US dollars.
    cost: float


Scores = Sequence[RowScore]


def compute_accuracy(scores: Scores) -> float:
    return fmean(score.correctness for score in scores)


def compute_cost(scores: Scores) -> float:
    """Return the mean cost per row."""
    return fmean(score.cost for score in scores)


def compare_accuracy(scores: Scores, baseline: Scores) -> PairedComparison:
    differences = [
        score.correctness - baseline_score.correctness
        for score, baseline_score in zip(scores, baseline, strict=True)
    ]
    wins = sum(difference for difference in differences if difference > 0)
    losses = -sum(difference for difference in differences if difference < 0)
    return PairedComparison(wins, losses, len(differences))


def compute_cost_ratio_interval(scores: Scores, baseline: Scores) -> tuple[float, float]:
    """Return the 95% percentile interval of a paired bootstrap over rows."""
    cost_pairs = [(score.cost, other.cost) for score, other in zip(scores, baseline, strict=True)]
    generator, ratios = random.Random(0), []
    for _ in range(BOOTSTRAP_SAMPLE_COUNT):
        costs, baseline_costs = zip(*generator.choices(cost_pairs, k=len(cost_pairs)), strict=True)
        ratios.append(sum(costs) / sum(baseline_costs))
    cut_points = quantiles(ratios, n=40)
    return cut_points[0], cut_points[-1]


def _mix_scores(cheap: Scores, costly: Scores, mean_cost: float) -> list[RowScore]:
    """Return the expected scores of sending rows to `costly` at the rate that costs `mean_cost`."""
    cost_gap = compute_cost(costly) - compute_cost(cheap)
    rate = min(1, max(0, (mean_cost - compute_cost(cheap)) / cost_gap)) if cost_gap > 0 else 0
    return [
        RowScore(
            low.correctness + rate * (high.correctness - low.correctness),
            low.cost + rate * (high.cost - low.cost),
        )
        for low, high in zip(cheap, costly, strict=True)
    ]


def score_random_routing(
    scores_by_model: Mapping[str, Scores],
    training_indexes: Sequence[int],
    test_indexes: Sequence[int],
    mean_cost: float,
) -> list[RowScore]:
    """Return the expected test scores of random routing between two models, within `mean_cost`.

    The pair is the most accurate on the training rows. It is a single model, and then cheaper than
    `mean_cost`, if no mixture improves on that model.
    """
    training, test = (
        {model: [scores[index] for index in indexes] for model, scores in scores_by_model.items()}
        for indexes in (training_indexes, test_indexes)
    )
    # The tolerance admits a model whose own cost is `mean_cost`.
    cheap_models = [model for model in test if compute_cost(test[model]) <= mean_cost * (1 + 1e-9)]
    cheap_model, costly_model = max(
        product(cheap_models, training),
        key=lambda pair: compute_accuracy(
            _mix_scores(training[pair[0]], training[pair[1]], mean_cost)
        ),
    )
    return _mix_scores(test[cheap_model], test[costly_model], mean_cost)


def format_difference(scores: Scores, baseline: Scores) -> str:
    """Format the difference in accuracy, in percentage points, with its 95% interval."""
    comparison = compare_accuracy(scores, baseline)
    lower_bound, upper_bound = comparison.compute_interval()
    return (
        f"{100 * comparison.difference:+.1f} ({100 * lower_bound:+.1f} to {100 * upper_bound:+.1f})"
    )


def format_policy_row(name: str, scores: Scores, reference: Scores) -> str:
    lower_bound, upper_bound = compute_cost_ratio_interval(scores, reference)
    cost_ratio = compute_cost(scores) / compute_cost(reference)
    return (
        f"| {name} | {compute_accuracy(scores):.1%} | {format_difference(scores, reference)} "
        f"| {cost_ratio:.3f} ({lower_bound:.3f} to {upper_bound:.3f}) |"
    )
