"""The interface through which a graph calls language models."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol, Unpack

from graphs.core.errors import ErrorFields, StatusError
from graphs.core.model_spec import ModelSpec

Json = dict[str, Any]

CONTEXT_OVERFLOW = "context_length_exceeded"

# Backends report -9999 for a token that is too improbable to rank.
_MIN_LOGPROB = -20


@dataclass(slots=True)
class Quorum:
    """Shared by the calls of a round, which counts only if `missing_count` more of them start."""

    missing_count: int


@dataclass(frozen=True, slots=True)
class ModelRequest:
    """One completion. `body` is a Chat Completions request without `model`, `n` or `stream`."""

    model_spec: ModelSpec
    body: Json
    round: int
    role: str
    agent: int = 0
    # When set, the call streams, and each chunk is passed here as it arrives.
    on_chunk: Callable[[Json], None] | None = None
    quorum: Quorum | None = None
    # Obtain `ModelResponse.token_probability`, if the backend accepts `logprobs`.
    measures_token_probability: bool = False
    # The index of the cascade stage that makes the call.
    stage: int | None = None
    # The number of earlier requests that are identical, but must be sampled independently.
    repeat_index: int = 0


@dataclass(frozen=True, slots=True)
class ModelResponse:
    """The single choice of a completion and its other top-level fields, unmodified."""

    choice: Json
    response_metadata: Json
    seconds: float = 0.0
    # Replaces log-probabilities that the proxy requested for itself, which the app must not get.
    token_probability: float | None = None

    @classmethod
    def from_text(cls, text: str) -> "ModelResponse":
        """Build a response without a model call, such as the notice of a withheld tool call."""
        message = {"role": "assistant", "content": text, "refusal": None}
        return cls({"message": message, "logprobs": None, "finish_reason": "stop"}, {})

    @property
    def message(self) -> Json:
        message: Json = self.choice["message"]
        return message

    @property
    def is_truncated(self) -> bool:
        return self.choice.get("finish_reason") in ("length", "content_filter")

    @property
    def usage(self) -> Json:
        return self.response_metadata.get("usage") or {}

    def with_message(self, message: Json) -> "ModelResponse":
        return replace(self, choice={**self.choice, "message": message})

    def get_token_probability(self) -> float | None:
        """Return the geometric mean of the token probabilities, or None if there are none."""
        tokens = (self.choice.get("logprobs") or {}).get("content")
        logprobs = [
            token["logprob"]
            for token in (tokens if isinstance(tokens, list) else ())
            if isinstance(token, dict) and isinstance(token.get("logprob"), int | float)
        ]
        if not logprobs:
            return self.token_probability
        return math.exp(min(0, max(sum(logprobs) / len(logprobs), _MIN_LOGPROB)))


class ModelError(StatusError):
    """A model call failed after all retries and fallbacks."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        retry_after: float | None = None,
        **fields: Unpack[ErrorFields],
    ) -> None:
        super().__init__(status, message, **fields)
        self.retry_after = retry_after
        self.app_may_retry = False


class ModelClient(Protocol):
    async def complete(self, call: ModelRequest) -> ModelResponse:
        """Make the call, or raise `ModelError`."""
