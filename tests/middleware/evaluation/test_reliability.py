"""Calibration error, AUROC and their intervals, against known values."""

import random

import pytest

from middleware.evaluation.reliability import Prediction, summarize_reliability


def test_metrics_match_manual_calculation():
    pairs = [(0.2, False), (0.2, True), (0.8, False), (0.8, True), (0.95, True), (1, True)]
    summary = summarize_reliability([Prediction(*pair) for pair in pairs], [0.97])
    assert summary["auroc"]["value"] == 6 / 8
    assert summary["calibration_error"]["value"] == pytest.approx((0.6 + 0.6 + 0.05) / 6)
    assert [row["questions"] for row in summary["reliability"]] == [2, 2, 2]
    thresholds = {
        row["min_confidence"]: (row["questions"], row["accuracy"]["value"])
        for row in summary["thresholds"]
    }
    assert (thresholds[0.8], thresholds[0.85], thresholds[0.97]) == ((4, 0.75), (2, 1), (1, 1))


def test_perfect_ranking_of_few_rows_has_a_wide_interval():
    auroc = summarize_reliability([Prediction(0.1, False), Prediction(0.9, True)] * 3)["auroc"]
    assert auroc["value"] == auroc["interval"][1] == 1 and auroc["interval"][0] < 0.7


@pytest.mark.parametrize("bias", [0, 0.1])
def test_intervals_cover_the_true_values(bias):
    """Confidences of 0.2 and 0.8 are equally frequent. The first is too high by `bias`."""
    rng, miss_counts = random.Random(0), {"calibration_error": 0, "auroc": 0}
    probabilities = {0.2: 0.2 - bias, 0.8: 0.8}
    true_positive_rate = 0.8 / (1 - bias)
    false_positive_rate = 0.2 / (1 + bias)
    true_values = {
        "calibration_error": bias / 2,
        "auroc": (1 + true_positive_rate - false_positive_rate) / 2,
    }
    for _ in range(100):
        confidences = rng.choices([0.2, 0.8], k=200)
        summary = summarize_reliability(
            [Prediction(value, rng.random() < probabilities[value]) for value in confidences]
        )
        for name, true_value in true_values.items():
            low, high = summary[name]["interval"]
            miss_counts[name] += not low <= true_value <= high
    assert max(miss_counts.values()) <= 9
