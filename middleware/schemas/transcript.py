"""The transcript, as stored and as returned by `GET /v1/debates/ID`. See docs/api.md."""

from collections.abc import Sequence
from typing import Literal, NotRequired, cast

from typing_extensions import TypedDict

from graphs.core.models import Json
from graphs.runtime import human_review
from graphs.runtime.events import RoundEnded, Turn, TurnFailed
from graphs.runtime.verdict import DecidedBy, Verdict
from middleware.schemas.events import (
    FailureRecord,
    StoredEvent,
    TallyRecord,
    TurnRecord,
    serialize_failure,
    serialize_tally,
    serialize_turn,
)
from middleware.schemas.result import DebateSummary


class VerdictRecord(TypedDict):
    """A paused debate has only `winner`. A protocol adds the keys of its `Verdict.details`."""

    winner: int | str | None
    answer: NotRequired[str | None]
    agreement: NotRequired[float | None]
    initial_agreement: NotRequired[float | None]
    disputed: NotRequired[list[str] | None]
    decided_by: NotRequired[DecidedBy]
    confidence: NotRequired[float | None]
    stage: NotRequired[int | None]
    abstained: NotRequired[bool]
    degraded: NotRequired[bool]
    stopped_early: NotRequired[bool]
    content: NotRequired[str]
    tool_calls: NotRequired[list[Json]]


class ChoiceTranscript(TypedDict):
    """The debate of one choice. A request with `n` choices runs `n` debates."""

    turns: list[TurnRecord]
    failures: list[FailureRecord]
    tallies: list[TallyRecord]
    verdict: VerdictRecord


class ReviewRequest(human_review.ReviewRequest):
    # Unix time at which the review times out.
    expires: float


class Transcript(DebateSummary, ChoiceTranscript):
    status: Literal["waiting", "finished"]
    endpoint: str
    # The debate ran in the background: a shadow debate or a verification.
    shadow: bool
    # The ID of the debate whose early answer this one verifies. Release 0.2.0 did not store it.
    verifies: NotRequired[str | None]
    created: float
    seconds: float
    # None if the request exceeds `limits.stored_request_bytes`.
    request: Json | None
    other_choices: list[ChoiceTranscript]


class WaitingTranscript(Transcript):
    docket: ReviewRequest


class TranscriptEntry(TypedDict):
    """The value under a transcript's key in the key-value store."""

    transcript: Transcript
    # The cache entry that is deleted with the transcript.
    cache_key: str | None


class RecentDebate(DebateSummary):
    """An item of a tenant's list of recent debates. It outlives deletion, so it has no text."""

    endpoint: str
    created: float


def serialize_verdict(verdict: Verdict, content: str) -> VerdictRecord:
    """`content` is the response's text without its reasoning."""
    record: VerdictRecord = {
        "winner": verdict.winner,
        "answer": verdict.answer,
        "agreement": verdict.agreement,
        "initial_agreement": verdict.initial_agreement,
        "disputed": verdict.disputed,
        "decided_by": verdict.decided_by,
        "confidence": verdict.confidence,
        "stage": verdict.stage,
        "abstained": verdict.abstained,
        "degraded": verdict.degraded,
        "stopped_early": verdict.stopped_early,
        "content": content,
        "tool_calls": verdict.response.message.get("tool_calls") or [],
    }
    return cast(VerdictRecord, {**verdict.details, **record})


def serialize_choice(events: Sequence[StoredEvent], verdict: VerdictRecord) -> ChoiceTranscript:
    return {
        "turns": [serialize_turn(event) for event in events if isinstance(event, Turn)],
        "failures": [serialize_failure(event) for event in events if isinstance(event, TurnFailed)],
        "tallies": [serialize_tally(event) for event in events if isinstance(event, RoundEnded)],
        "verdict": verdict,
    }
