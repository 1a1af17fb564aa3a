"""Parse the reference answer of a dataset row, and match replies against it."""

import json
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from graphs.answers.answer import Answer
from graphs.answers.extraction import extract_answer, parse_reply_json, parse_text
from graphs.answers.latex import simplify_latex
from graphs.answers.matching import is_same_answer
from graphs.answers.prose.markers import find_markers
from graphs.answers.prose.reply import parse_prose
from graphs.answers.question import ParsedQuestion
from graphs.answers.statements.choices import parse_choice
from graphs.answers.structured.canonical import get_answer_field, parse_tool_calls
from graphs.answers.structured.leaves import format_python
from graphs.answers.structured.parser import NOT_JSON, parse_json
from graphs.answers.text import normalize_unicode, strip_markdown
from graphs.answers.values.literals import parse_literal
from graphs.answers.values.span import parse_short_text, parse_value
from graphs.core.reasoning import split_reasoning

Label = str | float | dict[str, Any] | list[Any]

_MAX_LABEL_CHARACTERS = 300


async def parse_label(label: Label, question: ParsedQuestion) -> Answer | None:
    """Return the reference answer, or None if `label` is prose that needs a model grader."""
    text = _format_label(label)
    if question.asks_for_program_output:
        return parse_literal(label if isinstance(label, str) else format_python(label))
    value = parse_json(text)
    if value is NOT_JSON:
        return _parse_plain_label(text, question)
    calls = value if isinstance(value, list) else [value]
    if calls and all(_is_tool_call(call, question) for call in calls):
        return parse_tool_calls(calls, question)
    return parse_text(text, question)


async def matches_label(message: Mapping[str, Any], label: Label, question: ParsedQuestion) -> bool:
    """Return whether the answer of `message` equals `label`. False if it has no answer."""
    expected = await parse_label(label, question)
    answer = await extract_answer(message, question)
    if not expected or not answer:
        return False
    if answer.kind == "json" and expected.kind != "json":
        field = get_answer_field(parse_reply_json(split_reasoning(message)[1], question))
        answer = None if field is None else _parse_plain_label(_format_label(field), question)
    return answer is not None and await is_same_answer(answer, expected)


def _format_label(label: object) -> str:
    if isinstance(label, str | Decimal):
        return str(label).strip()
    return json.dumps(label, ensure_ascii=False, default=str)


def _is_tool_call(value: object, question: ParsedQuestion) -> bool:
    if not isinstance(value, dict):
        return False
    if isinstance(value.get("function"), dict) or value.keys() == {"name", "arguments"}:
        return True
    return value.keys() == {"name"} and question.get_tool_schema(value["name"]) is not None


def _parse_plain_label(label: str, question: ParsedQuestion) -> Answer | None:
    text = strip_markdown(simplify_latex(normalize_unicode(label[: 10 * _MAX_LABEL_CHARACTERS])))
    if question.options and (choice := parse_choice(text[:_MAX_LABEL_CHARACTERS], question)):
        return choice
    if find_markers(simplify_latex(label[-_MAX_LABEL_CHARACTERS:]), question):  # A worked solution
        return parse_prose(label, question)
    if len(text) > _MAX_LABEL_CHARACTERS:
        return None
    if value := parse_value(text, question):
        return value
    word_count = len(text.split())
    is_sentence = (
        word_count > 6
        and (text[0].isupper() or text.endswith("."))
        and text.count(",") < word_count / 3
    )
    return None if is_sentence else parse_prose(label, question) or parse_short_text(text, question)
