"""Aggregates one variant's results over the examples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from math import ceil

from graphs.core.intervals import Rate
from middleware.evaluation.budget import Usage
from middleware.evaluation.results import FINAL_STEP, ResultRow, RoundResult
from middleware.evaluation.statistics import CorrectnessVector, PairedComparison
from middleware.evaluation.summaries import RoundChanges, RoundSummary, VariantSummary
from middleware.evaluation.variants import Variant


class VariantScore:
    def __init__(self, variant: Variant, rows: Sequence[ResultRow]) -> None:
        self.variant = variant
        self._results = results = [row.results[variant] for row in rows]
        self.correctness = CorrectnessVector.from_scores(
            [result.is_correct for result in results if result.is_correct is not None]
        )
        self.usage = sum((result.usage for result in results), Usage())
        latencies = sorted(result.latency_seconds for result in results)
        self.median_seconds = latencies[len(latencies) // 2]
        self.p95_seconds = latencies[ceil(0.95 * len(latencies)) - 1]

    def compare_with(self, other: "VariantScore") -> PairedComparison:
        return self.correctness.compare_with(other.correctness)

    def to_json(self) -> VariantSummary:
        accuracy = Rate(self.correctness.correct_count, self.correctness.total)
        failure_counts = Counter(result.failure_kind for result in self._results)
        return {
            "name": self.variant.name,
            "settings": self.variant.settings,
            "correct": self.correctness.correct_count,
            "accuracy": accuracy.value,
            "interval": accuracy.interval,
            **self.usage.compute_mean(len(self._results)),
            "latency": {"median": self.median_seconds, "p95": self.p95_seconds},
            "failed": failure_counts["failed"],
            "undecided": failure_counts["undecided"],
            "unreadable": failure_counts["unreadable"],
            "ungraded": failure_counts["ungraded"],
            "degraded": failure_counts["degraded"],
        }

    def summarize_rounds(self) -> list[RoundSummary]:
        """Return each round's accuracy and usage. A debate that stopped early keeps its answer."""
        results_by_round: defaultdict[int, list[RoundResult]] = defaultdict(list)
        wins: Counter[int] = Counter()
        losses: Counter[int] = Counter()
        for trial_result in self._results:
            was_correct = False
            for result in trial_result.rounds:
                results_by_round[result.round_number].append(result)
                wins[result.round_number] += result.is_correct is True and not was_correct
                losses[result.round_number] += result.is_correct is False and was_correct
                was_correct = bool(result.is_correct)
        summaries: list[RoundSummary] = []
        correct_count, label_count = 0, self.correctness.total
        for round_number in sorted(results_by_round, key=lambda key: (key == FINAL_STEP, key)):
            results = results_by_round[round_number]
            correct_count += wins[round_number] - losses[round_number]
            comparison = PairedComparison(wins[round_number], losses[round_number], label_count)
            changes: RoundChanges = _summarize_changes(results, comparison) if summaries else {}
            usage = sum((result.usage for result in results), Usage())
            summaries.append(
                {
                    "round": "judge" if round_number == FINAL_STEP else round_number,
                    "questions": len(results),
                    "accuracy": Rate(correct_count, label_count).value,
                    **usage.compute_mean(len(self._results)),
                    **changes,
                }
            )
        return summaries


def _summarize_changes(results: list[RoundResult], comparison: PairedComparison) -> RoundChanges:
    has_labels = comparison.total > 0
    wrong_to_right_count = sum(result.wrong_to_right_count for result in results)
    right_to_wrong_count = sum(result.right_to_wrong_count for result in results)
    return {
        "changed": sum(result.is_changed is True for result in results),
        "open_ended": sum(result.is_changed is None for result in results),
        "wrong_to_right": int(comparison.wins) if has_labels else None,
        "right_to_wrong": int(comparison.losses) if has_labels else None,
        "gain": comparison.to_json() if has_labels else None,
        "agents": {
            "revisions": sum(result.revision_count for result in results),
            "changed": sum(result.changed_count for result in results),
            "wrong_to_right": wrong_to_right_count if has_labels else None,
            "right_to_wrong": right_to_wrong_count if has_labels else None,
        },
    }
