"""Builds the text of the recommendation of a search over models."""

from middleware.evaluation.formatting import format_count, format_difference, format_percent
from middleware.tuning.recommendation import build_finding, format_margin
from middleware.tuning.summaries import (
    Finding,
    ModelSearchDetails,
    RankedVariantSummary,
    SearchResults,
)


def build_advice(results: SearchResults, details: ModelSearchDetails) -> Finding:
    variants = {variant["name"]: variant for variant in results["settings"]}
    reference = variants[details["reference"]]
    recommended = variants[str(results["recommended_name"])]
    if not details["scored"]:
        return build_finding(
            "No question could be scored.",
            "The reference gave no answer that can be compared. Add labels and a --grader.",
        )
    if not reference["correct"]:
        return build_finding(
            "The reference got no question right.",
            "Check the labels, and that replies are not failing or being cut off.",
        )
    goal_text = _describe_goal(results["margin"], details)
    if details["confirmed"]:
        verb = "Keep" if recommended["name"] == results["current"] else "Switch to"
        headline = f"{verb} “{recommended['name']}”."
        reasons = [
            f"It {_describe_result(recommended, details)}.",
            f"It is the cheapest of {format_count(details['searched'], 'setting')} that is shown "
            f"to {goal_text}. On held-out questions, the selection scored "
            f"{format_difference(details['held_out'])} points.",
        ]
    else:
        headline = f"Nothing better is confirmed: use “{recommended['name']}” for now."
        qualifier = "cheaper setting" if results["margin"] >= 0 else "setting"
        if any(results["limits"].values()):
            qualifier += " within your limits"
        question_count = format_count(details["scored"], "question")
        reasons = [f"On {question_count}, no {qualifier} is shown to {goal_text}."]
        if recommended is not reference:
            reasons.append(
                f"This one is shown to be no worse: it {_describe_result(recommended, details)}."
            )
        if not recommended["within_limits"]:
            reasons.append("The reference exceeds your limits.")
    if candidate := details["unconfirmed"]:
        variant = variants[candidate["name"]]
        reason = f"Unconfirmed: “{variant['label']}” {_describe_result(variant, details)}."
        if candidate["labels_needed"]:
            question_count = format_count(candidate["labels_needed"], "more question")
            reason += f" If these rates hold, about {question_count} would confirm it."
        reasons.append(reason)
    most_accurate = variants.get(details["most_accurate_cheaper"] or "")
    if most_accurate and _gains_significantly(most_accurate) and most_accurate is not recommended:
        reasons.append(
            f"The most accurate setting below the reference's cost, “{most_accurate['label']}”, "
            f"{_describe_result(most_accurate, details)}. A negative --margin requires a gain."
        )
    return build_finding(headline, *reasons)


def get_metric_name(details: ModelSearchDetails | None) -> str:
    return "Match rate" if details and _lacks_labels(details) else "Accuracy"


def _lacks_labels(details: ModelSearchDetails) -> bool:
    return details["reference_labelled"] == details["scored"]


def _describe_goal(margin: float, details: ModelSearchDetails) -> str:
    if _lacks_labels(details):
        return f"give the reference's answer on at least {100 * (1 - margin):g}% of questions"
    if margin < 0:
        return f"gain {format_margin(-margin)} over “{details['reference']}”"
    loss_text = f"less than {format_margin(margin)}" if margin else "nothing"
    return f"lose {loss_text} against “{details['reference']}”"


def _describe_result(variant: RankedVariantSummary, details: ModelSearchDetails) -> str:
    accuracy = format_percent(variant["accuracy"])
    text = f"matched the reference on {accuracy}"
    if not _lacks_labels(details):
        difference = format_difference(variant["against_reference"])
        text = f"scored {accuracy}, {difference} points against the reference"
    cost_share = variant["cost_share"]
    return text if cost_share is None else f"{text}, at {cost_share:.1%} of its cost"


def _gains_significantly(variant: RankedVariantSummary) -> bool:
    comparison = variant["against_reference"]
    return comparison is not None and comparison["interval"][0] > 0
