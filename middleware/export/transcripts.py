"""Validate a transcript, including the parts that its schema declares as arbitrary JSON."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from graphs.core.models import Json
from middleware.errors import ProxyError
from middleware.schemas.result import ADDED_SUMMARY_KEYS
from middleware.schemas.transcript import ChoiceTranscript, Transcript
from middleware.settings.loader import format_validation_errors


class TranscriptError(ProxyError):
    """A transcript cannot be read or does not match the schema."""


class Function(BaseModel):
    name: str
    arguments: str = ""


class ToolCall(BaseModel):
    id: str | None = None
    # None for a custom tool.
    function: Function | None = None


class Message(BaseModel):
    role: str
    content: str | list[Json] | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None


class DebateOverrides(BaseModel):
    source: str = ""


class RequestBody(BaseModel):
    messages: list[Message] = Field(min_length=1)
    tools: list[Json] = []
    response_format: Json | None = None
    debate: DebateOverrides = DebateOverrides()


class StageRecord(BaseModel):
    first_round: int = Field(ge=1)


class VerdictDetails(BaseModel):
    """The keys that the oversight protocols and `cascade` add to a verdict."""

    judged_by: Literal["human", "model", "fallback"] | None = None
    uncontested: bool = False
    has_source: bool = False
    positions: list[str] | None = Field(None, min_length=2, max_length=2)
    probability: float | None = Field(None, ge=0, le=1)
    # The settings that the debaters' prompts depend on.
    terms: Json | None = None
    stages: list[StageRecord] = []


class ParsedChoice(NamedTuple):
    record: ChoiceTranscript
    details: VerdictDetails


class ParsedTranscript(NamedTuple):
    record: Transcript
    # None if the request was too large to store.
    request: RequestBody | None
    choices: list[ParsedChoice]


_TRANSCRIPT_ADAPTER = TypeAdapter(Transcript)
TOOL_CALLS_ADAPTER = TypeAdapter(list[ToolCall])


def parse_transcript(value: Json) -> ParsedTranscript:
    """Raises `TranscriptError` if `value` is invalid."""
    try:
        record = _TRANSCRIPT_ADAPTER.validate_python({**ADDED_SUMMARY_KEYS, **value})
        request = RequestBody.model_validate(record["request"]) if record["request"] else None
        # Validation drops undeclared keys, so the verdict details are read from `value`.
        raw_choices = (value, *value["other_choices"])
        choices = [
            _parse_choice(choice, raw_choice["verdict"])
            for choice, raw_choice in zip(
                (record, *record["other_choices"]), raw_choices, strict=True
            )
        ]
    except ValidationError as error:
        raise TranscriptError(f"invalid transcript: {format_validation_errors(error)[0]}") from None
    return ParsedTranscript(record, request, choices)


def _parse_choice(record: ChoiceTranscript, raw_verdict: Json) -> ParsedChoice:
    for response in (*record["turns"], record["verdict"]):
        TOOL_CALLS_ADAPTER.validate_python(response.get("tool_calls", []))
    details = VerdictDetails.model_validate(raw_verdict)
    if details.stages:
        record = _select_rounds(record, details.stages[-1].first_round)
    return ParsedChoice(record, details)


def _select_rounds(record: ChoiceTranscript, first_round: int) -> ChoiceTranscript:
    """Keep a cascade's answering stage, with the round numbers that its prompts contained."""

    def renumber_rounds(items: list[Any]) -> list[Any]:
        return [
            {**item, "round": item["round"] - first_round + 1}
            for item in items
            if item["round"] >= first_round
        ]

    return {
        "turns": renumber_rounds(record["turns"]),
        "failures": renumber_rounds(record["failures"]),
        "tallies": renumber_rounds(record["tallies"]),
        "verdict": record["verdict"],
    }
