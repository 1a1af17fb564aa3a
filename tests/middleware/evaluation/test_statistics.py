from math import comb

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.core.intervals import Z, compute_wilson_interval
from middleware.evaluation.statistics import CorrectnessVector, PairedComparison


def test_interval_without_disagreement_has_wilson_width():
    bound = compute_wilson_interval(0, 80)[1]
    assert PairedComparison(0, 0, 80).compute_interval() == pytest.approx((-bound, bound))


def test_z_score_at_zero_difference_equals_mcnemar_statistic():
    assert PairedComparison(19, 3, 100).compute_z_score(0) == pytest.approx(
        (19 - 3) / (19 + 3) ** 0.5
    )


def test_interval_without_examples_is_maximal():
    assert PairedComparison(0, 0, 0).compute_interval() == (-1, 1)


@pytest.mark.parametrize(
    ("win_rate", "loss_rate"), [(0.005, 0.005), (0, 0.03), (0.02, 0.06), (0.15, 0.1), (0.6, 0.05)]
)
def test_exact_coverage_is_near_95_percent_at_any_disagreement_rate(win_rate, loss_rate):
    total, coverage = 40, 0
    for wins in range(total + 1):
        for losses in range(total + 1 - wins):
            combinations = comb(total, wins) * comb(total - wins, losses)
            probability = (
                combinations
                * win_rate**wins
                * loss_rate**losses
                * (1 - win_rate - loss_rate) ** (total - wins - losses)
            )
            if probability > 1e-7:
                low, high = PairedComparison(wins, losses, total).compute_interval()
                coverage += probability * (low <= win_rate - loss_rate <= high)
    assert coverage > 0.935


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=40))
def test_interval_contains_difference_and_is_antisymmetric(score_pairs):
    first, second = (
        CorrectnessVector.from_scores(list(column)) for column in zip(*score_pairs, strict=True)
    )
    comparison = first.compare_with(second)
    assert (comparison.wins, comparison.losses) == (
        score_pairs.count((True, False)),
        score_pairs.count((False, True)),
    )
    low, high = comparison.compute_interval()
    assert -1 <= low <= comparison.difference <= high <= 1
    assert high > low
    assert second.compare_with(first).compute_interval() == pytest.approx((-high, -low), abs=1e-7)


def test_computed_sample_size_puts_lower_bound_at_null_difference():
    scale = PairedComparison(3, 2, 50).compute_sample_size(-0.03, Z) / 50
    assert PairedComparison(3 * scale, 2 * scale, 50 * scale).compute_interval()[
        0
    ] == pytest.approx(-0.03)
