"""Convert Responses input items to Chat Completions messages."""

import asyncio
from collections.abc import Iterable

from graphs.core.models import Json
from middleware.api.responses.signatures import decode_extra_fields
from middleware.schemas.responses import (
    build_unsupported_error,
    get_required_field,
    get_tool_output,
)

# Item type to its Chat Completions tool call type and the field that holds the call's input.
TOOL_CALL_TYPES = {
    "function_call": ("function", "arguments"),
    "custom_tool_call": ("custom", "input"),
}

_TEXT_PART_TYPES = ("input_text", "output_text")
# Yield to the event loop after this many items, which take a few milliseconds.
_ITEMS_PER_YIELD = 1000


def get_item_type(item: Json) -> str:
    return item.get("type") or ("item_reference" if item.keys() <= {"id", "type"} else "message")


async def convert_items_to_messages(items: Iterable[tuple[str, Json]]) -> list[Json]:
    """`items` are `(param_path, item)` pairs; errors report the path in `param`."""
    builder = _MessageBuilder()
    for item_count, (param_path, item) in enumerate(items, 1):
        builder.add_item(item, param_path)
        if item_count % _ITEMS_PER_YIELD == 0:
            await asyncio.sleep(0)
    return builder.build_messages()


class _MessageBuilder:
    """Merges consecutive reasoning, text and tool call items into one assistant message."""

    def __init__(self) -> None:
        self._messages: list[Json] = []
        self._assistant_fields: Json = {}
        self._call_extras: dict[str, Json] = {}
        # Tool messages are text only, so other output parts follow in a user message.
        self._attachments: list[Json] = []

    def add_item(self, item: Json, param_path: str) -> None:
        item_type = get_item_type(item)
        if item_type == "message" and get_required_field(item, "role", param_path) == "assistant":
            self._add_assistant_content(
                _convert_content(
                    get_required_field(item, "content", param_path), f"{param_path}.content"
                )
            )
        elif item_type == "message":
            self._flush_assistant_message()
            content = _convert_content(
                get_required_field(item, "content", param_path), f"{param_path}.content"
            )
            self._append_message({"role": item["role"], "content": content})
        elif item_type == "reasoning":
            self._add_reasoning(item, param_path)
        elif item_type in TOOL_CALL_TYPES:
            self._add_tool_call(item, param_path)
        elif item_type.removesuffix("_output") in TOOL_CALL_TYPES:
            self._add_tool_result(item, param_path)
        else:
            raise build_unsupported_error(
                f"{param_path}.type", f"An item of type {item_type[:50]!r}"
            )

    def build_messages(self) -> list[Json]:
        self._flush_assistant_message()
        self._flush_attachments()
        return self._messages

    def _add_assistant_content(self, content: str | list[Json]) -> None:
        if not isinstance(content, str) and all(part["type"] == "text" for part in content):
            content = "".join(part["text"] for part in content)
        self._assistant_fields.setdefault("content", []).append(content)

    def _add_reasoning(self, item: Json, param_path: str) -> None:
        if encrypted_content := item.get("encrypted_content"):
            message, calls = decode_extra_fields(encrypted_content, param_path)
            self._assistant_fields.update(message)
            self._call_extras.update(calls)
        elif text := _join_text(item.get("content") or item.get("summary") or ""):
            self._assistant_fields["reasoning_content"] = text

    def _add_tool_call(self, item: Json, param_path: str) -> None:
        call_type, field = TOOL_CALL_TYPES[item["type"]]
        if item.get("namespace"):
            raise build_unsupported_error(f"{param_path}.namespace", "A tool's namespace")
        call = {
            "id": get_required_field(item, "call_id", param_path),
            "type": call_type,
            call_type: {
                name: get_required_field(item, name, param_path) for name in ("name", field)
            },
        }
        if item.get("extra_content"):
            call["extra_content"] = item["extra_content"]
        self._assistant_fields.setdefault("tool_calls", []).append(call)

    def _add_tool_result(self, item: Json, param_path: str) -> None:
        self._flush_assistant_message()
        call_id = get_required_field(item, "call_id", param_path)
        content = _convert_content(get_tool_output(item, param_path), f"{param_path}.output")
        if isinstance(content, list):
            if attachments := [part for part in content if part["type"] != "text"]:
                label = {"type": "text", "text": f"Returned by the tool call {call_id}:"}
                self._attachments += [label, *attachments]
            content = _join_text(content) or ("See the next message." if attachments else "")
        self._messages.append({"role": "tool", "tool_call_id": call_id, "content": content})

    def _flush_assistant_message(self) -> None:
        assistant_fields, self._assistant_fields = self._assistant_fields, {}
        # Drop reasoning that is followed by neither content nor a tool call.
        if "content" in assistant_fields or "tool_calls" in assistant_fields:
            for call in assistant_fields.get("tool_calls", ()):
                call.update(self._call_extras.get(call["id"], {}))
            content = _merge_contents(assistant_fields.get("content", []))
            self._append_message({"role": "assistant", **assistant_fields, "content": content})

    def _append_message(self, message: Json) -> None:
        self._flush_attachments()
        self._messages.append(message)

    def _flush_attachments(self) -> None:
        if self._attachments:
            self._messages.append({"role": "user", "content": self._attachments})
            self._attachments = []


def _merge_contents(contents: list[str | list[Json]]) -> str | list[Json] | None:
    texts = [content for content in contents if isinstance(content, str)]
    if len(texts) == len(contents):
        return "\n\n".join(filter(None, texts)) if texts else None
    part_lists = (
        [{"type": "text", "text": item}] if isinstance(item, str) else item for item in contents
    )
    return [part for parts in part_lists for part in parts]


def _join_text(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "\n\n".join(part["text"] for part in content if part.get("text"))


def _convert_content(content: str | list[Json], param_path: str) -> str | list[Json]:
    if isinstance(content, str):
        return content
    parts = [_convert_part(part, f"{param_path}[{index}]") for index, part in enumerate(content)]
    # Prefer a string: some backends reject a list of content parts.
    is_plain_text = len(parts) == 1 and parts[0].keys() == {"type", "text"}
    return str(parts[0]["text"]) if is_plain_text else parts


def _convert_part(part: Json, param_path: str) -> Json:
    part_type = part["type"]
    cache_breakpoint = select_non_null(part, "prompt_cache_breakpoint")
    if part_type in _TEXT_PART_TYPES:
        return {
            "type": "text",
            "text": get_required_field(part, "text", param_path),
            **cache_breakpoint,
        }
    if part_type == "refusal":
        # Only OpenAI accepts `refusal` parts, so send the refusal as text.
        return {"type": "text", "text": get_required_field(part, "refusal", param_path)}
    if part_type == "input_image":
        if part.get("file_id"):
            raise build_unsupported_error(f"{param_path}.file_id", "An image given by `file_id`")
        image = {
            "url": get_required_field(part, "image_url", param_path),
            **select_non_null(part, "detail"),
        }
        return {"type": "image_url", "image_url": image, **cache_breakpoint}
    if part_type == "input_file":
        if part.get("file_url"):
            raise build_unsupported_error(f"{param_path}.file_url", "A file given by `file_url`")
        file = select_non_null(part, "filename", "file_data", "file_id")
        return {"type": "file", "file": file, **cache_breakpoint}
    if part_type == "input_audio":
        return {"type": part_type, part_type: get_required_field(part, part_type, param_path)}
    raise build_unsupported_error(f"{param_path}.type", f"Content of type {part_type[:50]!r}")


def select_non_null(fields: Json, *names: str) -> Json:
    return {name: fields[name] for name in names if fields.get(name) is not None}
