"""Computes what a policy would return on each example, from the samples alone.

Votes are counted by the graphs' own aggregator, and their own rules stop and accept a stage. The
result of a stage depends only on which of its samples agree, so it is computed once per pattern
of agreement. Only a tie that affects the score is counted again, because the texts break it.
"""

from array import array
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import ceil
from typing import NamedTuple, cast

from graphs.answers import is_same_answer
from graphs.protocols.adaptive import AdaptiveSettings, compute_batch_size
from graphs.registry import PROTOCOLS
from graphs.runtime.context import Context
from graphs.voting.candidates import Candidate
from graphs.voting.confidence import apply_thresholds
from graphs.voting.counting import count_votes
from graphs.voting.decision import decide_by_vote
from graphs.voting.settings import VotingSettings
from graphs.voting.tally import Tally
from middleware.evaluation.budget import Usage
from middleware.evaluation.results import TrialResult
from middleware.tuning.models.policies import RULE_SETTINGS, Policy, SampleId, Stage, get_sample_ids
from middleware.tuning.models.samples import Sample, SampleRow


class _StageRun(NamedTuple):
    # The agent indexes of each batch of concurrent calls.
    batches: tuple[range, ...]
    # True in a last stage, whose result is final.
    is_accepted: bool
    # The agent whose response is returned. None if every call failed.
    winner: int | None
    # The agents that could win on another example with the same pattern of agreement.
    possible_winners: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class _StageResults:
    """A stage's result on each example."""

    runs: list[_StageRun]
    winners: list[Sample | None]
    answer_classes: list[int | None]
    costs: Sequence[float]
    tokens: Sequence[int]
    seconds: Sequence[float]


class PolicyTotals(NamedTuple):
    # One value for each example.
    scores: list[bool]
    # For each example, an ID of the returned answer. In a tie between equal scores, of any of them.
    answer_classes: list[int | None]
    cost: float
    tokens: int
    p95_seconds: float
    # The number of examples that reached the last stage of a cascade.
    escalation_count: int


class Simulator:
    def __init__(self, rows: Sequence[SampleRow]) -> None:
        self._rows = rows
        self._patterns: list[dict[SampleId, _SamplePattern]] = []
        self._stage_results: dict[tuple[Stage, bool], _StageResults] = {}
        self._runs_by_pattern: dict[Hashable, _StageRun] = {}

    async def compute_totals(self, policy: Policy) -> PolicyTotals:
        row_count = len(self._rows)
        scores, seconds = [False] * row_count, [0.0] * row_count
        answer_classes: list[int | None] = [None] * row_count
        cost, token_count, escalation_count = 0.0, 0, 0
        pending_indexes: Sequence[int] = range(row_count)
        for results in await self._simulate_stages(policy):
            escalation_count = len(pending_indexes)
            cost += sum(map(results.costs.__getitem__, pending_indexes))
            token_count += sum(map(results.tokens.__getitem__, pending_indexes))
            for index in pending_indexes:
                winner = results.winners[index]
                scores[index] = winner is not None and winner.is_correct
                answer_classes[index] = results.answer_classes[index]
                seconds[index] += results.seconds[index]
            pending_indexes = [
                index for index in pending_indexes if not results.runs[index].is_accepted
            ]
        p95_seconds = sorted(seconds)[ceil(0.95 * row_count) - 1]
        return PolicyTotals(
            scores, answer_classes, cost, token_count, p95_seconds, escalation_count
        )

    async def compute_results(self, policy: Policy) -> list[TrialResult]:
        """Return each example's result. `is_correct` is set even if the example is not scored."""
        stages = list(zip(policy, await self._simulate_stages(policy), strict=True))
        trial_results = []
        for index, row in enumerate(self._rows):
            usage, seconds = Usage(), 0.0
            for stage, results in stages:
                run, winner = results.runs[index], results.winners[index]
                sample_ids = get_sample_ids(stage)[: run.batches[-1].stop]
                usage = sum((row.samples[model][i].usage for model, i in sample_ids), usage)
                seconds += results.seconds[index]
                if run.is_accepted:
                    break
            is_correct = winner is not None and winner.is_correct
            failure_kind = winner.failure_kind if winner else "failed"
            trial_results.append(TrialResult(is_correct, None, failure_kind, usage, seconds))
        return trial_results

    async def _simulate_stages(self, policy: Policy) -> list[_StageResults]:
        if not self._patterns:
            self._patterns = [await _compute_patterns(row) for row in self._rows]
        keys = [(stage, index < len(policy) - 1) for index, stage in enumerate(policy)]
        for key in keys:
            if key not in self._stage_results:
                self._stage_results[key] = await self._simulate_stage(*key)
        return [self._stage_results[key] for key in keys]

    async def _simulate_stage(self, stage: Stage, can_escalate: bool) -> _StageResults:
        settings, sample_ids = _build_settings(stage), get_sample_ids(stage)
        runs: list[_StageRun] = []
        winners: list[Sample | None] = []
        answer_classes: list[int | None] = []
        costs, tokens, seconds = array("d"), array("q"), array("d")
        for row, patterns in zip(self._rows, self._patterns, strict=True):
            samples = [row.samples[model][index] for model, index in sample_ids]
            pattern = _build_stage_pattern([patterns[sample_id] for sample_id in sample_ids])
            key = stage.rule, can_escalate, pattern
            run = self._runs_by_pattern.get(key) if pattern else None
            if run is None or _depends_on_texts(run, samples):
                context = replace(row.graph_context, settings=settings, can_escalate=can_escalate)
                run = await _run_stage(context, samples)
                self._runs_by_pattern[key] = run
            runs.append(run)
            winners.append(None if run.winner is None else samples[run.winner])
            winner_id = None if run.winner is None else sample_ids[run.winner]
            answer_classes.append(patterns[winner_id].answer_class if winner_id else None)
            cost = total_seconds = 0.0
            token_count = 0
            for batch in run.batches:
                batch_seconds = 0.0
                for agent in batch:
                    sample = samples[agent]
                    cost += sample.usage.cost or 0
                    token_count += sample.usage.tokens
                    if sample.seconds > batch_seconds:
                        batch_seconds = sample.seconds
                total_seconds += batch_seconds
            costs.append(cost)
            tokens.append(token_count)
            seconds.append(total_seconds)
        return _StageResults(runs, winners, answer_classes, costs, tokens, seconds)


