"""Estimate the probability that a verdict is correct, and abstain below a threshold."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from statistics import fmean
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, FiniteFloat, model_validator

from graphs.answers import is_same_answer
from graphs.answers.extraction import is_refusal
from graphs.core.model_spec import SettingsModel
from graphs.core.models import ModelResponse
from graphs.runtime.context import Context
from graphs.runtime.settings import Count, ProtocolSettings
from graphs.runtime.verdict import Verdict
from graphs.voting.candidates import Candidate, Validity, parse_message
from graphs.voting.tally import Tally

Probability = Annotated[float, Field(ge=0, le=1)]
Features = dict[str, float]

# A model's name follows each prefix.
TOKEN_LOGIT_PREFIX = "token_logit:"
HAS_LOGPROBS_PREFIX = "has_logprobs:"
LOG_LENGTH = "log_length"

# Keeps the logit finite: some backends report a log-probability of 0 for every greedy token.
_MIN_TOKEN_PROBABILITY = 0.001

_checks_calibrations = ContextVar("checks_calibrations", default=True)


@contextmanager
def allow_invalid_calibrations() -> Iterator[None]:
    """Accept settings whose calibration is missing or outdated, in order to fit a new one."""
    token = _checks_calibrations.set(False)
    try:
        yield
    finally:
        _checks_calibrations.reset(token)


class PanelComposition(NamedTuple):
    """The settings on which a calibration depends. A model is None if the request supplies it."""

    agent_models: list[str | None]
    rounds: int
    # Empty if there is no judge.
    judge_models: list[str | None]

    @property
    def lacks_model(self) -> bool:
        return None in self.agent_models or None in self.judge_models

    def format_settings(self) -> str:
        agents, judge = (
            ", ".join(model or "the request's model" for model in models)
            for models in (self.agent_models, self.judge_models)
        )
        return f"(models: {agents}; rounds: {self.rounds}; judge: {judge or 'none'})"


class Calibration(SettingsModel):
    """A logistic regression from the features of a verdict to the probability of being correct."""

    # The configuration that it was fitted on: each agent's model, in order.
    models: list[str] = Field(min_length=1)
    rounds: Count = 1
    judge: str | None = None
    sample_size: int = Field(ge=0)

    intercept: FiniteFloat
    # By feature name. A feature that a verdict lacks has the value 0.
    weights: dict[str, FiniteFloat] = {}

    @model_validator(mode="after")
    def _validate_weight_models(self) -> Self:
        for name in self.weights:
            _, separator, model = name.partition(":")
            if separator and model not in self.models:
                raise ValueError(f"the weight {name!r} is for a model that is not in `models`")
        return self

    @property
    def composition(self) -> PanelComposition:
        return PanelComposition([*self.models], self.rounds, [self.judge] if self.judge else [])

    def predict_confidence(self, features: Mapping[str, float]) -> float:
        terms = (weight * features.get(name, 0) for name, weight in self.weights.items())
        return compute_logistic(self.intercept + sum(terms))

    def is_fitted_on(self, composition: PanelComposition) -> bool:
        fitted_models = [*self.models, *filter(None, [self.judge])]
        models = [*composition.agent_models, *composition.judge_models]
        return (
            (len(self.models), len(fitted_models)) == (len(composition.agent_models), len(models))
            and self.rounds == composition.rounds
            and all(
                model in (None, fitted_model)
                for model, fitted_model in zip(models, fitted_models, strict=True)
            )
        )


class ConfidenceSettings(ProtocolSettings):
    calibration: Calibration | None = None
    min_confidence: Probability | None = None

    @model_validator(mode="after")
    def _validate_calibration(self) -> Self:
        if not _checks_calibrations.get():
            return self
        composition = self.get_composition(None)
        if self.min_confidence is not None and self.calibration is None:
            raise ValueError("min_confidence requires a calibration; run `debate-proxy calibrate`")
        if self.calibration and not self.calibration.is_fitted_on(composition):
            raise ValueError(
                f"calibration was fitted on {self.calibration.composition.format_settings()}, "
                f"but the settings are {composition.format_settings()}; "
                "run `debate-proxy calibrate` again"
            )
        return self

    def get_composition(self, default_model: str | None) -> PanelComposition:
        """`default_model` is the model of roles for which the settings name none."""
        return PanelComposition([self.model or default_model], 1, [])

    def apply_overrides(self, overrides: Mapping[str, Any]) -> Self:
        # A request may change the counts. Its confidence is then null, which is not an error.
        retained_fields = {"calibration": self.calibration, "min_confidence": self.min_confidence}
        settings = super().apply_overrides({**overrides, **dict.fromkeys(retained_fields)})
        return settings.model_copy(update=retained_fields)

    @property
    def may_abstain(self) -> bool:
        return self.min_confidence is not None

    def find_missed_threshold(self, verdict: Verdict) -> str | None:
        """Return the name of a threshold that `verdict` misses. An unknown value misses it."""
        return "confidence" if is_below(verdict.confidence, self.min_confidence) else None


def compute_logistic(logit: float) -> float:
    """The logistic function, in a form that cannot overflow."""
    return (1 + math.tanh(logit / 2)) / 2


def is_below(value: float | None, threshold: float | None) -> bool:
    return threshold is not None and (value is None or value < threshold)


def needs_token_probability(context: Context[ConfidenceSettings], agent: int) -> bool:
    """Whether the calibration weighs the log-probabilities of the agent's first response."""
    calibration = context.settings.calibration
    if calibration is None:
        return False
    composition = context.settings.get_composition(context.default_model)
    feature_name = f"{TOKEN_LOGIT_PREFIX}{composition.agent_models[agent]}"
    return feature_name in calibration.weights and calibration.is_fitted_on(composition)


