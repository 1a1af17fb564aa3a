"""The result of a debate, independent of the API that requested it."""

from dataclasses import dataclass, replace
from typing import cast

from graphs.answers import split_reasoning
from graphs.core.models import Json
from middleware.schemas.result import ADDED_SUMMARY_KEYS, DebateSummary, StoredResult
from middleware.upstream.responses import generate_tool_call_id
from middleware.upstream.usage import make_usage


@dataclass(frozen=True, slots=True)
class DebateResult:
    # One Chat Completions choice for each of `n`. Empty while the debate waits for a human judge.
    choices: list[Json]
    # The winning completion's other top-level fields, such as `model` and `system_fingerprint`.
    response_metadata: Json
    # The response's `debate` object.
    debate: DebateSummary
    # The usage that one plain call would report for this request and response.
    answer_usage: Json
    # The judge chose no winner, so the response is a fallback message.
    is_undecided: bool = False
    # Indexes of the choices whose text was already sent as chunks.
    streamed_choices: frozenset[int] = frozenset()
    # The inputs of the first choice's confidence, for fitting a calibration. They are not stored.
    confidence_features: dict[str, float] | None = None

    @property
    def usage(self) -> Json:
        """The usage of all calls."""
        return self.debate["usage"]

    @property
    def cost(self) -> float | None:
        """The cost of all calls in US dollars, or None if a price is unknown."""
        return self.debate["cost"]

    def copy_as_cache_hit(self) -> "DebateResult":
        """Return this result for a request that made no calls."""
        return replace(
            self,
            choices=[_regenerate_call_ids(choice) for choice in self.choices],
            debate={**self.debate, "calls": 0, "cached": True, "usage": make_usage(), "cost": 0.0},
            streamed_choices=frozenset(),
        )


def serialize_result(result: DebateResult) -> StoredResult:
    return {
        "choices": result.choices,
        "envelope": result.response_metadata,
        "debate": result.debate,
        "usage": result.usage,
        "answer_usage": result.answer_usage,
        "cost": result.cost,
        "undecided": result.is_undecided,
    }


def parse_result(stored_result: StoredResult) -> DebateResult:
    totals = {"usage": stored_result["usage"], "cost": stored_result["cost"]}
    return DebateResult(
        choices=stored_result["choices"],
        response_metadata=stored_result["envelope"],
        debate=cast(DebateSummary, {**ADDED_SUMMARY_KEYS, **stored_result["debate"], **totals}),
        answer_usage=stored_result["answer_usage"],
        is_undecided=stored_result["undecided"],
    )


def get_readable_text(message: Json) -> str:
    """Return the message's content without reasoning, or its refusal if there is no content."""
    return split_reasoning(message)[1] or message.get("refusal") or ""


def _regenerate_call_ids(choice: Json) -> Json:
    message = choice["message"]
    if not message.get("tool_calls"):
        return choice
    tool_calls = [
        {**tool_call, "id": generate_tool_call_id()} for tool_call in message["tool_calls"]
    ]
    return {**choice, "message": {**message, "tool_calls": tool_calls}}
