"""Converts the structures of other tools' rows to the values of an example's fields."""

import json
import re
from itertools import islice, product
from typing import Any

from graphs.core.models import Json
from graphs.core.reasoning import get_content_text
from graphs.core.validation import get_called_functions
from middleware.datasets.cells import parse_structured_value

# Record keys that no normalized column name can equal.
PARAMETERS_KEY = "_parameters"
ACCEPTED_ANSWERS_KEY = "_accepted_answers"

_EXCLUDED_BATCH_FIELDS = ("model", "messages", "n", "stream", "stream_options", "debate")
_BFCL_TYPES = {"dict": "object", "float": "number", "tuple": "array"}
_MAX_BFCL_COMBINATIONS = 1024
_PREFILL_END_PATTERN = re.compile(r"(?:[{\[(:,]|[{:,]\s*\"|<\w+>|```[a-z]+)\s*$")


def convert_prompt(value: Any) -> Json:
    """Return `messages` if `value` is a conversation, and otherwise `question`."""
    messages = parse_structured_value(value)
    if isinstance(messages, list) and messages and _is_conversation(messages[0]):
        if len(messages) > 1:  # BFCL nests the messages of each turn.
            raise ValueError(f"has {len(messages)} separate turns, and only one can be evaluated")
        messages = messages[0]
    if _is_conversation(messages):
        return {"messages": messages}
    if isinstance(value, dict):
        return {"question": json.dumps(value, ensure_ascii=False)}
    return {"question": value}


def _is_conversation(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_message, value))


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and "role" in value


def convert_source(value: Any) -> Any:
    """Join a list of retrieved passages."""
    passages = parse_structured_value(value)
    if isinstance(passages, list) and all(isinstance(passage, str) for passage in passages):
        return "\n\n".join(passages) or None
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value


def convert_answer(value: Any) -> Any:
    """Unwrap an assistant message, or an object whose only field is the answer."""
    wrapper = parse_structured_value(value)
    if _is_conversation(wrapper) and len(wrapper) == 1:
        wrapper = wrapper[0]
    if _is_message(wrapper) and wrapper["role"] == "assistant":
        return get_message_label(wrapper)
    if isinstance(wrapper, dict) and len(wrapper) == 1 and wrapper.keys() <= {"answer", "output"}:
        return next(iter(wrapper.values()))
    return value


def get_batch_parameters(body: Any) -> Json:
    """Return the parameters of a Chat Completions request in an OpenAI batch file."""
    body = parse_structured_value(body)
    if not (isinstance(body, dict) and "messages" in body):
        return {}
    return {name: value for name, value in body.items() if name not in _EXCLUDED_BATCH_FIELDS}


def ends_in_response(messages: Any) -> bool:
    return _is_conversation(messages) and len(messages) > 1 and messages[-1]["role"] == "assistant"


def get_final_response(messages: Any) -> Json | None:
    """Return the last message if it is a complete assistant turn, and not evidently a prefill."""
    if not ends_in_response(messages):
        return None
    message: Json = messages[-1]
    if message.get("prefix") or message.get("partial"):
        return None
    text = get_content_text(message.get("content"))
    is_prefill = _PREFILL_END_PATTERN.search(text[-50:]) and not message.get("tool_calls")
    return None if is_prefill else message


def get_message_label(message: Json) -> Any:
    """Return the tool calls of an assistant message, or else its text."""
    try:
        calls = [
            {"name": call["name"], "arguments": parse_structured_value(call.get("arguments") or {})}
            for call in get_called_functions(message)
        ]
    except (AttributeError, KeyError, TypeError):
        raise ValueError("each of `tool_calls` must have a `function` with a `name`") from None
    if calls:
        return calls[0] if len(calls) == 1 else calls
    return get_content_text(message.get("content")).strip() or None


def convert_functions(value: Any) -> Any:
    """Convert BFCL's function definitions, which have Python type names and dotted names."""
    functions = parse_structured_value(value)
    functions = [functions] if isinstance(functions, dict) else functions
    if not isinstance(functions, list):
        return value
    return [
        {**_convert_schema_types(function), "name": str(function["name"]).replace(".", "_")}
        if isinstance(function, dict) and "name" in function
        else function
        for function in functions
    ]


def _convert_schema_types(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    return {
        key: _BFCL_TYPES.get(value, value)
        if key == "type" and isinstance(value, str)
        else _convert_schema_types(value)
        for key, value in schema.items()
        if (key, value) != ("type", "any")
    }


def expand_bfcl_calls(label: Any) -> list[Any] | None:
    """Return each accepted list of calls in `[{function: {parameter: [values]}}]`, or None."""
    if not (isinstance(label, list) and label and all(map(_is_bfcl_call, label))):
        return None
    return _combine_values(
        [
            [
                {"name": name.replace(".", "_"), "arguments": arguments}
                for arguments in _expand_bfcl_value(parameters)
            ]
            for call in label
            for name, parameters in call.items()
        ]
    )


def _is_bfcl_call(call: Any) -> bool:
    return isinstance(call, dict) and len(call) == 1 and all(map(_has_value_lists, call.values()))


def _has_value_lists(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(item, list) for item in value.values())


def _expand_bfcl_value(value: Any) -> list[Any]:
    """An empty string among a parameter's values means that it may be omitted."""
    if isinstance(value, list):
        return _combine_values([_expand_bfcl_value(item) for item in value])
    if not _has_value_lists(value):
        return [value]
    value_lists = [
        [expansion for item in items or [""] for expansion in _expand_bfcl_value(item)]
        for items in value.values()
    ]
    return [
        {name: item for name, item in zip(value, items, strict=True) if item != ""}
        for items in _combine_values(value_lists)
    ]


def _combine_values(value_lists: list[list[Any]]) -> list[Any]:
    combinations = list(map(list, islice(product(*value_lists), _MAX_BFCL_COMBINATIONS + 1)))
    if len(combinations) > _MAX_BFCL_COMBINATIONS:
        raise ValueError(f"the answer accepts over {_MAX_BFCL_COMBINATIONS} argument combinations")
    return combinations
