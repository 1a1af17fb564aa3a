"""Reduce a response to the fields that a critic reads, so that no unchecked text is returned."""

from collections.abc import Iterable

from graphs.core.models import Json, ModelResponse
from graphs.core.reasoning import split_reasoning
from graphs.core.validation import get_tool_definition
from graphs.voting.prompts import format_tool_calls

# These are allowlists, because backends return model text in fields of their own: reasoning,
# annotations, search results and log probabilities.
_METADATA_KEYS = ("id", "object", "created", "model", "usage", "service_tier", "system_fingerprint")
_AUDIO_KEYS = ("id", "data", "expires_at", "transcript")


def remove_unchecked_fields(response: ModelResponse) -> ModelResponse:
    """Return a copy of `response` whose only model-written text is in `format_checked_text`."""
    message = response.message
    checked_message: Json = {
        "role": "assistant",
        "content": None if message.get("content") is None else split_reasoning(message)[1],
        "refusal": message.get("refusal"),
    }
    if tool_calls := message.get("tool_calls"):
        checked_message["tool_calls"] = [_copy_tool_call(tool_call) for tool_call in tool_calls]
    if function_call := message.get("function_call"):
        checked_message["function_call"] = _select_keys(function_call, ("name", "arguments"))
    if (message.get("audio") or {}).get("transcript"):
        checked_message["audio"] = _select_keys(message["audio"], _AUDIO_KEYS)
    choice = {
        "message": checked_message,
        "logprobs": None,
        "finish_reason": response.choice.get("finish_reason"),
    }
    return ModelResponse(
        choice, _select_keys(response.response_metadata, _METADATA_KEYS), response.seconds
    )


def format_checked_text(message: Json) -> str:
    """Return all the text of a message from `remove_unchecked_fields`."""
    functions = [get_tool_definition(tool_call) for tool_call in message.get("tool_calls", [])]
    if "function_call" in message:
        functions.append(message["function_call"])
    parts = [
        message["content"],
        message["refusal"],
        message.get("audio", {}).get("transcript"),
        format_tool_calls(functions),
    ]
    return "\n".join(filter(None, parts))


def _copy_tool_call(tool_call: Json) -> Json:
    kind, input_key = ("function", "arguments") if "function" in tool_call else ("custom", "input")
    checked_call = _select_keys(tool_call, ("id", "type"))
    checked_call[kind] = _select_keys(tool_call.get(kind) or {}, ("name", input_key))
    # Gemini rejects the next request of a tool loop without this opaque signature.
    google_fields = (tool_call.get("extra_content") or {}).get("google") or {}
    if signature := google_fields.get("thought_signature"):
        checked_call["extra_content"] = {"google": {"thought_signature": signature}}
    return checked_call


def _select_keys(fields: Json, keys: Iterable[str]) -> Json:
    return {key: fields[key] for key in keys if key in fields}
