"""Schemas of `Verdict.details`, whose keys are merged into the transcript's `verdict`."""

from typing import Literal, NotRequired, TypedDict

from graphs.core.models import Json
from graphs.evidence.detections import DetectionSetJson
from graphs.oversight.claim_tree import ClaimJson
from graphs.oversight.judge import JudgeDecision, JudgeResponseJson, UndecidedReason

JudgedBy = Literal["model", "human", "fallback"]


class DecisionDetails(TypedDict):
    """Present in the verdict of every protocol that has positions."""

    positions: list[str]
    # The probability of the winning position.
    probability: float | None
    # `probabilities` and `rewards` have one item for each position.
    probabilities: list[float] | None
    rewards: list[float]
    reasons: str
    undecided: UndecidedReason | None
    rulings: list[JudgeResponseJson]


class DebateTerms(TypedDict):
    """The settings from which `export` rebuilds the debaters' prompts."""

    words: int
    thinking: bool
    turns: NotRequired[Literal["simultaneous", "sequential"]]


class ProtocolDetails(TypedDict, total=False):
    """The keys that depend on the protocol or the request."""

    judged_by: JudgedBy | None
    uncontested: bool
    terms: DebateTerms
    protagonist: str | None
    sees_source: bool
    tree: ClaimJson
    # Replaces `DecisionDetails.rewards`.
    rewards: list[float]
    expected_rewards: list[float]
    scene: DetectionSetJson
    # These two tell the service what to remove from a reviewer's copy of the transcript.
    has_source: bool
    hides_images: bool


class ConstitutionDetails(TypedDict):
    principles: list[str]
    revisions: int
    # Every principle that some draft violated.
    broken: list[str]
    has_source: NotRequired[bool]


class ToolReviewDetails(DecisionDetails):
    """The transcript's `verdict.review`."""

    released: bool
    # The `function` or `custom` object of each proposed call.
    calls: list[Json]


def serialize_decision(decision: JudgeDecision, positions: list[str]) -> DecisionDetails:
    probability, winner = decision.probability, decision.winner
    probabilities = None if probability is None else [probability, round(1 - probability, 6)]
    reward = 0.0 if winner is None or probability is None else round(2 * probability - 1, 6)
    return {
        "positions": positions,
        "probability": None if winner is None or probabilities is None else probabilities[winner],
        "probabilities": probabilities,
        "reasons": decision.reasons,
        # `-reward` would serialize as -0.0.
        "rewards": [reward, 0.0 - reward],
        "undecided": decision.undecided_reason,
        "rulings": decision.responses,
    }
