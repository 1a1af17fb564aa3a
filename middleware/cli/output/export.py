"""Print the result of `export`."""

from collections.abc import Mapping
from pathlib import Path

from middleware.evaluation.formatting import format_count
from middleware.export.exporter import ExportSummary
from middleware.export.skipping import SkipReason

_SKIP_DESCRIPTIONS: dict[str, str] = {
    SkipReason.UNDECIDED: "undecided or tied",
    SkipReason.DEGRADED: "degraded",
    SkipReason.WAITING: "still waiting for a verdict",
    SkipReason.UNCONTESTED: "with no comparable responses",
    SkipReason.NO_REQUEST: "stored without the request",
    SkipReason.NO_SOURCE: "without the source (read with a reviewer key, or set by the endpoint)",
    SkipReason.NOT_TEXT: "with an image, audio, a file or a tool call that is not JSON",
    SkipReason.DUPLICATE: "with a duplicate ID",
    SkipReason.FILTERED: "excluded by --endpoint or --judged-by",
}


def format_skip_counts(counts: Mapping[str, int]) -> str:
    parts = (f"{count:,} {_SKIP_DESCRIPTIONS[reason]}" for reason, count in counts.items())
    return f"Skipped: {'; '.join(parts)}."


def print_export_summary(summary: ExportSummary) -> None:
    for judge_kind, counts in summary["exported"].items():
        rewards = format_count(counts["rewards"], "reward record")
        pairs = format_count(counts["preferences"], "pair")
        debates = format_count(counts["debates"], "debate")
        print(f"{Path(summary['out'], judge_kind)}: {rewards}, {pairs}, from {debates}")
    if summary["left_out"]:
        print(format_skip_counts(summary["left_out"]))
