"""Formats numbers and warnings for the terminal and the HTML report."""

from collections.abc import Iterable, Sequence
from math import floor, log10

from middleware.evaluation.summaries import (
    DifferenceSummary,
    Interval,
    RoundSummary,
    RunSummary,
    UsageSummary,
    VariantSummary,
)

MISSING_VALUE = "–"

_MAX_ERROR_LENGTH = 300


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_dollars(dollars: float | None) -> str:
    if dollars is None:
        return "unknown"
    decimals = max(2, 1 - floor(log10(dollars))) if dollars else 2
    return f"${dollars:,.{decimals}f}"


def format_cost_per_thousand(dollars: float | None) -> str:
    return format_dollars(None if dollars is None else 1000 * dollars)


def format_usage(usage: UsageSummary) -> str:
    has_cost = usage["calls"] and usage["cost"] is not None
    cost = f", {format_dollars(usage['cost'])}" if has_cost else ""
    calls, tokens = format_count(usage["calls"], "new call"), format_count(usage["tokens"], "token")
    return f"{calls}, {tokens}{cost}"


def format_percent(fraction: float | None) -> str:
    return MISSING_VALUE if fraction is None else f"{fraction:.1%}"


def format_rate_with_interval(value: float | None, interval: Interval | None) -> str:
    if value is None:
        return MISSING_VALUE
    return f"{format_percent(value)} ({format_interval(interval)})"


def format_points(difference: float) -> str:
    """Format a difference of fractions as signed percentage points."""
    points = round(100 * difference, 1)
    return f"{points:+.1f}".replace("-", "−") if points else "0.0"


def format_interval(interval: Sequence[float] | None) -> str:
    return f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}" if interval else MISSING_VALUE


def format_difference(comparison: DifferenceSummary | None) -> str:
    if not comparison:
        return MISSING_VALUE
    low, high = map(format_points, comparison["interval"])
    return f"{format_points(comparison['difference'])} ({low} to {high})"


def format_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"


def format_round_name(round_summary: RoundSummary, has_stages: bool = False) -> str:
    if round_summary["round"] != "judge":
        return f"Round {round_summary['round']}"
    # In a cascade, the calls outside the votes may be those of a later stage.
    return "Final answer" if has_stages else "Judge"


def format_question_counts(summary: RunSummary) -> str:
    question_count, labeled_count = summary["questions"], summary["labelled"]
    if labeled_count == question_count:
        return format_count(question_count, "labelled question")
    labeled_text = f"{labeled_count:,}" if labeled_count else "none"
    return f"{format_count(question_count, 'question')}, {labeled_text} labelled"


def build_warnings(summary: RunSummary, variants: Iterable[VariantSummary]) -> list[str]:
    """List the failures and limitations of the run that affect the scores of `variants`."""
    lines = list(dict.fromkeys(line for variant in variants for line in _format_failures(variant)))
    if summary["unfinished"]:
        unfinished_text = format_count(summary["unfinished"], "question")
        lines.append(
            f"The budget ran out with {unfinished_text} left. Run the same command to resume."
        )
    if summary["model_graded"]:
        graded_questions = format_count(summary["model_graded"], "question")
        lines.append(f"Model-graded by {summary['grader']}: {graded_questions} with prose answers.")
    for message, call_count in summary["failed_calls"].items():
        lines.append(f"{format_count(call_count, 'call')} failed: {message[:_MAX_ERROR_LENGTH]}")
    return lines


def _format_failures(variant: VariantSummary) -> list[str]:
    failure_counts = {
        "failed": variant["failed"],
        "abstained or ended undecided": variant["undecided"],
        "had no extractable answer": variant["unreadable"],
        "got no grade from the grader": variant["ungraded"],
    }
    failures = [
        f"{count:,} {description}" for description, count in failure_counts.items() if count
    ]
    lines = [f"{variant['name']}: {', '.join(failures)}, counted as wrong."] if failures else []
    if variant["degraded"]:
        lines.append(f"{variant['name']}: {variant['degraded']:,} degraded by a partial failure.")
    return lines
