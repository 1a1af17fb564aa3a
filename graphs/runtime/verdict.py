"""The result of one debate."""

from dataclasses import dataclass, field
from typing import Literal

from graphs.answers.extraction import is_refusal
from graphs.core.models import Json, ModelResponse

DecidedBy = Literal["vote", "judge", "synthesis", "single", "human"]


@dataclass(frozen=True, slots=True)
class Verdict:
    # The response that the app receives.
    response: ModelResponse
    # An agent index, "judge", or the winning position. None means undecided.
    winner: int | str | None
    rounds: int
    answer: str | None = None
    # Fraction of the deciding responses that support the answer. None if fewer than two responses
    # were compared, or if they are open-ended.
    agreement: float | None = None
    # The same fraction for the independent responses of round 1.
    initial_agreement: float | None = None
    # JSON Pointers to the values of `reply` on which the deciding responses differ. None unless
    # two or more JSON responses, or responses with tool calls, were compared.
    disputed: list[str] | None = None
    decided_by: DecidedBy = "judge"
    # Every response of round 1 and of the deciding round gave this answer.
    unanimous: bool = False
    # A call or a comparison failed, so the verdict uses less than the configured debate.
    degraded: bool = False
    # The response has already been emitted as `Chunk` events.
    streamed: bool = False
    stopped_early: bool = False
    # Both are None if the responses are not comparable.
    differs_from_first_vote: bool | None = None
    judge_overruled: bool | None = None
    # The calibrated probability that the answer is correct. None without a calibration.
    confidence: float | None = None
    # The response is a refusal, because `min_confidence` or `min_agreement` was not reached.
    abstained: bool = False
    # The protocol's condition for ending a cascade holds.
    is_acceptable: bool = True
    # The valid responses of the last vote, for the next stage of a cascade.
    candidate_responses: list[ModelResponse] = field(default_factory=list)
    # The index of the cascade stage that produced the verdict. None for other protocols.
    stage: int | None = None
    # Protocol-specific public fields, merged into the transcript's `verdict`.
    details: Json = field(default_factory=dict)

    @property
    def is_refusal(self) -> bool:
        return is_refusal(self.response.message)
