"""Parse a span that contains only an answer."""

import re
from dataclasses import replace

from graphs.answers.answer import NO, YES, Answer, combine_answers
from graphs.answers.lexicon import load_phrases, load_words
from graphs.answers.question import ParsedQuestion
from graphs.answers.text import HAS_DIGIT, detect_language, strip_punctuation
from graphs.answers.values.dates import find_date_or_time
from graphs.answers.values.expressions import parse_expression
from graphs.answers.values.intervals import convert_to_intervals
from graphs.answers.values.names import parse_name
from graphs.answers.values.numerals import LANGUAGES, convert_number_words
from graphs.answers.values.quantities import parse_integer, parse_quantity

BOOLEAN_ANSWERS = dict.fromkeys(load_words("reply", "yes"), YES) | dict.fromkeys(
    load_words("reply", "no"), NO
)

_APPROXIMATELY = load_phrases("reply", "approximately")
_LETTER = re.compile(
    r"(?i:option |choice )?[(\[]?([A-Za-z])[)\]]?|\(?([A-J])\) \D.*|([A-E])[.:] \D.*"
)
_ASSIGNMENT = re.compile(r"([A-Za-z](?:_\{?\w+\}?|'?\(\w\))?|\\[a-z]+) ?[=≈] ?")
_CONJUNCTION = "|".join(load_words("reply", "and"))
SEPARATOR = re.compile(rf",? (?:{_CONJUNCTION}) |[,;] ")
_VARIABLE = re.compile(r"(?<![\\a-zA-Z])[a-zA-Z]|\\(?!sqrt|frac|times|cdot|pi)")
_ODDS = re.compile(r"(?<=\d) (?:in|out of) (?=\d)")
_ARITHMETIC = re.compile(r"(?:[^a-zA-Z=≈]|\\[a-z]+| x )+[=≈]")


def parse_value(span: str, question: ParsedQuestion) -> Answer | None:
    """Parse a boolean, letter, number, date, expression or number list. None for other text."""
    cache_key = (span, question.language)
    if cache_key not in question.value_cache:
        question.value_cache[cache_key] = _parse_value(span, question)
    return question.value_cache[cache_key]


def _parse_value(span: str, question: ParsedQuestion) -> Answer | None:
    span = strip_punctuation(span)
    if span.isdecimal():
        return parse_integer(span)
    if boolean_answer := BOOLEAN_ANSWERS.get(span.lower()):
        return boolean_answer
    if letter := _LETTER.fullmatch(span):
        return Answer("choice", (letter[1] or letter[2] or letter[3]).upper())
    span = convert_odds(_strip_approximation(span), question)
    if not HAS_DIGIT.search(span):
        return _parse_number_words(span, question) or parse_expression(span)
    if (date_match := find_date_or_time(span)) and not date_match[1].strip():
        return date_match[0]
    return (
        _parse_inequality(span)
        or _parse_number(span, question)
        or _parse_number_list(span, question)
        or _parse_math(span)
    )


def parse_short_text(span: str, question: ParsedQuestion) -> Answer | None:
    """Parse a short span as a value, a name or a list of names."""
    if value := parse_value(span, question):
        return value
    span = strip_punctuation(span)
    items = SEPARATOR.split(span)
    if len(items) < 2 or (len(items) == 2 and ", " in span):
        return parse_name(span, question)
    return _combine_items([parse_name(item, question) for item in items], span, question)


def convert_odds(text: str, question: ParsedQuestion) -> str:
    """Rewrite "3 out of 4" as 3/4 if the question asks for a probability."""
    if "probability" in question.main_sentence or "chance" in question.main_sentence:
        return _ODDS.sub("/", convert_number_words(text, "en"))
    return text


def _strip_approximation(span: str) -> str:
    span = span.lstrip("~≈= ")
    while word := _APPROXIMATELY.match(span.lower()):
        span = span[word.end() :].lstrip(" ,")
    return span


def _parse_number_words(span: str, question: ParsedQuestion) -> Answer | None:
    if span.count(" ") > 8:
        return None
    detected_language = detect_language(span) or question.language
    for language in (
        dict.fromkeys((detected_language, *LANGUAGES))
        if span.count(" ") < 3
        else (detected_language,)
    ):
        digits = convert_number_words(span, language)
        # In an undetected language, the number must be the entire span.
        if digits != span and (language == detected_language or digits.isdecimal()):
            answer = parse_quantity(digits, question)
            if answer and (answer.text == digits or digits.endswith("total")):
                return answer
    return None


def _parse_number(span: str, question: ParsedQuestion) -> Answer | None:
    variable = _ASSIGNMENT.match(span)
    span = span[variable.end() :] if variable else span
    while (calculation := _ARITHMETIC.match(span)) and not (
        "≈" in calculation[0] and "\\" in calculation[0]
    ):
        span = span[calculation.end() :].lstrip()
    answer = parse_quantity(span, question)
    if answer and variable and not answer.qualifiers:
        return replace(answer, qualifiers=frozenset([f"{variable[1]} ="]))
    return answer


def _parse_number_list(span: str, question: ParsedQuestion) -> Answer | None:
    items = SEPARATOR.split(span)
    if len(items) < 2 or ", not " in span or not all(map(HAS_DIGIT.search, items)):
        return None
    numbers = [_parse_number(item, question) for item in items]
    if " or " in span and _is_unit_conversion(numbers[0], numbers[-1]):
        return numbers[0]
    variables = {assignment[1] for item in items if (assignment := _ASSIGNMENT.match(item))}
    if len(variables) == 1:  # The roots of one equation
        roots = [number and replace(number, qualifiers=frozenset()) for number in numbers]
        return _combine_items(roots, " and ", question)
    return _combine_items(numbers, " and " if variables else span, question)


def _is_unit_conversion(first: Answer | None, second: Answer | None) -> bool:
    """Return whether "A, or B" is one quantity in two units, and not two alternatives."""
    if not first or not second or any("=" in unit for unit in second.qualifiers):
        return False
    return not first.is_compatible_with(second) or ("%" in second.qualifiers and "/" in first.text)


def _combine_items(
    items: list[Answer | None], span: str, question: ParsedQuestion
) -> Answer | None:
    """Combine `items`. A list joined by "and" is unordered, unless the question requires order."""
    answers = [item for item in items if item]
    if len(answers) < len(items):
        return None
    has_conjunction = any(separator.strip(",; ") for separator in SEPARATOR.findall(span))
    answer = combine_answers(answers, ordered=question.requires_order or not has_conjunction)
    # "Paris or Lyon" differs from "Paris and Lyon".
    return replace(answer, key=f"or {answer.key}") if " or " in span else answer


def _parse_inequality(span: str) -> Answer | None:
    variable, intervals = convert_to_intervals(span) or ("", "")
    answer = parse_expression(intervals) if intervals else None
    return answer and replace(answer, text=span, qualifiers=frozenset([f"{variable} ="]))


def _parse_math(span: str) -> Answer | None:
    if " = " in span and not _VARIABLE.search(span):
        span = span.rpartition(" = ")[2]  # A calculation: keep only its result.
    variable = _ASSIGNMENT.match(span)
    right_side = span[variable.end() :] if variable else span
    exact_form = right_side.partition("≈")[0].strip()
    answer = parse_expression(exact_form if "=" not in exact_form else span)
    if answer and variable and "=" not in exact_form:
        return replace(answer, qualifiers=frozenset([f"{variable[1]} ="]))
    return answer
