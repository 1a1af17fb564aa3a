"""Validate a backend's completion and normalize it to OpenAI's schema."""

import secrets
from collections.abc import Iterable
from typing import Any, NotRequired

import orjson
from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from graphs.core.models import Json, ModelResponse
from graphs.core.reasoning import get_content_text
from middleware.upstream.errors import build_unreadable_error, parse_embedded_error
from middleware.upstream.usage import normalize_usage

_FINISH_REASONS = {"stop", "length", "tool_calls", "content_filter", "function_call"}
_FINISH_REASON_ALIASES = {
    **dict.fromkeys(("eos", "end_turn", "stop_sequence", "tool_use"), "stop"),
    **dict.fromkeys(("max_tokens", "model_length", "model_context_window_exceeded"), "length"),
    **dict.fromkeys(
        ("safety", "recitation", "refusal", "prohibited_content", "blocklist", "spii"),
        "content_filter",
    ),
    **dict.fromkeys(("content_filtered", "guardrail_intervened"), "content_filter"),
}
# The backend aborted generation, so the response is a failure.
_ABORTED_FINISH_REASONS = {
    *("error", "abort", "aborted", "insufficient_system_resource"),
    *("function_call_filter", "malformed_function_call"),
}
_MAX_FINISH_REASON_LENGTH = 100
_SERVICE_TIERS = (None, "auto", "default", "flex", "scale", "priority", "fast")

_ignore_extra_fields = with_config(ConfigDict(extra="ignore", strict=True))


@_ignore_extra_fields
class _Function(TypedDict, total=False):
    name: str | None
    arguments: str | Json | None


@_ignore_extra_fields
class _ToolCall(TypedDict, total=False):
    index: int | None
    id: str | None
    function: _Function | None
    custom: Json | None


@_ignore_extra_fields
class _Message(TypedDict, total=False):
    content: str | list[Json] | None
    refusal: str | None
    tool_calls: list[_ToolCall] | None
    function_call: _Function | None
    audio: Json | None
    annotations: list[Json] | None


@_ignore_extra_fields
class _Choice(TypedDict, total=False):
    message: _Message
    delta: _Message | None
    finish_reason: str | None
    logprobs: Json | None


@_ignore_extra_fields
class _Completion(TypedDict):
    choices: NotRequired[list[_Choice] | None]
    usage: NotRequired[Json | None]


_COMPLETION_ADAPTER = TypeAdapter(_Completion)


def normalize_completion(completion: Any) -> None:
    """Validate a completion or chunk, and fix in place the fields that typed clients reject."""
    try:
        _COMPLETION_ADAPTER.validate_python(completion)
    except ValidationError:
        raise build_unreadable_error() from None
    if completion.get("service_tier") not in _SERVICE_TIERS:
        service_tier = completion.pop("service_tier")
        if service_tier in ("standard", "on_demand"):
            completion["service_tier"] = "default"
    for choice in completion.get("choices") or ():
        if choice.get("logprobs") is not None:
            choice["logprobs"] = {"content": None, "refusal": None, **choice["logprobs"]}
        message = choice.get("message") or choice.get("delta") or {}
        if type(message.get("content")) is list:
            _flatten_content_parts(message)
        for call in message.get("tool_calls") or ():
            _normalize_tool_call(call)


def _flatten_content_parts(message: Json) -> None:
    """Split a list in `content` into text, reasoning and refusal. Other parts are set aside."""
    texts: dict[str, list[str]] = {"content": [], "reasoning_content": [], "refusal": []}
    for part in message["content"]:
        part_type = part.get("type")
        if part_type in ("thinking", "reasoning"):
            value = part.get(part_type) or part.get("text") or part.get("summary")
            texts["reasoning_content"].append(get_content_text(value))
        elif part_type == "refusal":
            texts["refusal"].append(get_content_text(part.get("refusal")))
        elif isinstance(part.get("text"), str):
            texts["content"].append(part["text"])
        else:
            message.setdefault("content_parts", []).append(part)
    message["content"] = None
    for field, fragments in texts.items():
        if fragments and not message.get(field):
            message[field] = "".join(fragments)


def _normalize_tool_call(call: Json) -> None:
    function = call.get("function") or {}
    if isinstance(function.get("arguments"), dict):
        function["arguments"] = orjson.dumps(function["arguments"]).decode()
    for fields in (call, function):
        for key in [key for key, value in fields.items() if value is None]:
            del fields[key]


def generate_tool_call_id() -> str:
    return f"call_{secrets.token_hex(12)}"


def parse_completion(
    completion: Any, seconds: float, operator_secrets: Iterable[str] = ()
) -> ModelResponse:
    normalize_completion(completion)
    choices = completion.pop("choices", None)
    if not choices:
        raise build_unreadable_error()
    # OpenRouter reports a failure during generation in the choice.
    if error := choices[0].get("error"):
        raise parse_embedded_error(error, operator_secrets)
    if "message" not in choices[0]:
        # Gemini omits the message of a filtered response.
        if _normalize_finish_reason(choices[0].get("finish_reason"), {}) != "content_filter":
            raise build_unreadable_error()
        choices[0]["message"] = {}
    if usage := completion.get("usage"):
        normalize_usage(usage)
    message: Json = {"content": None, "refusal": None, **choices[0]["message"], "role": "assistant"}
    for optional_field in ("tool_calls", "function_call"):
        if not message.get(optional_field):
            message.pop(optional_field, None)
    if message.get("annotations") is None:
        message.pop("annotations", None)
    reason = _normalize_finish_reason(choices[0].get("finish_reason"), message)
    if "tool_calls" in message:
        _complete_tool_calls(message["tool_calls"], is_truncated=reason == "length")
    return ModelResponse(
        {"logprobs": None, **choices[0], "message": message, "finish_reason": reason},
        completion,
        seconds,
    )


def _complete_tool_calls(calls: list[Json], is_truncated: bool) -> None:
    """Give each call a distinct ID, a type and arguments."""
    call_ids = set()
    for call in calls:
        call.pop("index", None)
        if not call.get("id") or call["id"] in call_ids:
            call["id"] = generate_tool_call_id()
        call_ids.add(call["id"])
        call["type"] = call.get("type") or "function"
        if "function" in call:
            arguments = call["function"].setdefault("arguments", "")
            # Completing a truncated call would make it look valid.
            if arguments.strip() in ("", "null") and not (is_truncated and call is calls[-1]):
                call["function"]["arguments"] = "{}"


def _normalize_finish_reason(upstream_reason: str | None, message: Json) -> str:
    reason = upstream_reason or "stop"
    if reason not in _FINISH_REASONS:
        # Gemini adds a cause, as in "content_filter: PROHIBITED_CONTENT".
        name = reason.lower().partition(":")[0]
        alias = name if name in _FINISH_REASONS else _FINISH_REASON_ALIASES.get(name)
        has_output = any(map(message.get, ("content", "tool_calls", "function_call", "audio")))
        if name in _ABORTED_FINISH_REASONS or not (alias or has_output):
            cause = reason[:_MAX_FINISH_REASON_LENGTH]
            raise build_unreadable_error(f"The upstream aborted the response ({cause}).")
        reason = alias or "stop"
    if reason in ("stop", "tool_calls"):
        return "tool_calls" if "tool_calls" in message else "stop"
    return reason


def is_normal_finish(upstream_reason: str | None) -> bool:
    """Whether the model ended the response itself, so that its last tool call is complete."""
    name = (upstream_reason or "stop").lower()
    return _FINISH_REASON_ALIASES.get(name, name) in ("stop", "tool_calls")
