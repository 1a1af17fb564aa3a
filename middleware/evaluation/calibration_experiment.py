"""The experiment behind `calibrate`: fits an endpoint, or each stage of a cascade in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from graphs.core.models import Json
from graphs.protocols.cascade import CascadeSettings
from graphs.runtime.settings import ProtocolSettings
from graphs.voting.confidence import (
    TOKEN_LOGIT_PREFIX,
    Calibration,
    ConfidenceSettings,
    PanelComposition,
)
from middleware.datasets.example import Example
from middleware.errors import ProxyError
from middleware.evaluation.calibration import (
    Observation,
    cross_validate_confidences,
    fit_calibration,
)
from middleware.evaluation.formatting import build_warnings, format_count
from middleware.evaluation.recording import ExampleCallCache
from middleware.evaluation.reliability import Prediction, ReliabilitySummary, summarize_reliability
from middleware.evaluation.results import BaseRow, FailureKind
from middleware.evaluation.runner import ExampleContext, Runner
from middleware.evaluation.summaries import RunSummary
from middleware.evaluation.trial import Trial
from middleware.evaluation.variants import Variant
from middleware.settings.schema import Settings

_MIN_ADVISED_ROWS = 100


class FitSummary(ReliabilitySummary):
    """The inherited keys are computed from cross-validated confidences."""

    name: str
    # None if the endpoint is not a cascade.
    stage: int | None
    # Whether an answer below `min_confidence` escalates, rather than abstains.
    escalates: bool
    questions: int
    min_confidence: float | None
    calibration: Json


class CalibrationSummary(RunSummary):
    """The output of `calibrate --json`."""

    endpoint: str
    fits: list[FitSummary]
    warnings: list[str]
    recommended: Json
    yaml: str
    report: str


@dataclass(frozen=True, slots=True)
class CalibrationRow(BaseRow):
    """One example's result at the stage that is being fitted."""

    # False if an earlier stage answered.
    reaches_stage: bool
    # None if the stage was not reached, failed, or got no grade.
    observation: Observation | None = None
    failure_kind: FailureKind | None = None


@dataclass(frozen=True, slots=True)
class _StageFit:
    index: int
    composition: PanelComposition
    rows: list[CalibrationRow]
    observations: list[Observation]
    calibration: Calibration
    # Examples that the budget did not cover at this stage.
    unfinished_count: int


