"""The logistic regression, on data with known probabilities."""

import math
import random

import pytest

from graphs.voting.confidence import PanelComposition
from middleware.evaluation.calibration import (
    Observation,
    cross_validate_confidences,
    fit_calibration,
)

COMPOSITION = PanelComposition(["a", "b"], 1, [])


def draw_observations(row_count, draw_features, compute_logit):
    rng = random.Random(1)
    return [
        Observation(features, rng.random() < 1 / (1 + math.exp(-compute_logit(features))))
        for features in (draw_features(rng) for _ in range(row_count))
    ]


def test_fit_recovers_the_generating_coefficients():
    observations = draw_observations(
        20_000,
        lambda rng: {name: rng.choice([-1, 1]) for name in ("vote:a", "vote:b", "runner_up")},
        lambda features: 0.5 + 1.5 * features["vote:a"] - 0.7 * features["runner_up"],
    )
    calibration = fit_calibration(COMPOSITION, observations)
    assert calibration.intercept == pytest.approx(0.5, abs=0.06)
    expected_weights = {"vote:a": 1.5, "vote:b": 0, "runner_up": -0.7}
    assert calibration.weights == pytest.approx(expected_weights, abs=0.06)
    assert calibration.is_fitted_on(COMPOSITION) and calibration.sample_size == 20_000


@pytest.mark.parametrize("row_count", [1, 5, 50, 5000])
@pytest.mark.parametrize("vote_count", [1, 64])
def test_perfect_separation_is_bounded_by_the_rule_of_succession(row_count, vote_count):
    observations = [Observation({"vote:a": sign * vote_count}, sign > 0) for sign in (1, -1)]
    calibration = fit_calibration(COMPOSITION, observations * row_count)
    error_probability = 1 - calibration.predict_confidence({"vote:a": vote_count})
    assert 0.99 < error_probability * (row_count + 2) < 2.5


@pytest.mark.parametrize(("is_correct", "expected"), [(True, 21 / 22), (False, 1 / 22)])
def test_equal_labels_do_not_give_certainty(is_correct, expected):
    features = {"vote:a": 1, "vote:b": 1}
    calibration = fit_calibration(COMPOSITION, [Observation(features, is_correct)] * 20)
    assert calibration.predict_confidence(features) == pytest.approx(expected, abs=0.01)


def test_response_without_logprobs_counts_as_average():
    observations = draw_observations(
        3000,
        lambda rng: {"vote:a": 1, "has_logprobs:a": 1, "token_logit:a": rng.gauss(3, 0.5)},
        lambda features: 1 + 2 * (features["token_logit:a"] - 3),
    )
    calibration = fit_calibration(COMPOSITION, observations)
    assert calibration.weights["token_logit:a"] == pytest.approx(2, abs=0.25)
    assert calibration.predict_confidence({"vote:a": 1}) == pytest.approx(0.73, abs=0.03)


@pytest.mark.parametrize(("log_lengths", "expected_weight"), [([5], 0), ([4, 6], -1)])
def test_length_gets_a_weight_only_if_it_varies(log_lengths, expected_weight):
    observations = draw_observations(
        2000,
        lambda rng: {"log_length": rng.choice(log_lengths)},
        lambda features: 6 - features["log_length"],
    )
    calibration = fit_calibration(COMPOSITION, observations)
    assert calibration.weights["log_length"] == pytest.approx(expected_weight, abs=0.12)
    assert calibration.predict_confidence({"log_length": 5}) == pytest.approx(0.73, abs=0.03)


def test_cross_validation_cannot_memorize_a_label():
    observations = [Observation({f"row_{index}": 5}, index % 2 == 0) for index in range(40)]
    calibration = fit_calibration(COMPOSITION, observations)
    assert calibration.predict_confidence(observations[0].features) > 0.9
    assert cross_validate_confidences(COMPOSITION, observations) == pytest.approx([0.5] * 40)


def test_cross_validation_of_one_row_gives_the_prior():
    assert cross_validate_confidences(COMPOSITION, [Observation({"vote:a": 1}, True)]) == [0.5]
