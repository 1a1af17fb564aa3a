"""Collects and scores each model's independent responses to an example."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from graphs.answers import Answer, is_same_answer
from graphs.core.models import Json, ModelClient, ModelRequest, ModelResponse
from graphs.runtime.context import Context
from graphs.runtime.settings import ProtocolSettings
from graphs.voting.candidates import Candidate, Validity, generate_candidate
from middleware.errors import ProxyError
from middleware.evaluation.budget import Usage
from middleware.evaluation.extraction import AnswerExtractor
from middleware.evaluation.results import BaseRow, FailureKind, TrialResult
from middleware.evaluation.runner import ExampleContext
from middleware.evaluation.scorers.base import Scorer
from middleware.evaluation.trial import Trial
from middleware.evaluation.variants import Variant
from middleware.tuning.models.pool import ModelPool


class Sample(NamedTuple):
    # None if the call failed.
    candidate: Candidate | None
    usage: Usage
    seconds: float
    is_correct: bool = False
    failure_kind: FailureKind | None = None


@dataclass(frozen=True, slots=True)
class SampleRow(BaseRow):
    # For each model, its samples.
    samples: list[list[Sample]]
    # For calls to the graphs' functions. It has the request, sends nothing and discards events.
    graph_context: Context[Any]
    # False if the example has no label, and the reference gave no comparable answer.
    is_scored: bool = True


class ReferenceScorer(Scorer):
    """Scores a response to an unlabeled example by whether it gives the reference's answer."""

    def __init__(self, extractor: AnswerExtractor, reference_answer: Answer) -> None:
        super().__init__(replace(extractor.example, label=reference_answer.text))
        self._extractor = extractor
        self._reference_answer = reference_answer

    async def compute_score(self, message: Json) -> bool:
        answer = await self._extractor.extract_answer(message)
        return answer is not None and await is_same_answer(answer, self._reference_answer)


@dataclass(slots=True)
class _CapturingModelClient:
    """Keeps each agent's response, which a trial's result does not expose."""

    wrapped: ModelClient | None = None
    responses: dict[int, tuple[ModelRequest, ModelResponse]] = field(default_factory=dict)

    def wrap_client(self, client: ModelClient) -> ModelClient:
        self.wrapped = client
        return self

    async def complete(self, model_request: ModelRequest) -> ModelResponse:
        assert self.wrapped is not None
        response = await self.wrapped.complete(model_request)
        self.responses[model_request.agent] = model_request, response
        return response


@dataclass(frozen=True, slots=True)
class _FixedModelClient:
    response: ModelResponse

    async def complete(self, model_request: ModelRequest) -> ModelResponse:
        return self.response


@dataclass(slots=True)
class _SampleReusingModelClient:
    """Gives each first-round call the recorded-call key of a sample, so that it is replayed."""

    wrapped: ModelClient
    request: Json
    call_counts: Counter[tuple[str | None, str | None]] = field(default_factory=Counter)

    async def complete(self, model_request: ModelRequest) -> ModelResponse:
        body = model_request.body
        if model_request.role != "agent" or body["messages"] != self.request["messages"]:
            return await self.wrapped.complete(model_request)
        route = model_request.model_spec.model, model_request.model_spec.upstream
        sample_index = self.call_counts[route]
        self.call_counts[route] += 1
        if isinstance(body.get("seed"), int):
            # An agent's seed is offset by its index.
            body = {**body, "seed": body["seed"] - model_request.agent + sample_index}
        return await self.wrapped.complete(
            replace(model_request, body=body, round=1, agent=sample_index)
        )


async def collect_samples(
    context: ExampleContext, pool: ModelPool, sampling_variants: Sequence[Variant]
) -> SampleRow:
    """`sampling_variants` has `pool.build_sampling_variant` of each model."""
    request = context.example.build_request()
    graph_context = Context(
        ProtocolSettings(),
        _FixedModelClient(ModelResponse.from_text("")),
        shared_question=context.call_cache.get_question(request),
        request=request,
        emit=lambda event: None,
    )
    samples = [
        await _sample_model(context, graph_context, variant, sample_count)
        for variant, sample_count in zip(sampling_variants, pool.sample_counts, strict=True)
    ]
    _check_prices(samples, pool)
    scorer = await select_scorer(context, samples, pool.reference)
    if scorer is not None:
        samples = [
            [await _score_sample(sample, scorer, context.extractor) for sample in model_samples]
            for model_samples in samples
        ]
    return SampleRow(
        context.example,
        samples,
        graph_context,
        scorer is not None,
        is_model_graded=context.scorer.is_model_graded,
    )


async def select_scorer(
    context: ExampleContext, samples: Sequence[Sequence[Sample]], reference: int | None
) -> Scorer | None:
    if context.example.label is not None:
        return context.scorer
    candidate = None if reference is None else samples[reference][0].candidate
    if candidate is None or candidate.validity < Validity.VALID:
        return None
    answer = await context.extractor.extract_answer(candidate.response.message)
    return ReferenceScorer(context.extractor, answer) if answer else None


async def run_with_samples(
    context: ExampleContext, variant: Variant, scorer: Scorer
) -> TrialResult:
    """Run `variant` on its real graph. Only the calls after its first round are new."""
    runner, request = context.runner, context.example.build_request()
    trial = Trial(
        runner.recorder,
        context.call_cache,
        wrap_model_client=lambda client: _SampleReusingModelClient(client, request),
    )
    await trial.run(runner.service, runner.caller, variant, request)
    return await trial.compute_result(scorer, context.extractor, include_rounds=False)


async def _sample_model(
    context: ExampleContext, graph_context: Context[Any], variant: Variant, sample_count: int
) -> list[Sample]:
    runner, client = context.runner, _CapturingModelClient()
    trial = Trial(runner.recorder, context.call_cache, wrap_model_client=client.wrap_client)
    await trial.run(runner.service, runner.caller, variant, graph_context.request)
    samples = []
    for agent in range(sample_count):
        if agent not in client.responses:
            samples.append(Sample(None, Usage(), 0.0, failure_kind="failed"))
            continue
        model_request, response = client.responses[agent]
        response_context = replace(graph_context, model_client=_FixedModelClient(response))
        candidate = await generate_candidate(response_context, model_request)
        samples.append(Sample(candidate, _get_usage(context, response), response.seconds))
    return samples


def _get_usage(context: ExampleContext, response: ModelResponse) -> Usage:
    cached_calls = (call for calls in context.call_cache.calls.values() for call in calls)
    return next(call.usage for call in cached_calls if call.result is response)


async def _score_sample(sample: Sample, scorer: Scorer, extractor: AnswerExtractor) -> Sample:
    if sample.candidate is None:
        return sample
    message = sample.candidate.response.message
    score = await scorer.score_response(message)
    failure_kind: FailureKind | None = None
    if score is None:
        failure_kind = "ungraded"
    elif not scorer.is_model_graded and await extractor.extract_answer(message) is None:
        failure_kind = "unreadable"
    return sample._replace(is_correct=bool(score), failure_kind=failure_kind)


def _check_prices(samples: Sequence[Sequence[Sample]], pool: ModelPool) -> None:
    """The estimate runs this first, so it raises before any call is sent."""
    unpriced_names = [
        name
        for name, model_samples in zip(pool.names, samples, strict=True)
        if any(sample.usage.cost is None for sample in model_samples)
    ]
    if unpriced_names:
        raise ProxyError(
            f"Models are ranked in dollars, but no price is known for {', '.join(unpriced_names)}."
            " Add `prices: {MODEL: {input: 0.15, output: 0.60}}` to the settings, in dollars per "
            "million tokens."
        )
