"""Builds the text of a search's recommendation, and of its finding on whether debate helps."""

from itertools import pairwise

from middleware.evaluation.formatting import (
    format_count,
    format_difference,
    format_percent,
    format_points,
    format_round_name,
)
from middleware.evaluation.summaries import RoundSummary
from middleware.tuning.summaries import (
    DebateComparison,
    DebateFinding,
    Finding,
    RankedVariantSummary,
    SearchResults,
)


def build_recommendation(results: SearchResults) -> Finding:
    variants = {variant["name"]: variant for variant in results["settings"]}
    current = next(
        variant for variant in results["settings"] if variant["name"] == results["current"]
    )
    if results["recommended_name"]:
        return _explain_selection(results, variants[results["recommended_name"]], current)
    margin = format_margin(results["margin"])
    if not any(variant["within_limits"] for variant in variants.values()):
        return build_finding(
            "No setting is within your limits.", "Raise one, and run again for free."
        )
    if current["accuracy"] is None:
        return build_finding(
            "Without labels, no setting can be recommended.",
            f"Ruling out a loss of {margin} takes about {results['labels_needed']:,} labels "
            "if the settings never disagree, and more if they do.",
        )
    if results["best"] is None:
        return build_finding(
            "No setting got any question right.",
            "Check the labels, and that replies are not failing or being cut off.",
        )
    best = variants[results["best"]]
    comparison_text = ""
    if best["against_current"]:
        difference = format_difference(best["against_current"])
        comparison_text = f": {difference} points against today's “{current['name']}”"
    return build_finding(
        "The data cannot support a change yet.",
        f"The most accurate setting was “{best['name']}”, at "
        f"{format_percent(best['accuracy'])}{comparison_text}.",
        f"With {format_count(results['labelled'], 'label')}, no change is shown to be both within "
        f"{margin} of the best and worth making.",
        _describe_nearest_candidate(results),
    )


def _explain_selection(
    results: SearchResults, selected: RankedVariantSummary, current: RankedVariantSummary
) -> Finding:
    price_key, margin = results["priced_by"], format_margin(results["margin"])
    qualifier = " within your limits" if any(results["limits"].values()) else ""
    if selected["against_best"]:
        difference = format_difference(selected["against_best"])
        comparison_text = f": {difference} points against the best{qualifier}, “{results['best']}”"
    else:
        comparison_text = f", and no setting{qualifier} did better"
    accuracy_reason = (
        f"It scored {format_percent(selected['accuracy'])}{comparison_text}. "
        f"Nothing cheaper is shown to lose less than {margin}."
    )
    price_reason = None
    if selected is not current and (current_price := current[price_key]):
        ratio = (selected[price_key] or 0) / current_price
        ratio_text = f"{ratio:.0%} of" if ratio < 1 else f"{ratio:.1f} times"
        price_reason = (
            f"Against today's “{current['name']}” it scored "
            f"{format_difference(selected['against_current'])} points, "
            f"for {ratio_text} the {price_key}."
        )
    headline = f"{'Keep' if selected is current else 'Switch to'} “{selected['name']}”."
    return build_finding(
        headline, accuracy_reason, price_reason, _describe_nearest_candidate(results)
    )


def _describe_nearest_candidate(results: SearchResults) -> str | None:
    if not (candidate := results["hopeful"]):
        return None
    labels = format_count(candidate["labels_needed"], "more label")
    verb = "keeping " if candidate["name"] == results["current"] else ""
    qualifier = "the cheaper " if results["recommended"] else ""
    return (
        f"If these rates hold, about {labels} would support {verb}{qualifier}“{candidate['name']}”."
    )


def build_debate_finding(
    comparison: DebateComparison | None, margin: float, panel_name: str, rounds: list[RoundSummary]
) -> DebateFinding | None:
    """Decide from `comparison` whether debate helps, and explain the decision.

    The most accurate debate may be one that rarely reaches round 2, so `rounds`, the per-round
    results of the variant `panel_name`, are also checked for a loss of accuracy.
    """
    if comparison is None:
        return None
    low, high = comparison["interval"]
    if low > 0:
        headline = "Debate helps on this data, more than a plain vote."
    elif high < 0 and comparison["is_other_model"]:
        headline = "Debate does not help on this data: one model alone is more accurate."
    elif high < 0 or any(map(_lowers_accuracy, rounds[1:2])):
        headline = "Debate does not help on this data: it does harm."
    elif high < margin:
        headline = "Debate does not help on this data."
    else:
        baseline_text = "one model alone" if comparison["is_other_model"] else "a plain vote"
        headline = f"Debate is not shown to help more than {baseline_text}."
    price_text = f"spends {comparison['token_ratio']:.0%} of its tokens"
    if comparison["cost_ratio"] is not None:
        price_text = f"has {comparison['cost_ratio']:.0%} of its cost"
    comparison_reason = (
        f"The most accurate debate, “{comparison['debate']}”, scored "
        f"{format_points(comparison['difference'])} points "
        f"({format_points(low)} to {format_points(high)}) against “{comparison['vote']}”, "
        f"which {price_text}."
    )
    round_reasons = [
        f"{format_round_name(round_summary)} of “{panel_name}” took accuracy from "
        f"{format_percent(previous_round['accuracy'])} to "
        f"{format_percent(round_summary['accuracy'])}: "
        f"{format_difference(round_summary['gain'])} points."
        for previous_round, round_summary in pairwise(rounds)
        if _lowers_accuracy(round_summary)
    ]
    return {
        "helps": low > 0,
        **build_finding(headline, comparison_reason, *round_reasons),
        **comparison,
    }


def _lowers_accuracy(round_summary: RoundSummary) -> bool:
    gain = round_summary["gain"]
    return gain is not None and gain["interval"][1] < 0


def format_margin(margin: float) -> str:
    return f"{100 * margin:g} point{'s' * (margin != 0.01)}"


def build_finding(headline: str, *reasons: str | None) -> Finding:
    return {"headline": headline, "reasons": [reason for reason in reasons if reason]}
