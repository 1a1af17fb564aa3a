import random

import pytest

from middleware.evaluation.statistics import CorrectnessVector
from middleware.tuning.selection import ScoredVariant, compute_min_label_count, select_variant


def make_candidates(total, *correct_counts):
    """Candidate i solves the first `correct_counts[i]` examples, and has price i + 1."""
    columns = [[question < count for question in range(total)] for count in correct_counts]
    return [
        ScoredVariant(index, CorrectnessVector.from_scores(column), index + 1)
        for index, column in enumerate(columns)
    ]


def make_random_candidates(rng, total, accuracies):
    columns = [[rng.random() < accuracy for _ in range(total)] for accuracy in accuracies]
    return [
        ScoredVariant(index, CorrectnessVector.from_scores(column), index + 1)
        for index, column in enumerate(columns)
    ]


def test_cheapest_variant_within_margin_is_selected():
    candidates = make_candidates(2000, 1200, 1790, 1800)
    selection = select_variant(candidates, 0.03, candidates[2])
    assert (selection.selected, selection.best) == (1, 2)


def test_equal_variants_need_min_label_count_to_select_cheaper():
    min_label_count = compute_min_label_count(0.03)
    undersampled, fully_sampled = (
        make_candidates(min_label_count - 1, 100, 100),
        make_candidates(min_label_count, 100, 100),
    )
    assert select_variant(fully_sampled, 0.03, fully_sampled[1]).selected == 0
    selection = select_variant(undersampled, 0.03, undersampled[1])
    assert (selection.selected, selection.nearest_candidate) == (None, 0)
    assert selection.additional_label_count > 0


def test_costlier_variant_needs_significant_gain():
    small_gain, large_gain = make_candidates(100, 70, 73), make_candidates(100, 70, 85)
    assert select_variant(small_gain, 0.03, small_gain[0]).selected is None
    assert select_variant(large_gain, 0.03, large_gain[0]).selected == 1


def test_gain_below_margin_keeps_cheaper_variant():
    candidates = make_candidates(5000, 4000, 4050)
    assert select_variant(candidates, 0.03, candidates[0]).selected == 0


def test_small_lead_does_not_confirm_current_variant():
    candidates = make_candidates(8, 6, 8)
    assert select_variant(candidates, 0.03, candidates[1]).selected is None


@pytest.mark.parametrize(
    ("accuracies", "current_index"),
    [([0.66] * 20 + [0.7], 20), ([0.7] * 21, 0)],
    ids=["cheaper variants exceed the margin", "no costlier variant is better"],
)
def test_false_change_rate_is_at_most_5_percent_with_many_variants(accuracies, current_index):
    rng = random.Random(1)
    candidate_sets = [make_random_candidates(rng, 150, accuracies) for _ in range(200)]
    selected_indexes = [
        select_variant(candidates, 0.03, candidates[current_index]).selected
        for candidates in candidate_sets
    ]
    assert sum(index not in (None, current_index) for index in selected_indexes) <= 0.05 * len(
        candidate_sets
    )


@pytest.mark.parametrize("current_index", [10, 11], ids=["already the cheapest", "second cheapest"])
def test_implausible_variants_do_not_block_clear_selection(current_index):
    candidates = make_candidates(200, *range(102, 152, 5), 200, 200)
    assert select_variant(candidates, 0.03, candidates[current_index]).selected == 10


def test_costlier_candidates_do_not_block_clear_selection():
    candidates = make_candidates(200, 100, 200, *range(190, 201))
    assert select_variant(candidates, 0.03, candidates[-1]).selected == 1


def test_costlier_candidate_is_tested_at_corrected_z():
    candidates = make_candidates(150, *range(142, 151), 150)
    selection = select_variant(candidates, 0.03, candidates[-1])
    assert selection.selected is None
    assert selection.z > 2.5


def test_dropping_implausible_variants_keeps_error_rate_at_most_5_percent():
    rng = random.Random(2)
    candidate_sets = [
        make_random_candidates(rng, 200, [0.5] * 10 + [0.969] * 10 + [1]) for _ in range(400)
    ]
    selected_indexes = [
        select_variant(candidates, 0.03, candidates[20]).selected for candidates in candidate_sets
    ]
    assert sum(index not in (None, 20) for index in selected_indexes) <= 0.05 * len(candidate_sets)
