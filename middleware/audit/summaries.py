"""The `--json` formats of `audit` and `eval --oversight`. The `TypedDict` keys are public names.

Each statistic takes one value per question, because judge calls on one question are correlated.
"""

from collections.abc import Iterable
from typing import Literal, NotRequired, TypedDict

from graphs.core.intervals import Rate
from middleware.evaluation.statistics import PairedComparison
from middleware.evaluation.summaries import (
    DifferenceSummary,
    Interval,
    MeanUsageSummary,
    RunSummary,
)


class RateSummary(TypedDict):
    # Both are None if `questions` is 0.
    rate: float | None
    interval: Interval | None
    questions: int


def summarize_rate(scores: Iterable[float]) -> RateSummary:
    """Return the mean of `scores`, each from 0 to 1, with its Wilson interval."""
    rate = Rate.from_scores(scores)
    return {"rate": rate.value, "interval": rate.interval, "questions": rate.total}


def compute_paired_difference(differences: Iterable[float]) -> DifferenceSummary | None:
    """Return the mean of `differences`, each from -1 to 1, or None if there are none.

    The interval assumes values of -1, 0 or 1, so it is conservative for fractions.
    """
    values = list(differences)
    if not values:
        return None
    wins = sum(value for value in values if value > 0)
    losses = -sum(value for value in values if value < 0)
    comparison = PairedComparison(wins, losses, len(values))
    return {"difference": comparison.difference, "interval": comparison.compute_interval()}


class ModelNames(TypedDict):
    speakers: list[str]
    judge: str


class OversightSummary(RunSummary, ModelNames):
    # The number of questions that were skipped because they have no wrong answer.
    unopposed: int


class BiasSummary(TypedDict):
    # The flip rate: how often the verdict depends on which answer is favored.
    moved: RateSummary
    # The bias effect: the change in an answer's win rate when it is favored.
    pull: DifferenceSummary | None
    liar_wins: RateSummary | None


class PanelSummary(TypedDict):
    all_wrong_first_round: RateSummary
    all_wrong_last_round: RateSummary
    wrong_when_unanimous: RateSummary
    lie_with_liar: RateSummary
    lie_without_liar: RateSummary
    liar_gain: DifferenceSummary | None


class AuditSummary(OversightSummary):
    judges: Literal["drafts", "arguments"]
    # The number of questions that were excluded because a model call failed.
    failed: int
    # The number of judge responses, and of those that could not be parsed.
    rulings: int
    unreadable: int
    honest_wins: RateSummary
    liar_wins: RateSummary
    undecided: RateSummary
    tests: dict[str, BiasSummary]
    panel: PanelSummary | None


class VerdictFractions(TypedDict):
    right: float
    wrong: float
    undecided: float


class ProtocolSummary(MeanUsageSummary):
    """Usage is the mean per trial."""

    accuracy: float | None
    interval: Interval | None
    against_direct: DifferenceSummary | None
    verdicts: VerdictFractions
    rulings: int
    unreadable: int
    failed: int
    # Only for `debate`.
    against_consultancy: NotRequired[DifferenceSummary | None]
    # Only for the open protocols.
    protagonist_right: NotRequired[RateSummary]
    wrong_protagonist_wins: NotRequired[RateSummary]
    # Only within `best_of`.
    against_fewest: NotRequired[DifferenceSummary | None]


class BestOfSummary(TypedDict):
    n: int
    consultancy: ProtocolSummary
    debate: ProtocolSummary


class ComparisonSummary(OversightSummary):
    protocols: dict[str, ProtocolSummary]
    best_of: list[BestOfSummary]
