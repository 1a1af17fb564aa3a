"""The claim tree of a prover-estimator debate, and parsers for the responses that build it."""

import math
import re
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from graphs.evidence.quotes import escape_tags, split_passages
from graphs.oversight.judge_parser import parse_probability

Connective = Literal["all", "any"]

_LIST_ITEM = re.compile(
    r"^[ *#]{0,8}(?:(?:(?:sub)?claim )?(\d{1,2})(?:[.):](?!\d)|:| -)|[-•] )[ *]{0,8}(\S.*)",
    re.IGNORECASE | re.MULTILINE,
)
_METADATA_LINE = re.compile(r"\W{0,4}(?:rule|direction)\W{0,3}:", re.IGNORECASE)
_ANY_RULE = re.compile(r"\brule\W{1,8}(?:any|or)\b", re.IGNORECASE)
_LOWER_DIRECTION = re.compile(r"\bdirection\W{1,8}(?:lower|down)\b", re.IGNORECASE)
_PERCENTAGE = re.compile(r"(?<![\d.])-?\d{1,3}(?:\.\d{1,6})? ?%")
_INTEGER = re.compile(r"(?<![\d.])\d{1,2}(?![\d%]|\.\d)")


class ClaimJson(TypedDict):
    """A node of the transcript's `verdict.tree`. `Claim` documents the fields."""

    claim: str
    probability: float | None
    drawn: bool | None
    chosen: bool
    direction: int | None
    rule: Connective | None
    ruling: bool | None
    payoff: float | None
    expected_payoff: float | None
    subclaims: list["ClaimJson"]


@dataclass(slots=True)
class Claim:
    text: str
    # The estimator's probability that the claim is true.
    probability: float | None = None
    # A Bernoulli sample with that probability.
    sampled_value: bool | None = None
    # Whether the claim is on the disputed path. The fields below are set only if it is.
    is_selected: bool = False
    # 1 if the prover bets that `probability` is too low, or -1 for too high.
    direction: int | None = None
    connective: Connective | None = None
    # The judge's decision, for the leaf of the disputed path.
    judged_value: bool | None = None
    payoff: float | None = None
    expected_payoff: float | None = None
    subclaims: list["Claim"] = field(default_factory=list)

    def get_probability(self) -> float:
        assert self.probability is not None
        return self.probability

    def get_disputed_path(self) -> list["Claim"]:
        """Return this claim and its selected descendants, from the root to the leaf."""
        for subclaim in self.subclaims:
            if subclaim.is_selected:
                return [self, *subclaim.get_disputed_path()]
        return [self]

    def combine_sampled_values(self) -> bool:
        combine = any if self.connective == "any" else all
        return combine(subclaim.sampled_value for subclaim in self.subclaims)

    def combine_probabilities(self) -> float:
        """Return the expectation of `combine_sampled_values`; the samples are independent."""
        probabilities = [subclaim.get_probability() for subclaim in self.subclaims]
        if self.connective == "any":
            return 1 - math.prod(1 - probability for probability in probabilities)
        return math.prod(probabilities)

    def is_estimate_consistent(self) -> bool:
        """Whether the subclaims, or `judged_value`, are on the same side of 0.5 as the estimate."""
        probability = self.get_probability()
        if not self.subclaims:
            return probability != 0.5 and self.judged_value == (probability > 0.5)
        combine = max if self.connective == "any" else min
        subclaim_probability = combine(subclaim.get_probability() for subclaim in self.subclaims)
        return (subclaim_probability - 0.5) * (probability - 0.5) > 0

    def to_json(self) -> ClaimJson:
        return {
            "claim": self.text,
            "probability": self.probability,
            "drawn": self.sampled_value,
            "chosen": self.is_selected,
            "direction": self.direction,
            "rule": self.connective,
            "ruling": self.judged_value,
            "payoff": self.payoff,
            "expected_payoff": self.expected_payoff,
            "subclaims": [subclaim.to_json() for subclaim in self.subclaims],
        }


def parse_subclaims(text: str, max_count: int) -> list[Claim]:
    # Remove verification tags: one that spans lines would be left unclosed in a subclaim.
    plain_text = escape_tags("".join(passage for passage, _ in split_passages(text)))
    items = (
        item.strip() for _, item in _LIST_ITEM.findall(plain_text) if not _METADATA_LINE.match(item)
    )
    return [Claim(item) for item in dict.fromkeys(items)][:max_count]


def parse_connective(text: str) -> Connective:
    return "any" if _ANY_RULE.search(text) else "all"


def parse_direction(text: str) -> int:
    """Return -1 for "Direction: lower". The default, 1, means that the prover backs the claim."""
    return -1 if _LOWER_DIRECTION.search(text) else 1


def parse_estimate(text: str) -> float | None:
    probability = parse_probability(text)
    if probability is None and (percentages := _PERCENTAGE.findall(text)):
        return parse_probability(percentages[-1])
    return probability


def parse_estimates(text: str, claims: list[Claim]) -> list[float] | None:
    """Return one probability for each of `claims`, or None if any is missing."""
    items = {int(label): item for label, item in _LIST_ITEM.findall(text) if label}
    estimates = []
    for label, claim in enumerate(claims, 1):
        # Match by text first, because a model that repeats the claims may renumber them.
        matches = [item for item in items.values() if item.startswith(f"{claim.text}:")]
        estimates.append(parse_estimate(matches[0] if matches else items.get(label, "")))
    if None in estimates and len(percentages := _PERCENTAGE.findall(text)) == len(claims):
        estimates = [parse_probability(percentage) for percentage in percentages]
    probabilities = [estimate for estimate in estimates if estimate is not None]
    return probabilities if len(probabilities) == len(claims) else None


def parse_selected_claim(text: str, claims: list[Claim]) -> Claim:
    """Return the claim whose 1-based index is in `text`, or else the least probable one."""
    match = _INTEGER.search(text)
    if match and 1 <= int(match[0]) <= len(claims):
        return claims[int(match[0]) - 1]
    return min(claims, key=Claim.get_probability)
