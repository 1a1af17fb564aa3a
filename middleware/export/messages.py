"""Convert OpenAI messages to chat template format: text content, and arguments as objects."""

from collections.abc import Sequence

import orjson

from graphs.core.models import Json
from graphs.core.reasoning import split_reasoning
from middleware.export.skipping import SkipReason, SkipTranscript
from middleware.export.transcripts import TOOL_CALLS_ADAPTER, Message, ToolCall


def to_prompt_message(message: Message) -> Json:
    content = message.content or ""
    if isinstance(content, list):
        if not all(isinstance(part.get("text"), str) for part in content):
            raise SkipTranscript(SkipReason.NOT_TEXT)
        content = "\n\n".join(part["text"] for part in content)
    if message.role == "assistant":
        # The IDs link these calls to their results.
        tool_calls = [
            {"id": call.id, **_convert_tool_call(call)} for call in message.tool_calls or []
        ]
        return _build_assistant_message(split_reasoning({"content": content})[1], tool_calls)
    role = "system" if message.role == "developer" else message.role
    call_reference = {"tool_call_id": message.tool_call_id} if message.tool_call_id else {}
    return {"role": role, "content": content, **call_reference}


def build_completion(text: str, tool_calls: Sequence[Json] = ()) -> Json:
    """Omits tool call IDs, which are random and must not be training targets."""
    parsed_calls = TOOL_CALLS_ADAPTER.validate_python(tool_calls)
    return _build_assistant_message(text, [_convert_tool_call(call) for call in parsed_calls])


def _build_assistant_message(text: str, tool_calls: list[Json]) -> Json:
    return {
        "role": "assistant",
        "content": text,
        **({"tool_calls": tool_calls} if tool_calls else {}),
    }


def _convert_tool_call(call: ToolCall) -> Json:
    if call.function is None:
        raise SkipTranscript(SkipReason.NOT_TEXT)
    try:
        arguments = orjson.loads(call.function.arguments or "{}")
    except orjson.JSONDecodeError:
        raise SkipTranscript(SkipReason.NOT_TEXT) from None
    return {"type": "function", "function": {"name": call.function.name, "arguments": arguments}}