class CalibrationExperiment:
    """An endpoint that is not a cascade is treated as a single stage, with index 0."""

    def __init__(
        self, variant: Variant, settings: Settings, requests_logprobs: bool, report_path: Path
    ) -> None:
        self._variant = _set_upstream_model(variant, settings)
        self._requests_logprobs = requests_logprobs
        self._report_path = report_path
        self._is_cascade = isinstance(variant.endpoint.debate, CascadeSettings)
        self._stages = _get_stages(self._variant)
        self._compositions = {
            index: stage.get_composition(self._variant.endpoint.debate.model)
            for index, stage in enumerate(self._stages)
            if isinstance(stage, ConfidenceSettings)
        }
        if not self._compositions:
            raise ProxyError(
                f"The endpoint {variant.name!r} ({variant.endpoint.protocol}) cannot be "
                "calibrated: only panel, adaptive and direct can, alone or as cascade stages."
            )
        if any(composition.lacks_model for composition in self._compositions.values()):
            raise ProxyError("Name a model with --model, or in the endpoint.")
        self.variants = [self._build_collecting_variant(self._stages, max(self._compositions))]
        # The results of the latest run. The estimate's dry runs precede the real one.
        self._fits: list[_StageFit] = []

    async def run(self, runner: Runner, examples: Sequence[Example]) -> list[CalibrationRow]:
        """Earlier stages run with their new calibration, which decides the rows that escalate."""
        self._fits = []
        call_caches: dict[str, ExampleCallCache] = {}

        async def observe_stage(
            variant: Variant, index: int, context: ExampleContext
        ) -> CalibrationRow:
            if len(self._compositions) > 1:
                # Reuse the calls that the call store lacks: failures, and those of a dry run.
                first_cache = call_caches.setdefault(context.example.identity, context.call_cache)
                context.call_cache.calls = first_cache.calls
            return await _run_stage(variant, index, context)

        for index, composition in self._compositions.items():
            variant = self._build_collecting_variant(self._build_calibrated_stages(), index)
            rows = await runner.map_examples(examples, partial(observe_stage, variant, index))
            observations = [row.observation for row in rows if row.observation]
            calibration = fit_calibration(composition, observations)
            unfinished_count = len(examples) - len(rows)
            self._fits.append(
                _StageFit(index, composition, rows, observations, calibration, unfinished_count)
            )
            examples = [row.example for row in rows if row.reaches_stage]
        return self._fits[0].rows

    def summarize_rows(
        self, rows: Sequence[CalibrationRow], run_summary: RunSummary
    ) -> CalibrationSummary:
        if not any(fit.observations for fit in self._fits):
            raise ProxyError("No question got a graded answer, so there is nothing to fit.")
        stages = self._build_calibrated_stages()
        for fit in self._fits:
            if not fit.observations:
                stages[fit.index] = self._get_unfitted_stage(fit)
        recommended = _replace_stages(self._variant, stages)
        unfinished_count = sum(fit.unfinished_count for fit in self._fits)
        run_summary = {**run_summary, "unfinished": unfinished_count}
        stage_warnings = [line for fit in self._fits for line in self._build_warnings(fit)]
        return {
            **run_summary,
            "endpoint": self._variant.name,
            "fits": [self._summarize_fit(fit) for fit in self._fits if fit.observations],
            "warnings": stage_warnings + build_warnings(run_summary, []),
            "recommended": recommended.settings,
            "yaml": recommended.to_yaml(),
            "report": str(self._report_path),
        }

    def _build_calibrated_stages(self) -> list[ProtocolSettings]:
        stages = list(self._stages)
        for fit in self._fits:
            stages[fit.index] = _update_settings(stages[fit.index], calibration=fit.calibration)
        return stages

    def _build_collecting_variant(self, stages: list[ProtocolSettings], index: int) -> Variant:
        """End at stage `index`, which reports its features and answers whatever they are."""
        composition = self._compositions[index]
        logprob_models = composition.agent_models if self._requests_logprobs else []
        placeholder = fit_calibration(composition, []).model_copy(
            update={"weights": {f"{TOKEN_LOGIT_PREFIX}{model}": 0.0 for model in logprob_models}}
        )
        stage = _update_settings(
            stages[index], calibration=placeholder, min_confidence=None, min_agreement=None
        )
        # The confidence describes the answer before a review, which may withhold it.
        return _replace_stages(
            self._variant, [*stages[:index], stage], review=None, verification_rate=0
        )

    def _get_unfitted_stage(self, fit: _StageFit) -> ProtocolSettings:
        """Return the configured stage, without its calibration if that is for other settings."""
        stage = self._stages[fit.index]
        assert isinstance(stage, ConfidenceSettings)
        if stage.calibration and stage.calibration.is_fitted_on(fit.composition):
            return stage
        if stage.min_confidence is not None:
            remedy = "Raise the budget" if fit.unfinished_count else "Use more or harder questions"
            raise ProxyError(
                f"Stage {fit.index} has a min_confidence, but no answers to fit a calibration on. "
                f"{remedy}, or remove that setting."
            )
        return _update_settings(stage, calibration=None)

    def _format_stage_name(self, fit: _StageFit) -> str:
        return (
            f"{self._variant.name}, stage {fit.index}" if self._is_cascade else self._variant.name
        )

    def _summarize_fit(self, fit: _StageFit) -> FitSummary:
        confidences = cross_validate_confidences(fit.composition, fit.observations)
        predictions = [
            Prediction(confidence, observation.is_correct)
            for confidence, observation in zip(confidences, fit.observations, strict=True)
        ]
        min_confidence = getattr(self._stages[fit.index], "min_confidence", None)
        return {
            "name": self._format_stage_name(fit),
            "stage": fit.index if self._is_cascade else None,
            "escalates": fit.index < len(self._stages) - 1,
            "questions": len(predictions),
            "min_confidence": min_confidence,
            "calibration": fit.calibration.model_dump(mode="json", exclude_none=True),
            **summarize_reliability(predictions, [min_confidence or 0]),
        }

    def _build_warnings(self, fit: _StageFit) -> list[str]:
        lines = []
        if not fit.observations:
            lines.append("not fitted, since it gave no graded answer.")
        elif len(fit.observations) < _MIN_ADVISED_ROWS:
            answers = format_count(len(fit.observations), "answer")
            lines.append(f"fitted on only {answers}; use at least {_MIN_ADVISED_ROWS}.")
        for failure_kind, description in (
            ("failed", "failed, omitted from the fit"),
            ("ungraded", "got no grade from the grader, omitted from the fit"),
            ("unreadable", "had no extractable answer, counted as wrong"),
            ("degraded", "degraded by a partial failure"),
        ):
            if count := sum(row.failure_kind == failure_kind for row in fit.rows):
                lines.append(f"{count:,} {description}.")
        return [f"{self._format_stage_name(fit)}: {line}" for line in lines]


