"""The JSON form of debate events, as in transcripts, paused debates and the console's stream."""

from typing import Literal, cast

from typing_extensions import TypedDict

from graphs.core.models import Json
from graphs.runtime.events import RoundEnded, Turn, TurnFailed


class TurnRecord(TypedDict):
    round: int
    role: str
    agent: int
    content: str
    thinking: str
    tool_calls: list[Json]
    answer: str | None
    quotes: list[Json]
    model: str | None
    prompt_tokens: int
    completion_tokens: int
    seconds: float
    details: Json


class FailureRecord(TypedDict):
    round: int
    role: str
    agent: int
    reason: str


class VoteRecord(TypedDict):
    answer: str
    agents: list[int]


class TallyRecord(TypedDict):
    round: int
    agreement: float | None
    # The leading answer is first.
    votes: list[VoteRecord]
    # Indexes of the agents whose answer differs from their previous one.
    changed: list[int]


class RoundRecord(TallyRecord):
    # The Chat Completions message that a vote in this round would return.
    leader: Json


# Every event except `Chunk`, which is never stored.
StoredEvent = Turn | TurnFailed | RoundEnded
EventKind = Literal["turn", "failure", "round"]
SerializedEvent = tuple[EventKind, TurnRecord | FailureRecord | RoundRecord]


def serialize_turn(turn: Turn) -> TurnRecord:
    return {
        "round": turn.round,
        "role": turn.role,
        "agent": turn.agent,
        "content": turn.content,
        "thinking": turn.thinking,
        "tool_calls": turn.tool_calls,
        "answer": turn.answer,
        "quotes": turn.quotes,
        "model": turn.model,
        "prompt_tokens": turn.prompt_tokens,
        "completion_tokens": turn.completion_tokens,
        "seconds": turn.seconds,
        "details": turn.details,
    }


def serialize_failure(failure: TurnFailed) -> FailureRecord:
    return {
        "round": failure.round,
        "role": failure.role,
        "agent": failure.agent,
        "reason": failure.reason,
    }


def serialize_tally(event: RoundEnded) -> TallyRecord:
    return {
        "round": event.round,
        "agreement": event.agreement,
        "votes": cast(list[VoteRecord], event.votes),
        "changed": event.changed,
    }


def serialize_event(event: StoredEvent) -> SerializedEvent:
    if isinstance(event, Turn):
        return "turn", serialize_turn(event)
    if isinstance(event, TurnFailed):
        return "failure", serialize_failure(event)
    round_record: RoundRecord = {**serialize_tally(event), "leader": event.leader}
    return "round", round_record


def parse_event(serialized_event: SerializedEvent) -> StoredEvent:
    kind, record = serialized_event
    if kind == "turn":
        return _parse_turn(cast(TurnRecord, record))
    if kind == "failure":
        return _parse_failure(cast(FailureRecord, record))
    return _parse_round(cast(RoundRecord, record))


def _parse_turn(record: TurnRecord) -> Turn:
    return Turn(
        round=record["round"],
        role=record["role"],
        agent=record["agent"],
        content=record["content"],
        thinking=record["thinking"],
        tool_calls=record["tool_calls"],
        answer=record["answer"],
        quotes=record["quotes"],
        model=record["model"],
        prompt_tokens=record["prompt_tokens"],
        completion_tokens=record["completion_tokens"],
        seconds=record["seconds"],
        details=record["details"],
    )


def _parse_failure(record: FailureRecord) -> TurnFailed:
    return TurnFailed(
        round=record["round"], role=record["role"], agent=record["agent"], reason=record["reason"]
    )


def _parse_round(record: RoundRecord) -> RoundEnded:
    return RoundEnded(
        round=record["round"],
        agreement=record["agreement"],
        votes=cast(list[Json], record["votes"]),
        changed=record["changed"],
        leader=record["leader"],
    )
