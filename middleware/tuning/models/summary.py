"""Selects the settings that a search over models recommends and reports."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from graphs.core.intervals import Z
from middleware.evaluation.scores import VariantScore
from middleware.evaluation.statistics import PairedComparison
from middleware.evaluation.summaries import RunSummary
from middleware.tuning.limits import Limits
from middleware.tuning.models.advice import build_advice
from middleware.tuning.models.confirmation import (
    confirm_cheapest,
    find_unconfirmed_candidate,
)
from middleware.tuning.models.leaderboard import Entry, Leaderboard
from middleware.tuning.models.policies import Rule, Stage
from middleware.tuning.ranking import compare_debate_with_vote, summarize_scores
from middleware.tuning.recommendation import build_debate_finding
from middleware.tuning.summaries import (
    ModelSearchDetails,
    RankedVariantSummary,
    SearchResults,
    SearchSummary,
    UnconfirmedSummary,
)

_CONFIDENCE_LEVEL = 0.95
# An unconfirmed setting is reported beside a confirmed one only below this fraction of its cost.
_MAX_UNCONFIRMED_COST_RATIO = 0.8


@dataclass(slots=True)
class SearchOutcome:
    leaderboard: Leaderboard
    margin: float
    limits: Limits
    # Every entry, cheapest first.
    entries: list[Entry]
    allowed_entries: list[Entry]
    recommended: Entry
    current: Entry | None
    # The scores of the reported entries, cheapest first.
    scores: dict[Entry, VariantScore]
    is_confirmed: bool = False
    held_out: PairedComparison | None = None
    unconfirmed: Entry | None = None
    additional_example_count: int | None = None
    most_accurate_cheaper: Entry | None = None


async def select_settings(
    leaderboard: Leaderboard, debate_entries: Sequence[Entry], margin: float, limits: Limits
) -> SearchOutcome:
    reference, row_count = leaderboard.reference_entry, len(leaderboard.rows)
    entries = sorted([*leaderboard.entries.values(), *debate_entries], key=lambda entry: entry.cost)
    allowed_entries = [
        entry for entry in entries if limits.allows_usage(entry.usage, entry.p95_seconds, row_count)
    ]
    current_entries = (
        entry
        for entry in entries
        if (entry.score and entry.score.variant == leaderboard.pool.current)
        or (entry.policy and entry.policy == leaderboard.current_policy)
    )
    current = next(current_entries, None)
    outcome = SearchOutcome(
        leaderboard, margin, limits, entries, allowed_entries, reference, current, {}
    )
    if reference.correctness.correct_count:
        _select_recommendation(outcome)
    reported_entries = {*_find_notable_entries(outcome), *debate_entries}
    for entry in entries:
        if entry in reported_entries:
            outcome.scores[entry] = await leaderboard.compute_score(
                entry, calibrates=entry is outcome.recommended
            )
    return outcome


def _select_recommendation(outcome: SearchOutcome) -> None:
    """Replace the reference in `outcome.recommended`, if the data supports another setting."""
    reference, margin = outcome.leaderboard.reference_entry, outcome.margin
    other_entries = [entry for entry in outcome.allowed_entries if entry is not reference]
    cheaper_entries = [entry for entry in other_entries if entry.cost < reference.cost]
    outcome.most_accurate_cheaper = _find_most_accurate(cheaper_entries)
    is_reference_eligible = margin >= 0 and reference in outcome.allowed_entries
    candidates = cheaper_entries if is_reference_eligible else other_entries
    confirmation = confirm_cheapest(candidates, reference.correctness, margin)
    outcome.is_confirmed = confirmation is not None
    if confirmation:
        outcome.recommended, outcome.held_out = (
            candidates[confirmation.index],
            confirmation.held_out,
        )
        max_cost = _MAX_UNCONFIRMED_COST_RATIO * outcome.recommended.cost
        candidates = [entry for entry in candidates if entry.cost < max_cost]
    elif margin < 0 and (fallback := confirm_cheapest(cheaper_entries, reference.correctness, 0)):
        # The reference has no gain either, so a cheaper setting with no loss is a better fallback.
        outcome.recommended, outcome.held_out = cheaper_entries[fallback.index], fallback.held_out
    candidate = find_unconfirmed_candidate(candidates, reference.correctness, margin)
    if candidate and (candidate.is_promising or not confirmation):
        outcome.unconfirmed = candidates[candidate.index]
        outcome.additional_example_count = candidate.additional_example_count


def _find_notable_entries(outcome: SearchOutcome) -> list[Entry]:
    """Return the selected entries, each model alone, the frontier, and the best of each kind."""
    leaderboard = outcome.leaderboard
    selected_entries = [outcome.recommended, outcome.current, outcome.unconfirmed]
    entries = [entry for entry in (*selected_entries, outcome.most_accurate_cheaper) if entry]
    max_correct_count = -1
    for entry in outcome.entries:
        is_single = entry.policy and len(entry.policy) == len(entry.policy[0].models) == 1
        if is_single or entry.correctness.correct_count > max_correct_count:
            entries.append(entry)
        max_correct_count = max(max_correct_count, entry.correctness.correct_count)
    for is_cascade in (False, True):
        best_entry = _find_most_accurate(
            entry
            for entry in outcome.entries
            if entry.policy
            and len(entry.policy[0].models) > 1
            and (len(entry.policy) > 1) == is_cascade
        )
        entries += filter(None, [best_entry])
    # The first round of the debates is their baseline.
    panel_models = leaderboard.find_best_panel() or ()
    return [*entries, *filter(None, [leaderboard.entries.get((Stage(Rule.VOTE, panel_models),))])]


def _find_most_accurate(entries: Iterable[Entry]) -> Entry | None:
    return max(entries, key=lambda entry: entry.correctness.correct_count, default=None)


def build_summary(
    outcome: SearchOutcome, run_summary: RunSummary, report_path: Path
) -> SearchSummary:
    scores, leaderboard = outcome.scores, outcome.leaderboard
    allowed_entries = [entry for entry in scores if entry in outcome.allowed_entries]
    best = _find_most_accurate(allowed_entries) if leaderboard.scored_count else None
    details, recommended_variant = _build_details(outcome), scores[outcome.recommended].variant
    candidate, additional_count = details["unconfirmed"], outcome.additional_example_count
    # A cascade's gain may come from its last stage, so it says nothing about debate.
    comparison = compare_debate_with_vote(
        [score for score in scores.values() if score.variant.is_voting]
    )
    results: SearchResults = {
        **run_summary,
        "endpoint": leaderboard.pool.current.endpoint_name,
        "margin": outcome.margin,
        "limits": outcome.limits.to_json(),
        "priced_by": "cost",
        "current": _get_name(outcome, outcome.current),
        "recommended": recommended_variant.settings,
        "recommended_name": recommended_variant.name,
        "yaml": recommended_variant.to_yaml(),
        "labels_needed": 0 if outcome.is_confirmed else additional_count,
        "best": _get_name(outcome, best),
        "confidence": _CONFIDENCE_LEVEL if best else None,
        "hopeful": {"name": candidate["name"], "labels_needed": additional_count}
        if candidate and additional_count
        else None,
        "debate": build_debate_finding(comparison, abs(outcome.margin), "", []),
        "settings": _summarize_entries(outcome, allowed_entries, best),
        "rounds_of": "",
        "rounds": [],
        "worth_labelling": [],
    }
    return {
        **results,
        "model_search": details,
        "advice": build_advice(results, details),
        "report": str(report_path),
    }


def _summarize_entries(
    outcome: SearchOutcome, allowed_entries: Sequence[Entry], best: Entry | None
) -> list[RankedVariantSummary]:
    scores, reference = outcome.scores, outcome.leaderboard.reference_entry
    summaries = summarize_scores(
        list(scores.values()),
        [scores[entry] for entry in allowed_entries],
        scores[outcome.current] if outcome.current else None,
        scores[best] if best else None,
        Z if best else None,
    )
    for summary, entry in zip(summaries, scores, strict=True):
        comparison = entry.correctness.compare_with(reference.correctness)
        is_compared = comparison.total > 0 and entry is not reference
        summary["label"] = entry.label
        if entry.policy and entry.policy[0].rule is Rule.SINGLE:
            (model,) = entry.policy[0].models
            pool = outcome.leaderboard.pool
            summary["label"] = f"{pool.letters[model]}: {pool.model_specs[model].model}"
        summary["against_reference"] = comparison.to_json() if is_compared else None
        summary["cost_share"] = entry.cost / reference.cost if reference.cost else None
        summary["escalation_rate"] = entry.escalation_rate
    return summaries


def _build_details(outcome: SearchOutcome) -> ModelSearchDetails:
    leaderboard, pool = outcome.leaderboard, outcome.leaderboard.pool
    unconfirmed: UnconfirmedSummary | None = None
    if outcome.unconfirmed:
        variant = outcome.scores[outcome.unconfirmed].variant
        unconfirmed = {
            "name": variant.name,
            "settings": variant.settings,
            "yaml": variant.to_yaml(),
            "labels_needed": outcome.additional_example_count,
        }
    failure_count = sum(leaderboard.reference_failures)
    return {
        "reference": outcome.scores[leaderboard.reference_entry].variant.name,
        "confirmed": outcome.is_confirmed,
        "held_out": outcome.held_out.to_json() if outcome.held_out else None,
        "unconfirmed": unconfirmed,
        "most_accurate_cheaper": _get_name(outcome, outcome.most_accurate_cheaper),
        "models": dict(zip(pool.letters, pool.names, strict=True)),
        "searched": len(outcome.entries),
        "scored": leaderboard.scored_count,
        "reference_labelled": leaderboard.reference_labeled_count,
        "open_ended": len(leaderboard.rows) - leaderboard.scored_count - failure_count,
        "reference_failed": failure_count,
    }


def _get_name(outcome: SearchOutcome, entry: Entry | None) -> str | None:
    return outcome.scores[entry].variant.name if entry else None
