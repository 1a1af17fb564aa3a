"""Runs every variant on every example, with bounded concurrency."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import inf
from typing import NamedTuple, Protocol, TypeVar

from graphs.answers import group_answers
from graphs.core.models import Json
from middleware.datasets.example import Example
from middleware.errors import ProxyError
from middleware.evaluation.extraction import AnswerExtractor
from middleware.evaluation.recording import (
    CallRecorder,
    ExampleCallCache,
    build_outage_error,
)
from middleware.evaluation.results import BaseRow, ResultRow
from middleware.evaluation.scorers.base import Scorer
from middleware.evaluation.scorers.match import MatchScorer
from middleware.evaluation.scorers.model_graded import ModelGradedScorer, needs_grader
from middleware.evaluation.summaries import RunSummary
from middleware.evaluation.trial import Trial
from middleware.evaluation.variants import Variant
from middleware.service.auth import ANONYMOUS_CALLER, Caller
from middleware.service.service import Service

RowT = TypeVar("RowT", bound=BaseRow)
SummaryT_co = TypeVar("SummaryT_co", bound=RunSummary, covariant=True)

# Takes a title and an example count, and returns the callback to call after each example.
ProgressFactory = Callable[[str, int], Callable[[], None]]
# Takes the finished rows, and returns the additional variants to run.
FollowUpSelector = Callable[[list[ResultRow]], list[Variant]]
# Returns None if the example was aborted.
_ExampleEvaluator = Callable[[Example], Awaitable[RowT | None]]

_MAIN_PASS_TITLE = "Asking"


class Experiment(Protocol[RowT, SummaryT_co]):
    """A measurement on a dataset: it builds one row per example, then summarizes the rows."""

    variants: list[Variant]

    async def run(self, runner: "Runner", examples: Sequence[Example]) -> list[RowT]: ...

    def summarize_rows(self, rows: Sequence[RowT], run_summary: RunSummary) -> SummaryT_co:
        """Return the `--json` output: `run_summary` and the experiment's own keys."""


@dataclass(frozen=True, slots=True)
class ExampleContext:
    """The state shared by all trials on one example."""

    runner: "Runner"
    example: Example
    call_cache: ExampleCallCache
    extractor: AnswerExtractor
    scorer: Scorer


class _ReplayedRow(NamedTuple):
    row: ResultRow
    has_response: bool
    error_messages: tuple[str, ...]


# Rows computed entirely from recorded calls, keyed by the variants and then by example identity.
ReplayCache = dict[tuple[Variant, ...], dict[str, _ReplayedRow]]


def ignore_progress(title: str, total: int) -> Callable[[], None]:
    return lambda: None


