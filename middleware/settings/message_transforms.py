"""Rewrites of a conversation that profiles select. None modifies the request that it receives."""

import hashlib
import re
from collections.abc import Callable

from graphs.core.models import Json
from graphs.core.reasoning import get_content_text
from graphs.core.text import wrap_in_tag
from graphs.core.validation import get_tool_definition
from graphs.voting.prompts import DRAFT_TAG

_SYSTEM_ROLES = ("system", "developer")
_TOOL_ACKNOWLEDGMENT = {"role": "assistant", "content": "I have read the tool results."}
_SHORT_CALL_ID_PATTERN = re.compile(r"[a-zA-Z0-9]{9}")
# Google documents this value for a call that Gemini did not generate.
_SIGNATURE_PLACEHOLDER = {"google": {"thought_signature": "skip_thought_signature_validator"}}
# Gemini before version 3, and other publishers' models on Vertex.
_UNSIGNED_MODEL_PATTERN = re.compile(r"gemini-[12]\.|^(?!google/|models/)[^/]+/")


def _merge_system_messages(body: Json) -> list[Json]:
    """Many chat templates accept one system message, and only as the first message."""
    messages: list[Json] = body["messages"]
    for message in messages[1:]:
        if message["role"] in _SYSTEM_ROLES:
            break
    else:
        return messages
    texts = [
        get_content_text(message.get("content"))
        for message in messages
        if message["role"] in _SYSTEM_ROLES
    ]
    return [
        {"role": "system", "content": "\n\n".join(filter(None, texts))},
        *(message for message in messages if message["role"] not in _SYSTEM_ROLES),
    ]


def _mark_prefill(body: Json) -> list[Json]:
    """Mistral requires `prefix` on a final assistant message, and rejects it on any other."""
    messages = [
        {key: value for key, value in message.items() if key != "prefix"}
        for message in body["messages"]
    ]
    if messages[-1]["role"] == "assistant" and not messages[-1].get("tool_calls"):
        messages[-1]["prefix"] = True
    return messages


def _acknowledge_tool_results(body: Json) -> list[Json]:
    """Insert an assistant message between a tool result and a user message."""
    messages: list[Json] = []
    for message in body["messages"]:
        if message["role"] == "user" and messages and messages[-1]["role"] == "tool":
            messages.append(_TOOL_ACKNOWLEDGMENT)
        messages.append(message)
    return messages


def _shorten_tool_call_ids(body: Json) -> list[Json]:
    """Mistral requires IDs of nine letters and digits, and rejects unknown fields in a call."""

    def shorten_id(call_id: object) -> str:
        if _SHORT_CALL_ID_PATTERN.fullmatch(text := str(call_id)):
            return text
        return hashlib.sha256(text.encode()).hexdigest()[:9]

    def convert_call(call: Json) -> Json:
        fields: Json = {key: call[key] for key in ("type", "function", "custom") if key in call}
        return {"id": shorten_id(call.get("id")), **fields}

    def convert_message(message: Json) -> Json:
        if message.get("tool_calls"):
            return {**message, "tool_calls": list(map(convert_call, message["tool_calls"]))}
        if "tool_call_id" in message:
            return {**message, "tool_call_id": shorten_id(message["tool_call_id"])}
        return message

    return list(map(convert_message, body["messages"]))


def _add_thought_signatures(body: Json) -> list[Json]:
    """Gemini 3 requires a signature on the first tool call of each assistant message."""

    def sign_message(message: Json) -> Json:
        calls = message["tool_calls"]
        if any("thought_signature" in str(call.get("extra_content")) for call in calls):
            return message
        if _UNSIGNED_MODEL_PATTERN.search(body["model"]):
            return message
        signed_call = {**calls[0], "extra_content": _SIGNATURE_PLACEHOLDER}
        return {**message, "tool_calls": [signed_call, *calls[1:]]}

    return [
        sign_message(message) if message.get("tool_calls") else message
        for message in body["messages"]
    ]


def _inline_tool_history(body: Json) -> list[Json]:
    """Write tool calls and results as text if the request has no `tools`, as a judge's has not."""
    messages: list[Json] = body["messages"]
    if body.get("tools"):
        return messages
    converted_messages: list[Json] = []
    for message in messages:
        if calls := message.get("tool_calls"):
            texts = [get_content_text(message.get("content")), *map(_format_tool_call, calls)]
            text = "\n".join(filter(None, texts))
            converted_messages.append({"role": "assistant", "content": text})
        elif message["role"] == "tool":
            text = f"{message.get('tool_call_id')}: {get_content_text(message.get('content'))}"
            converted_messages.append({"role": "user", "content": wrap_in_tag("tool_result", text)})
        else:
            converted_messages.append(message)
    return converted_messages


def _format_tool_call(call: Json) -> str:
    function = get_tool_definition(call)
    arguments = function.get("arguments") or function.get("input") or ""
    return wrap_in_tag("tool_call", f"{call.get('id')}: {function.get('name')} {arguments}")


def _repeat_question(body: Json) -> list[Json]:
    """Ollama silently drops the oldest messages, so put the question in the one with the drafts."""
    messages: list[Json] = body["messages"]
    drafts_index = len(messages) - 1 - (messages[-1]["role"] == "assistant")
    content = messages[drafts_index].get("content")
    if not (isinstance(content, str) and DRAFT_TAG in content):
        return messages
    user_messages = [message for message in messages[:drafts_index] if message["role"] == "user"]
    question = get_content_text(user_messages[-1].get("content")) if user_messages else ""
    if messages[drafts_index]["role"] != "user" or content.endswith(question):
        return messages
    message = {**messages[drafts_index], "content": f"{content}\n\nMy request: {question}"}
    return [*messages[:drafts_index], message, *messages[drafts_index + 1 :]]


# Each takes a request body and returns its new `messages`.
MESSAGE_TRANSFORMS: dict[str, Callable[[Json], list[Json]]] = {
    "merge_system_messages": _merge_system_messages,
    "mark_prefill": _mark_prefill,
    "acknowledge_tool_results": _acknowledge_tool_results,
    "shorten_tool_call_ids": _shorten_tool_call_ids,
    "add_thought_signatures": _add_thought_signatures,
    "inline_tool_history": _inline_tool_history,
    "repeat_question": _repeat_question,
}
