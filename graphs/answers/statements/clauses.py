"""Extract the main clause of a sentence, without concessions, parentheticals and reasons."""

import re

from graphs.answers.answer_types import AnswerType
from graphs.answers.lexicon import COPULA, load_phrases
from graphs.answers.question import ParsedQuestion
from graphs.answers.text import HAS_DIGIT, strip_punctuation
from graphs.answers.values.names import strip_question_words
from graphs.answers.values.span import parse_value

_LEAD_IN = load_phrases("reply", "conclusion", "hedge")
_SUBORDINATE = load_phrases("reply", "subordinate")
_EXPLANATION = load_phrases("reply", "explanation")
_CONTRAST = load_phrases("reply", "contrast")
_CONCESSION = load_phrases("reply", "concession")
_CONSEQUENCE = re.compile(
    r",? (?:so|therefore|thus|which (?:means|equals|gives))(?: that)?,? (?!far|much|many)"
)
_END_OF_PREMISE = re.compile(r", (?!\d|and |but |which )")
_NEGATED_PREMISE = re.compile(r"[^,;]*(?: not|n't) [^,;]*[,;] (?=it's |it is )")
_LEADING_BOOLEAN = re.compile(r"^(?:Yes|No)[,!] (?=.*(?:'s| is| are) (?:[A-Z]|-?\$?\d\S*$))")
_PARENTHETICAL = re.compile(r" \((?![A-Za-z]\))[^()]*\)(?! ?[-+*/=^])")
_DASH = re.compile(r" ?— ?| [-–] (?=[^\W\d]{2})|: ")


def strip_lead_in(text: str, question: ParsedQuestion) -> str:
    """Strip a leading "So," or "I think that", or the "Yes," of "Yes, it's Lima"."""
    if question.answer_type not in (AnswerType.YES_NO, AnswerType.CHOICE):
        text = _LEADING_BOOLEAN.sub("", text)
    while (lead_in := _LEAD_IN.match(text.lower())) and strip_punctuation(
        remainder := text[lead_in.end() :]
    ):
        if remainder.startswith((" of ", "-")):
            break
        text = remainder.lstrip(" ,:").removeprefix("that ")
    return text


def get_main_clause(text: str, question: ParsedQuestion) -> str:
    text = _strip_premises(_PARENTHETICAL.sub("", text), question)
    return strip_punctuation(_strip_explanation(_strip_reasons(text, question), question))


def _strip_premises(text: str, question: ParsedQuestion) -> str:
    lowercase_text = text.lower()
    if _SUBORDINATE.match(lowercase_text):
        text = _END_OF_PREMISE.split(text, maxsplit=1)[-1]
    elif (contrast := _CONTRAST.search(lowercase_text)) and _CONCESSION.search(
        lowercase_text[: contrast.start()]
    ):
        text = text[contrast.end() :]
    elif negated_premise := _NEGATED_PREMISE.match(text):
        text = text[negated_premise.end() :]
    if consequence := _CONSEQUENCE.search(text):
        premise = text[: consequence.start()]
        if "=" in premise or not parse_value(premise, question):
            return text[consequence.end() :]
    return text


def _strip_reasons(text: str, question: ParsedQuestion) -> str:
    for reason in _EXPLANATION.find_all(text.lower()):
        prefix, suffix = text[: reason.start()], text[reason.end() :]
        is_weak = reason[0][0] in ",;" or prefix.endswith("and ")
        if question.answer_type is AnswerType.NUMBER and is_weak and "=" in suffix:
            continue  # The calculation continues in the suffix.
        if question.options or COPULA.search(prefix) or strip_question_words(prefix, question):
            return prefix
    return text


def _strip_explanation(text: str, question: ParsedQuestion) -> str:
    """Strip an explanation after a dash or colon, but keep a "field: value" pair intact."""
    head, *remainder = _DASH.split(text, maxsplit=1)
    if not remainder:
        return text
    is_explanation = len(head.split()) < 4 <= len(remainder[0].split()) and not HAS_DIGIT.search(
        remainder[0]
    )
    is_explanation = (
        is_explanation and ": " not in text and bool(strip_question_words(head, question))
    )
    return head if is_explanation or parse_value(head, question) else text
