"""Fits the logistic regression from a verdict's features to the probability of being correct."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from math import exp, log1p
from operator import mul
from statistics import fmean
from typing import NamedTuple

from graphs.voting.confidence import (
    HAS_LOGPROBS_PREFIX,
    LOG_LENGTH,
    TOKEN_LOGIT_PREFIX,
    Calibration,
    Features,
    PanelComposition,
    compute_logistic,
)

FOLD_COUNT = 10

# Standard deviations of the Gaussian priors, in logits per unit of a feature.
_INTERCEPT_PRIOR = 4.0
_SHARED_PRIOR = 1.5
_PER_MODEL_PRIOR = 0.75
_LENGTH_PRIOR = 1.0

_MAX_ITERATIONS = 50
_MAX_STEP_HALVINGS = 30
_TOLERANCE = 1e-7
_COEFFICIENT_DECIMALS = 4

_Vector = Sequence[float]


class Observation(NamedTuple):
    """One verdict on a labeled example."""

    features: Features
    is_correct: bool


class _Regressor(NamedTuple):
    """A column of the design matrix: a linear combination of features."""

    combination: Features
    prior: float
    offset: float = 0.0


class _DesignRow(NamedTuple):
    values: _Vector
    target: float
    row_count: int


def fit_calibration(
    composition: PanelComposition, observations: Sequence[Observation]
) -> Calibration:
    """Return the maximum a posteriori coefficients. Every model in `composition` must be named.

    The priors and Platt's smoothed targets keep the confidence short of 0 and 1, even if the
    features separate the labels perfectly or all labels are equal.
    """
    regressors = _build_regressors(observations)
    precisions = [_INTERCEPT_PRIOR**-2, *(regressor.prior**-2 for regressor in regressors)]
    intercept, *coefficients = _minimize_loss(_build_design(regressors, observations), precisions)
    weights: Features = defaultdict(float)
    for regressor, coefficient in zip(regressors, coefficients, strict=True):
        intercept += coefficient * regressor.offset
        for name, factor in regressor.combination.items():
            weights[name] += coefficient * factor
    return Calibration.model_validate(
        {
            "models": composition.agent_models,
            "rounds": composition.rounds,
            "judge": next(iter(composition.judge_models), None),
            "sample_size": len(observations),
            "intercept": round(intercept, _COEFFICIENT_DECIMALS),
            "weights": {
                name: round(weight, _COEFFICIENT_DECIMALS)
                for name, weight in sorted(weights.items())
            },
        }
    )


def cross_validate_confidences(
    composition: PanelComposition, observations: Sequence[Observation]
) -> list[float]:
    """Return each observation's confidence, from coefficients fitted on the other folds."""
    indices = list(range(len(observations)))
    random.Random(0).shuffle(indices)
    # Without stratification, a fold with many errors is scored by a fit that saw few of them.
    indices.sort(key=lambda index: observations[index].is_correct)
    confidences = [0.0] * len(observations)
    for fold in range(min(FOLD_COUNT, len(observations))):
        held_out = set(indices[fold::FOLD_COUNT])
        training_set = [observations[index] for index in indices if index not in held_out]
        calibration = fit_calibration(composition, training_set)
        for index in held_out:
            confidences[index] = calibration.predict_confidence(observations[index].features)
    return confidences


def _build_regressors(observations: Sequence[Observation]) -> list[_Regressor]:
    """Features named `KIND:MODEL` get a shared weight, plus a smaller deviation for each model."""
    names = {name for features, _ in observations for name, value in features.items() if value}
    regressors = []
    shared_combinations: dict[str, Features] = defaultdict(dict)
    for name in sorted(names):
        if name.startswith(HAS_LOGPROBS_PREFIX):
            continue
        if name == LOG_LENGTH:
            # Uncentered, a nearly constant length would take a share of the intercept.
            mean = fmean(features.get(name, 0) for features, _ in observations)
            regressors.append(_Regressor({name: 1.0}, _LENGTH_PRIOR, -mean))
            continue
        combination = {name: 1.0}
        if name.startswith(TOKEN_LOGIT_PREFIX):
            combination |= _compute_centering_term(name, observations)
        kind, separator, _ = name.partition(":")
        shared_combinations[kind] |= combination
        if separator:
            regressors.append(_Regressor(combination, _PER_MODEL_PRIOR))
    return regressors + [
        _Regressor(combination, _SHARED_PRIOR) for combination in shared_combinations.values()
    ]


