"""The warnings that are specific to `tune`."""

from middleware.evaluation.formatting import format_count
from middleware.tuning.summaries import SearchSummary


def build_search_warnings(summary: SearchSummary) -> list[str]:
    warnings = []
    unpriced_names = [variant["name"] for variant in summary["settings"] if variant["cost"] is None]
    if 0 < len(unpriced_names) < len(summary["settings"]):
        warnings.append(
            f"Settings are ranked by tokens, because “{unpriced_names[0]}” uses a model with no "
            "known price. Add it under `prices` in the settings to rank them in dollars."
        )
    details = summary["model_search"]
    if details and details["open_ended"]:
        warnings.append(
            f"{format_count(details['open_ended'], 'question')} not scored: no label, and the "
            "reference's reply is open-ended, truncated or invalid. They count toward cost, but "
            "nothing is known of a setting's quality on them."
        )
    if details and details["reference_failed"]:
        question_count = format_count(details["reference_failed"], "question")
        warnings.append(f"{question_count} not scored: the call to the reference failed.")
    return warnings
