"""Transform the app's messages: add prompts and the source, or remove private content."""

from typing import Any

from graphs.core.models import Json
from graphs.core.reasoning import get_content_text, split_reasoning
from graphs.core.text import wrap_in_tag
from graphs.evidence.quotes import strip_verification_tags

MEDIA_PART_TYPES = frozenset({"image_url", "input_audio", "file"})

_IMAGE_PLACEHOLDER = {"type": "text", "text": "[an image that you cannot see]"}
# Prefixes of the message keys and content part types in which backends return reasoning.
_THINKING_KEY_PREFIXES = ("reasoning", "thinking", "redacted_thinking")
_MESSAGE_OVERHEAD_CHARACTERS = 100


def estimate_length(messages: list[Json]) -> int:
    """Return the approximate number of characters in `messages`."""
    return sum(
        _MESSAGE_OVERHEAD_CHARACTERS + len(get_content_text(message.get("content")))
        for message in messages
    )


def append_prompt(messages: list[Json], prompt: str) -> list[Json]:
    return _add_user_text(messages, prompt, prepend=False)


def prepend_source(messages: list[Json], source: str) -> list[Json]:
    """Put `source` before the last user message's text, where a prefix cache can reuse it."""
    return (
        _add_user_text(messages, wrap_in_tag("source", source), prepend=True)
        if source
        else messages
    )


def _add_user_text(messages: list[Json], text: str, prepend: bool) -> list[Json]:
    """Merge `text` into the last message if its role is `user`, so that roles alternate."""
    if not messages or messages[-1].get("role") != "user":
        return [*messages, {"role": "user", "content": text}]
    content = messages[-1].get("content") or ""
    if isinstance(content, list):
        part = {"type": "text", "text": text}
        content = [part, *content] if prepend else [*content, part]
    else:
        content = f"{text}\n\n{content}" if prepend else f"{content}\n\n{text}"
    return [*messages[:-1], {**messages[-1], "content": content}]


def remove_images(messages: list[Json]) -> list[Json]:
    def replace_images(parts: list[Json]) -> list[Json]:
        return [_IMAGE_PLACEHOLDER if part.get("type") == "image_url" else part for part in parts]

    return [
        {**message, "content": replace_images(message["content"])}
        if isinstance(message.get("content"), list)
        else message
        for message in messages
    ]


def remove_thinking(messages: list[Json]) -> list[Json]:
    def strip_message(message: Json) -> Json:
        fields = {
            key: value
            for key, value in message.items()
            if not key.startswith(_THINKING_KEY_PREFIXES)
        }
        if isinstance(parts := fields.get("content"), list):
            visible_parts = [
                part
                for part in parts
                if not str(part.get("type")).startswith(_THINKING_KEY_PREFIXES)
            ]
            fields["content"] = visible_parts or ""
        thinking, text = split_reasoning(fields)
        return {**fields, "content": text} if thinking else fields

    return [
        strip_message(message) if message.get("role") == "assistant" else message
        for message in messages
    ]


def escape_forged_tags(messages: list[Json]) -> list[Json]:
    """Escape verification tags in `messages`, so that no user or tool result can forge one."""

    def escape_value(value: Any) -> Any:
        if isinstance(value, str):
            return strip_verification_tags(value)
        if isinstance(value, list):
            return [escape_value(item) for item in value]
        if isinstance(value, dict):
            return {
                key: item if key in MEDIA_PART_TYPES else escape_value(item)
                for key, item in value.items()
            }
        return value

    return [escape_value(message) for message in messages]
