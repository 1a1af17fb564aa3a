"""Selects the cheapest setting that held-out examples show to be within a margin of a reference.

The cheapest of hundreds of settings that pass a test has probably passed by chance. So a cost
limit is tested instead: the best setting within the limit is selected on half of the examples and
scored on the other half. Averaging over many halvings scores every example and removes the
variance of any one split. Limits are tested in descending order until one fails.

The halves share their examples, which makes the test approximate. It is therefore run at the
one-sided level of 2.5%, for an error rate of 5%.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf
from random import Random
from statistics import NormalDist

from graphs.core.intervals import Z
from middleware.evaluation.statistics import CorrectnessVector, PairedComparison

_SPLIT_COUNT = 10
# In standard errors, for each agent beyond a pair and its fallback.
_AGENT_PENALTY = 0.3
_UNPENALIZED_AGENT_COUNT = 3
# A setting that is this many standard errors inside the margin is worth more examples.
_PROMISING_Z = 1.0
# The z value for 80% power.
_POWER_Z = NormalDist().inv_cdf(0.8)


@dataclass(frozen=True, slots=True, eq=False)
class ScoredSetting:
    correctness: CorrectnessVector
    # In the bit order of `correctness`: the examples on which its answer is not the reference's.
    mismatch_bits: int = 0
    # The number of agents in all of its stages.
    agent_count: int = 1


@dataclass(frozen=True, slots=True)
class Confirmation:
    index: int
    # The mean counts on held-out examples, of the settings selected within this setting's cost.
    held_out: PairedComparison


@dataclass(frozen=True, slots=True)
class UnconfirmedCandidate:
    index: int
    is_promising: bool
    # None if the observed difference is outside the margin.
    additional_example_count: int | None


def confirm_cheapest(
    settings: Sequence[ScoredSetting], reference: CorrectnessVector, margin: float
) -> Confirmation | None:
    """`settings` is sorted by cost. A negative `margin` requires a gain over `reference`."""
    z_scores = _compute_z_scores(settings, reference, margin)
    best_indexes = _find_running_best(settings, reference, margin, (1 << reference.total) - 1)
    limits = sorted({index for index in best_indexes if z_scores[index] > Z}, reverse=True)
    if not limits:
        return None
    # For each half: its complement, and the index that it selects within each cost limit.
    selections = [
        (other_mask, _find_running_best(settings, reference, margin, mask))
        for mask, other_mask in _split_examples(reference.total)
    ]
    confirmation = None
    for limit in limits:
        comparisons = [
            _compare_on_mask(settings[selected_indexes[limit]], reference, mask)
            for mask, selected_indexes in selections
        ]
        held_out = PairedComparison(
            sum(comparison.wins for comparison in comparisons) / _SPLIT_COUNT,
            sum(comparison.losses for comparison in comparisons) / _SPLIT_COUNT,
            reference.total,
        )
        if held_out.compute_z_score(-margin) <= Z:
            break
        confirmation = Confirmation(limit, held_out)
    return confirmation


def find_unconfirmed_candidate(
    settings: Sequence[ScoredSetting], reference: CorrectnessVector, margin: float
) -> UnconfirmedCandidate | None:
    """Return the cheapest promising setting, or else the one nearest to the margin."""
    if not settings:
        return None
    z_scores = _compute_z_scores(settings, reference, margin)
    min_z_score = min(_PROMISING_Z, max(z_scores))
    index = next(index for index, z_score in enumerate(z_scores) if z_score >= min_z_score)
    if z_scores[index] <= 0:
        return UnconfirmedCandidate(index, False, None)
    comparison = settings[index].correctness.compare_with(reference)
    sample_size = ceil(comparison.compute_sample_size(-margin, Z + _POWER_Z))
    # A setting that passes here but not on held-out examples was overestimated by its selection.
    additional_count = max(sample_size - reference.total, ceil(reference.total / 2))
    return UnconfirmedCandidate(index, z_scores[index] >= _PROMISING_Z, additional_count)


def _compute_z_scores(
    settings: Sequence[ScoredSetting], reference: CorrectnessVector, margin: float
) -> list[float]:
    comparisons = (setting.correctness.compare_with(reference) for setting in settings)
    return [comparison.compute_z_score(-margin) for comparison in comparisons]


def _compare_on_mask(
    setting: ScoredSetting, reference: CorrectnessVector, mask: int
) -> PairedComparison:
    bits = setting.correctness.bits
    wins, losses = bits & ~reference.bits & mask, reference.bits & ~bits & mask
    return PairedComparison(wins.bit_count(), losses.bit_count(), mask.bit_count())


def _find_running_best(
    settings: Sequence[ScoredSetting], reference: CorrectnessVector, margin: float, mask: int
) -> list[int]:
    """For each index, return the best index up to it, on the examples in `mask`.

    The rank is a z score with two priors against settings that lead by chance. A wrong answer
    other than the reference's counts as a loss, and each further agent has a penalty.
    """
    best_indexes, best_index, best_score = [], 0, -inf
    for index, setting in enumerate(settings):
        comparison = _compare_on_mask(setting, reference, mask)
        shared_errors = ~(setting.correctness.bits | reference.bits) & mask
        loss_count = comparison.losses + (setting.mismatch_bits & shared_errors).bit_count()
        adjusted_comparison = PairedComparison(comparison.wins, loss_count, comparison.total)
        penalty = _AGENT_PENALTY * max(0, setting.agent_count - _UNPENALIZED_AGENT_COUNT)
        score = adjusted_comparison.compute_z_score(-margin) - penalty
        if score > best_score:
            best_index, best_score = index, score
        best_indexes.append(best_index)
    return best_indexes


def _split_examples(example_count: int) -> list[tuple[int, int]]:
    """Return bit masks of random halves, each with its complement. The seed is fixed."""
    random, full_mask, masks = Random(0), (1 << example_count) - 1, []
    for _ in range(_SPLIT_COUNT):
        mask = sum(1 << index for index in random.sample(range(example_count), example_count // 2))
        masks += [(mask, full_mask ^ mask), (full_mask ^ mask, mask)]
    return masks
