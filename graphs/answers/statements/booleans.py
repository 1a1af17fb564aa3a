"""Parse a yes or no from a sentence."""

import re

from graphs.answers.answer import NO, YES, Answer
from graphs.answers.answer_types import AnswerType
from graphs.answers.lexicon import NEGATION, load_phrases
from graphs.answers.question import ParsedQuestion
from graphs.answers.statements.choices import parse_choice
from graphs.answers.text import stem_word, strip_markdown, strip_punctuation
from graphs.answers.values.names import is_question_word
from graphs.answers.values.span import BOOLEAN_ANSWERS

_CLAUSE_BOUNDARY = re.compile(r"[,;:!—–(]| - | (?=it |because )")
_YES_AND_NO = re.compile(r" ?(?:and|or) no\b")
_FINAL_SPAN_SEPARATOR = re.compile(r"(?: is|:|,) ")
_SHORT_ANSWER = re.compile(r"(?:it|they|he|she|you|there) ([a-z]+?)(n't| ?not)?(?:[.!]|$)")
_RESERVATION = load_phrases(
    "reply", "contrast", "reservation", "retraction", "reconsideration", "no_answer"
)
_IGNORED_WORDS = {"number", "do", "does", "did"}  # "7 is prime" restates "Is 7 a prime number?"


def parse_leading_boolean(sentence: str, question: ParsedQuestion) -> Answer | None:
    if question.answer_type not in (AnswerType.YES_NO, AnswerType.UNKNOWN, AnswerType.CHOICE):
        return None
    first_clause, remainder, *_ = *_CLAUSE_BOUNDARY.split(sentence, maxsplit=1), ""
    answer = BOOLEAN_ANSWERS.get(strip_punctuation(first_clause).lower())
    if not answer or _YES_AND_NO.match(remainder):
        return None
    if question.options:
        return parse_choice(answer.text, question)
    return answer


def parse_implied_boolean(reply: str, question: ParsedQuestion) -> Answer | None:
    """Parse a leading, unqualified "It is." or "They can't." that repeats the question's verb."""
    if question.answer_type is not AnswerType.YES_NO or NEGATION.search(question.main_sentence):
        return None
    lowercase_text = strip_markdown(reply).lower().replace("can't", "can not")
    short_answer = _SHORT_ANSWER.match(lowercase_text)
    if (
        not short_answer
        or not question.main_sentence.startswith(f"{short_answer[1]} ")
        or _RESERVATION.search(lowercase_text)
    ):
        return None
    if short_answer[2]:
        return NO
    return None if NEGATION.search(lowercase_text) else YES


def find_boolean(clause: str, bold_spans: list[str], question: ParsedQuestion) -> Answer | None:
    """Find a bold or final yes or no, or a restatement of the question with or without "not"."""
    for span in (*bold_spans, _FINAL_SPAN_SEPARATOR.split(clause)[-1]):
        if answer := BOOLEAN_ANSWERS.get(span.lower()):
            return answer
    words = [word for word in clause.lower().split() if word not in _IGNORED_WORDS]
    affirmative_words = [word for word in words if not NEGATION.match(word)]
    negation_count = len(words) - len(affirmative_words)
    if negation_count > 1 or NEGATION.search(question.main_sentence):
        return None
    # Word order matters: "B is taller than A" does not restate "Is A taller than B?"
    question_stems = _list_topic_stems(question.main_sentence.split(), question)
    if not question_stems or question_stems != _list_topic_stems(affirmative_words, question):
        return None
    return (
        (NO if negation_count else YES)
        if all(is_question_word(word, question) for word in affirmative_words)
        else None
    )


def _list_topic_stems(words: list[str], question: ParsedQuestion) -> list[str]:
    return [word for word in map(stem_word, words) if word in question.topic_stems - _IGNORED_WORDS]