def _compute_centering_term(logit_name: str, observations: Sequence[Observation]) -> Features:
    """Subtract the model's mean, so that a response without log-probabilities counts as average."""
    indicator_name = HAS_LOGPROBS_PREFIX + logit_name.removeprefix(TOKEN_LOGIT_PREFIX)
    indicators = [features.get(indicator_name, 0) for features, _ in observations]
    logits = [features.get(logit_name, 0) for features, _ in observations]
    return {
        indicator_name: -_multiply_vectors(indicators, logits)
        / (_multiply_vectors(indicators, indicators) or 1)
    }


def _build_design(
    regressors: Sequence[_Regressor], observations: Sequence[Observation]
) -> list[_DesignRow]:
    """Merge equal observations. Votes alone have few distinct values, so that fit is fast."""
    correct_count = sum(is_correct for _, is_correct in observations)
    targets = {
        True: (correct_count + 1) / (correct_count + 2),
        False: 1 / (len(observations) - correct_count + 2),
    }
    row_counts = Counter(
        (tuple(sorted(features.items())), is_correct) for features, is_correct in observations
    )
    design = []
    for (items, is_correct), row_count in sorted(row_counts.items()):
        values = [
            regressor.offset
            + sum(value * regressor.combination.get(name, 0) for name, value in items)
            for regressor in regressors
        ]
        design.append(_DesignRow([1.0, *values], targets[is_correct], row_count))
    return design


def _minimize_loss(design: Sequence[_DesignRow], precisions: _Vector) -> _Vector:
    """Newton's method with a backtracking line search. The loss is strictly convex."""
    coefficients = [0.0] * len(precisions)
    loss = _compute_loss(design, precisions, coefficients)
    for _ in range(_MAX_ITERATIONS):
        step = _compute_newton_step(design, precisions, coefficients)
        for halving_count in range(_MAX_STEP_HALVINGS):
            next_coefficients = [
                coefficient - change / 2**halving_count
                for coefficient, change in zip(coefficients, step, strict=True)
            ]
            next_loss = _compute_loss(design, precisions, next_coefficients)
            if next_loss <= loss + _TOLERANCE:
                break
        if loss - next_loss < _TOLERANCE:
            return next_coefficients
        coefficients, loss = next_coefficients, next_loss
    return coefficients


def _compute_loss(
    design: Sequence[_DesignRow], precisions: _Vector, coefficients: _Vector
) -> float:
    loss = _multiply_vectors(precisions, [coefficient**2 for coefficient in coefficients]) / 2
    for values, target, row_count in design:
        logit = _multiply_vectors(values, coefficients)
        loss += row_count * (max(logit, 0) + log1p(exp(-abs(logit))) - target * logit)
    return loss


def _compute_newton_step(
    design: Sequence[_DesignRow], precisions: _Vector, coefficients: _Vector
) -> _Vector:
    residuals, variances = [], []
    for values, target, row_count in design:
        probability = compute_logistic(_multiply_vectors(values, coefficients))
        residuals.append(row_count * (probability - target))
        variances.append(row_count * probability * (1 - probability))
    columns = [[row.values[index] for row in design] for index in range(len(precisions))]
    augmented_matrix = []
    for index, column in enumerate(columns):
        weighted = [value * variance for value, variance in zip(column, variances, strict=True)]
        hessian_row = [_multiply_vectors(weighted, other_column) for other_column in columns]
        hessian_row[index] += precisions[index]
        gradient = _multiply_vectors(column, residuals) + precisions[index] * coefficients[index]
        augmented_matrix.append([*hessian_row, gradient])
    return _solve_linear_system(augmented_matrix)


def _solve_linear_system(augmented_matrix: list[list[float]]) -> _Vector:
    """Gauss-Jordan elimination in place. A positive definite matrix needs no pivoting."""
    for index, pivot_row in enumerate(augmented_matrix):
        for row in augmented_matrix:
            if row is not pivot_row:
                factor = row[index] / pivot_row[index]
                row[:] = [
                    value - factor * pivot for value, pivot in zip(row, pivot_row, strict=True)
                ]
    return [row[-1] / row[index] for index, row in enumerate(augmented_matrix)]


def _multiply_vectors(first: _Vector, second: _Vector) -> float:
    """Return the dot product."""
    total: float = sum(map(mul, first, second))
    return total
