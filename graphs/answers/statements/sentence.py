"""Parse the answer that one sentence states."""

import re
from dataclasses import replace

from graphs.answers.answer import Answer, combine_answers
from graphs.answers.answer_types import AnswerType
from graphs.answers.lexicon import COPULA, NEGATION, UNSPACED_CHARACTER, load_phrases, load_words
from graphs.answers.question import ParsedQuestion
from graphs.answers.statements.booleans import find_boolean, parse_leading_boolean
from graphs.answers.statements.choices import find_mentioned_choice, parse_choice
from graphs.answers.statements.clauses import get_main_clause, strip_lead_in
from graphs.answers.statements.entities import find_entity_span
from graphs.answers.statements.numeric import find_compound_value, find_numeric_answer
from graphs.answers.text import HAS_DIGIT, find_bold_spans, strip_markdown, strip_punctuation
from graphs.answers.values.names import is_name_word, strip_question_words
from graphs.answers.values.quantities import add_direction
from graphs.answers.values.span import SEPARATOR, parse_short_text, parse_value

MAX_SENTENCE_CHARACTERS = 500
_MAX_NAME_WORDS, _MAX_ITEM_WORDS = 6, 3
_CONVERSATIONAL_WORDS = load_words("reply", "conversational")
_DENIAL = load_phrases("reply", "denial")
_LEADING_NAME = re.compile(r"(.{1,40}?) is (?:correct|right|(the .+))")
_POSSIBLY_NUMERIC_TYPES = (AnswerType.UNKNOWN, AnswerType.FACT, AnswerType.EXPLANATION)


def parse_statement(
    sentence: str, question: ParsedQuestion, *, has_marker: bool = False
) -> Answer | None:
    """Return the answer in `sentence`. `has_marker` means that it follows an answer marker."""
    if len(sentence) > MAX_SENTENCE_CHARACTERS:
        return None
    plain_text = strip_markdown(sentence)
    parse_span = parse_choice if question.options else parse_value
    if answer := parse_span(plain_text, question):
        return answer
    parsed_span, plain_text = strip_punctuation(plain_text), strip_lead_in(plain_text, question)
    clause = get_main_clause(plain_text, question)
    answer = parse_leading_boolean(plain_text, question)
    if not answer and clause != parsed_span:
        answer = parse_span(clause, question)
    if answer or not clause:
        return answer
    if _DENIAL.search(clause.lower()) and not _DENIAL.search(question.text.lower()):
        return None
    answer = _parse_clause(clause, sentence, plain_text, question, has_marker=has_marker)
    return add_direction(answer, clause, question) if answer and answer.kind == "number" else answer


def _parse_clause(
    clause: str, sentence: str, plain_text: str, question: ParsedQuestion, *, has_marker: bool
) -> Answer | None:
    bold_spans = [span for span in find_bold_spans(sentence) if span in clause]
    if question.options:
        return _parse_choice_clause(clause, plain_text, bold_spans, question)
    if question.answer_type is AnswerType.YES_NO and not has_marker:
        return find_boolean(clause, bold_spans, question)
    answer = None
    if not NEGATION.search(clause.lower()):
        answer = (
            _parse_bold_spans(bold_spans, clause, question) if bold_spans else None
        ) or _parse_affirmative_clause(clause, question)
    if not answer and question.answer_type is AnswerType.NUMBER:
        answer = find_numeric_answer(clause, question) or find_numeric_answer(plain_text, question)
    if answer:
        return answer
    is_sentence = clause[0].isupper() and len(clause.split()) > _MAX_NAME_WORDS
    if (has_marker and not is_sentence) or (
        question.answer_type is not AnswerType.NUMBER and is_label(clause)
    ):
        return parse_short_text(clause, question)
    return None


def _parse_choice_clause(
    clause: str, sentence: str, bold_spans: list[str], question: ParsedQuestion
) -> Answer | None:
    if NEGATION.search(clause.lower()):
        return find_mentioned_choice(clause, question)  # The negation may be in an option's text.
    choices = {parse_choice(span, question) for span in bold_spans} - {None}
    if len(choices) == 1:
        return choices.pop()
    reason = sentence.partition(" because ")[2]  # The reason may be an option's text.
    return find_mentioned_choice(clause, question) or parse_choice(reason, question)


def _parse_bold_spans(spans: list[str], clause: str, question: ParsedQuestion) -> Answer | None:
    if len(spans) > 1 or not HAS_DIGIT.search(spans[0]):
        spans = [span for span in spans if strip_question_words(span, question)]
    if question.answer_type is AnswerType.NUMBER:
        values = [value for span in spans if (value := parse_value(span, question))]
        return values[0] if len(values) == 1 else None
    if len(spans) > 1 and question.alternative_stems:
        return None
    if " and " not in clause and " or " not in clause and ", ".join(spans[:2]) not in clause:
        spans = spans[:1]  # Later bold spans are commentary, not list items.
    answers = [parse_short_text(span, question) for span in spans if is_label(span)]
    labels = [label for label in answers if label]
    return combine_answers(labels, ordered=question.requires_order) if labels else None


def _parse_affirmative_clause(clause: str, question: ParsedQuestion) -> Answer | None:
    value = find_compound_value(clause, question)
    if (
        not value
        and question.answer_type in _POSSIBLY_NUMERIC_TYPES
        and not question.alternative_stems
    ):
        value = find_numeric_answer(clause, question)
    if value or question.answer_type is AnswerType.NUMBER:
        return value
    if question.answer_type is AnswerType.UNKNOWN and (subject := _parse_subject(clause, question)):
        return subject
    name = find_entity_span(clause, question)
    return parse_short_text(name, question) if name and _is_short(name) else None


def _parse_subject(clause: str, question: ParsedQuestion) -> Answer | None:
    """Parse the name in "Lima is the capital". The complement becomes a qualifier."""
    claim = _LEADING_NAME.fullmatch(clause)
    if (
        not claim
        or not all(map(is_name_word, claim[1].split()))
        or not strip_question_words(claim[1], question)
    ):
        return None
    name = parse_short_text(claim[1], question)
    return replace(name, qualifiers=frozenset([claim[2]])) if name and claim[2] else name


def is_label(span: str) -> bool:
    return _is_short(span) and not COPULA.search(span.lower())


def _is_short(span: str) -> bool:
    """Return whether `span` could be a name or a list of names, and is not conversational."""
    words = span.split()
    if len(words) > 1 and (
        words[0] == "I" or not _CONVERSATIONAL_WORDS.isdisjoint(words) or "I'" in span
    ):
        return False
    items = SEPARATOR.split(span)
    max_words = _MAX_NAME_WORDS if len(items) == 1 else _MAX_ITEM_WORDS
    is_within_limit = all(len(item.split()) <= max_words for item in items)
    return is_within_limit and len(UNSPACED_CHARACTER.findall(span)) <= 2 * _MAX_NAME_WORDS
