"""Normalize and sum the token usage that backends report, and estimate it when they report none."""

import sys
from typing import Any

from graphs.core.models import Json

_BYTES_PER_TOKEN = 4
# An image, audio clip or file counts as 1,000 tokens, far fewer than its base64 text would.
_ATTACHMENT_PLACEHOLDER = " " * 1000 * _BYTES_PER_TOKEN
_ATTACHMENT_TYPES = ("image_url", "input_audio", "file")
_STANDARD_PROMPT_DETAILS = frozenset({"cached_tokens", "cache_write_tokens", "audio_tokens"})
# Maps providers' cache counts to the keys of OpenAI's `prompt_tokens_details`.
_CACHE_COUNT_ALIASES = {
    "cached_tokens": "cached_tokens",
    "prompt_cache_hit_tokens": "cached_tokens",
    "cache_read_input_tokens": "cached_tokens",
    "cache_creation_input_tokens": "cache_write_tokens",
    "cache_creation_tokens": "cache_write_tokens",
}


def make_usage(prompt_tokens: int = 0, completion_tokens: int = 0) -> Json:
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
    }


def get_token_detail(details: Any, key: str) -> int:
    """Return the count `key` of a usage object or its details, or 0 if it is not a count."""
    count = details.get(key) if isinstance(details, dict) else 0
    return count if type(count) is int and count > 0 else 0


def normalize_usage(usage: Json) -> None:
    """Give `usage` OpenAI's field names, and counts that include their details, in place."""
    if _is_standard_usage(usage):
        return
    if "prompt_tokens" not in usage and "input_tokens" in usage:
        usage["prompt_tokens"] = usage.pop("input_tokens")
        usage.setdefault("completion_tokens", usage.pop("output_tokens", None))
    prompt_tokens, completion_tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
    total_tokens = get_token_detail(usage, "total_tokens")
    if completion_tokens is None and type(prompt_tokens) is int and total_tokens >= prompt_tokens:
        completion_tokens = total_tokens - prompt_tokens if total_tokens else None
    if type(prompt_tokens) is not int or type(completion_tokens) is not int:
        return
    cache_tokens = _normalize_cache_counts(usage)
    reasoning_tokens = get_token_detail(
        usage.get("completion_tokens_details"), "reasoning_tokens"
    ) or get_token_detail(usage, "reasoning_tokens")
    uncounted_tokens = max(0, total_tokens - prompt_tokens - completion_tokens)
    # Anthropic and Bedrock count cached tokens separately, and some gateways pass that on.
    is_cache_uncounted = uncounted_tokens - reasoning_tokens == cache_tokens or (
        uncounted_tokens == cache_tokens != reasoning_tokens
    )
    if cache_tokens > prompt_tokens or is_cache_uncounted:
        prompt_tokens += cache_tokens
        uncounted_tokens = max(0, uncounted_tokens - cache_tokens)
    # xAI and Gemini count reasoning only in `total_tokens`.
    if not uncounted_tokens and reasoning_tokens > completion_tokens:
        uncounted_tokens = reasoning_tokens
    if reasoning_tokens or uncounted_tokens:
        _set_token_detail(
            usage,
            "completion_tokens_details",
            "reasoning_tokens",
            reasoning_tokens or uncounted_tokens,
        )
    usage["prompt_tokens"] = prompt_tokens
    usage["completion_tokens"] = completion_tokens = completion_tokens + uncounted_tokens
    usage["total_tokens"] = prompt_tokens + completion_tokens


def _is_standard_usage(usage: Json) -> bool:
    """The fast path: `usage` has only OpenAI's fields, and its counts are consistent."""
    try:
        prompt_tokens, completion_tokens = usage["prompt_tokens"], usage["completion_tokens"]
        if prompt_tokens + completion_tokens != usage["total_tokens"]:
            return False
        if len(usage) == 3:
            return True
        prompt_details = usage["prompt_tokens_details"]
        return bool(
            len(usage) == 5
            and _STANDARD_PROMPT_DETAILS.issuperset(prompt_details)
            and prompt_details["cached_tokens"] <= prompt_tokens
            and usage["completion_tokens_details"]["reasoning_tokens"] <= completion_tokens
        )
    except (KeyError, TypeError):
        return False


def _normalize_cache_counts(usage: Json) -> int:
    """Copy cache counts to OpenAI's fields, and return the sum of reads and writes."""
    details = usage.get("prompt_tokens_details")
    details = details if isinstance(details, dict) else {}
    for fields in (usage, details):
        for alias in _CACHE_COUNT_ALIASES.keys() & fields.keys():
            key = _CACHE_COUNT_ALIASES[alias]
            if (count := get_token_detail(fields, alias)) and not details.get(key):
                details[key] = count
                usage["prompt_tokens_details"] = details
    return get_token_detail(details, "cached_tokens") + get_token_detail(
        details, "cache_write_tokens"
    )


def _set_token_detail(usage: Json, details_key: str, key: str, count: int) -> None:
    if not isinstance(usage.get(details_key), dict):
        usage[details_key] = {}
    usage[details_key][key] = count


def add_usage(total: Json, usage: Json) -> None:
    """Add each count in `usage` to `total` in place, including nested details."""
    for key, value in usage.items():
        if isinstance(value, dict):
            if isinstance(nested_total := total.setdefault(key, {}), dict):
                add_usage(nested_total, value)
        elif isinstance(value, int | float) and not isinstance(total.get(key), dict):
            total[key] = total.get(key, 0) + value


def has_token_counts(usage: Json) -> bool:
    counts = (usage.get("prompt_tokens"), usage.get("completion_tokens"), usage.get("total_tokens"))
    return all(type(count) is int and count >= 0 for count in counts)


def estimate_tokens(value: Any) -> int:
    """Estimate the token count of a request, a message or any JSON value from its UTF-8 size."""
    return -(-_estimate_bytes(value) // _BYTES_PER_TOKEN)


def get_max_tokens(body: Json) -> int | None:
    """Return the completion token limit of a Chat Completions `body`, if it sets one."""
    return body.get("max_completion_tokens") or body.get("max_tokens") or None


def estimate_completion_tokens(max_tokens: object, default: int, limit: int = sys.maxsize) -> int:
    """Assume a completion of `max_tokens`, up to `limit`, or of `default` if it is not a count."""
    return min(max_tokens, limit) if isinstance(max_tokens, int) and max_tokens >= 0 else default


def _estimate_bytes(value: Any) -> int:
    if isinstance(value, str):
        return len(value) if value.isascii() else len(value.encode())
    if isinstance(value, list):
        return sum(map(_estimate_bytes, value))
    if isinstance(value, dict):
        return sum(
            map(
                _estimate_bytes,
                (_replace_attachments(value) if "role" in value else value).values(),
            )
        )
    return 1


def _replace_attachments(message: Json) -> Json:
    """Return a copy of `message` with a placeholder for each attachment and for `audio`."""
    message_copy = dict(message)
    if isinstance(message.get("content"), list):
        message_copy["content"] = [
            _ATTACHMENT_PLACEHOLDER
            if isinstance(part, dict) and part.get("type") in _ATTACHMENT_TYPES
            else part
            for part in message["content"]
        ]
    if isinstance(message.get("audio"), dict):
        message_copy["audio"] = _ATTACHMENT_PLACEHOLDER
    return message_copy
