"""`tune --models`: samples each model once, then scores combinations of the models."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, cast

from graphs.core.model_spec import ModelSpec
from middleware.datasets.example import Example
from middleware.evaluation.results import BaseRow, ResultRow
from middleware.evaluation.runner import ExampleContext, RowT, Runner
from middleware.evaluation.summaries import RunSummary
from middleware.evaluation.variants import Variant
from middleware.tuning.limits import Limits
from middleware.tuning.models.debates import build_debate_variants
from middleware.tuning.models.leaderboard import Leaderboard
from middleware.tuning.models.pool import ModelPool, has_default_models
from middleware.tuning.models.samples import (
    SampleRow,
    collect_samples,
    run_with_samples,
    select_scorer,
)
from middleware.tuning.models.summary import SearchOutcome, build_summary, select_settings
from middleware.tuning.summaries import SearchSummary


@dataclass(frozen=True, slots=True)
class DebateOptions:
    max_rounds: int | None = None
    includes_judge: bool = True
    # If None, the reference is the judge.
    judge_spec: ModelSpec | None = None

    @property
    def allows_debates(self) -> bool:
        return self.includes_judge or self.max_rounds != 1


class _ReplayedRow(NamedTuple):
    row: BaseRow
    has_response: bool
    error_messages: tuple[str, ...]


class ModelSearch:
    def __init__(
        self,
        pool: ModelPool,
        example_count: int,
        debate_options: DebateOptions,
        margin: float,
        limits: Limits,
        report_path: Path,
    ) -> None:
        self.variants = [pool.build_sampling_variant(index) for index in range(len(pool.names))]
        self._pool = pool
        self._example_count = example_count
        self._debate_options = debate_options
        self._margin = margin
        self._limits = limits
        self._report_path = report_path
        # The estimate runs this experiment too, so results from recorded calls are cached.
        self._replayed_rows: defaultdict[tuple[Variant, ...], dict[str, _ReplayedRow]] = (
            defaultdict(dict)
        )
        self._leaderboard: Leaderboard | None = None
        self._outcome: SearchOutcome | None = None
        self._unfinished_count = 0

    async def run(self, runner: Runner, examples: Sequence[Example]) -> list[SampleRow]:
        rows = await self._map_examples(runner, examples, self.variants, self._collect_row)
        # A subset would select other debates than the recorded ones. If it reports no new calls,
        # the estimate runs on every example.
        if not rows or (runner.recorder.is_dry_run and self._is_recorded_subset(rows)):
            return rows
        if self._leaderboard is None or not self._leaderboard.has_rows(rows):
            self._leaderboard = await Leaderboard.from_rows(self._pool, rows)
        leaderboard = self._leaderboard
        self._unfinished_count = len(examples) - len(rows)
        debate_entries = []
        labels = self._select_debates(leaderboard) if leaderboard.scored_count else {}
        if labels and not self._unfinished_count:
            debate_rows = await self._run_debates(runner, rows, list(labels))
            self._unfinished_count = len(rows) - len(debate_rows)
            if not self._unfinished_count:
                debate_entries = [
                    leaderboard.create_entry(
                        variant, label, [row.results[variant] for row in debate_rows]
                    )
                    for variant, label in labels.items()
                ]
        # The estimate needs no selection.
        if not runner.recorder.is_dry_run:
            self._outcome = await select_settings(
                leaderboard, debate_entries, self._margin, self._limits
            )
        return rows

    def summarize_rows(self, rows: Sequence[SampleRow], run_summary: RunSummary) -> SearchSummary:
        assert self._outcome is not None
        run_summary = {**run_summary, "unfinished": self._unfinished_count}
        return build_summary(self._outcome, run_summary, self._report_path)

    async def _collect_row(self, context: ExampleContext) -> SampleRow:
        return await collect_samples(context, self._pool, self.variants)

    async def _map_examples(
        self,
        runner: Runner,
        examples: Sequence[Example],
        variants: Sequence[Variant],
        evaluate: Callable[[ExampleContext], Awaitable[RowT]],
    ) -> list[RowT]:
        """Call `runner.map_examples`, and cache each row that needed only recorded calls."""
        recorder, replayed_rows = runner.recorder, self._replayed_rows[tuple(variants)]

        async def evaluate_example(context: ExampleContext) -> RowT:
            call_cache, identity = context.call_cache, context.example.identity
            recorder.register_example(identity)
            if replayed_row := replayed_rows.get(identity):
                recorder.has_response |= replayed_row.has_response
                recorder.error_counts.update(replayed_row.error_messages)
                return cast(RowT, replayed_row.row)
            row = await evaluate(context)
            if call_cache.calls and call_cache.is_replayed:
                error_messages = tuple(call_cache.error_messages)
                replayed_rows[identity] = _ReplayedRow(row, call_cache.has_response, error_messages)
            return row

        return await runner.map_examples(examples, evaluate_example)

    def _is_recorded_subset(self, rows: Sequence[SampleRow]) -> bool:
        replayed_rows = self._replayed_rows[tuple(self.variants)]
        return len(rows) < self._example_count and all(
            row.example.identity in replayed_rows for row in rows
        )

    def _select_debates(self, leaderboard: Leaderboard) -> dict[Variant, str]:
        """Return the variants that cannot be simulated, with their labels."""
        pool, options = self._pool, self._debate_options
        if not options.allows_debates:
            return {}
        labels = {}
        if models := leaderboard.find_best_panel():
            judge_spec = options.judge_spec or pool.model_specs[leaderboard.reference]
            labels = build_debate_variants(
                pool,
                models,
                leaderboard.reference,
                options.max_rounds,
                judge_spec if options.includes_judge else None,
            )
        if leaderboard.current_policy is None and has_default_models(pool.current):
            name = f"{pool.current.endpoint_name} as configured"
            labels.setdefault(replace(pool.current, name=name), name)
        return labels

    async def _run_debates(
        self, runner: Runner, rows: Sequence[SampleRow], variants: Sequence[Variant]
    ) -> list[ResultRow]:
        samples_by_identity = {row.example.identity: row.samples for row in rows}

        async def evaluate_example(context: ExampleContext) -> ResultRow:
            samples = samples_by_identity[context.example.identity]
            scorer = await select_scorer(context, samples, self._pool.reference) or context.scorer
            results = {
                variant: await run_with_samples(context, variant, scorer) for variant in variants
            }
            return ResultRow(context.example, results)

        examples = [row.example for row in rows]
        return await self._map_examples(runner, examples, variants, evaluate_example)
