"""The JSON in a response, and the classification of its fields for a vote."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import orjson

from graphs.answers import ParsedQuestion, compute_leaf_key, is_commentary_field, parse_reply_json
from graphs.answers.structured.fields import DECISION_FIELDS, get_field_role, is_free_text
from graphs.answers.structured.parser import parse_json
from graphs.core.models import Json
from graphs.core.reasoning import split_reasoning
from graphs.core.validation import get_called_functions

# A value below this depth is compared as one leaf.
MAX_DEPTH = 32

_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_CITATION_WORD = re.compile(
    r"(?:citation|source|reference|ref|footnote)s?|cited|evidence|supporting"
)
# These name citations only beside an `answer`. Beside a `result`, they may be the requested data.
_EXCERPT_WORD = re.compile(r"(?:quote|passage|document|doc|chunk|snippet)s?")
_SEQUENCE_WORD = re.compile(
    r"(?:step|instruction|direction|command|argument|arg|path|route|waypoint|stop|ranking|rank"
    r"|sequence|line|row|column|cell|header|token|word|move|message|paragraph|sentence|action"
    r"|operation|edit|priority|preference|coordinate|point|option)s?"
    r"|argv|order|ordered|sorted|sort|ranked|top|priorities|timeline|itinerary|history|plan|output"
)
_ORDER_CUE = re.compile(
    r"\b(?:sort|rank|arrange|chronologic|alphabetic|respectively|ordered|top \d|sequence"
    r"|in (?:\w+ ){0,2}order\b(?! to)|order (?:by|them|these|the)\b)",
    re.IGNORECASE,
)
_SET_WORD = re.compile(
    r"(?:tag|keyword|recipient|attendee|participant|member|assignee|reviewer|id)s"
    r"|to|cc|bcc"
)


@dataclass(frozen=True, slots=True)
class FieldInfo:
    """What decides how a JSON value is compared: its field name, schema and depth."""

    question: ParsedQuestion
    # False for tool arguments, whose type and spelling are significant.
    is_reply: bool = True
    root_schema: object = None
    schema: object = None
    # The request asks for an order, which may apply to any list in the reply.
    has_ordered_lists: bool = False
    # A list item has the name of its list.
    name: str = ""
    depth: int = 0
    is_item: bool = False

    @classmethod
    def from_question(cls, question: ParsedQuestion, tool_name: str | None = None) -> "FieldInfo":
        """Return the root of a JSON reply, or of the arguments of `tool_name`."""
        if tool_name is not None:
            schema = question.get_tool_schema(tool_name)
            return cls(question, False, schema, schema)
        has_order = question.asks_for_program_output or bool(_ORDER_CUE.search(question.text))
        return cls(question, True, question.response_schema, question.response_schema, has_order)

    def get_member(self, name: str) -> "FieldInfo":
        schema = _to_mapping(self.get_keyword("properties")).get(name)
        return replace(self, schema=schema, name=name, depth=self.depth + 1, is_item=False)

    def get_item(self) -> "FieldInfo":
        return replace(self, schema=self.get_keyword("items"), depth=self.depth + 1, is_item=True)

    def get_keyword(self, keyword: str) -> object:
        """Look up `keyword` in the schema, through the first `anyOf` branch and a local `$ref`."""
        schema = _to_mapping(self.schema)
        if keyword not in schema and isinstance(branches := schema.get("anyOf"), list):
            schema = _to_mapping(next(iter(branches), None))
        if keyword not in schema and isinstance(reference := schema.get("$ref"), str):
            schema = _to_mapping(self.root_schema)
            for name in reference.split("/")[1:]:
                schema = _to_mapping(schema.get(name))
        return schema.get(keyword)

    def is_ordered(self, items: list[Any]) -> bool:
        """Whether the order of `items` is significant. If not, they are compared as a multiset."""
        words = _split_name(self.name)
        if self.get_keyword("prefixItems") or any(map(_SEQUENCE_WORD.fullmatch, words)):
            return True
        if self.has_ordered_lists:
            return True
        if self.get_keyword("uniqueItems") or (words and _SET_WORD.fullmatch(words[-1])):
            return False
        # A tool may depend on any order, and a nested list is a row or a tuple.
        if not self.is_reply or self.is_item:
            return True
        if any(isinstance(item, dict) for item in items):
            return False
        # An unnamed list, or a list of `answers` or `labels`, may have one item for each input.
        if not words or words[-1].removesuffix("s") in DECISION_FIELDS:
            return True
        return not all(isinstance(item, str) for item in items) or len(set(items)) < len(items)


def parse_document(message: Json, question: ParsedQuestion) -> Json | list[Any] | None:
    """Return the JSON of a text response, or the lists of arguments by tool name."""
    functions = get_called_functions(message)
    if not functions:
        text = split_reasoning(message)[1].strip()
        document = parse_reply_json(text, question)
        # The lenient parser reinterprets LaTeX escapes, which the app's parser does not.
        strict_document = parse_json(text) if document and "\\" in text else None
        return strict_document if isinstance(strict_document, dict | list) else document
    arguments_by_tool: Json = {}
    for function in functions:
        arguments = _parse_arguments(function)
        if arguments is None:
            return None
        arguments_by_tool.setdefault(str(function.get("name")), []).append(arguments)
    return arguments_by_tool


def _parse_arguments(function: Json) -> Json | None:
    if "input" in function:
        return {"input": function["input"]}
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):
        arguments = parse_json(arguments.strip() or "{}")
    return arguments if isinstance(arguments, dict) else None


def is_bare_json(text: str) -> bool:
    """Whether no prose precedes or follows the JSON in `text`. It may be in a code fence."""
    return text.lstrip().startswith(("{", "[", "```")) and text.rstrip().endswith(("}", "]", "```"))


def is_decision_field(name: str) -> bool:
    return get_field_role(name) in DECISION_FIELDS and not _has_word(name, _CITATION_WORD)


def find_citation_names(fields: Mapping[str, object]) -> set[str]:
    """Return the names of the lists in `fields` that cite sources for an answer beside them."""
    if not any(map(is_decision_field, fields)):
        return set()
    has_answer = "answer" in map(get_field_role, fields)
    return {
        name
        for name, value in fields.items()
        if (value is None or isinstance(value, list))
        and (_has_word(name, _CITATION_WORD) or (has_answer and _has_word(name, _EXCERPT_WORD)))
    }


def normalize_message(message: Json, question: ParsedQuestion) -> Json | None:
    """Return `message` without citation lists and with unordered lists sorted, for comparison.

    Return None if it has neither JSON nor tool calls with JSON arguments.
    """
    document = parse_document(message, question)
    if document is None:
        return None
    try:
        if isinstance(document, dict) and not any(
            member is None or isinstance(member, dict | list) for member in document.values()
        ):
            return message
        if isinstance(document, dict) and get_called_functions(message):
            return _normalize_calls(document, question) or message
        normalized = _normalize_value(document, FieldInfo.from_question(question))
        return message if normalized == document else {"content": serialize_document(normalized)}
    except (orjson.JSONEncodeError, RecursionError):  # Extreme nesting, or a lone surrogate.
        return message


def serialize_document(document: object) -> str:
    """Encode `document` with every digit of its `Decimal` numbers."""
    return orjson.dumps(document, default=lambda number: orjson.Fragment(str(number))).decode()


def _normalize_calls(document: Json, question: ParsedQuestion) -> Json | None:
    """Return a message with the calls of `document`, or None if they are already normalized."""
    calls, is_changed = [], False
    for name, argument_sets in document.items():
        for arguments in argument_sets:
            normalized = _normalize_value(arguments, FieldInfo.from_question(question, name))
            is_changed |= normalized != arguments
            calls.append({"function": {"name": name, "arguments": normalized}})
    return {"tool_calls": calls} if is_changed else None


def _normalize_value(value: object, info: FieldInfo) -> object:
    if info.depth >= MAX_DEPTH:
        return value
    if isinstance(value, dict):
        citation_names = find_citation_names(value) if info.is_reply else set()
        return {
            name: _normalize_value(member, info.get_member(name))
            if isinstance(member, dict | list)
            and not is_commentary_field(name, value, is_reply=info.is_reply)
            else member
            for name, member in value.items()
            if name not in citation_names
        }
    if isinstance(value, list):
        item_info = info.get_item()
        items = [_normalize_value(item, item_info) for item in value]
        if len(items) > 1 and not info.is_ordered(value):
            items.sort(key=lambda item: _compute_sort_key(item, info.name, item_info))
        return items
    return value


def _compute_sort_key(value: object, name: str, info: FieldInfo) -> str:
    """Return a key from the exact values in `value`. Its free text may differ between replies."""
    if not isinstance(value, dict):
        if isinstance(value, list):
            return str(len(value))
        return compute_leaf_key(value, name, info.question, is_reply=info.is_reply)
    if info.depth >= MAX_DEPTH:
        return ""
    member_info = replace(info, depth=info.depth + 1)
    return "\n".join(
        f"{name}={_compute_sort_key(member, name, member_info)}"
        for name, member in sorted(value.items())
        if not is_free_text(member, get_field_role(name), is_reply=info.is_reply)
    )


def _has_word(name: str, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, _split_name(name)))


def _split_name(name: str) -> list[str]:
    return [word.lower() for word in _NAME_WORD.findall(name[-60:])]


def _to_mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}
