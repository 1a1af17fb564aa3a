"""Build a response's output items from chat deltas, and emit an event for each change."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from graphs.core.models import Json
from graphs.core.reasoning import get_content_text
from graphs.core.validation import get_tool_definition
from middleware.api.responses.messages import TOOL_CALL_TYPES
from middleware.api.responses.signatures import encode_extra_fields, get_extra_fields
from middleware.upstream.deltas import join_fragments, merge_delta


class _TextFormat(NamedTuple):
    """The JSON keys, types and event names for one kind of output text."""

    item_type: str
    parts_key: str
    part_type: str
    text_key: str
    part_event: str
    text_event: str


_REASONING = _TextFormat(
    "reasoning",
    "summary",
    "summary_text",
    "text",
    "reasoning_summary_part",
    "reasoning_summary_text",
)
_TEXT = _TextFormat("message", "content", "output_text", "text", "content_part", "output_text")
_REFUSAL = _TextFormat("message", "content", "refusal", "refusal", "content_part", "refusal")

_ID_PREFIXES = {
    "reasoning": "rs",
    "message": "msg",
    "function_call": "fc",
    "custom_tool_call": "ctc",
}


@dataclass(slots=True)
class _TextBuffer:
    """Accumulates the streamed fragments of `container[key]`."""

    container: Json
    key: str
    event: str
    # The item id and indices that identify this text in events.
    location: Json
    fragments: list[str] = field(default_factory=list)

    def flush_text(self) -> str:
        self.container[self.key] = text = "".join(self.fragments)
        return text


class OutputBuilder:
    def __init__(
        self, id_suffix: str, emit_event: Callable[[str, Json], None], shows_debate: bool
    ) -> None:
        """Item ids contain `id_suffix`. If `shows_debate`, reasoning may be the debate's turns."""
        self._id_suffix = id_suffix
        self._emit_event = emit_event
        self._shows_debate = shows_debate
        self._items: list[Json] = []
        # The open item and its open part. Tool calls stay open because their deltas interleave.
        self._current_item: Json | None = None
        self._current_part: tuple[_TextFormat, _TextBuffer] | None = None
        self._calls: dict[int, _TextBuffer] = {}
        self._extras: Json = {}
        self._call_extras: dict[str, Json] = {}
        self._encoded_extras: tuple[Json, dict[str, Json]] = ({}, {})
        # These may arrive before the text that they refer to.
        self._pending_logprobs: list[Json] = []
        self._pending_annotations: list[Json] = []

    def get_items(self) -> list[Json]:
        for buffer in [
            *self._calls.values(),
            *(self._current_part[1:] if self._current_part else ()),
        ]:
            buffer.flush_text()
        return self._items

    def add_delta(self, delta: Json, logprobs: Json | None) -> None:
        merge_delta(self._extras, get_extra_fields(delta))
        if self._shows_debate:
            self._extras.pop("reasoning_content", None)
        self._pending_logprobs += _convert_logprobs(logprobs)
        self._pending_annotations += delta.get("annotations") or ()
        reasoning = delta.get("reasoning_content") or delta.get("reasoning")
        if reasoning and isinstance(reasoning, str):
            self._append_text(_REASONING, reasoning)
        if text := get_content_text(delta.get("content")):
            self._append_text(_TEXT, text)
        if refusal := delta.get("refusal"):
            self._append_text(_REFUSAL, refusal)
        for index, call in enumerate(delta.get("tool_calls") or ()):
            self._add_to_call(call.get("index", index), call)

    def close_items(self, message: Json, status: str) -> None:
        """Close all open items. All of `message` must have been passed to `add_delta`."""
        if all(item["type"] == "reasoning" for item in self._items):
            self._append_text(_TEXT, "")
        self._close_item(status)
        for call in self._calls.values():
            self._emit_event(
                f"{call.event}.done",
                {**call.location, "name": call.container["name"], call.key: call.flush_text()},
            )
            self._complete_item(call.location["output_index"], status)
        # Extra fields received after the last reasoning item need another reasoning item.
        self._extras = get_extra_fields(message)
        calls = message.get("tool_calls") or ()
        self._call_extras = {
            call["id"]: extras for call in calls if (extras := get_extra_fields(call))
        }
        self._add_extras_item()

    def _append_text(self, text_format: _TextFormat, text: str) -> None:
        if self._current_part is None or self._current_part[0] is not text_format:
            self._current_part = text_format, self._open_part(text_format)
        buffer = self._current_part[1]
        buffer.fragments.append(text)
        event = {**buffer.location, "delta": text}
        if text_format is _TEXT:
            event["logprobs"], self._pending_logprobs = self._pending_logprobs, []
            buffer.container["logprobs"] += event["logprobs"]
        if text:
            self._emit_event(f"{buffer.event}.delta", event)

    def _open_part(self, text_format: _TextFormat) -> _TextBuffer:
        self._close_part()
        if self._current_item is None or self._current_item["type"] != text_format.item_type:
            self._close_item()
            if text_format.item_type == "message":
                self._add_extras_item()
            role = {"role": "assistant"} if text_format.item_type == "message" else {}
            self._current_item = self._add_item(
                {"type": text_format.item_type, **role, text_format.parts_key: []}
            )
        part: Json = {"type": text_format.part_type, text_format.text_key: ""}
        if text_format is _TEXT:
            part |= {"annotations": [], "logprobs": []}
        location = {
            **self._get_last_item_location(),
            f"{text_format.parts_key}_index": len(self._current_item[text_format.parts_key]),
        }
        self._current_item[text_format.parts_key].append(part)
        self._emit_event(f"{text_format.part_event}.added", {**location, "part": part})
        return _TextBuffer(part, text_format.text_key, text_format.text_event, location)

    def _close_part(self) -> None:
        if self._current_part:
            (text_format, buffer), self._current_part = self._current_part, None
            done_event = {**buffer.location, text_format.text_key: buffer.flush_text()}
            if text_format is _TEXT:
                self._add_citations(buffer)
                done_event["logprobs"] = buffer.container["logprobs"]
            self._emit_event(f"{text_format.text_event}.done", done_event)
            self._emit_event(
                f"{text_format.part_event}.done", {**buffer.location, "part": buffer.container}
            )

    def _close_item(self, status: str = "completed") -> None:
        self._close_part()
        item, self._current_item = self._current_item, None
        if item:
            if item["type"] == "reasoning":
                self._encoded_extras = (
                    join_fragments(self._extras),
                    join_fragments(self._call_extras),
                )
                item["encrypted_content"] = encode_extra_fields(*self._encoded_extras)
            self._complete_item(len(self._items) - 1, status)

    def _add_extras_item(self) -> None:
        """Add a reasoning item with the backend's extra fields, unless they are already encoded."""
        if (
            join_fragments(self._extras),
            join_fragments(self._call_extras),
        ) != self._encoded_extras:
            self._current_item = self._add_item({"type": "reasoning", "summary": []})
            self._close_item()

    def _add_to_call(self, index: int, call: Json) -> None:
        definition = get_tool_definition(call)
        if index not in self._calls:
            self._calls[index] = self._open_call(call, definition.get("name") or "")
        else:
            self._calls[index].container["name"] += definition.get("name") or ""
        buffer = self._calls[index]
        if text := definition.get(buffer.key):
            buffer.fragments.append(text)
            self._emit_event(f"{buffer.event}.delta", {**buffer.location, "delta": text})

    def _open_call(self, call: Json, name: str) -> _TextBuffer:
        if extras := get_extra_fields(call):
            self._call_extras[call["id"]] = extras
        self._close_item()
        self._add_extras_item()
        item_type = "custom_tool_call" if "custom" in call else "function_call"
        key = TOOL_CALL_TYPES[item_type][1]
        item = {"type": item_type, "call_id": call["id"], "name": name, key: ""}
        # Also put Gemini's signature on the call, for clients that resend only the calls.
        if "extra_content" in extras:
            item["extra_content"] = extras["extra_content"]
        return _TextBuffer(
            self._add_item(item), key, f"{item_type}_{key}", self._get_last_item_location()
        )

    def _add_citations(self, buffer: _TextBuffer) -> None:
        annotations, self._pending_annotations = self._pending_annotations, []
        citations = buffer.container["annotations"]
        for citation in filter(
            None, (annotation.get("url_citation") for annotation in annotations)
        ):
            citations.append({"type": "url_citation", **citation})
            event = {"annotation_index": len(citations) - 1, "annotation": citations[-1]}
            self._emit_event("output_text.annotation.added", {**buffer.location, **event})

    def _add_item(self, fields: Json) -> Json:
        index = len(self._items)
        item_id = f"{_ID_PREFIXES[fields['type']]}_{self._id_suffix}{index}"
        item = {"id": item_id, **fields, "status": "in_progress"}
        self._items.append(item)
        self._emit_event("output_item.added", {"output_index": index, "item": item})
        return item

    def _complete_item(self, index: int, status: str) -> None:
        self._items[index]["status"] = status
        self._emit_event("output_item.done", {"output_index": index, "item": self._items[index]})

    def _get_last_item_location(self) -> Json:
        return {"item_id": self._items[-1]["id"], "output_index": len(self._items) - 1}


def _convert_logprobs(logprobs: Json | None) -> list[Json]:
    """Unlike Chat Completions, Responses does not allow a null `bytes`."""

    def convert_token(token: Json) -> Json:
        return {**token, "bytes": token.get("bytes") or []}

    return [
        {
            **convert_token(token),
            "top_logprobs": list(map(convert_token, token.get("top_logprobs") or ())),
        }
        for token in (logprobs or {}).get("content") or ()
    ]
