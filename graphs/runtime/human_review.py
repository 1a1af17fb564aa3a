"""The types with which a debate pauses for a human judge, and resumes with their action."""

from dataclasses import dataclass
from typing import Annotated, NotRequired

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from graphs.core.models import Json
from graphs.evidence.detections import DetectionSetJson


class ReviewRequest(TypedDict):
    """The public description of a paused debate. It is stored under the key `docket`."""

    question: str
    positions: list[str]
    questions_left: int
    # None if there is no detector, or if the images are hidden from the judge.
    scene: DetectionSetJson | None
    hides_images: NotRequired[bool]


class ReviewInterrupt(TypedDict):
    """The value of the LangGraph interrupt that pauses a debate."""

    # Versioned JSON for `ResumeInput.state`. It may contain text that is hidden from the judge.
    state: Json
    review_request: ReviewRequest


class AwaitingJudge(Exception):
    """Raised by `run_graph` for a `ReviewInterrupt`. The service stores the debate."""

    def __init__(self, state: Json, review_request: ReviewRequest) -> None:
        super().__init__("awaiting a human judge")
        self.state = state
        self.review_request = review_request


@dataclass(frozen=True, slots=True)
class HumanQuestion:
    text: str


@dataclass(frozen=True, slots=True)
class HumanVerdict:
    # Index into `ReviewRequest.positions`, or None to abstain.
    winner: Annotated[int, Field(ge=0, le=1)] | None
    confidence: Annotated[float, Field(ge=0, le=1)]
    reasons: str = ""


@dataclass(frozen=True, slots=True)
class TimedOut:
    """No verdict arrived within `judge.timeout_seconds`."""


ReviewAction = HumanQuestion | HumanVerdict | TimedOut


@dataclass(frozen=True, slots=True)
class ResumeInput:
    """Resumes a debate without a checkpointer, from the `state` of its `ReviewInterrupt`."""

    state: Json
    action: ReviewAction


def parse_review_action(value: object) -> ReviewAction | None:
    """Convert the value of `Command(resume=...)`, or return None if it is invalid.

    `value` is a `ReviewAction`, or the fields of a `HumanQuestion` or `HumanVerdict` as JSON.
    """
    if isinstance(value, ReviewAction):
        return value
    try:
        return TypeAdapter[ReviewAction](HumanQuestion | HumanVerdict).validate_python(value)
    except ValidationError:
        return None