class Runner:
    def __init__(
        self,
        service: Service,
        recorder: CallRecorder,
        grader: Variant | None = None,
        progress: ProgressFactory = ignore_progress,
        caller: Caller = ANONYMOUS_CALLER,
        replay_cache: ReplayCache | None = None,
    ) -> None:
        """An estimate and its run share `replay_cache`, so a recorded example runs only once."""
        self.service = service
        self.recorder = recorder
        self.caller = caller
        self._grader = grader
        self._progress = progress
        self._replay_cache = {} if replay_cache is None else replay_cache

    async def run(
        self,
        examples: Sequence[Example],
        variants: Sequence[Variant],
        traced_variants: Collection[Variant] = (),
        select_follow_ups: FollowUpSelector = lambda rows: [],
    ) -> list[ResultRow]:
        """Return a row for each example that every variant finished within the budget.

        Each round of the `traced_variants` is scored. `select_follow_ups` returns variants that
        depend on the other results, such as a vote of equal token usage.
        """
        rows: list[ResultRow] = []
        complete_rows: list[ResultRow] = []
        evaluate = self._create_evaluator(variants, traced_variants)
        while len(rows) < len(examples) and not self.recorder.is_budget_exhausted:
            # Reserve half of the remaining budget for the follow-ups.
            pause_fraction = (1 + self.recorder.limiter.used_fraction) / 2
            remaining_examples = examples[len(rows) :]
            rows += await self._run_pass(
                _MAIN_PASS_TITLE, remaining_examples, evaluate, pause_fraction
            )
            selected_variants = dict.fromkeys(select_follow_ups(rows) if rows else [])
            follow_ups = [variant for variant in selected_variants if variant not in variants]
            rows = await self._extend_rows(rows, follow_ups)
            finished_rows = [row for row in rows if _has_results(row, follow_ups)]
            if len(finished_rows) >= len(complete_rows):
                reported_variants = {*variants, *follow_ups}
                complete_rows = [_filter_results(row, reported_variants) for row in finished_rows]
        self._check_for_outage()
        return complete_rows

    async def map_examples(
        self, examples: Sequence[Example], evaluate: Callable[[ExampleContext], Awaitable[RowT]]
    ) -> list[RowT]:
        """Return the row that `evaluate` builds for each example, up to the first aborted one."""

        async def evaluate_example(example: Example) -> RowT | None:
            context = await self._create_context(example)
            row = await evaluate(context)
            return None if context.call_cache.is_aborted else row

        rows = await self._run_pass(_MAIN_PASS_TITLE, examples, evaluate_example)
        self._check_for_outage()
        return rows

    async def _create_context(self, example: Example) -> ExampleContext:
        call_cache = ExampleCallCache(example.identity)
        extractor = AnswerExtractor(example, call_cache.get_question)
        scorer: Scorer = MatchScorer(extractor)
        if self._grader is not None and await needs_grader(example):
            scorer = ModelGradedScorer(
                example, partial(self._call_grader, self._grader, call_cache)
            )
        return ExampleContext(self, example, call_cache, extractor, scorer)

    def _check_for_outage(self) -> None:
        if self.recorder.error_counts and not self.recorder.has_response:
            raise build_outage_error(self.recorder.error_counts.most_common(1)[0][0])

    async def _extend_rows(self, rows: list[ResultRow], variants: list[Variant]) -> list[ResultRow]:
        """Add the results of `variants` to copies of `rows`, which the replay cache may share."""
        examples = [row.example for row in rows if not _has_results(row, variants)]
        if not examples:
            return rows
        title = ", ".join(variant.name for variant in variants).capitalize()
        new_rows = await self._run_pass(title, examples, self._create_evaluator(variants, ()))
        new_results = {row.example.identity: row.results for row in new_rows}
        return [
            replace(row, results=row.results | new_results.get(row.example.identity, {}))
            for row in rows
        ]

    async def _run_pass(
        self,
        title: str,
        examples: Sequence[Example],
        evaluate: _ExampleEvaluator[RowT],
        pause_fraction: float = inf,
    ) -> list[RowT]:
        """Evaluate `examples` in order, until `pause_fraction` of the budget is used.

        Rows after the first unfinished example are dropped: they are biased toward fast examples.
        """
        limiter = self.recorder.limiter
        rows: list[RowT | None] = [None] * len(examples)
        pending_examples = enumerate(examples)
        advance_progress = self._progress(title, len(examples))

        async def run_worker() -> None:
            for index, example in pending_examples:
                rows[index] = await evaluate(example)
                advance_progress()
                if self.recorder.fatal_error:
                    raise self.recorder.fatal_error
                if rows[index] is None or limiter.used_fraction >= pause_fraction:
                    return

        max_debates = self.service.settings.limits.concurrent_debates
        try:
            async with asyncio.TaskGroup() as task_group:
                for _ in range(min(limiter.concurrency, max_debates, len(examples))):
                    task_group.create_task(run_worker())
        except* ProxyError as errors:
            raise errors.exceptions[0] from None
        finished_count = next((index for index, row in enumerate(rows) if row is None), len(rows))
        return [row for row in rows[:finished_count] if row]

    def _create_evaluator(
        self, variants: Sequence[Variant], traced_variants: Collection[Variant]
    ) -> _ExampleEvaluator[ResultRow]:
        replayed_rows = self._replay_cache.setdefault(tuple(variants), {})

        async def evaluate_example(example: Example) -> ResultRow | None:
            # Index replayed examples too, or the failures around them would appear consecutive.
            self.recorder.register_example(example.identity)
            if replayed_row := replayed_rows.get(example.identity):
                self.recorder.has_response |= replayed_row.has_response
                self.recorder.error_counts.update(replayed_row.error_messages)
                return replayed_row.row
            context = await self._create_context(example)
            row = await self._run_variants(context, variants, traced_variants)
            call_cache = context.call_cache
            if row and call_cache.calls and call_cache.is_replayed:
                replayed_rows[example.identity] = _ReplayedRow(
                    row, call_cache.has_response, tuple(call_cache.error_messages)
                )
            return row

        return evaluate_example

    async def _run_variants(
        self,
        context: ExampleContext,
        variants: Sequence[Variant],
        traced_variants: Collection[Variant],
    ) -> ResultRow | None:
        example, call_cache = context.example, context.call_cache
        build_request = cache(example.build_request)
        results, answers = {}, []
        for variant in variants:
            trial = Trial(self.recorder, call_cache)
            request = build_request(variant.endpoint.debate.overridable)
            await trial.run(self.service, self.caller, variant, request)
            if not call_cache.is_aborted:
                results[variant] = await trial.compute_result(
                    context.scorer, context.extractor, include_rounds=variant in traced_variants
                )
            # A call to the grader can also abort the example.
            if call_cache.is_aborted:
                return None
            if example.label is None and trial.message:
                answers.append(await context.extractor.extract_answer(trial.message))
        sizes = [len(group) for group in (await group_answers(answers)).groups]
        disagreement = 1 - sum(size**2 for size in sizes) / sum(sizes) ** 2 if sizes else 0.0
        return ResultRow(
            example, results, disagreement, is_model_graded=context.scorer.is_model_graded
        )

    async def _call_grader(
        self, grader: Variant, call_cache: ExampleCallCache, request: Json
    ) -> Json | None:
        trial = Trial(self.recorder, call_cache)
        await trial.run(self.service, self.caller, grader, request)
        return trial.message


def _has_results(row: ResultRow, variants: list[Variant]) -> bool:
    return all(variant in row.results for variant in variants)


def _filter_results(row: ResultRow, variants: set[Variant]) -> ResultRow:
    if len(row.results) == len(variants):
        return row
    results = {variant: result for variant, result in row.results.items() if variant in variants}
    return replace(row, results=results)
