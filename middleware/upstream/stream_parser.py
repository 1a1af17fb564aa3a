"""Normalize a backend's stream chunks to OpenAI's format, and assemble the completion."""

from collections.abc import Callable, Sequence
from typing import Any

import orjson

from graphs.core.models import Json
from graphs.core.validation import get_tool_definition
from middleware.upstream.deltas import join_fragments, merge_delta
from middleware.upstream.responses import (
    generate_tool_call_id,
    is_normal_finish,
    normalize_completion,
)


class StreamParser:
    """Calls `on_chunk` for each chunk with a non-empty delta, and accumulates all chunks."""

    def __init__(self, on_chunk: Callable[[Json], None], tools: Sequence[Json] = ()) -> None:
        self._on_chunk = on_chunk
        self._tools = tools
        self._response_metadata: Json = {}
        self._choice: Json = {}
        self._message: Json = {}
        self._tool_calls: dict[int, Json] = {}
        # Maps the backend's tool call index to the key in `_tool_calls` of its latest call.
        self._latest_call_indices: dict[int | None, int] = {}
        # The ID that the backend gave each call, which is replaced if it is missing or a duplicate.
        self._upstream_call_ids: list[str | None] = []
        # The function names of deltas without arguments, which may each start a call.
        self._pending_names: dict[int, str] = {}

    @property
    def is_finished(self) -> bool:
        return bool(self._choice.get("finish_reason"))

    def add_chunk(self, chunk: Any) -> None:
        normalize_completion(chunk)
        self._response_metadata.update((key, value) for key, value in chunk.items() if value)
        if not chunk.get("choices"):
            return
        choice = chunk["choices"][0]
        delta = {
            key: value for key, value in (choice.get("delta") or {}).items() if value is not None
        }
        choice_fields = {
            key: value for key, value in choice.items() if key not in ("delta", "logprobs")
        }
        self._choice.update(
            (key, value) for key, value in choice_fields.items() if value is not None
        )
        merge_delta(self._choice, {"logprobs": choice.get("logprobs")})
        for call in delta.get("tool_calls", ()):
            self._add_tool_call_delta(call)
        if "function_call" in delta:
            _merge_name_fragment(self._message.get("function_call", {}), delta["function_call"])
        merge_delta(
            self._message, {key: value for key, value in delta.items() if key != "tool_calls"}
        )
        delta.pop("role", None)
        if any(delta.values()):
            self._on_chunk({**chunk, "choices": [{**choice, "delta": delta}]})

    def _add_tool_call_delta(self, call: Json) -> None:
        """Assign the delta to a call, and fill in the index, id and type of a new call."""
        index = self._latest_call_indices.get(call.get("index"))
        if index is None or self._starts_new_call(index, call):
            index = self._latest_call_indices[call.get("index")] = len(self._tool_calls)
            upstream_id = call.get("id")
            if not upstream_id or upstream_id in self._upstream_call_ids:
                call["id"] = generate_tool_call_id()
            self._upstream_call_ids.append(upstream_id)
            call["type"] = call.get("type") or "function"
        else:
            # Clients concatenate a repeated ID.
            call.pop("id", None)
            for tool_type in ("function", "custom"):
                accumulated_call = self._tool_calls[index].get(tool_type, {})
                _merge_name_fragment(accumulated_call, call.get(tool_type, {}))
        call["index"] = index
        merge_delta(self._tool_calls.setdefault(index, {}), call)

    def _starts_new_call(self, index: int, call: Json) -> bool:
        """Some backends give every call the same index, and the same ID or none."""
        function = call.get("function") or call.get("custom") or {}
        name = function.get("name") or self._pending_names.get(index)
        if not name:
            return False
        if function.get("name") and call.get("id") not in (
            "",
            None,
            self._upstream_call_ids[index],
        ):
            return True
        previous_function = self._tool_calls[index].get("function") or {}
        previous_name, fragments = previous_function.get("name"), previous_function.get("arguments")
        if name != previous_name:
            # A different name may also be the rest of the previous name.
            names = {get_tool_definition(tool).get("name") for tool in self._tools}
            are_two_tools = {name, previous_name} <= names and f"{previous_name}{name}" not in names
            return bool(previous_name) and (are_two_tools or _is_complete_object(fragments))
        # Other backends repeat the name in every delta, so only a second object starts a call.
        arguments = function.get("arguments", "").lstrip()
        if not arguments:
            if any(fragments or ()):
                self._pending_names[index] = name
            return False
        self._pending_names.pop(index, None)
        if arguments.startswith("{") and _is_complete_object(fragments):
            function["name"] = name
            return True
        return False

    def _complete_empty_arguments(self) -> None:
        """Stream "{}" for each call without arguments, since clients parse them as JSON."""
        for index, call in list(self._tool_calls.items()):
            if "function" in call and not "".join(call["function"].get("arguments", ())).strip():
                delta = {"index": index, "function": {"arguments": "{}"}}
                merge_delta(call, delta)
                choice = {"index": 0, "delta": {"tool_calls": [delta]}, "finish_reason": None}
                self._on_chunk({"choices": [choice]})

    def build_completion(self) -> Json:
        if self._tool_calls and is_normal_finish(self._choice.get("finish_reason")):
            self._complete_empty_arguments()
        message = join_fragments(self._message)
        message["tool_calls"] = [join_fragments(call) for call in self._tool_calls.values()]
        return {**self._response_metadata, "choices": [{**self._choice, "message": message}]}


def _is_complete_object(fragments: list[str] | None) -> bool:
    last_fragment = next(filter(str.strip, reversed(fragments or [])), "")
    if not last_fragment.rstrip().endswith("}"):
        return False
    try:
        return isinstance(orjson.loads("".join(fragments or [])), dict)
    except orjson.JSONDecodeError:
        return False


def _merge_name_fragment(accumulated_call: Json, delta: Json) -> None:
    """Append a tool name fragment, or drop a repeated name, which clients would concatenate."""
    name, accumulated_name = delta.get("name"), accumulated_call.get("name")
    if not (isinstance(name, str) and isinstance(accumulated_name, str)):
        return
    if name == accumulated_name:
        del delta["name"]
    else:
        accumulated_call["name"] += name
