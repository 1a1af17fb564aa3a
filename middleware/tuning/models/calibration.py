"""Fits a calibration to each stage of a recommended policy, from the samples alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from graphs.core.models import Json, ModelError, ModelRequest, ModelResponse
from graphs.registry import PROTOCOLS
from graphs.voting.confidence import ConfidenceSettings
from middleware.evaluation.calibration import Observation, fit_calibration
from middleware.settings.endpoint import Endpoint
from middleware.tuning.models.policies import Policy, get_sample_ids
from middleware.tuning.models.pool import ModelPool
from middleware.tuning.models.samples import Sample, SampleRow

MIN_CALIBRATION_ROWS = 100


@dataclass(frozen=True, slots=True)
class _SampleModelClient:
    # One sample for each agent.
    samples: Sequence[Sample]

    async def complete(self, model_request: ModelRequest) -> ModelResponse:
        candidate = self.samples[model_request.agent].candidate
        if candidate is None:
            raise ModelError(502, "The call for this sample failed.")
        return candidate.response


async def build_calibrated_stages(
    pool: ModelPool, policy: Policy, rows: Sequence[SampleRow]
) -> list[Json]:
    """Return each stage's settings, with a `calibration` fitted on the `rows` that reach it."""
    stage_entries = []
    # Each row that reaches the stage, with the previous stage's responses.
    pending_rows: list[tuple[SampleRow, Sequence[ModelResponse]]] = [(row, ()) for row in rows]
    for index, stage in enumerate(policy):
        entry = pool.build_stage_entry(stage)
        settings = Endpoint.model_validate(entry).debate
        assert isinstance(settings, ConfidenceSettings)
        composition = settings.get_composition(None)
        # A verdict reports its features only if the settings have a calibration.
        settings = settings.model_copy(update={"calibration": fit_calibration(composition, [])})
        observations, escalated_rows = [], []
        for row, prior_responses in pending_rows:
            samples = [row.samples[model][sample] for model, sample in get_sample_ids(stage)]
            context = replace(
                row.graph_context,
                settings=settings,
                model_client=_SampleModelClient(samples),
                can_escalate=index < len(policy) - 1,
                prior_responses=prior_responses,
            )
            try:
                verdict = await PROTOCOLS[entry["protocol"]].run_debate(context)
            except ModelError:
                escalated_rows.append((row, prior_responses))
                continue
            if isinstance(verdict.winner, int):
                features = verdict.details["confidence_features"]
                observations.append(Observation(features, samples[verdict.winner].is_correct))
            if not verdict.is_acceptable:
                escalated_rows.append((row, verdict.candidate_responses or prior_responses))
        calibration = fit_calibration(composition, observations) if observations else None
        stage_entries.append({**entry, "calibration": calibration})
        pending_rows = escalated_rows
    return stage_entries
