"""Prints the results of `calibrate` on standard output."""

from middleware.cli.output.tables import ReportPrinter
from middleware.evaluation.calibration_experiment import CalibrationSummary, FitSummary
from middleware.evaluation.calibration_report import (
    format_rate,
    format_score,
    select_distinct_thresholds,
)
from middleware.evaluation.formatting import format_count, format_percent, format_usage


def print_calibration(summary: CalibrationSummary) -> None:
    printer = ReportPrinter()
    for fit in summary["fits"]:
        _print_fit(printer, fit)
    printer.print_line(summary["yaml"])
    for warning in summary["warnings"]:
        printer.print_line(warning, "yellow")
    printer.print_line(f"This run made {format_usage(summary['spent'])}.", "dim")
    printer.print_line(f"Report: {summary['report']}", "dim")


def _print_fit(printer: ReportPrinter, fit: FitSummary) -> None:
    answers = format_count(fit["questions"], "answer")
    printer.print_line(f"{fit['name']}: {answers}, cross-validated, with 95% intervals", "bold")
    printer.print_line(f"Calibration error  {format_score(fit['calibration_error'])}")
    printer.print_line(f"AUROC              {format_score(fit['auroc'])}\n")
    bins = fit["reliability"]
    printer.print_table(
        {
            "Confidence": ["{:.1f} to {:.1f}".format(*row["range"]) for row in bins],
            "Answers": [f"{row['questions']:,}" for row in bins],
            "Predicted": [format_percent(row["confidence"]) for row in bins],
            "Correct": [format_rate(row["accuracy"]) for row in bins],
        }
    )
    thresholds = select_distinct_thresholds(fit)
    printer.print_table(
        {
            "min_confidence": [
                f"{row['min_confidence']:g}"
                + (" (current)" if row["min_confidence"] == fit["min_confidence"] else "")
                for row in thresholds
            ],
            "Answered": [format_rate(row["answered"]) for row in thresholds],
            "Correct": [format_rate(row["accuracy"]) for row in thresholds],
        }
    )