async def compute_vote_features(
    tally: Tally, winner: Candidate, agent_models: Sequence[str | None]
) -> Features:
    """Describe how the independent votes of `tally` relate to the answer of `winner`."""
    supporters = await tally.find_supporters(winner)
    features: Features = defaultdict(float)
    for group in tally.groups:
        sign = 1 if group is supporters else -1
        for member in group:
            model = agent_models[member.agent]
            features[f"vote:{model}"] += sign
            for name, value in compute_logprob_features(member.response, model).items():
                features[name] += sign * value
    opposing_sizes = [len(group) for group in tally.groups if group is not supporters]
    features["runner_up"] = float(max(opposing_sizes, default=0))
    features["unconfirmed"] = float(len(supporters) < 2)
    return {**features, **compute_length_features(tally.candidates)}


def compute_length_features(candidates: Sequence[Candidate]) -> Features:
    """Models write more on harder questions, on which they also agree in error more often."""
    token_counts = [
        candidate.response.usage.get("completion_tokens") or 1 for candidate in candidates
    ]
    # Rounded, so that the fit can merge equal observations.
    return {LOG_LENGTH: round(fmean(math.log(max(count, 1)) for count in token_counts), 1)}


def compute_logprob_features(response: ModelResponse, model: str | None) -> Features:
    probability = response.get_token_probability()
    if probability is None:
        return {}
    probability = min(max(probability, _MIN_TOKEN_PROBABILITY), 1 - _MIN_TOKEN_PROBABILITY)
    return {
        f"{HAS_LOGPROBS_PREFIX}{model}": 1.0,
        f"{TOKEN_LOGIT_PREFIX}{model}": math.log(probability / (1 - probability)),
    }


async def compute_answer_features(context: Context[Any], winner: Candidate) -> Features:
    """Describe the response that the app will get, and its support in an earlier cascade stage."""
    support_count = 0
    for response in context.prior_responses:
        answer, _ = await parse_message(response.message, context.question)
        if answer and winner.answer and await is_same_answer(answer, winner.answer):
            support_count += 1
    return {
        "prior_support": float(support_count),
        "invalid": float(winner.validity < Validity.VALID or is_refusal(winner.response.message)),
        "no_answer": float(winner.answer is None),
    }


def add_confidence(
    context: Context[ConfidenceSettings], verdict: Verdict, features: Features
) -> Verdict:
    """The confidence stays None if the request changed the models or counts of the calibration."""
    calibration = context.settings.calibration
    composition = context.settings.get_composition(context.default_model)
    if calibration is None or not calibration.is_fitted_on(composition):
        return verdict
    confidence = round(calibration.predict_confidence(features), 4)
    details = {**verdict.details, "confidence_features": features}
    return replace(verdict, confidence=confidence, details=details)


def apply_thresholds(settings: ConfidenceSettings, verdict: Verdict) -> Verdict:
    """Replace the response with a refusal if `verdict` misses a threshold of `settings`."""
    threshold_name = settings.find_missed_threshold(verdict)
    if threshold_name is None:
        return verdict
    refusal = f"No answer reached the required {threshold_name}, so none is returned."
    message = {"role": "assistant", "content": None, "refusal": refusal}
    choice = {"message": message, "logprobs": None, "finish_reason": "stop"}
    return replace(
        verdict,
        response=replace(verdict.response, choice=choice),
        winner=None,
        answer=None,
        disputed=None,
        abstained=True,
        details={**verdict.details, "missed_threshold": threshold_name},
        is_acceptable=False,
    )
