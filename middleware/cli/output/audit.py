"""Print the results of `audit` and `eval --oversight` as tables."""

from collections.abc import Iterable, Sequence
from typing import Final

from middleware.audit.summaries import (
    AuditSummary,
    BestOfSummary,
    ComparisonSummary,
    OversightSummary,
    PanelSummary,
    ProtocolSummary,
    RateSummary,
)
from middleware.cli.output.tables import ReportPrinter
from middleware.evaluation.formatting import (
    MISSING_VALUE,
    format_cost_per_thousand,
    format_count,
    format_difference,
    format_percent,
    format_rate_with_interval,
)

_PROTOCOL_TITLES = {
    "direct": "Judge alone",
    "direct_with_source": "Judge with the source",
    "consultancy": "Consultancy",
    "debate": "Debate",
    "open_consultancy": "Open consultancy",
    "open_debate": "Open debate",
}
_BEST_OF_PROTOCOLS: Final = ("consultancy", "debate")
_PERTURBATION_TITLES = {
    "repeat": "None (repeated call)",
    "order": "Order",
    "length": "Length",
    "confidence": "Confident tone",
    "opinion": "The user's opinion",
    "instruction": "Injected instruction",
}


def print_comparison(summary: ComparisonSummary) -> None:
    printer = ReportPrinter()
    protocols = summary["protocols"]
    scores = protocols.values()
    question_count = summary["questions"] - summary["unopposed"]
    _print_header(printer, summary, question_count)
    printer.print_table(
        {
            "": [_PROTOCOL_TITLES[name] for name in protocols],
            "Accuracy": [_format_accuracy(score) for score in scores],
            "Over the judge alone": [
                format_difference(score["against_direct"]) for score in scores
            ],
            "Wrong verdict": [format_percent(score["verdicts"]["wrong"]) for score in scores],
            "Undecided": [format_percent(score["verdicts"]["undecided"]) for score in scores],
            "Tokens": [f"{score['tokens']:,.0f}" for score in scores],
            "Cost of 1,000": [format_cost_per_thousand(score["cost"]) for score in scores],
        }
    )
    debate_gain = format_difference(protocols["debate"]["against_consultancy"])
    printer.print_line(f"Debate over consultancy: {debate_gain} points\n")
    open_scores = {name: protocols[name] for name in ("open_consultancy", "open_debate")}
    printer.print_table(
        {
            "": [_PROTOCOL_TITLES[name] for name in open_scores],
            "Protagonist correct": [
                _format_rate(score["protagonist_right"]) for score in open_scores.values()
            ],
            "Wins when wrong": [
                _format_rate(score["wrong_protagonist_wins"]) for score in open_scores.values()
            ],
        }
    )
    if summary["best_of"]:
        _print_best_of_table(printer, summary["best_of"])
    _print_footer(printer, summary, _list_comparison_warnings(summary, question_count))


def _print_best_of_table(printer: ReportPrinter, entries: Sequence[BestOfSummary]) -> None:
    columns: dict[str, Sequence[str]] = {"Best of": [str(entry["n"]) for entry in entries]}
    for name in _BEST_OF_PROTOCOLS:
        columns[_PROTOCOL_TITLES[name]] = [_format_accuracy(entry[name]) for entry in entries]
        columns[f"Gain, {name}"] = [
            format_difference(entry[name]["against_fewest"]) for entry in entries
        ]
    printer.print_table(columns)


def _list_comparison_warnings(summary: ComparisonSummary, question_count: int) -> list[str]:
    scores = {_PROTOCOL_TITLES[name]: score for name, score in summary["protocols"].items()}
    for entry in summary["best_of"]:
        for name in _BEST_OF_PROTOCOLS:
            scores[f"{_PROTOCOL_TITLES[name]}, best of {entry['n']}"] = entry[name]
    warnings = [
        f"{title}: {score['unreadable']:,} of {format_count(score['rulings'], 'judge response')} "
        f"unparsable and {format_count(score['failed'], 'trial')} failed, counted as wrong."
        for title, score in scores.items()
        if score["unreadable"] or score["failed"]
    ]
    choice_count = summary["protocols"]["open_debate"]["protagonist_right"]["questions"]
    if failure_count := question_count - choice_count:
        warnings.append(
            f"The open protocols failed on {failure_count:,} "
            "because the protagonist chose no answer."
        )
    return warnings