class _SamplePattern(NamedTuple):
    """The properties of a sample that determine a tally."""

    # Equal for samples with the same answer. None if that relation is not transitive here.
    answer_class: int | None
    # The validity, whether it is truncated, and whether it has an answer. None if the call failed.
    status: tuple[int, bool, bool] | None


async def _compute_patterns(row: SampleRow) -> dict[SampleId, _SamplePattern]:
    candidates = {
        (model, index): sample.candidate
        for model, model_samples in enumerate(row.samples)
        for index, sample in enumerate(model_samples)
    }
    matches = {sample_id: {sample_id} for sample_id in candidates}
    for (first_id, first), (second_id, second) in combinations(candidates.items(), 2):
        if first and second and await _has_same_answer(first, second):
            matches[first_id].add(second_id)
            matches[second_id].add(first_id)
    sample_ids, patterns = list(candidates), {}
    for sample_id, candidate in candidates.items():
        matching_ids = matches[sample_id]
        is_transitive = all(matches[other_id] == matching_ids for other_id in matching_ids)
        answer_class = sample_ids.index(min(matching_ids)) if is_transitive else None
        status = None
        if candidate:
            status = (
                int(candidate.validity),
                candidate.response.is_truncated,
                bool(candidate.answer),
            )
        patterns[sample_id] = _SamplePattern(answer_class, status)
    return patterns


async def _has_same_answer(first: Candidate, second: Candidate) -> bool:
    if first.answer is None or second.answer is None:
        return first.answer == second.answer and first.text == second.text
    return first.answer == second.answer or await is_same_answer(first.answer, second.answer)


def _build_stage_pattern(patterns: Sequence[_SamplePattern]) -> Hashable | None:
    """Renumber the answer classes by first occurrence. Return None if one is not defined."""
    answer_classes, statuses = zip(*patterns, strict=True)
    if None in answer_classes:
        return None
    return tuple(map(answer_classes.index, answer_classes)), statuses


def _depends_on_texts(run: _StageRun, samples: Sequence[Sample]) -> bool:
    if len(run.possible_winners) < 2:
        return False
    winners = map(samples.__getitem__, run.possible_winners)
    return len({(winner.is_correct, winner.failure_kind) for winner in winners}) > 1


async def _run_stage(context: Context[VotingSettings], samples: Sequence[Sample]) -> _StageRun:
    settings, can_escalate = context.settings, context.can_escalate
    adaptive_context = cast(Context[AdaptiveSettings], context) if settings.is_adaptive else None
    batch_size = adaptive_context.settings.first_batch_size if adaptive_context else len(samples)
    batches: list[range] = []
    candidates: list[Candidate] = []
    tally: Tally | None = None
    while batch_size:
        first_agent = batches[-1].stop if batches else 0
        batches.append(batch := range(first_agent, first_agent + batch_size))
        batch_candidates = [
            replace(candidate, agent=agent)
            for agent in batch
            if (candidate := samples[agent].candidate)
        ]
        if not batch_candidates:
            break
        candidates += batch_candidates
        tally = await count_votes(context, 1, candidates)
        remaining_count = len(samples) - batch.stop
        batch_size = (
            compute_batch_size(adaptive_context, tally, remaining_count) if adaptive_context else 0
        )
    if tally is None:
        return _StageRun(tuple(batches), not can_escalate, None)
    if can_escalate:
        verdict = apply_thresholds(settings, await decide_by_vote(context, [tally], False))
        if not verdict.is_acceptable:
            return _StageRun(tuple(batches), False, None)
    tied_groups = [group for group in tally.groups if len(group) == len(tally.groups[0])]
    possible_winners = [member.agent for group in tied_groups or [candidates] for member in group]
    return _StageRun(tuple(batches), True, tally.winner.agent, tuple(possible_winners))


def _build_settings(stage: Stage) -> VotingSettings:
    entry = {**RULE_SETTINGS[stage.rule], "agents": len(stage.models)}
    settings = PROTOCOLS[entry.pop("protocol")].settings.model_validate(entry)
    assert isinstance(settings, VotingSettings)
    return settings
