"""The accuracy, cost and latency of every setting in a search over models."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from operator import is_, ne
from typing import Self

from middleware.evaluation.budget import Usage
from middleware.evaluation.results import ResultRow, TrialResult
from middleware.evaluation.scores import VariantScore
from middleware.evaluation.statistics import CorrectnessVector
from middleware.evaluation.variants import Variant
from middleware.tuning.models.calibration import MIN_CALIBRATION_ROWS, build_calibrated_stages
from middleware.tuning.models.confirmation import ScoredSetting
from middleware.tuning.models.policies import (
    Policy,
    Rule,
    build_policies,
    build_single_policy,
    format_policy,
    rank_models,
)
from middleware.tuning.models.pool import ModelPool, get_stage_settings
from middleware.tuning.models.samples import SampleRow
from middleware.tuning.models.simulation import PolicyTotals, Simulator

_PANEL_SIZE = 3


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Entry(ScoredSetting):
    label: str
    # Totals over all examples, scored or not.
    cost: float
    tokens: int
    p95_seconds: float
    # Exactly one is set: a simulated policy, or the score of a variant that ran on its graph.
    policy: Policy | None = None
    score: VariantScore | None = None
    escalation_rate: float | None = None

    @property
    def usage(self) -> Usage:
        return Usage(0, self.tokens, self.cost)


class Leaderboard:
    def __init__(self, pool: ModelPool, rows: Sequence[SampleRow]) -> None:
        self.pool = pool
        self.rows = rows
        self.entries: dict[Policy, Entry] = {}
        self.current_policy = pool.find_current_policy()
        self._simulator = Simulator(rows)
        first_samples = [
            [row.samples[model][0] for row in rows] for model in range(len(pool.names))
        ]
        self._costs = [
            sum(sample.usage.cost or 0 for sample in samples) for samples in first_samples
        ]
        correct_counts = [sum(sample.is_correct for sample in samples) for samples in first_samples]
        self._ranked_models = rank_models(self._costs, correct_counts)
        most_accurate_model = max(self._ranked_models, key=correct_counts.__getitem__)
        self.reference = most_accurate_model if pool.reference is None else pool.reference
        # An outage of the reference would otherwise count as a gain of every other setting.
        self.reference_failures = [
            sample.candidate is None for sample in first_samples[self.reference]
        ]
        self._is_scored = [
            row.is_scored and not has_failed
            for row, has_failed in zip(rows, self.reference_failures, strict=True)
        ]

    @classmethod
    async def from_rows(cls, pool: ModelPool, rows: Sequence[SampleRow]) -> Self:
        leaderboard = cls(pool, rows)
        reference_policy = build_single_policy(leaderboard.reference)
        reference_totals = await leaderboard._simulator.compute_totals(reference_policy)
        for policy in leaderboard._build_policies():
            leaderboard.entries[policy] = await leaderboard._simulate_policy(
                policy, reference_totals
            )
        return leaderboard

    @property
    def scored_count(self) -> int:
        return sum(self._is_scored)

    @property
    def reference_labeled_count(self) -> int:
        return sum(row.example.label is None for row in compress(self.rows, self._is_scored))

    @property
    def reference_entry(self) -> Entry:
        return self.entries[build_single_policy(self.reference)]

    def has_rows(self, rows: Sequence[SampleRow]) -> bool:
        return len(rows) == len(self.rows) and all(map(is_, rows, self.rows))

    def find_best_panel(self) -> tuple[int, ...] | None:
        """Return the models of the most accurate vote of three, or else of a pair."""
        panels = [
            (policy[0].models, entry)
            for policy, entry in self.entries.items()
            if policy[0].rule is Rule.VOTE
            and len(policy) + len(policy[0].models) == _PANEL_SIZE + 1
        ]
        best_panel = max(
            panels,
            key=lambda panel: (len(panel[0]), panel[1].correctness.correct_count, -panel[1].cost),
            default=None,
        )
        return best_panel[0] if best_panel else None

    def create_entry(self, variant: Variant, label: str, results: Sequence[TrialResult]) -> Entry:
        """Return the entry of a variant that ran on its graph, with one result for each row."""
        score = self._create_score(variant, results)
        candidates = (row.samples[self.reference][0].candidate for row in self.rows)
        mismatches = (
            not (candidate and candidate.answer and candidate.answer.text == result.answer)
            for candidate, result in zip(candidates, results, strict=True)
        )
        return Entry(
            score.correctness,
            self._build_vector(mismatches).bits,
            sum(len(stage.agent_specs) or 1 for stage in get_stage_settings(variant)),
            label=label,
            cost=score.usage.cost or 0,
            tokens=score.usage.tokens,
            p95_seconds=score.p95_seconds,
            score=score,
        )

    async def compute_score(self, entry: Entry, calibrates: bool = False) -> VariantScore:
        """With `calibrates` and enough labels, a simulated vote or cascade gets calibrations."""
        if entry.score:
            return entry.score
        assert entry.policy is not None
        variant = self.pool.build_policy_variant(entry.policy)
        labeled_rows = [row for row in self.rows if row.example.label is not None]
        has_vote = len(entry.policy[0].models) > 1
        if entry.policy == self.current_policy:
            variant = replace(self.pool.current, name=variant.name)
        elif calibrates and has_vote and len(labeled_rows) >= MIN_CALIBRATION_ROWS:
            stage_entries = await build_calibrated_stages(self.pool, entry.policy, labeled_rows)
            variant = self.pool.build_variant(variant.name, stage_entries)
        return self._create_score(variant, await self._simulator.compute_results(entry.policy))

    def _build_policies(self) -> list[Policy]:
        cheap_models = [
            model
            for model in self._ranked_models
            if self._costs[model] < self._costs[self.reference]
        ]
        # Every model's first sample precedes any model's second.
        cheap_samples = [
            model
            for index in range(max(self.pool.sample_counts))
            for model in cheap_models
            if index < self.pool.sample_counts[model]
        ]
        policies = build_policies(self._costs, cheap_samples, self.reference)
        return [*policies, *filter(None, [self.current_policy])]

    async def _simulate_policy(self, policy: Policy, reference_totals: PolicyTotals) -> Entry:
        totals = await self._simulator.compute_totals(policy)
        mismatches = map(ne, totals.answer_classes, reference_totals.answer_classes)
        return Entry(
            self._build_vector(totals.scores),
            self._build_vector(mismatches).bits,
            sum(len(stage.models) for stage in policy),
            label=format_policy(policy, self.pool.letters),
            cost=totals.cost,
            tokens=totals.tokens,
            p95_seconds=totals.p95_seconds,
            policy=policy,
            escalation_rate=totals.escalation_count / len(self.rows) if len(policy) > 1 else None,
        )

    def _build_vector(self, row_flags: Iterable[bool]) -> CorrectnessVector:
        return CorrectnessVector.from_scores(list(compress(row_flags, self._is_scored)))

    def _create_score(self, variant: Variant, results: Sequence[TrialResult]) -> VariantScore:
        result_rows = [
            ResultRow(
                row.example,
                {
                    variant: result
                    if is_scored
                    else replace(result, is_correct=None, failure_kind=None)
                },
            )
            for row, result, is_scored in zip(self.rows, results, self._is_scored, strict=True)
        ]
        return VariantScore(variant, result_rows)
