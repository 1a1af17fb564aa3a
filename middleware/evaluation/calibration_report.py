"""Renders the results of `calibrate` as one HTML file, with no scripts or external resources."""

from importlib.resources import files
from math import floor

from jinja2 import Environment, StrictUndefined

from middleware.evaluation.calibration_experiment import CalibrationSummary, FitSummary
from middleware.evaluation.formatting import (
    format_count,
    format_interval,
    format_percent,
    format_question_counts,
)
from middleware.evaluation.reliability import Measurement, ThresholdSummary


def format_rate(rate: Measurement) -> str:
    return f"{format_percent(rate['value'])} ({format_interval(rate['interval'])})"


def format_score(score: Measurement | None) -> str:
    if score is None:
        return "undefined: it needs correct and incorrect answers"
    return "{:.3f} ({:.3f} to {:.3f})".format(score["value"], *score["interval"])


def select_distinct_thresholds(fit: FitSummary) -> list[ThresholdSummary]:
    """Omit a threshold that accepts the same answers as a lower one, unless it is configured."""
    rows = fit["thresholds"]
    return [
        row
        for index, row in enumerate(rows)
        if index == 0
        or row["questions"] < rows[index - 1]["questions"]
        or row["min_confidence"] == fit["min_confidence"]
    ]


def _compute_axis_minimum(fit: FitSummary) -> float:
    """Return the multiple of 0.1 below every accuracy interval of the thresholds."""
    return floor(10 * min(row["accuracy"]["interval"][0] for row in fit["thresholds"])) / 10


def render_report(summary: CalibrationSummary) -> str:
    source = files(__package__).joinpath("calibration_report.html").read_text(encoding="utf-8")
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(
        compute_axis_minimum=_compute_axis_minimum,
        format_count=format_count,
        format_percent=format_percent,
        format_question_counts=format_question_counts,
        format_rate=format_rate,
        format_score=format_score,
        select_distinct_thresholds=select_distinct_thresholds,
    )
    return environment.from_string(source).render(summary=summary)
