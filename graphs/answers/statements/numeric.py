"""Select the result among the numbers in a clause."""

import re

from graphs.answers.answer import Answer, combine_answers
from graphs.answers.answer_types import AnswerType
from graphs.answers.lexicon import COPULA, load_phrases
from graphs.answers.question import ParsedQuestion
from graphs.answers.text import HAS_DIGIT, detect_language, stem_word
from graphs.answers.values.dates import find_date_or_time
from graphs.answers.values.numerals import convert_number_words
from graphs.answers.values.quantities import CURRENCIES, UNIT_NAMES, Quantity, find_quantities
from graphs.answers.values.span import convert_odds, parse_value

_BEFORE_RESULT = load_phrases("reply", "copula", "result_cue", "approximately")
_NON_NUMERIC_PHRASE = re.compile(
    r"(?i)\b(?:(?:the|these|those|each|no|which) (?:one|two|three)|one of|first|second)\b"
)
_SHORT_SUBJECT = re.compile(r"(?:It|I|You|We|That) (?:[a-z]+ ){1,2}\W?\d")
_BEFORE_EXPRESSION = re.compile(r" (?:to|get|gives) | (?=\w ?=)|(?:d/dx|\{dx\}|\\int)[^=]*=")


def find_compound_value(clause: str, question: ParsedQuestion) -> Answer | None:
    """Find a date, or a list or expression that is the entire complement of the copula."""
    if not HAS_DIGIT.search(clause) and "\\" not in clause:
        return None
    if question.answer_type not in (AnswerType.PERSON, AnswerType.LOCATION) and (
        date_match := find_date_or_time(clause)
    ):
        date_answer, remainder = date_match
        if "year" in question.topic_stems and date_answer.qualifiers:
            return parse_value(min(date_answer.qualifiers), question)
        if question.answer_type is not AnswerType.NUMBER and date_answer.text not in question.text:
            return None if find_date_or_time(remainder) else date_answer
    copulas = COPULA.find_all(clause.lower())
    separator = copulas[-1] if copulas else _BEFORE_EXPRESSION.search(clause)
    if not separator or question.alternative_stems:
        return None
    value = parse_value(clause[separator.end() :].lstrip(": "), question)
    return value if value and value.kind in ("math", "list") else None


def find_numeric_answer(clause: str, question: ParsedQuestion) -> Answer | None:
    """Return the result of `clause`, or a list of the candidates if it is ambiguous."""
    clause = convert_odds(clause, question) if HAS_DIGIT.search(clause) else clause
    quantities = _find_standalone_quantities(clause, question)
    equals_offset = max(clause.rfind("="), clause.rfind("≈"))
    if equals_offset >= 0:
        quantities = [quantity for quantity in quantities if quantity.start > equals_offset]
        return _combine_quantities(
            quantities if _is_single_measurement(quantities, clause) else quantities[:1]
        )
    is_number_expected = question.answer_type is AnswerType.NUMBER
    if is_number_expected and not _select_novel_quantities(quantities, question):
        clause = convert_number_words(
            _NON_NUMERIC_PHRASE.sub("", clause), detect_language(clause) or question.language
        )
        quantities = _find_standalone_quantities(clause, question)
    quantities = _select_novel_quantities(quantities, question) or quantities
    if not is_number_expected:
        return (
            _combine_quantities(quantities)
            if _is_main_claim(quantities, clause, question)
            else None
        )
    if len(quantities) > 1 and not _is_single_measurement(quantities, clause):
        quantities = _select_relevant_quantities(quantities, clause, question)
    return _combine_quantities(quantities)


def _is_main_claim(quantities: list[Quantity], clause: str, question: ParsedQuestion) -> bool:
    """Return whether a number is the claim of `clause`, as in "It weighs 5 kg"."""
    if len(quantities) == 1 and quantities[0].end == len(clause) and _SHORT_SUBJECT.match(clause):
        return True
    # In "3 days after Friday is Monday", the leading number only repeats the question.
    return any(
        _is_result(quantity, clause)
        for quantity in quantities
        if quantity.start or _select_novel_quantities([quantity], question)
    )


def _find_standalone_quantities(clause: str, question: ParsedQuestion) -> list[Quantity]:
    return [quantity for quantity in find_quantities(clause, question) if not quantity.is_operand]


def _select_novel_quantities(
    quantities: list[Quantity], question: ParsedQuestion
) -> list[Quantity]:
    return [quantity for quantity in quantities if quantity.digits not in question.numerals]


def _combine_quantities(quantities: list[Quantity]) -> Answer | None:
    answers_by_key = {quantity.answer.canonical_key: quantity.answer for quantity in quantities}
    return combine_answers(list(answers_by_key.values())) if answers_by_key else None


def _select_relevant_quantities(
    quantities: list[Quantity], clause: str, question: ParsedQuestion
) -> list[Quantity]:
    quantities = [
        quantity for quantity in quantities if _has_requested_unit(quantity, question)
    ] or quantities
    results = [quantity for quantity in quantities if _is_result(quantity, clause)]
    if not results:
        return quantities
    # In "Tom has 5 and Ann has 7", select by the topic overlap of the text before each number.
    start_offsets = [0, *(quantity.end for quantity in results[:-1])]
    prefixes = [
        clause[start : quantity.start]
        for start, quantity in zip(start_offsets, results, strict=True)
    ]
    overlaps = list(map(question.compute_topic_overlap, prefixes))
    best_quantities = [
        quantity
        for quantity, overlap in zip(results, overlaps, strict=True)
        if overlap == max(overlaps)
    ]
    # "There are 5 boys and 7 girls" has two results.
    conjoined_quantities = [
        quantity
        for quantity in quantities
        if clause[best_quantities[-1].end : quantity.start].strip() in ("and", ",")
    ]
    return best_quantities + conjoined_quantities


def _is_single_measurement(quantities: list[Quantity], clause: str) -> bool:
    """Return whether `quantities` form one value, such as "2 hours and 30 minutes" or "5 to 7"."""
    if len(quantities) < 2:
        return False
    gap = clause[quantities[0].end : quantities[1].start].strip(" ,")
    if gap == "and":
        return quantities[1].answer.qualifiers <= UNIT_NAMES
    is_conversion = "%" in quantities[1].answer.qualifiers - quantities[0].answer.qualifiers
    is_conversion = is_conversion or not quantities[0].answer.is_compatible_with(
        quantities[1].answer
    )
    return gap in ("", "to") or (gap in ("or", "or maybe") and not is_conversion)


def _is_result(quantity: Quantity, clause: str) -> bool:
    prefix = clause[: quantity.start].lower().rstrip()
    cues = _BEFORE_RESULT.find_all(prefix[-24:])
    return not prefix or prefix.endswith(":") or bool(cues and prefix.endswith(cues[-1][0]))


def _has_requested_unit(quantity: Quantity, question: ParsedQuestion) -> bool:
    counted_words = question.main_sentence.partition("how many ")[2].split()[:3]
    if quantity.answer.qualifiers & set(CURRENCIES.values()):
        return not counted_words or "dollars" in counted_words
    return stem_word(quantity.answer.text.split()[-1]) in map(stem_word, counted_words)
