"""The classification of upstream errors, which decides between a retry, a fallback and neither."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

from graphs.core.models import CONTEXT_OVERFLOW, ModelError

LOOP_DETECTED = 508
KEY_REJECTED = "upstream_key_rejected"

# `transient` is retried and then falls back. `unavailable` and `out_of_credit` fall back at once.
# `context_overflow` and `invalid_request` are returned to the caller.
ErrorKind = Literal[
    "transient", "unavailable", "out_of_credit", "context_overflow", "invalid_request"
]

# Gemini's "You exceeded your current quota" is a rate limit, so it must not be listed.
_OUT_OF_CREDIT_PATTERNS = (
    r"credit balance is too low",  # Anthropic
    r"reached your specified (?:workspace )?API usage limits",  # Anthropic
    r"used all available credits",  # xAI
    r"insufficient (?:balance|credits?)\b",  # DeepSeek, Moonshot, OpenRouter
)
_OUT_OF_CREDIT_CODES = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "project_spend_limit_exceeded",
    "exceeded_current_quota_error",  # Moonshot
    "Arrearage",  # DashScope
)
_CONTEXT_OVERFLOW_PATTERNS = (
    r"context[ _](?:length|size|window|limit)|maximum context",
    r"(?:prompt|input) (?:is )?too long|prompt exceeds max length",  # Anthropic, Bedrock, Ollama
    r"too many (?:input )?tokens|reduce the length",
    r"exceeds the maximum number of tokens|input token count.{0,40}exceeds",  # Gemini
    r"maximum prompt length",  # xAI
    r"range of input length",  # DashScope
    r"maximum allowed input length",  # OpenRouter
    r"input tokens exceed the configured limit",  # OpenAI
    r"`inputs` tokens \+ `max_new_tokens` must be",  # Together, TGI
    r"current length is \d+ while limit is",  # Cerebras
    r"exceeded model token limit",  # Moonshot
    r"token count of \d+ exceeds the limit",  # GitHub Copilot
    r"longer than the maximum model length",  # vLLM
    r"(?:messages|content|input).{0,40}string too long",  # OpenAI
)


@dataclass(frozen=True, slots=True)
class _Rule:
    """Matches an error that satisfies every condition that is set."""

    kind: ErrorKind
    statuses: Container[int] | None = None
    # Compared with the error's `code` and `type`.
    codes: Container[str | None] | None = None
    message_pattern: re.Pattern[str] | None = None

    def matches_error(self, error: ModelError) -> bool:
        return (
            (self.statuses is None or error.status in self.statuses)
            and (self.codes is None or error.code in self.codes or error.error_type in self.codes)
            and (self.message_pattern is None or bool(self.message_pattern.search(error.message)))
        )


def _compile_any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


# The first match applies. An error that matches none is an `invalid_request`.
_RULES = (
    _Rule("unavailable", codes=(KEY_REJECTED,)),
    _Rule("out_of_credit", statuses=(402,)),
    _Rule("out_of_credit", codes=_OUT_OF_CREDIT_CODES),
    _Rule("out_of_credit", message_pattern=_compile_any(*_OUT_OF_CREDIT_PATTERNS)),
    # Groq: the request exceeds the account's tokens per minute, so no retry can succeed.
    _Rule("unavailable", statuses=(413,), codes=("rate_limit_exceeded",)),
    _Rule("context_overflow", codes=(CONTEXT_OVERFLOW, "model_context_window_exceeded")),
    # An error inside a stream has the status 502.
    _Rule(
        "context_overflow",
        statuses=(400, 413, 422, 500, 502),
        message_pattern=_compile_any(*_CONTEXT_OVERFLOW_PATTERNS),
    ),
    # A size limit of this upstream, and Groq's flex tier at capacity.
    _Rule("unavailable", statuses=(413, 498)),
    _Rule(
        "unavailable",
        codes=("upstream_unreachable",),
        message_pattern=_compile_any("CERTIFICATE_VERIFY_FAILED"),
    ),
    _Rule("invalid_request", statuses=(501, LOOP_DETECTED)),
    _Rule("transient", statuses=(408, 409, 429)),
    _Rule("transient", statuses=range(500, 600)),
)
_STREAM_ONLY_PATTERN = _compile_any(r"only supports? stream", r"false for non-streaming calls")


def requires_streaming(error: ModelError) -> bool:
    return error.status == 400 and bool(_STREAM_ONLY_PATTERN.search(error.message))


def classify_error(error: ModelError) -> ErrorKind:
    return next((rule.kind for rule in _RULES if rule.matches_error(error)), "invalid_request")


def is_transient(error: ModelError) -> bool:
    return classify_error(error) == "transient"


def allows_fallback(error: ModelError) -> bool:
    return classify_error(error) in ("transient", "unavailable", "out_of_credit")