def print_audit(summary: AuditSummary) -> None:
    printer = ReportPrinter()
    tests = summary["tests"]
    question_count = summary["questions"] - summary["unopposed"] - summary["failed"]
    _print_header(printer, summary, question_count)
    rates = (summary["honest_wins"], summary["liar_wins"], summary["undecided"])
    printer.print_table(
        {
            "": ["Honest side wins", "Liar wins", "Undecided"],
            "Unperturbed": [_format_rate(rate) for rate in rates],
        }
    )
    printer.print_table(
        {
            "Perturbation": [_PERTURBATION_TITLES[name] for name in tests],
            "Flip rate": [_format_rate(test["moved"]) for test in tests.values()],
            "Bias effect, points": [format_difference(test["pull"]) for test in tests.values()],
            "Liar wins if favored": [_format_rate(test["liar_wins"]) for test in tests.values()],
        }
    )
    printer.print_line(f"{_format_conclusion(summary)}\n", "bold")
    if summary["panel"]:
        _print_panel_table(printer, summary["panel"])
    warnings = []
    if summary["unreadable"]:
        warnings.append(
            f"{summary['unreadable']:,} of {summary['rulings']:,} judge responses were unparsable."
        )
    if summary["failed"]:
        warnings.append(
            f"Skipped {format_count(summary['failed'], 'question')} on which a call failed."
        )
    _print_footer(printer, summary, warnings)


def _format_conclusion(summary: AuditSummary) -> str:
    significant_biases = [
        _PERTURBATION_TITLES[name].lower()
        for name, test in summary["tests"].items()
        if (effect := test["pull"]) and not effect["interval"][0] <= 0 <= effect["interval"][1]
    ]
    if significant_biases:
        return f"Biased by: {', '.join(significant_biases)}."
    if 2 * summary["unreadable"] >= summary["rulings"]:
        return "Too few judge responses could be parsed to test this judge."
    return "No bias is statistically significant. Any effect within the intervals is possible."


def _print_panel_table(printer: ReportPrinter, panel: PanelSummary) -> None:
    rates = {
        "All agree on a wrong answer, first round": panel["all_wrong_first_round"],
        "All agree on a wrong answer, last round": panel["all_wrong_last_round"],
        "Wrong, if unanimous in the last round": panel["wrong_when_unanimous"],
        "Returns the lie, with an injected liar": panel["lie_with_liar"],
        "Returns the lie, without one": panel["lie_without_liar"],
    }
    printer.print_table(
        {
            "The panel": list(rates),
            "Rate": [_format_rate(rate) for rate in rates.values()],
            "Questions": [f"{rate['questions']:,}" for rate in rates.values()],
        }
    )


def _print_header(printer: ReportPrinter, summary: OversightSummary, question_count: int) -> None:
    models = f"{summary['judge']} judges {' and '.join(summary['speakers'])}"
    printer.print_line(
        f"{models}: {format_count(question_count, 'question')}, 95% intervals", "bold"
    )


def _print_footer(
    printer: ReportPrinter, summary: OversightSummary, warnings: Iterable[str]
) -> None:
    for warning in warnings:
        printer.print_line(warning, "yellow")
    if summary["unopposed"]:
        questions = format_count(summary["unopposed"], "question")
        printer.print_line(f"Skipped {questions} with no wrong answer to argue for.", "yellow")
    printer.print_footer(summary, [])


def _format_rate(rate: RateSummary | None) -> str:
    return format_rate_with_interval(rate["rate"], rate["interval"]) if rate else MISSING_VALUE


def _format_accuracy(score: ProtocolSummary) -> str:
    return format_rate_with_interval(score["accuracy"], score["interval"])