async def _run_stage(variant: Variant, index: int, context: ExampleContext) -> CalibrationRow:
    runner, example = context.runner, context.example
    row = CalibrationRow(example, True, is_model_graded=context.scorer.is_model_graded)
    trial = Trial(runner.recorder, context.call_cache)
    request = example.build_request(variant.endpoint.debate.overridable)
    await trial.run(runner.service, runner.caller, variant, request)
    if trial.result is None or context.call_cache.is_aborted:
        return replace(row, failure_kind="failed")
    if trial.result.debate["stage"] not in (None, index):
        return replace(row, reaches_stage=False)
    score = await trial.compute_result(context.scorer, context.extractor, include_rounds=False)
    features, observation = trial.result.confidence_features, None
    if features is not None and score.failure_kind != "ungraded":
        observation = Observation(features, bool(score.is_correct))
    return replace(row, observation=observation, failure_kind=score.failure_kind)


def _set_upstream_model(variant: Variant, settings: Settings) -> Variant:
    """Name the model that an upstream imposes, so that the request's `model` does not count."""
    debate = variant.endpoint.debate
    upstream = settings.upstreams[debate.upstream or next(iter(settings.upstreams))]
    return _replace_stages(variant, _get_stages(variant), model=debate.model or upstream.model)


def _get_stages(variant: Variant) -> list[ProtocolSettings]:
    debate = variant.endpoint.debate
    if isinstance(debate, CascadeSettings):
        return [stage.settings for stage in debate.stages]
    return [debate]


def _replace_stages(variant: Variant, stages: list[ProtocolSettings], **changes: Any) -> Variant:
    """`stages` may be fewer than the cascade has. `changes` apply to the endpoint."""
    debate = variant.endpoint.debate
    if isinstance(debate, CascadeSettings):
        changes["stages"] = [
            stage.model_copy(update={"settings": stage_settings})
            for stage, stage_settings in zip(debate.stages, stages, strict=False)
        ]
    else:
        debate = stages[0]
    endpoint = variant.endpoint.model_copy(update={"debate": _update_settings(debate, **changes)})
    return replace(variant, endpoint=endpoint)


def _update_settings(settings: ProtocolSettings, **changes: Any) -> ProtocolSettings:
    """Return a copy with those `changes` that its protocol has keys for."""
    keys = changes.keys() & type(settings).model_fields.keys()
    return settings.model_copy(update={key: changes[key] for key in keys})
