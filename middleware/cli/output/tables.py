"""Prints the results of `eval` and `tune` on standard output."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

import orjson
from rich import box
from rich.console import Console
from rich.table import Table

from middleware.cli.output.events import strip_control_characters
from middleware.evaluation.formatting import (
    MISSING_VALUE,
    build_warnings,
    format_cost_per_thousand,
    format_count,
    format_difference,
    format_interval,
    format_percent,
    format_question_counts,
    format_round_name,
    format_seconds,
    format_usage,
)
from middleware.evaluation.summaries import (
    EvaluationSummary,
    PairedSummary,
    RoundSummary,
    RunSummary,
    VariantSummary,
)
from middleware.tuning.models.advice import get_metric_name
from middleware.tuning.summaries import (
    ModelSearchDetails,
    RankedVariantSummary,
    SearchSummary,
    get_highlighted_variants,
    get_variant_tags,
)
from middleware.tuning.warnings import build_search_warnings

_NON_TERMINAL_WIDTH = 200
_MAX_PRINTED_EXAMPLES = 10


def print_json(summary: Mapping[str, object]) -> None:
    print(orjson.dumps(summary).decode())


class ReportPrinter:
    def __init__(self) -> None:
        self._console = Console(highlight=False, markup=False, emoji=False)
        if not self._console.is_terminal:
            self._console.width = _NON_TERMINAL_WIDTH

    def print_line(self, text: str = "", style: str | None = None) -> None:
        self._console.print(strip_control_characters(text), style=style, soft_wrap=True)

    def print_table(self, columns: dict[str, Sequence[str]]) -> None:
        """`columns` maps headers to cells. A column whose cells are all missing is omitted."""
        columns = {
            header: cells for header, cells in columns.items() if set(cells) - {MISSING_VALUE}
        }
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
        for index, header in enumerate(columns):
            table.add_column(header, justify="right" if index else "left", overflow="fold")
        for row in zip(*columns.values(), strict=True):
            table.add_row(*map(strip_control_characters, row))
        self._console.print(table)
        self.print_line()

    def print_scores(
        self,
        variants: Sequence[VariantSummary],
        comparison_header: str,
        comparisons: Iterable[PairedSummary | None],
    ) -> None:
        self.print_table(
            {
                "": [variant["name"] for variant in variants],
                "Accuracy": [format_percent(variant["accuracy"]) for variant in variants],
                "95% interval": [format_interval(variant["interval"]) for variant in variants],
                comparison_header: [format_difference(comparison) for comparison in comparisons],
                "Tokens": [f"{variant['tokens']:,.0f}" for variant in variants],
                "Cost of 1,000": [
                    format_cost_per_thousand(variant["cost"]) for variant in variants
                ],
                "Median": [format_seconds(variant["latency"]["median"]) for variant in variants],
                "p95": [format_seconds(variant["latency"]["p95"]) for variant in variants],
            }
        )

    def print_rounds(self, rounds: Sequence[RoundSummary], has_stages: bool = False) -> None:
        if len(rounds) < 2:
            return
        self.print_table(
            {
                "": [format_round_name(summary, has_stages) for summary in rounds],
                "Ran on": [_format_integer(summary["questions"]) for summary in rounds],
                "Accuracy": [format_percent(summary["accuracy"]) for summary in rounds],
                "Changed": [_format_integer(summary.get("changed")) for summary in rounds],
                "Wrong to right": [
                    _format_integer(summary.get("wrong_to_right")) for summary in rounds
                ],
                "Right to wrong": [
                    _format_integer(summary.get("right_to_wrong")) for summary in rounds
                ],
                "Gain, points": [format_difference(summary.get("gain")) for summary in rounds],
                "Tokens": [f"{summary['tokens']:,.0f}" for summary in rounds],
                "Cost of 1,000": [format_cost_per_thousand(summary["cost"]) for summary in rounds],
            }
        )

    def print_footer(self, summary: RunSummary, variants: Iterable[VariantSummary]) -> None:
        for warning in build_warnings(summary, variants):
            self.print_line(warning, "yellow")
        self.print_line(f"This run made {format_usage(summary['spent'])}.", "dim")


def print_evaluation(summary: EvaluationSummary) -> None:
    printer, printed_variants = ReportPrinter(), []
    for name, endpoint in summary["endpoints"].items():
        printer.print_line(f"{name}: {format_count(summary['questions'], 'question')}", "bold")
        variants: list[VariantSummary] = [endpoint]
        comparisons: list[PairedSummary | None] = [None]
        for baseline, comparison in (
            (endpoint["one_sample"], endpoint["against_one_sample"]),
            (endpoint["equal_vote"], endpoint["against_equal_vote"]),
        ):
            if all(baseline["settings"] != variant["settings"] for variant in variants):
                variants.append(baseline)
                comparisons.append(comparison)
        for other_name, comparison in endpoint["against_endpoints"].items():
            variants.append(summary["endpoints"][other_name])
            comparisons.append(comparison)
        printer.print_scores(variants, f"Lead of {name}, points", comparisons)
        printer.print_rounds(endpoint["rounds"], "stages" in endpoint["settings"])
        printed_variants += variants
    printer.print_footer(summary, printed_variants)


def print_search(summary: SearchSummary) -> None:
    printer = ReportPrinter()
    printer.print_line(f"{summary['endpoint']}: {format_question_counts(summary)}", "bold")
    variants = [_add_tags_to_name(variant, summary) for variant in summary["settings"]]
    details = summary["model_search"]
    if details:
        _print_model_scores(printer, variants, details)
    else:
        comparisons = [variant["against_best"] for variant in variants]
        printer.print_scores(variants, "Against the best, points", comparisons)
    if len(summary["rounds"]) > 1:
        printer.print_line(f"Each round of {summary['rounds_of']}", "bold")
        printer.print_rounds(summary["rounds"])
    if summary["worth_labelling"]:
        printer.print_line("Most worth labelling", "bold")
        for example in summary["worth_labelling"][:_MAX_PRINTED_EXAMPLES]:
            question = " ".join(example["question"].split())[:80]
            answers = " / ".join(example["answers"])[:60]
            printer.print_line(f"  line {example['line']}: {question}  [{answers}]")
        printer.print_line()
    for finding in filter(None, [summary["debate"], summary["advice"]]):
        printer.print_line(finding["headline"], "bold")
        printer.print_line(("\n" if details else " ").join(finding["reasons"]) + "\n")
    if details and details["unconfirmed"] and not details["confirmed"]:
        printer.print_line("# Unconfirmed", "bold")
        printer.print_line(textwrap.indent(details["unconfirmed"]["yaml"], "# "))
    if summary["yaml"] and summary["recommended_name"] != summary["current"]:
        printer.print_line(summary["yaml"])
    for warning in build_search_warnings(summary):
        printer.print_line(warning, "yellow")
    printer.print_footer(summary, get_highlighted_variants(summary))
    printer.print_line(f"Report: {summary['report']}", "dim")


def _print_model_scores(
    printer: ReportPrinter, variants: Sequence[RankedVariantSummary], details: ModelSearchDetails
) -> None:
    printer.print_table(
        {
            f"{len(variants)} of {format_count(details['searched'], 'setting')}": [
                variant["name"] for variant in variants
            ],
            get_metric_name(details): [format_percent(variant["accuracy"]) for variant in variants],
            "Against the reference, points": [
                format_difference(variant["against_reference"]) for variant in variants
            ],
            "Cost of 1,000": [format_cost_per_thousand(variant["cost"]) for variant in variants],
            "Cost share": [format_percent(variant["cost_share"]) for variant in variants],
            "Last stage": [format_percent(variant["escalation_rate"]) for variant in variants],
            "p95": [format_seconds(variant["latency"]["p95"]) for variant in variants],
        }
    )


def _add_tags_to_name(
    variant: RankedVariantSummary, summary: SearchSummary
) -> RankedVariantSummary:
    tags = get_variant_tags(variant, summary)
    return {**variant, "name": variant["label"] + (f" ({', '.join(tags)})" if tags else "")}


def _format_integer(value: int | None) -> str:
    return MISSING_VALUE if value is None else f"{value:,}"
