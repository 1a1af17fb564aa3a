"""The results that are retained for each example after its trials finish."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from middleware.datasets.example import Example
from middleware.evaluation.budget import Usage
from middleware.evaluation.variants import Variant

# The round number used for the judge, synthesis or review that follows the rounds.
FINAL_STEP = 0

# Every kind except "degraded" is scored as incorrect.
FailureKind = Literal["failed", "undecided", "unreadable", "ungraded", "degraded"]


class RoundResult(NamedTuple):
    round_number: int
    usage: Usage
    # Whether the answer that leads the vote after this round is correct. None without a label.
    is_correct: bool | None
    # Whether the leading answer changed. None in round 1, or if both answers are open-ended.
    is_changed: bool | None
    # Counts of individual agents' revisions.
    revision_count: int = 0
    changed_count: int = 0
    wrong_to_right_count: int = 0
    right_to_wrong_count: int = 0


@dataclass(frozen=True, slots=True)
class TrialResult:
    """The result of one variant on one example."""

    # None without a label.
    is_correct: bool | None
    answer: str | None
    failure_kind: FailureKind | None
    usage: Usage
    # The critical path through the calls, computed from their recorded durations.
    latency_seconds: float
    rounds: tuple[RoundResult, ...] = ()


@dataclass(frozen=True, slots=True)
class BaseRow:
    """The fields that the rows of every experiment share."""

    example: Example
    is_model_graded: bool = field(default=False, kw_only=True)


@dataclass(frozen=True, slots=True)
class ResultRow(BaseRow):
    results: dict[Variant, TrialResult]
    # The fraction of variant pairs whose answers differ. Computed only for unlabeled examples.
    disagreement: float = 0.0
