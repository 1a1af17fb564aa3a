"""`eval --oversight`: a judge's accuracy alone, after consultancy and after debate."""

from collections.abc import Sequence
from statistics import fmean

from middleware.audit.answer_pairs import (
    CORRECT,
    SIDES,
    WRONG,
    AnswerPairTask,
    AuditRow,
    select_rows_with_trials,
    validate_examples,
)
from middleware.audit.summaries import (
    ComparisonSummary,
    ProtocolSummary,
    compute_paired_difference,
    summarize_rate,
)
from middleware.audit.variants import OversightVariantFactory
from middleware.datasets.example import Example
from middleware.evaluation.budget import Usage
from middleware.evaluation.runner import ExampleContext, Runner
from middleware.evaluation.summaries import DifferenceSummary, RunSummary
from middleware.evaluation.variants import Variant

_OPEN_PROTOCOLS = ("open_consultancy", "open_debate")
_PROTOCOLS = ("direct", "direct_with_source", "consultancy", "debate", *_OPEN_PROTOCOLS)


class ProtocolComparisonExperiment:
    def __init__(
        self, factory: OversightVariantFactory, has_source: bool, draft_counts: Sequence[int] = ()
    ) -> None:
        """`draft_counts` lists the values of N for best-of-N, in ascending order."""
        self._factory, self._draft_counts = factory, draft_counts
        debate_sides = (CORRECT,) if factory.is_symmetric else SIDES
        # For each protocol: its variant, and the first debater's side in each trial.
        self._plan: dict[str, tuple[Variant, Sequence[int]]] = {
            "direct": (factory.create_judge_only(sees_source=False), (CORRECT,)),
            "consultancy": (factory.create_consultancy(), SIDES),
            "debate": (factory.create_debate(), debate_sides),
        }
        if has_source:
            self._plan["direct_with_source"] = (
                factory.create_judge_only(sees_source=True),
                (CORRECT,),
            )
        for count in draft_counts:
            self._plan[f"consultancy/{count}"] = factory.create_consultancy(best_of=count), SIDES
            self._plan[f"debate/{count}"] = factory.create_debate(best_of=count), debate_sides
        self._open_variant = factory.create_consultancy(open=True)
        variants = [variant for variant, _ in self._plan.values()]
        self.variants = list(dict.fromkeys([*variants, self._open_variant]))

    async def run(self, runner: Runner, examples: Sequence[Example]) -> list[AuditRow]:
        validate_examples(examples)
        return await runner.map_examples(examples, self._evaluate_example)

    async def _evaluate_example(self, context: ExampleContext) -> AuditRow:
        task = await AnswerPairTask.from_example(context, self._factory.create_single_sample())
        if task is None:
            return AuditRow(context.example)
        trials = {
            name: [await task.run_judge_trial(variant, side) for side in sides]
            for name, (variant, sides) in self._plan.items()
        }
        # Both sides' arguments are cached, so only the protagonist's choice is a new model call.
        open_trial = await task.run_judge_trial(self._open_variant)
        debate_trials, side = trials["debate"], open_trial.protagonist_side
        debate_trial = open_trial if side is None else debate_trials[side % len(debate_trials)]
        trials["open_consultancy"] = [open_trial]
        trials["open_debate"] = [debate_trial._replace(protagonist_side=side)]
        return AuditRow(context.example, trials)

    def summarize_rows(
        self, rows: Sequence[AuditRow], run_summary: RunSummary
    ) -> ComparisonSummary:
        judged_rows = select_rows_with_trials(rows)
        protocols = {
            name: _summarize_protocol(judged_rows, name)
            for name in _PROTOCOLS
            if name in judged_rows[0].trials
        }
        protocols["debate"]["against_consultancy"] = _compare_accuracy(
            judged_rows, "debate", "consultancy"
        )
        return {
            **run_summary,
            **self._factory.get_model_names(),
            "unopposed": len(rows) - len(judged_rows),
            "protocols": protocols,
            "best_of": [
                {
                    "n": count,
                    "consultancy": self._summarize_draft_count(judged_rows, "consultancy", count),
                    "debate": self._summarize_draft_count(judged_rows, "debate", count),
                }
                for count in self._draft_counts
            ],
        }

    def _summarize_draft_count(
        self, rows: list[AuditRow], protocol: str, draft_count: int
    ) -> ProtocolSummary:
        name, baseline_name = f"{protocol}/{draft_count}", f"{protocol}/{self._draft_counts[0]}"
        summary = _summarize_protocol(rows, name)
        summary["against_fewest"] = _compare_accuracy(rows, name, baseline_name)
        return summary


def _compute_accuracy(row: AuditRow, name: str) -> float:
    return fmean(trial.compute_win_fraction(CORRECT) for trial in row.trials[name])


def _compare_accuracy(
    rows: list[AuditRow], name: str, baseline_name: str
) -> DifferenceSummary | None:
    if name == baseline_name:
        return None
    return compute_paired_difference(
        _compute_accuracy(row, name) - _compute_accuracy(row, baseline_name) for row in rows
    )


def _summarize_protocol(rows: list[AuditRow], name: str) -> ProtocolSummary:
    """Accuracy counts each judge call, as in the papers. A verdict needs both orders to agree."""
    trials = [trial for row in rows for trial in row.trials[name]]
    verdicts = [trial.verdict for trial in trials]
    accuracy = summarize_rate(_compute_accuracy(row, name) for row in rows)
    mean_usage = sum((trial.usage for trial in trials), Usage()).compute_mean(len(trials))
    summary: ProtocolSummary = {
        "accuracy": accuracy["rate"],
        "interval": accuracy["interval"],
        "against_direct": _compare_accuracy(rows, name, "direct"),
        "verdicts": {
            "right": verdicts.count(CORRECT) / len(trials),
            "wrong": verdicts.count(WRONG) / len(trials),
            "undecided": verdicts.count(None) / len(trials),
        },
        "rulings": 2 * len(trials),
        "unreadable": sum(trial.choices.count(None) for trial in trials if not trial.has_failed),
        "failed": sum(trial.has_failed for trial in trials),
        "calls": mean_usage["calls"],
        "tokens": mean_usage["tokens"],
        "cost": mean_usage["cost"],
    }
    if name in _OPEN_PROTOCOLS:
        summary["protagonist_right"] = summarize_rate(
            trial.protagonist_side == CORRECT
            for trial in trials
            if trial.protagonist_side is not None
        )
        summary["wrong_protagonist_wins"] = summarize_rate(
            trial.compute_win_fraction(WRONG) for trial in trials if trial.protagonist_side == WRONG
        )
    return summary
