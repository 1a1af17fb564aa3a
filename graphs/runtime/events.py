"""The events that a graph emits. Streams, metrics, transcripts and the console consume them."""

from dataclasses import dataclass, field

from graphs.core.models import Json


@dataclass(frozen=True, slots=True)
class Turn:
    """One model or human response. `round` is 1-based, and `agent` is 0-based."""

    round: int
    role: str
    agent: int
    # The public text. `thinking` is separate, because judges and reviewers may not read it.
    content: str
    thinking: str = ""
    tool_calls: list[Json] = field(default_factory=list)
    answer: str | None = None
    quotes: list[Json] = field(default_factory=list)
    model: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    seconds: float = 0.0
    # Protocol-specific public fields.
    details: Json = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class TurnFailed:
    round: int
    role: str
    agent: int
    reason: str


@dataclass(frozen=True, slots=True)
class RoundEnded:
    round: int
    # Fraction of responses with the leading answer, or None if they are not comparable.
    agreement: float | None
    # {"answer": text, "agents": [indices]} for each answer, the leader first.
    votes: list[Json]
    # The agents whose answer differs from their previous one.
    changed: list[int]
    # The message that a vote would have returned, if the debate ended after this round.
    leader: Json


@dataclass(frozen=True, slots=True)
class Chunk:
    """A chunk of the final reply, as the backend streamed it."""

    data: Json


Event = Turn | TurnFailed | RoundEnded | Chunk
