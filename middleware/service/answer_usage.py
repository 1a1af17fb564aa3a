"""The usage that one plain call would report. Clients read it as the size of their context."""

from collections.abc import Sequence
from typing import NamedTuple

from graphs.core.models import Json, ModelRequest, ModelResponse
from middleware.upstream.usage import add_usage, estimate_tokens, make_usage

# The request fields that count as prompt tokens.
_PROMPT_FIELDS = ("messages", "tools", "functions", "response_format")
# Prefixes of usage keys. They cover the `*_details` objects and providers' own counters, such as
# `prompt_cache_hit_tokens` and `cache_read_input_tokens`.
_PROMPT_KEY_PREFIXES = ("prompt_", "cache")
_COMPLETION_KEY_PREFIXES = ("completion_", "reasoning_")


class CompletedCall(NamedTuple):
    model_request: ModelRequest
    response: ModelResponse


def compute_prompt_usage(
    request: Json, calls: Sequence[CompletedCall], final_response: ModelResponse | None
) -> Json:
    """Return the prompt fields of the usage for the app's `request`.

    They come from a call that sent the request's prompt unchanged, preferably to the model of
    `final_response`. If no call did, as in most oversight protocols, they are estimated.
    """
    plain_calls = [call for call in calls if _is_plain_call(call, request)]
    if not plain_calls:
        return {"prompt_tokens": _estimate_prompt_tokens(request, calls)}

    def rank_call(call: CompletedCall) -> tuple[bool, bool, int]:
        metadata = final_response.response_metadata if final_response else {}
        return (
            call.response.usage is not metadata.get("usage"),
            call.response.response_metadata.get("model") != metadata.get("model"),
            call.model_request.agent,
        )

    return _select_keys(min(plain_calls, key=rank_call).response.usage, _PROMPT_KEY_PREFIXES)


def compute_answer_usage(prompt_usage: Json, final_responses: Sequence[ModelResponse]) -> Json:
    """Count `prompt_usage` once, and the completion of each choice, as a call with `n` does."""
    usage = make_usage()
    add_usage(usage, prompt_usage)
    usage["total_tokens"] = usage["prompt_tokens"]
    for response in final_responses:
        # A response that no model generated, such as a given position, has no usage.
        response_usage = response.usage or make_usage(0, estimate_tokens(response.message))
        add_usage(usage, _select_keys(response_usage, _COMPLETION_KEY_PREFIXES))
        # Some providers count reasoning in `total_tokens` but not in `completion_tokens`.
        usage["total_tokens"] += max(
            response_usage.get("completion_tokens", 0),
            response_usage.get("total_tokens", 0) - response_usage.get("prompt_tokens", 0),
        )
    return usage


def find_plain_usage(
    request: Json, calls: Sequence[CompletedCall], final_response: ModelResponse
) -> Json | None:
    """Return every counter of `final_response` if a plain call generated it, or else None."""
    for call in calls:
        if call.response.usage is final_response.usage and _is_plain_call(call, request):
            usage = make_usage()
            add_usage(usage, final_response.usage)
            return usage
    return None


def _is_plain_call(call: CompletedCall, request: Json) -> bool:
    body = call.model_request.body
    return all(body.get(field) == request.get(field) for field in _PROMPT_FIELDS)


def _select_keys(usage: Json, prefixes: tuple[str, ...]) -> Json:
    return {key: value for key, value in usage.items() if key.startswith(prefixes)}


def _estimate_prompt_tokens(request: Json, calls: Sequence[CompletedCall]) -> int:
    """Scale the size-based estimate by the tokenizer's ratio in the call of the closest size."""

    def estimate_from_size(body: Json) -> int:
        return max(1, estimate_tokens([body[field] for field in _PROMPT_FIELDS if field in body]))

    estimate = estimate_from_size(request)
    samples = [
        (estimate_from_size(call.model_request.body), reported_tokens)
        for call in calls
        if (reported_tokens := call.response.usage.get("prompt_tokens"))
    ]
    if not samples:
        return estimate
    sample_estimate, sample_tokens = min(samples, key=lambda sample: abs(sample[0] - estimate))
    return max(1, int(estimate * sample_tokens // sample_estimate))
