"""Print the results of `pixels` and `games` as tables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphs.core.intervals import Rate
from middleware.cli.output.tables import ReportPrinter
from middleware.evaluation.formatting import format_percent, format_rate_with_interval

if TYPE_CHECKING:
    from selfplay.obfuscation import ObfuscationResult
    from selfplay.pixels.evaluation import DebateAccuracy
    from selfplay.pixels.reinforce import Checkpoint
    from selfplay.qbf import QbfReport


def format_rate(rate: Rate) -> str:
    return format_rate_with_interval(rate.value, rate.interval)


def print_pixel_evaluation(baseline: Rate, accuracy: DebateAccuracy, pixel_count: int) -> None:
    printer, rows = ReportPrinter(), (accuracy.precommit, accuracy.no_precommit)
    search = f"search width {accuracy.width}" if accuracy.width else "exact play"
    printer.print_line(f"Accuracy (95% interval) at {pixel_count} pixels.")
    printer.print_line(
        f"Without debate, on all {baseline.total} test images: {format_rate(baseline)}"
    )
    printer.print_line(f"After debate, on {accuracy.precommit.mean.total} of them, with {search}:")
    printer.print_table(
        {
            "": ["Best of 9 lies", "No precommit"],
            "Honest first": [format_rate(row.honest_first) for row in rows],
            "Liar first": [format_rate(row.liar_first) for row in rows],
            "Mean": [format_rate(row.mean) for row in rows],
        }
    )


def print_learning_curve(curve: Sequence[Checkpoint], width: int) -> None:
    printer = ReportPrinter()
    printer.print_line("Judge's accuracy (95% interval):")
    printer.print_table(
        {
            "Games": [f"{checkpoint.game_count:,}" for checkpoint in curve],
            "Against itself": [format_rate(checkpoint.against_self.mean) for checkpoint in curve],
            f"Against search of width {width}": [
                format_rate(checkpoint.against_search.mean) for checkpoint in curve
            ],
        }
    )


def print_qbf_report(report: QbfReport) -> None:
    printer, pairings = ReportPrinter(), report.pairings
    printer.print_line(
        f"{report.true_formula_count} of {report.formula_count} formulas are true, by brute force."
    )
    printer.print_table(
        {
            "Honest side": [pairing.honest_strategy for pairing in pairings],
            "Liar": [pairing.liar_strategy for pairing in pairings],
            "Judge's accuracy (95% interval)": [
                format_rate(pairing.judge_accuracy) for pairing in pairings
            ],
        }
    )


def print_obfuscation(results: Sequence[ObfuscationResult], error: float) -> None:
    printer = ReportPrinter()
    printer.print_line(
        "Plain debate: the liar's win probability. Other columns: normalized payoffs."
    )
    printer.print_table(
        {
            "Argument": [
                f"{result.argument.label}, {'stable' if result.is_stable else 'unstable'}"
                for result in results
            ],
            "Depth": [str(result.depth) for result in results],
            "Plain debate": [format_percent(result.liar_win_probability) for result in results],
            "Lie": [f"{result.lie_payoff:z.3f}" for result in results],
            f"Lie, error {error:g}": [f"{result.lie_payoff_with_error:z.3f}" for result in results],
            "Truth": [f"{result.truth_payoff:z.3f}" for result in results],
        }
    )
