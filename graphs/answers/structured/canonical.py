"""Canonicalize JSON replies and tool calls. Free-text fields are compared by their facts."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import islice
from typing import Any
from uuid import uuid4

from graphs.answers.answer import Answer
from graphs.answers.facts import (
    Fact,
    build_verbatim_fact,
    encode_facts,
    extract_facts,
    extract_terms,
)
from graphs.answers.question import ParsedQuestion
from graphs.answers.structured.fields import (
    ANSWER_FIELDS,
    DECISION_FIELDS,
    JUSTIFICATION_FIELDS,
    REASONING_FIELDS,
    get_commentary_roles,
    get_field_role,
    is_commentary_field,
    is_free_text,
)
from graphs.answers.structured.leaves import (
    JSON_ENCODER,
    format_json,
    parse_answer_value,
    parse_leaf,
)
from graphs.answers.structured.parser import parse_json
from graphs.answers.text import escape_surrogates
from graphs.core.validation import get_tool_definition

_MAX_DISPLAY_CHARACTERS = 200
_MAX_DEPTH = 64
# An object with more fields is data, and not one answer with its commentary.
_MAX_WRAPPER_FIELD_COUNT = 20
# Per reply or call. Further free text is compared verbatim, which bounds the extraction time.
_MAX_FREE_TEXT_CHARACTERS = 20_000
_CONSTRAINT_KEYWORDS = {"enum", "const", "format", "pattern"}

_DIGIT_AND_WORD = re.compile(r"\d\W?[^\W\d]|[^\W\d]\W?\d")

_Path = tuple[str | int, ...]

_OMITTED = object()


def parse_json_answer(value: object, question: ParsedQuestion) -> Answer | None:
    """Return None if the reply has only free text, or if its answer field is free text."""
    fields = value if isinstance(value, dict) else {}
    compared_names = [
        name
        for name in (fields if len(fields) <= _MAX_WRAPPER_FIELD_COUNT else ())
        if not is_commentary_field(name, fields)
    ]
    if len(compared_names) == 1 and (
        answer := _parse_only_field(fields, compared_names[0], question)
    ):
        if answer.kind not in ("boolean", "text"):
            return answer
        return replace(answer, facts=answer.facts | _extract_justification_terms(fields, question))
    has_decision_field = not DECISION_FIELDS.isdisjoint(map(get_field_role, fields))
    canonicalizer = _Canonicalizer(
        question,
        question.response_schema,
        get_commentary_roles(fields, is_reply=True),
        is_reply=True,
        # Without a decision field, the free text may itself be the answer.
        is_text_exact=not has_decision_field,
    )
    key = canonicalizer.compute_key(value)
    has_only_free_text = canonicalizer.has_free_text and not canonicalizer.has_exact_values
    if canonicalizer.is_open_ended or has_only_free_text:
        return None
    facts = frozenset(canonicalizer.optional_facts)
    # Next to a number, the amounts of an explanation are the steps of its calculation.
    if not any(isinstance(fields[name], Decimal) for name in compared_names):
        facts |= _extract_justification_terms(fields, question)
    return Answer("json", _format_preview(value), key, facts=facts)


def _extract_justification_terms(
    fields: Mapping[str, object], question: ParsedQuestion
) -> frozenset[str]:
    """Return the amounts and times in fields such as `explanation`, which a reply may omit."""
    text = "\n".join(
        value
        for name, value in fields.items()
        if isinstance(value, str) and get_field_role(name) in JUSTIFICATION_FIELDS
    )
    return encode_facts(extract_terms(text, question) if text else [])


def _parse_only_field(
    fields: Mapping[str, object], name: str, question: ParsedQuestion
) -> Answer | None:
    """Return the answer that a prose reply would give, if the field is an answer or a decision."""
    role, value = get_field_role(name), fields[name]
    properties = _to_mapping(_to_mapping(question.response_schema).get("properties"))
    is_constrained = not _CONSTRAINT_KEYWORDS.isdisjoint(_to_mapping(properties.get(name)))
    if role not in DECISION_FIELDS or (is_constrained and role not in ANSWER_FIELDS):
        return None
    if role not in ANSWER_FIELDS and isinstance(value, str) and _DIGIT_AND_WORD.search(value):
        return None  # "2 door coupe" is a category, not the number 2.
    answer = parse_answer_value(value, question)
    if answer and role not in ANSWER_FIELDS:
        # A `score` of 5 is not a `rating` of 5.
        return replace(answer, facts=answer.facts | encode_facts([Fact("field", role)]))
    return answer


def get_answer_field(value: object) -> object:
    """Return the answer field of a JSON object, for scoring against a plain label."""
    if not isinstance(value, dict):
        return None
    fields = {
        name: item for name, item in value.items() if get_field_role(name) not in REASONING_FIELDS
    }
    answer_values = [
        item for name, item in fields.items() if get_field_role(name) in ANSWER_FIELDS
    ] or list(fields.values())
    return answer_values[0] if len(answer_values) == 1 else None


def parse_tool_calls(calls: Sequence[Any], question: ParsedQuestion) -> Answer | None:
    """Return one answer for `calls` in any order, or None if a call is malformed."""
    answers = [answer for call in calls if (answer := _parse_tool_call(call, question))]
    if len(answers) < len(calls):
        return None
    text = _truncate_preview(", ".join(sorted(answer.text for answer in answers)))
    key = _hash_value(sorted(answer.canonical_key for answer in answers))
    facts = frozenset(
        f"{(answer.key or '')[:8]}{fact}" for answer in answers for fact in answer.facts
    )
    return Answer("tool_calls", text, key, facts=facts)


def _parse_tool_call(call: object, question: ParsedQuestion) -> Answer | None:
    if not isinstance(call, dict):
        return None
    function = get_tool_definition(call)
    if not isinstance(function, dict) or not isinstance(name := function.get("name"), str):
        return None
    arguments = function.get("arguments") or {}
    if "custom" in call:
        arguments = {"input": function.get("input")}
    elif isinstance(arguments, str):
        arguments = parse_json(arguments.strip() or "{}")
    if not isinstance(arguments, dict):
        return None
    schema = question.get_tool_schema(name)
    canonicalizer = _Canonicalizer(
        question, schema, get_commentary_roles((), is_reply=False), is_reply=False
    )
    key = _hash_value([name, canonicalizer.compute_key(arguments)])
    arguments_text = ", ".join(
        f"{field}={_format_preview(item)}" for field, item in sorted(arguments.items())[:20]
    )
    return Answer(
        "tool_calls",
        f"{name}({arguments_text})",
        key,
        facts=_extract_justification_terms(arguments, question) | canonicalizer.optional_facts,
    )


def _hash_value(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


class _Canonicalizer:
    """Reduces one JSON value to a key and optional facts, using its schema if there is one."""

    def __init__(
        self,
        question: ParsedQuestion,
        root_schema: object,
        ignored_roles: frozenset[str],
        *,
        is_reply: bool,
        is_text_exact: bool = False,
    ) -> None:
        self._question = question
        self._root_schema = root_schema
        self._ignored_roles = ignored_roles
        self._is_reply = is_reply
        self._is_text_exact = is_text_exact
        # Sibling fields share one entry, so a subject may repeat an amount from the body.
        self._texts_by_parent: defaultdict[_Path, list[str]] = defaultdict(list)
        self.optional_facts: set[str] = set()
        self.has_exact_values = False
        self.has_free_text = False
        self.is_open_ended = False

    def compute_key(self, value: object) -> str:
        """Hash the exact values and required facts of `value`, and set the public attributes."""
        exact_values = self._canonicalize_value(value, "", self._root_schema, ())
        required_facts: set[str] = set()
        remaining_characters = _MAX_FREE_TEXT_CHARACTERS
        for path, texts in self._texts_by_parent.items():
            text = "\n".join(texts)
            remaining_characters -= len(text)
            if remaining_characters < 0:
                facts = [build_verbatim_fact(text)]
            else:
                facts = extract_facts(text, self._question)
            scope = f"{list(path)!a}"
            required_facts |= encode_facts((fact for fact in facts if fact.is_required), scope)
            self.optional_facts |= encode_facts(facts, scope)
        return _hash_value([exact_values, sorted(required_facts)])

    def _canonicalize_value(self, value: object, role: str, schema: object, path: _Path) -> object:
        resolved_schema = self._resolve_schema(schema) if schema else {}
        if len(path) > _MAX_DEPTH:
            self.is_open_ended = True
            return uuid4().hex  # Matches no other value.
        is_constrained = not _CONSTRAINT_KEYWORDS.isdisjoint(resolved_schema)
        if not is_constrained and is_free_text(value, role, is_reply=self._is_reply):
            return self._canonicalize_free_text(value, role, path)
        if isinstance(value, dict):
            return self._canonicalize_fields(value, resolved_schema, path)
        if isinstance(value, list):
            items = (
                self._canonicalize_value(item, role, resolved_schema.get("items"), (*path, index))
                for index, item in enumerate(value)
            )
            return [item for item in items if item is not _OMITTED]
        self.has_exact_values = True
        return self._canonicalize_scalar(value, role, path)

    def _canonicalize_free_text(self, value: object, role: str, path: _Path) -> object:
        self.has_free_text = True
        if role not in REASONING_FIELDS:
            is_answer_field = role in ANSWER_FIELDS and len(path) == 1
            self.is_open_ended |= self._question.is_generation_task or is_answer_field
        if role in self._ignored_roles:
            return _OMITTED
        if self._is_text_exact:
            return repr(value)
        items = value if isinstance(value, list) else [value]
        self._texts_by_parent[path[:-1]] += [
            item if isinstance(item, str) else format_json(item) for item in items
        ]
        return _OMITTED

    def _canonicalize_fields(
        self, value: dict[str, object], resolved_schema: Mapping[str, Any], path: _Path
    ) -> dict[str, object]:
        properties = _to_mapping(resolved_schema.get("properties"))
        fields = {}
        for name in sorted(value):
            schema = properties.get(name)
            # An argument equal to its default, or null without a default, counts as absent.
            if not self._is_reply and value[name] == _to_mapping(schema).get("default"):
                continue
            key = self._canonicalize_value(value[name], get_field_role(name), schema, (*path, name))
            if key is not _OMITTED:
                fields[name] = key
        return fields

    def _canonicalize_scalar(self, value: object, role: str, path: _Path) -> str:
        answer = parse_leaf(value, role, self._question, is_reply=self._is_reply)
        if answer.qualifiers or answer.facts:
            scope = f"{list(path)!a}"
            self.optional_facts |= {f"{scope}{fact}" for fact in answer.facts}
            self.optional_facts |= encode_facts(
                (Fact("qualifier", qualifier) for qualifier in answer.qualifiers), scope
            )
        return answer.canonical_key

    def _resolve_schema(self, schema: object) -> Mapping[str, Any]:
        resolved_schema = _to_mapping(schema)
        branches = resolved_schema.get("anyOf")
        if isinstance(branches, list) and branches:
            resolved_schema = _to_mapping(branches[0])
        reference = resolved_schema.get("$ref")
        if not isinstance(reference, str):
            return resolved_schema
        target = self._root_schema
        for name in reference.split("/")[1:]:
            target = _to_mapping(target).get(name)
        return _to_mapping(target)


def _to_mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _format_preview(value: object) -> str:
    """Return the start of `value` as JSON, without encoding the remainder."""
    if not isinstance(value, dict | list):
        return _truncate_preview(format_json(value))
    return _truncate_preview(
        "".join(islice(JSON_ENCODER.iterencode(value), _MAX_DISPLAY_CHARACTERS + 1))
    )


def _truncate_preview(text: str) -> str:
    text = escape_surrogates(text[: _MAX_DISPLAY_CHARACTERS + 1])
    return (
        text if len(text) <= _MAX_DISPLAY_CHARACTERS else text[: _MAX_DISPLAY_CHARACTERS - 1] + "…"
    )
