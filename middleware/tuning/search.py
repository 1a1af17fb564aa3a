"""`tune`: scores a grid of variants, and selects the one that the data supports."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist

from graphs.core.model_spec import ModelSpec
from middleware.datasets.example import Example
from middleware.evaluation.baselines import compute_equal_vote_size
from middleware.evaluation.results import ResultRow
from middleware.evaluation.runner import Runner
from middleware.evaluation.scores import VariantScore
from middleware.evaluation.summaries import RunSummary
from middleware.evaluation.variants import Variant
from middleware.tuning.grid import Grid
from middleware.tuning.limits import Limits
from middleware.tuning.models.policies import build_single_policy
from middleware.tuning.models.pool import ModelPool, fill_model_spec
from middleware.tuning.ranking import (
    compare_debate_with_vote,
    get_price,
    select_price_unit,
    summarize_scores,
)
from middleware.tuning.recommendation import build_debate_finding, build_recommendation
from middleware.tuning.selection import (
    ScoredVariant,
    Selection,
    compute_min_label_count,
    select_variant,
)
from middleware.tuning.summaries import (
    CandidateSummary,
    DisputedExample,
    SearchResults,
    SearchSummary,
    SelectionSummary,
)

_MAX_DISPUTED_EXAMPLES = 50
_MAX_EXCERPT_LENGTH = 300


class Search:
    def __init__(
        self, current: Variant, grid: Grid, margin: float, limits: Limits, report_path: Path
    ) -> None:
        self.variants = list(
            dict.fromkeys([*grid.build_variants(current), *_derive_judge_baselines(current, grid)])
        )
        self._current = current
        self._traced_variant = grid.build_traced_variant(current)
        self._margin = margin
        self._limits = limits
        self._report_path = report_path

    async def run(self, runner: Runner, examples: Sequence[Example]) -> list[ResultRow]:
        return await runner.run(
            examples, self.variants, [self._traced_variant], self._select_baseline
        )

    def _select_baseline(self, rows: list[ResultRow]) -> list[Variant]:
        """Return a vote of equal token usage, if the best debate beat the grid's votes."""
        comparison = compare_debate_with_vote(
            [VariantScore(variant, rows) for variant in self.variants]
        )
        if comparison is None or comparison["interval"][0] <= 0:
            return []
        debate = next(variant for variant in self.variants if variant.name == comparison["debate"])
        vote_size = compute_equal_vote_size(debate, self._current.derive_vote(1), rows)
        return [self._current.derive_vote(vote_size)]

    def summarize_rows(self, rows: Sequence[ResultRow], run_summary: RunSummary) -> SearchSummary:
        variants = [
            variant for variant in rows[0].results if all(variant in row.results for row in rows)
        ]
        scores = [VariantScore(variant, rows) for variant in variants]
        price_unit = select_price_unit(scores)

        def get_sort_key(score: VariantScore) -> tuple[float, int, bool, int]:
            variant = score.variant
            return (
                get_price(score, price_unit),
                variant.rounds,
                variant.is_debate,
                len(variant.agents),
            )

        scores.sort(key=get_sort_key)
        current_score = next(score for score in scores if score.variant == self._current)
        allowed_scores = [
            score
            for score in scores
            if self._limits.allows_usage(score.usage, score.p95_seconds, len(rows))
        ]
        selection = None
        if any(score.correctness.correct_count for score in allowed_scores):
            candidates = {
                score: ScoredVariant(score, score.correctness, get_price(score, price_unit))
                for score in allowed_scores
            }
            selection = select_variant(
                list(candidates.values()), self._margin, candidates.get(current_score)
            )
        rounds = VariantScore(self._traced_variant, rows).summarize_rounds()
        comparison = compare_debate_with_vote(scores)
        results: SearchResults = {
            **run_summary,
            "endpoint": self._current.endpoint_name,
            "margin": self._margin,
            "limits": self._limits.to_json(),
            "priced_by": price_unit,
            "current": current_score.variant.name,
            **self._summarize_selection(selection, has_labels=bool(run_summary["labelled"])),
            "debate": build_debate_finding(
                comparison, self._margin, self._traced_variant.name, rounds
            ),
            "settings": summarize_scores(
                scores,
                allowed_scores,
                current_score,
                selection.best if selection else None,
                selection.z if selection else None,
            ),
            "rounds_of": self._traced_variant.name,
            "rounds": rounds,
            "worth_labelling": _find_disputed_examples(rows),
        }
        return {
            **results,
            "model_search": None,
            "advice": build_recommendation(results),
            "report": str(self._report_path),
        }

    def _summarize_selection(
        self, selection: Selection[VariantScore] | None, has_labels: bool
    ) -> SelectionSummary:
        selected_variant = selection.selected.variant if selection and selection.selected else None
        labels_needed = selection.additional_label_count if selection else None
        candidate: CandidateSummary | None = None
        if selection and selection.nearest_candidate and labels_needed is not None:
            candidate = {
                "name": selection.nearest_candidate.variant.name,
                "labels_needed": labels_needed,
            }
        if selected_variant:
            labels_needed = 0
        elif not has_labels:
            labels_needed = compute_min_label_count(self._margin)
        return {
            "recommended": selected_variant.settings if selected_variant else None,
            "recommended_name": selected_variant.name if selected_variant else None,
            "yaml": selected_variant.to_yaml() if selected_variant else None,
            "labels_needed": labels_needed,
            "best": selection.best.variant.name if selection else None,
            "confidence": 2 * NormalDist().cdf(selection.z) - 1 if selection else None,
            "hopeful": candidate,
        }


def _derive_judge_baselines(current: Variant, grid: Grid) -> list[Variant]:
    """Return each judge's model alone, which may be more accurate than the debate it judges."""
    debate = current.endpoint.debate
    judge_specs = [
        debate.judge_spec,
        ModelSpec(model=grid.judge_model) if grid.judge_model else None,
    ]
    agent_models = {agent.model or debate.model for agent in current.agents}
    model_specs = [
        fill_model_spec(spec, debate)
        for spec in judge_specs
        if current.is_voting and spec and spec.model and {spec.model} != agent_models
    ]
    pool = ModelPool(current, model_specs, [1] * len(model_specs), None)
    variants = (
        pool.build_policy_variant(build_single_policy(index)) for index in range(len(model_specs))
    )
    return [
        replace(variant, name=f"{spec.model} alone")
        for variant, spec in zip(variants, model_specs, strict=True)
    ]


def _find_disputed_examples(rows: Sequence[ResultRow]) -> list[DisputedExample]:
    """Return the unlabeled examples with the most disagreement, whose labels separate variants."""
    disputed_rows = (row for row in rows if row.example.label is None and row.disagreement > 0)
    return [
        {
            "line": row.example.line,
            "question": row.example.text[:_MAX_EXCERPT_LENGTH],
            "disagreement": row.disagreement,
            "answers": list(
                dict.fromkeys(
                    result.answer[:_MAX_EXCERPT_LENGTH]
                    for result in row.results.values()
                    if result.answer
                )
            ),
        }
        for row in heapq.nlargest(
            _MAX_DISPUTED_EXAMPLES, disputed_rows, key=lambda row: row.disagreement
        )
    ]
