"""The schema of `tune --json`. Its keys are public."""

from typing import Literal, TypedDict

from graphs.core.models import Json
from middleware.evaluation.summaries import PairedSummary, RoundSummary, RunSummary, VariantSummary

PriceUnit = Literal["cost", "tokens"]


class RankedVariantSummary(VariantSummary):
    # `name` for tables and charts. In a search over models, it has a letter for each model.
    label: str
    debates: bool
    within_limits: bool
    against_best: PairedSummary | None
    against_current: PairedSummary | None
    on_frontier: bool
    # The remaining keys are None except in a search over models.
    against_reference: PairedSummary | None
    # The cost divided by the reference's. None if the reference is free.
    cost_share: float | None
    # The fraction of questions that reach the last stage. None unless it is a simulated cascade.
    escalation_rate: float | None


class LimitsSummary(TypedDict):
    cost: float | None
    tokens: float | None
    latency: float | None


class CandidateSummary(TypedDict):
    name: str
    labels_needed: int


class SelectionSummary(TypedDict):
    # The recommended endpoint's entry in a settings file.
    recommended: Json | None
    recommended_name: str | None
    yaml: str | None
    labels_needed: int | None
    best: str | None
    confidence: float | None
    hopeful: CandidateSummary | None


class Finding(TypedDict):
    headline: str
    reasons: list[str]


class DebateComparison(PairedSummary):
    """The most accurate debate against a baseline vote."""

    debate: str
    vote: str
    # The vote's tokens divided by the debate's.
    token_ratio: float
    # The same for dollars. None if a price is unknown.
    cost_ratio: float | None
    # True if `vote` is one call to the judge's model, or to another model than the agents'.
    is_other_model: bool


class DebateFinding(Finding, DebateComparison):
    helps: bool


class DisputedExample(TypedDict):
    line: int
    question: str
    disagreement: float
    answers: list[str]


class UnconfirmedSummary(TypedDict):
    name: str
    # The endpoint's entry in a settings file.
    settings: Json
    yaml: str
    # None if its observed difference is outside the margin.
    labels_needed: int | None


class ModelSearchDetails(TypedDict):
    # The `name` in `settings` of the reference model alone.
    reference: str
    # If false, `recommended` is a fallback that is not shown to meet the margin at a lower cost.
    confirmed: bool
    # The selection's difference from the reference on held-out questions.
    held_out: PairedSummary | None
    # The best candidate that the data does not confirm, if it would improve on `recommended`.
    unconfirmed: UnconfirmedSummary | None
    # The name of the most accurate setting that costs less than the reference.
    most_accurate_cheaper: str | None
    # Model names by the letters in each `label`.
    models: dict[str, str]
    # The number of settings scored. `settings` lists only the notable ones.
    searched: int
    # The number of questions in each accuracy, and how many of those have the reference's label.
    scored: int
    reference_labelled: int
    # Questions that are not scored, because of the reference's response.
    open_ended: int
    reference_failed: int


class SearchResults(RunSummary, SelectionSummary):
    endpoint: str
    margin: float
    limits: LimitsSummary
    priced_by: PriceUnit
    # None if a search over models did not score the configured endpoint.
    current: str | None
    debate: DebateFinding | None
    # Every variant, cheapest first.
    settings: list[RankedVariantSummary]
    rounds_of: str
    rounds: list[RoundSummary]
    worth_labelling: list[DisputedExample]


class SearchSummary(SearchResults):
    """The output of `tune`."""

    advice: Finding
    # Null unless `--models` or `--reference` is given, or the endpoint is a cascade.
    model_search: ModelSearchDetails | None
    # The path of the HTML report.
    report: str


def get_variant_tags(variant: RankedVariantSummary, summary: SearchSummary) -> list[str]:
    tags = [tag for tag, name in _get_tagged_names(summary).items() if name == variant["name"]]
    return tags if variant["within_limits"] else [*tags, "over a limit"]


def get_highlighted_variants(summary: SearchSummary) -> list[RankedVariantSummary]:
    names = _get_tagged_names(summary).values()
    return [variant for variant in summary["settings"] if variant["name"] in names]


def _get_tagged_names(summary: SearchSummary) -> dict[str, str | None]:
    names = {"recommended": summary["recommended_name"], "current": summary["current"]}
    if not (details := summary["model_search"]):
        return {**names, "best": summary["best"]}
    candidate = details["unconfirmed"]
    return {
        **names,
        "reference": details["reference"],
        "unconfirmed": candidate["name"] if candidate else None,
        "best": summary["best"],
    }
