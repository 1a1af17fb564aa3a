"""Measures how well confidences predict correctness, with 95% intervals."""

import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from math import sqrt
from operator import attrgetter
from statistics import fmean
from typing import NamedTuple, TypedDict

from graphs.core.intervals import Z, compute_wilson_interval
from middleware.evaluation.summaries import Interval

BIN_COUNT = 10
THRESHOLDS = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)

_SIMULATION_COUNT = 2000
_BISECTION_STEPS = 40


class Prediction(NamedTuple):
    confidence: float
    is_correct: bool


class Measurement(TypedDict):
    value: float
    interval: Interval


class BinSummary(TypedDict):
    """The answers whose confidence is in `range`. Only the last bin includes its upper bound."""

    range: Interval
    questions: int
    confidence: float
    accuracy: Measurement


class ThresholdSummary(TypedDict):
    min_confidence: float
    questions: int
    answered: Measurement
    accuracy: Measurement


class ReliabilitySummary(TypedDict):
    accuracy: Measurement
    calibration_error: Measurement
    # None if all answers are correct, or all are incorrect.
    auroc: Measurement | None
    brier_score: float
    reliability: list[BinSummary]
    thresholds: list[ThresholdSummary]


def summarize_reliability(
    predictions: Sequence[Prediction], extra_thresholds: Iterable[float] = ()
) -> ReliabilitySummary:
    """`predictions` is not empty. A threshold that no confidence reaches is omitted."""
    bins: dict[int, list[Prediction]] = defaultdict(list)
    for prediction in sorted(predictions):
        bins[min(int(prediction.confidence * BIN_COUNT), BIN_COUNT - 1)].append(prediction)
    return {
        "accuracy": _measure_accuracy(predictions),
        "calibration_error": _measure_calibration_error(list(bins.values())),
        "auroc": _measure_auroc(predictions),
        "brier_score": fmean((confidence - label) ** 2 for confidence, label in predictions),
        "reliability": [
            {
                "range": (index / BIN_COUNT, (index + 1) / BIN_COUNT),
                "questions": len(members),
                "confidence": fmean(member.confidence for member in members),
                "accuracy": _measure_accuracy(members),
            }
            for index, members in bins.items()
        ],
        "thresholds": [
            {
                "min_confidence": threshold,
                "questions": len(answered),
                "answered": _measure_rate(len(answered), len(predictions)),
                "accuracy": _measure_accuracy(answered),
            }
            for threshold in sorted({*THRESHOLDS, *extra_thresholds})
            if (answered := [item for item in predictions if item.confidence >= threshold])
        ],
    }


def _measure_rate(count: int, total: int) -> Measurement:
    return {"value": count / total, "interval": compute_wilson_interval(count, total)}


def _measure_accuracy(predictions: Sequence[Prediction]) -> Measurement:
    return _measure_rate(sum(label for _, label in predictions), len(predictions))


def _measure_calibration_error(bins: Sequence[Sequence[Prediction]]) -> Measurement:
    """Return the mean absolute difference between confidence and accuracy, weighted by bin size.

    By the triangle inequality, the estimate is within the summed absolute sampling errors of the
    bins. The interval uses their 95th percentile; a bootstrap interval could never include 0.
    """
    total = sum(map(len, bins))
    error = sum(abs(sum(label - confidence for confidence, label in members)) for members in bins)
    deviations = [sqrt(_estimate_residual_variance(members)) for members in bins]
    rng = random.Random(0)
    sampling_errors = sorted(
        sum(abs(rng.gauss(0, deviation)) for deviation in deviations)
        for _ in range(_SIMULATION_COUNT)
    )
    margin = sampling_errors[int(0.95 * _SIMULATION_COUNT)]
    interval = max(0.0, (error - margin) / total), min(1.0, (error + margin) / total)
    return {"value": error / total, "interval": interval}


def _estimate_residual_variance(members: Sequence[Prediction]) -> float:
    """Use the predicted variance if it is larger: a bin with no errors has none to observe."""
    return max(
        sum((label - confidence) ** 2 for confidence, label in members),
        sum(confidence * (1 - confidence) for confidence, _ in members),
    )


def _measure_auroc(predictions: Sequence[Prediction]) -> Measurement | None:
    """Return the probability that a correct answer outranks an incorrect one; a tie counts half."""
    correct_count = incorrect_count = 0
    concordant_count = 0.0
    for _, group in groupby(sorted(predictions), attrgetter("confidence")):
        labels = [prediction.is_correct for prediction in group]
        concordant_count += labels.count(True) * (incorrect_count + labels.count(False) / 2)
        correct_count += labels.count(True)
        incorrect_count += labels.count(False)
    pair_count = correct_count * incorrect_count
    if not pair_count:
        return None
    auroc = concordant_count / pair_count

    def find_bound(outer_bound: float) -> float:
        """Invert a score test with Hanley and McNeil's variance, made symmetric in the classes."""
        inner_bound = auroc
        for _ in range(_BISECTION_STEPS):
            area = (inner_bound + outer_bound) / 2
            dependence = (1 - area) / (2 - area) + area / (1 + area)
            variance = area * (1 - area) * (1 + (len(predictions) / 2 - 1) * dependence)
            if abs(area - auroc) > Z * sqrt(variance / pair_count):
                outer_bound = area
            else:
                inner_bound = area
        return outer_bound

    return {"value": auroc, "interval": (find_bound(0.0), find_bound(1.0))}
