"""Validate a response against the request's `response_format`, `tools` and `tool_choice`."""

import re
from collections.abc import Mapping
from typing import Any

import jsonschema_rs
import orjson

from graphs.core.models import Json

_CODE_FENCE = re.compile(r"```(?:json)?[ \t]*\n(.*)```", re.DOTALL | re.IGNORECASE)
_ANY_OBJECT = {"type": "object"}
_REFERENCE = re.compile(rb'"\$(?:ref|dynamicRef)":"((?:[^"\\]++|\\.)*+)')
# Compiling a chain of `$ref`s takes quadratic time and blocks the event loop.
_MAX_REFERENCES = 1000


def get_tool_definition(tool: Json) -> Json:
    """Return the object that contains `name` in a tool, a tool choice or a tool call."""
    definition: Json = tool.get("function") or tool.get("custom") or tool
    return definition


def get_called_functions(message: Json) -> list[Json]:
    """Return the name and arguments of each function, custom or legacy call in `message`."""
    if legacy_call := message.get("function_call"):
        return [legacy_call]
    return [get_tool_definition(call) for call in message.get("tool_calls") or []]


def find_declared_tool(request: Mapping[str, Any], name: object) -> Json | None:
    for tool in request.get("tools") or request.get("functions") or []:
        if get_tool_definition(tool).get("name") == name:
            definition: Json = tool
            return definition
    return None


class ResponseValidator:
    def __init__(self, request: Json) -> None:
        self._request = request
        self._format = request.get("response_format") or {}
        self._validators: dict[int, jsonschema_rs.Validator | None] = {}
        self.requires_json = self._format.get("type") in ("json_object", "json_schema")
        self.offers_tools = bool(request.get("tools") or request.get("functions"))

    @property
    def requires_validation(self) -> bool:
        """Whether a response must be complete and validated before it is sent to the app."""
        return self.requires_json or self.offers_tools

    def extract_json(self, text: str) -> str | None:
        """Return the JSON in `text` without a code fence, or None if it violates the format."""
        fence_match = _CODE_FENCE.fullmatch(text.strip())
        document = fence_match[1].strip() if fence_match else text
        schema: Any = _ANY_OBJECT
        if self._format["type"] == "json_schema":
            schema = (self._format.get("json_schema") or {}).get("schema")
        return document if self._matches_schema(document, schema) else None

    def allows_calls(self, functions: list[Json]) -> bool:
        """Whether the tools and `tool_choice` allow exactly these calls, which may be none."""
        if not self.offers_tools:
            return not functions
        choice = self._request.get("tool_choice") or self._request.get("function_call") or "auto"
        is_required, allowed_names = _parse_tool_choice(choice)
        if not functions:
            return not is_required
        if len(functions) > 1 and self._request.get("parallel_tool_calls") is False:
            return False
        return all(
            (allowed_names is None or function.get("name") in allowed_names)
            and self._is_valid_call(function)
            for function in functions
        )

    def _is_valid_call(self, function: Json) -> bool:
        tool = find_declared_tool(self._request, function.get("name"))
        if tool is None:
            return False
        arguments, schema = (
            function.get("arguments") or "{}",
            get_tool_definition(tool).get("parameters"),
        )
        return tool.get("type") == "custom" or self._matches_schema(arguments, schema)

    def _matches_schema(self, document: str, schema: Any) -> bool:
        try:
            value = orjson.loads(document)
        except orjson.JSONDecodeError:
            return False
        if id(schema) not in self._validators:
            self._validators[id(schema)] = _compile_validator(schema) if schema else None
        validator = self._validators[id(schema)]
        return validator is None or validator.is_valid(value)


def _compile_validator(schema: Any) -> "jsonschema_rs.Validator | None":
    """Return None if `schema` cannot be compiled, which leaves validation to the backend."""
    try:
        if len(set(_REFERENCE.findall(orjson.dumps(schema)))) > _MAX_REFERENCES:
            return None
        return jsonschema_rs.validator_for(schema, retriever=_reject_remote_reference)
    except (ValueError, orjson.JSONEncodeError, jsonschema_rs.ReferencingError):
        return None


def _reject_remote_reference(uri: str) -> Any:
    raise ValueError("a schema may not refer to another document")


def normalize_tool_choice(choice: str | Json) -> str | Json:
    """Convert a mode written as an object, such as Cursor's `{"type": "auto"}`, to its string."""
    mode = choice.get("type") if isinstance(choice, dict) else None
    if mode in ("auto", "none", "required", "any"):
        return "required" if mode == "any" else str(mode)
    return choice


def _parse_tool_choice(choice: str | Json) -> tuple[bool, list[Any] | None]:
    """Return whether a call is required, and the allowed tool names (None for all)."""
    choice = normalize_tool_choice(choice)
    if isinstance(choice, str):
        return choice == "required", [] if choice == "none" else None
    if allowed_tools := choice.get("allowed_tools"):
        allowed_names = [
            get_tool_definition(tool).get("name") for tool in allowed_tools.get("tools") or []
        ]
        return allowed_tools.get("mode") == "required", allowed_names
    return True, [get_tool_definition(choice).get("name")]
