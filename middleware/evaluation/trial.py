"""Runs one variant on one request through the service, and scores the result."""

import zlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from graphs.core.models import Json, ModelClient
from graphs.runtime.events import Event, RoundEnded, Turn
from middleware.errors import ApiError, ProxyError
from middleware.evaluation.budget import Usage
from middleware.evaluation.extraction import AnswerExtractor
from middleware.evaluation.recording import (
    CallRecorder,
    CallTotals,
    ExampleCallCache,
    RecordingModelClient,
)
from middleware.evaluation.results import FINAL_STEP, FailureKind, RoundResult, TrialResult
from middleware.evaluation.scorers.base import Scorer
from middleware.evaluation.variants import Variant
from middleware.service.auth import Caller
from middleware.service.debate import RunOptions
from middleware.service.metering import UpstreamModelClient
from middleware.service.result import DebateResult
from middleware.service.service import Service
from middleware.settings.endpoint import Endpoint
from middleware.stores.errors import StoreError

_YEAR_SECONDS = 365 * 86400.0


@dataclass
class Trial:
    recorder: CallRecorder
    call_cache: ExampleCallCache
    # None if the debate failed.
    result: DebateResult | None = None
    events: list[Event] = field(default_factory=list)
    totals: CallTotals = field(default_factory=CallTotals)
    # Wraps the `RecordingModelClient`. A call that the wrapper answers is not recorded or counted.
    wrap_model_client: Callable[[ModelClient], ModelClient] | None = None

    @property
    def usage(self) -> Usage:
        return sum(self.totals.usage_by_round.values(), Usage())

    @property
    def message(self) -> Json | None:
        return self.result.choices[0]["message"] if self.result else None

    async def run(self, service: Service, caller: Caller, variant: Variant, request: Json) -> None:
        overrides = request.get("debate") or {}
        debate_request = service.resolve_request(
            {**request, "model": variant.endpoint_name, "debate": None},
            variant.endpoint_name,
            caller,
        )
        debate_request = replace(
            debate_request,
            endpoint=_prepare_endpoint(variant.endpoint, overrides),
            overrides=overrides,
            model=variant.endpoint.debate.model or debate_request.model,
            # A human judge reads the stored transcript.
            keeps_transcript=variant.has_human_judge,
        )
        options = RunOptions(
            self._create_model_client,
            seed=zlib.crc32(self.call_cache.identity.encode()),
            shared_question=self.call_cache.get_question(debate_request.request),
        )
        try:
            with await service.start_debate(debate_request, options) as subscription:
                async for _, event in subscription.events():
                    self.events.append(event)
                self.result = await subscription.get_result()
        except (ApiError, StoreError) as error:
            if isinstance(error, ApiError) and error.code == "model_required":
                raise
            if not self.call_cache.calls and not self.call_cache.is_aborted:
                self.recorder.record_error(self.call_cache, str(error))
        if self.result and variant.has_human_judge:
            # The server makes the calls that answer the judge's questions, so use the totals.
            call_count = self.result.debate["calls"]
            token_count = self.result.usage["total_tokens"]
            self.totals.usage_by_round = defaultdict(Usage)
            self.totals.usage_by_round[FINAL_STEP] = Usage(
                call_count, token_count, self.result.cost
            )

    def _create_model_client(self, upstream_client: UpstreamModelClient) -> ModelClient:
        client = RecordingModelClient(upstream_client, self.recorder, self.call_cache, self.totals)
        return self.wrap_model_client(client) if self.wrap_model_client else client

    async def compute_result(
        self, scorer: Scorer, extractor: AnswerExtractor, include_rounds: bool
    ) -> TrialResult:
        has_label = scorer.example.label is not None
        usage = self.usage
        message = self.message
        failure_kind: FailureKind | None
        if self.result is None or message is None or self.result.is_undecided:
            failure_kind = "failed" if message is None else "undecided"
            return TrialResult(
                False if has_label else None, None, failure_kind, usage, self.totals.latency_seconds
            )
        answer, score = (
            await extractor.extract_answer(message),
            await scorer.score_response(message),
        )
        failure_kind = "degraded" if self.result.debate["degraded"] else None
        if has_label and score is None:
            failure_kind = "ungraded"
        elif has_label and answer is None and not scorer.is_model_graded:
            failure_kind = "unreadable"
        return TrialResult(
            is_correct=bool(score) if has_label else None,
            answer=answer.text if answer else None,
            failure_kind=failure_kind,
            usage=usage,
            latency_seconds=self.totals.latency_seconds,
            rounds=await self._score_rounds(scorer, extractor, message) if include_rounds else (),
        )

    async def _score_rounds(
        self, scorer: Scorer, extractor: AnswerExtractor, final_message: Json
    ) -> tuple[RoundResult, ...]:
        round_events = {
            event.round: event for event in self.events if isinstance(event, RoundEnded)
        }
        leaders = {round_number: event.leader for round_number, event in round_events.items()}
        usages = {
            round_number: self.totals.usage_by_round[round_number] for round_number in round_events
        }
        final_usage = sum(
            (
                usage
                for round_number, usage in self.totals.usage_by_round.items()
                if round_number not in round_events
            ),
            Usage(),
        )
        if round_events and final_usage.calls:
            leaders[FINAL_STEP], usages[FINAL_STEP] = final_message, final_usage
        results = []
        previous_leader: Json | None = None
        agent_scores: dict[int, bool] = {}
        for round_number, leader in leaders.items():
            is_correct = is_changed = None
            if scorer.example.label is not None:
                is_correct = bool(await scorer.score_response(leader))
            if previous_leader:
                is_changed = await extractor.has_different_answer(previous_leader, leader)
            event = round_events.get(round_number)
            counts = await self._count_revisions(scorer, event, agent_scores) if event else ()
            results.append(
                RoundResult(round_number, usages[round_number], is_correct, is_changed, *counts)
            )
            previous_leader = leader
        return tuple(results)

    async def _count_revisions(
        self, scorer: Scorer, round_event: RoundEnded, agent_scores: dict[int, bool]
    ) -> tuple[int, int, int, int]:
        """Return the four counts of `RoundResult`, and update each agent's entry in `agent_scores`.

        A model-graded scorer is not called for individual agents, because each score costs a call.
        """
        stages = {
            turn.round: turn.details.get("stage") for turn in self.events if isinstance(turn, Turn)
        }
        # Each stage of a cascade has its own agents.
        if stages.get(round_event.round) != stages.get(round_event.round - 1):
            agent_scores.clear()
        revision_count = wrong_to_right_count = right_to_wrong_count = 0
        for turn in self.events:
            if isinstance(turn, Turn) and (turn.round, turn.role) == (round_event.round, "agent"):
                message = {"content": turn.content, "tool_calls": turn.tool_calls}
                is_correct = not scorer.is_model_graded and bool(
                    await scorer.score_response(message)
                )
                if round_event.round > 1 and turn.agent in agent_scores:
                    revision_count += 1
                    wrong_to_right_count += is_correct > agent_scores[turn.agent]
                    right_to_wrong_count += is_correct < agent_scores[turn.agent]
                agent_scores[turn.agent] = is_correct
        return revision_count, len(round_event.changed), wrong_to_right_count, right_to_wrong_count


def _prepare_endpoint(endpoint: Endpoint, overrides: Json) -> Endpoint:
    """Apply `overrides`, and disable the daily budget and the timeouts.

    Calls wait in `BudgetLimiter`, so a timeout would make results depend on the queueing time.
    """
    try:
        debate = endpoint.debate.apply_overrides(overrides) if overrides else endpoint.debate
    except ValueError as error:
        raise ProxyError(
            f"The endpoint rejects this row's `source` or `choices`: {error}"
        ) from None
    changes = {
        "debate": debate.replace_timeouts(_YEAR_SECONDS),
        "tokens_per_day": None,
        "deadline_seconds": _YEAR_SECONDS,
    }
    return endpoint.model_copy(update=changes)
