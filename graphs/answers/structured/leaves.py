"""Parse one JSON scalar, with the value parser that prose and labels also use."""

import json
import re
from decimal import Decimal
from fractions import Fraction

from graphs.answers.answer import Answer
from graphs.answers.latex import simplify_latex
from graphs.answers.prose.reply import parse_answer_text
from graphs.answers.question import ParsedQuestion
from graphs.answers.structured.fields import (
    ANSWER_FIELDS,
    EXACT_FIELDS,
    get_field_role,
    normalize_case,
)
from graphs.answers.text import HAS_DIGIT, escape_surrogates, normalize_unicode
from graphs.answers.values.dates import find_date_or_time
from graphs.answers.values.quantities import UNIT_NAMES, parse_quantity

_MAX_QUANTITY_CHARACTERS = 40
_MAX_DIGIT_COUNT = 100
# The spelling may be significant: a postal code, version 1.10, or 1.000 in an unknown locale.
_SIGNIFICANT_ZERO = re.compile(r"0\d.*|\d+\.(?:\d*[1-9]0+|000)|\d+e\d+|\+.*")


def parse_leaf(
    value: object, field_name: str, question: ParsedQuestion, *, is_reply: bool = True
) -> Answer:
    """Return the comparable form of a JSON scalar. `is_reply` is False for a tool argument.

    In a reply, 70, "70" and "$70" have one key, and the unit is a qualifier. A tool receives its
    arguments verbatim, so there the type and the spelling of a string are significant.
    """
    role = get_field_role(field_name)
    if is_reply and role in ANSWER_FIELDS and (answer := parse_answer_value(value, question)):
        return answer
    if isinstance(value, bool) or not isinstance(value, str | Decimal | int | float):
        return Answer("json", escape_surrogates(format_json(value)))
    if not isinstance(value, str):
        return _parse_number(Decimal(str(value)))
    if is_reply and role not in EXACT_FIELDS and (answer := _parse_measurement(value, question)):
        return answer
    key = "string:" + normalize_case(value, role, is_reply=is_reply)
    return Answer("json", escape_surrogates(value), escape_surrogates(key))


def compute_leaf_key(
    value: object, field_name: str, question: ParsedQuestion, *, is_reply: bool = True
) -> str:
    """Return a key that equal leaves share. Unlike `parse_leaf`, it separates "5" from "5 km"."""
    answer = parse_leaf(value, field_name, question, is_reply=is_reply)
    return " ".join([answer.canonical_key, *sorted(answer.qualifiers)])


def parse_answer_value(value: object, question: ParsedQuestion) -> Answer | None:
    """Parse the value of an answer field as a prose answer. Return None if it is free text."""
    if isinstance(value, str):
        return parse_answer_text(value, question)
    if question.asks_for_program_output:
        return parse_answer_text(format_python(value), question)
    if isinstance(value, bool):
        return parse_answer_text(str(value), question)
    if isinstance(value, Decimal | int | float):
        number = _parse_number(Decimal(str(value)))
        return parse_answer_text(number.text, question) if question.options else number
    return None


def format_json(value: object) -> str:
    return JSON_ENCODER.encode(value)


def format_python(value: object) -> str:
    """Return a JSON value as Python prints it."""
    return str(value) if isinstance(value, Decimal) else repr(json.loads(format_json(value)))


def _parse_number(number: Decimal) -> Answer:
    sign, digits, _ = number.as_tuple()
    if number.is_finite() and max(len(digits), abs(number.adjusted())) < _MAX_DIGIT_COUNT:
        return Answer("number", str(number), str(Fraction(number)))
    # `Decimal.normalize` would round to 28 digits.
    significant_digits = "".join(map(str, digits)).rstrip("0")
    key = f"{'-' * sign}{significant_digits}e{number.adjusted()}" if significant_digits else "0"
    return Answer("number", str(number)[:_MAX_DIGIT_COUNT], key)


def _parse_measurement(text: str, question: ParsedQuestion) -> Answer | None:
    """Parse a string that contains only a date, or a number with an optional known unit."""
    if len(text) > _MAX_QUANTITY_CHARACTERS or not HAS_DIGIT.search(text):
        return None
    text = simplify_latex(normalize_unicode(text)).strip()
    if _SIGNIFICANT_ZERO.fullmatch(text):
        return None
    if date_match := find_date_or_time(text):
        return None if date_match[1] else date_match[0]
    answer = parse_quantity(text, question)
    # "3/4" may be a date or a score, and then differs from "6/8".
    is_complete = answer and answer.text == text and not re.search(r"\d ?/ ?\d", text)
    return answer if is_complete and answer and answer.qualifiers <= UNIT_NAMES else None


def _to_json_number(number: Decimal) -> float:
    is_integer = number.adjusted() < 30 and number == number.to_integral_value()
    return int(number) if is_integer else float(number)


JSON_ENCODER = json.JSONEncoder(ensure_ascii=False, default=_to_json_number)
