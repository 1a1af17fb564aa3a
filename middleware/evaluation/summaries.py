"""The schemas of the `--json` output. Their keys are public."""

from typing import Literal, TypedDict

from graphs.core.models import Json

SUMMARY_VERSION = 1

Interval = tuple[float, float]


class UsageSummary(TypedDict):
    calls: int
    tokens: int
    # US dollars, or None if a price is unknown.
    cost: float | None


class MeanUsageSummary(TypedDict):
    calls: float
    tokens: float
    cost: float | None


class Estimate(TypedDict):
    least: UsageSummary
    most: UsageSummary


class EstimateSummary(TypedDict):
    """The output of `--estimate`."""

    version: int
    # None with a human judge.
    estimate: Estimate | None


class RunSummary(EstimateSummary):
    """The keys that `eval`, `tune` and `audit` share."""

    data: str
    questions: int
    labelled: int
    unfinished: int
    model_graded: int
    grader: str | None
    # Call counts by error message.
    failed_calls: dict[str, int]
    spent: UsageSummary


class DifferenceSummary(TypedDict):
    difference: float
    interval: Interval


class PairedSummary(DifferenceSummary):
    wins: float
    losses: float


class LatencySummary(TypedDict):
    median: float
    p95: float


class VariantSummary(MeanUsageSummary):
    """Usage is the mean per example. `accuracy` and `interval` are None without labels."""

    name: str
    # The endpoint's entry in a settings file.
    settings: Json
    correct: int
    accuracy: float | None
    interval: Interval | None
    latency: LatencySummary
    failed: int
    undecided: int
    unreadable: int
    ungraded: int
    degraded: int


class RevisionSummary(TypedDict):
    revisions: int
    changed: int
    wrong_to_right: int | None
    right_to_wrong: int | None


class RoundChanges(TypedDict, total=False):
    """Changes since the previous round; absent in the first. None means that labels are needed."""

    changed: int
    open_ended: int
    wrong_to_right: int | None
    right_to_wrong: int | None
    gain: PairedSummary | None
    agents: RevisionSummary


class RoundSummary(MeanUsageSummary, RoundChanges):
    round: int | Literal["judge"]
    questions: int
    accuracy: float | None


class EndpointSummary(VariantSummary):
    rounds: list[RoundSummary]
    one_sample: VariantSummary
    equal_vote: VariantSummary
    against_one_sample: PairedSummary
    against_equal_vote: PairedSummary
    against_endpoints: dict[str, PairedSummary]


class EvaluationSummary(RunSummary):
    """The output of `eval`."""

    endpoints: dict[str, EndpointSummary]
