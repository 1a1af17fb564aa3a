"""Selects the cheapest variant whose accuracy is non-inferior to the best, within a margin."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, inf
from statistics import NormalDist
from typing import Generic, NamedTuple, TypeVar

from graphs.core.intervals import Z
from middleware.evaluation.statistics import (
    CorrectnessVector,
    PairedComparison,
    compute_bonferroni_z,
)

T = TypeVar("T")

# The z value for 80% power, used to estimate the number of additional labels.
_POWER_Z = NormalDist().inv_cdf(0.8)


class ScoredVariant(NamedTuple, Generic[T]):
    item: T
    correctness: CorrectnessVector
    price: float


# A baseline, and the difference from it that a candidate's interval must exceed.
_Hypothesis = tuple[ScoredVariant[T], float]


@dataclass(frozen=True, slots=True)
class Selection(Generic[T]):
    # None if the data supports no variant.
    selected: T | None
    # The most accurate variant; in a tie, the cheapest.
    best: T
    # The critical value of the intervals, corrected for the number of variants.
    z: float
    # Of the variants cheaper than `selected`, the one that needs the fewest additional labels.
    nearest_candidate: T | None
    additional_label_count: int | None


def select_variant(
    candidates: Sequence[ScoredVariant[T]], margin: float, current: ScoredVariant[T] | None
) -> Selection[T]:
    """`candidates` is sorted by price. `current` is the configured endpoint, if it is a candidate.

    A variant must rule out a loss of `margin` against the best. The best passes that test
    trivially, although it may lead by chance, so a change is also tested against `current`.

    The plausible candidates share a 5% error rate (weighted Bonferroni). The cheapest gets half,
    because the search ends if it passes, and the others share the rest equally.
    """
    best = max(candidates, key=lambda candidate: candidate.correctness.correct_count)
    label_count = best.correctness.total
    plausible_candidates = _filter_plausible_candidates(candidates, best, margin)
    distinct_count = len({candidate.correctness for candidate in plausible_candidates})
    corrected_z = compute_bonferroni_z(2 * (distinct_count - 1))

    def get_z(candidate: ScoredVariant[T]) -> float:
        return Z if candidate is plausible_candidates[0] else corrected_z

    def compute_sample_size(candidate: ScoredVariant[T], hypotheses: list[_Hypothesis[T]]) -> float:
        sample_sizes = (
            candidate.correctness.compare_with(baseline.correctness).compute_sample_size(
                null_difference, get_z(candidate)
            )
            for baseline, null_difference in hypotheses
            if baseline is not candidate
        )
        return max(sample_sizes, default=0.0)

    def build_hypotheses(candidate: ScoredVariant[T]) -> list[_Hypothesis[T]]:
        if current is None or candidate is current:
            return [(baseline, -margin) for baseline in candidates]
        # A variant that costs more than `current` must be superior, not only non-inferior.
        return [(best, -margin), (current, 0.0 if candidate.price > current.price else -margin)]

    selected, nearest_candidate, min_sample_size = None, None, inf
    for candidate in candidates:
        sample_size = compute_sample_size(candidate, build_hypotheses(candidate))
        if sample_size < label_count:
            selected = candidate
            break
        if sample_size < min_sample_size:
            nearest_candidate, min_sample_size = candidate, sample_size
        if candidate is current and compute_sample_size(current, [(best, -margin)]) < label_count:
            break
    additional_label_count = None
    if nearest_candidate:
        power_factor = (1 + _POWER_Z / get_z(nearest_candidate)) ** 2
        additional_label_count = ceil(min_sample_size * power_factor) - label_count
    return Selection(
        selected.item if selected else None,
        best.item,
        get_z(selected) if selected else corrected_z,
        nearest_candidate.item if nearest_candidate else None,
        additional_label_count,
    )


def _filter_plausible_candidates(
    candidates: Sequence[ScoredVariant[T]], best: ScoredVariant[T], margin: float
) -> list[ScoredVariant[T]]:
    """Drop candidates that lose significantly more than `margin`, which cannot pass by chance."""
    z = compute_bonferroni_z(len({candidate.correctness for candidate in candidates}))
    return [
        candidate
        for candidate in candidates
        if candidate.correctness.compare_with(best.correctness).compute_z_score(-margin) > -z
    ]


def compute_min_label_count(margin: float) -> int:
    """Return the labels needed to rule out a loss of `margin` if two variants never disagree."""
    return floor(PairedComparison(0, 0, 1).compute_sample_size(-margin, Z)) + 1
