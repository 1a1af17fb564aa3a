"""The durable records of a debate with a human judge."""

from typing import NotRequired, TypedDict

from graphs.core.models import Json
from middleware.schemas.events import SerializedEvent
from middleware.schemas.result import StoredResult
from middleware.schemas.transcript import ReviewRequest, Transcript, WaitingTranscript


class Snapshot(TypedDict):
    """Everything needed to resume a paused debate in another process. It contains no API key."""

    # The graph's own versioned state.
    state: Json
    started: float
    events: list[SerializedEvent]
    # The calls, usage and cost before the pause.
    so_far: StoredResult
    # The prompt fields of the response's `usage`. Release 0.2.0 did not store them.
    prompt_usage: NotRequired[Json]
    # The name of the key that started the debate.
    caller: str | None
    endpoint_name: str
    # The endpoint's settings with the request's overrides, in the settings file's format.
    endpoint: Json
    request: Json
    overrides: Json
    model: str | None
    keeps_transcript: bool


class PausedRecord(TypedDict):
    transcript: WaitingTranscript
    snapshot: Snapshot


class DecidedRecord(TypedDict):
    outcome: StoredResult
    # Absent if the request or the endpoint disables transcripts.
    transcript: NotRequired[Transcript]


class ReviewListItem(ReviewRequest):
    """An item of `GET /v1/reviews`."""

    id: str
    endpoint: str
    created: float


class QueueEntry(ReviewListItem):
    tenant: str


class ResendEntry(TypedDict):
    """Maps the digest of a request to the debate that a resend of it joins."""

    id: str
