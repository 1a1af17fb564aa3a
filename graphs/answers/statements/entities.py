"""Find the entity that a clause gives as its answer: "Paris" in "The capital is Paris"."""

import re
from itertools import groupby

from graphs.answers.answer_types import AnswerType
from graphs.answers.lexicon import COPULA, load_phrases
from graphs.answers.question import ParsedQuestion
from graphs.answers.text import find_stems, stem_word, strip_punctuation
from graphs.answers.values.names import (
    NAME_PARTICLES,
    is_name_word,
    is_question_word,
    strip_question_words,
)

_COMPARATIVES = (load_phrases("reply", "more"), load_phrases("reply", "less"))
_THAN = re.compile(r" (?:than|que|als) | of the two")
_COLON = re.compile(": ")
_FIELD = re.compile(r"\w+: (.+)")
_CLASSIFICATION = re.compile(r"(?i)(?:classification|category|label): (.+)")
_KNOWN_SUBJECT = re.compile(r"(?i)(?:the|it|that|this)\b")
_LOCATION_WITH_REGION = re.compile(r"[^,]{1,25}, \S+")
_AFTER_PREPOSITION = re.compile(r"(?i)(?:(?:he|she|it|they) \w+ )?(?:to|in|at) (.+)")
_TRAILING_PREPOSITION = re.compile(r" (?:in|at|on|for|during|with|near|from|under|and)(?: the)? $")
_DEFINITE_DESCRIPTION = re.compile(r"The [a-z]+ of ")
# Matches a description before a name, such as "Italian Renaissance artist"
_DESCRIPTION = re.compile(
    r"\b(?:[A-Z]\w+ ){1,3}(?:[a-z]+ )?(?!for |after |under )"
    r"[a-z]+(?:ist|er|or|wright|ian|oet|naut),? (?=[A-Z])"
)


def find_entity_span(clause: str, question: ParsedQuestion) -> str:
    """Return the entity, the entire `clause` if it is ambiguous, or "" if there is no answer."""
    if question.answer_type is AnswerType.UNKNOWN:
        return _get_complement(clause)
    if question.alternative_stems and (alternative := _find_selected_alternative(clause, question)):
        return alternative
    answer_span = _select_answer_span(clause, question)
    if (
        not answer_span
        and question.answer_type is AnswerType.LOCATION
        and (location := _AFTER_PREPOSITION.match(clause))
    ):
        answer_span = location[1]
    if (
        not answer_span
        and question.answer_type in (AnswerType.PERSON, AnswerType.LOCATION)
        and _DEFINITE_DESCRIPTION.match(clause)
    ):
        answer_span = "".join(_split_at_copula(clause)[1:])
    novel_text = strip_question_words(answer_span or clause, question)
    if question.answer_type in (
        AnswerType.PERSON,
        AnswerType.LOCATION,
    ) and not _LOCATION_WITH_REGION.fullmatch(novel_text):
        novel_text = _find_first_name(novel_text, clause, question) or novel_text
    # "Ann runs fastest" and "Bob runs fastest" must not both reduce to "runs fastest".
    return novel_text if answer_span or not novel_text[:1].islower() else clause


def _get_complement(clause: str) -> str:
    if field := _FIELD.fullmatch(clause):
        return field[1]
    if not (copulas := COPULA.find_all(clause.lower())):
        return clause
    return strip_punctuation(clause[copulas[-1].end() :]) if _KNOWN_SUBJECT.match(clause) else ""


def _split_at_copula(clause: str) -> list[str]:
    copula = COPULA.search(clause.lower()) or _COLON.search(clause)
    return [clause[: copula.start()], clause[copula.end() :].lstrip(": ")] if copula else []


def _select_answer_span(clause: str, question: ParsedQuestion) -> str:
    """Return the side of "X is Y" or "X: Y" that does not restate the question."""
    if not (spans := _split_at_copula(clause)):
        return ""
    subject = spans[0].split()
    if all(word.lower() in ("it", "that") for word in subject):
        return spans[1]
    subject_overlap, complement_overlap = map(question.compute_topic_overlap, spans)
    restatement, answer_span = spans if subject_overlap > complement_overlap else reversed(spans)
    if (
        subject_overlap == complement_overlap
        or sum(not is_question_word(word, question) for word in restatement.split()) > 4
    ):
        return ""
    return answer_span if strip_question_words(answer_span, question) else ""


def _find_selected_alternative(clause: str, question: ParsedQuestion) -> str:
    """Return the alternative to which `clause` attributes the property in the question."""
    if (label := _CLASSIFICATION.fullmatch(clause)) and stem_word(
        label[1]
    ) in question.alternative_stems:
        return label[1]
    claim = _THAN.split(clause)[0]
    claim_words = [
        word for word in claim.split() if stem_word(word) not in question.alternative_stems
    ]
    if not all(
        is_question_word(word, question) or _is_same_comparative(word, question)
        for word in claim_words
    ):
        return ""
    spans = sorted(
        _split_at_copula(claim) or [claim], key=lambda span: span.lower().startswith("the ")
    )
    return next((span for span in spans if find_stems(question.alternative_stems, span)), "")


def _is_same_comparative(word: str, question: ParsedQuestion) -> bool:
    """Return whether `word` is a synonym of the question's comparative: "greater", "larger"."""
    return any(
        word in comparatives.phrases and comparatives.search(question.main_sentence)
        for comparatives in _COMPARATIVES
    )


def _find_first_name(text: str, clause: str, question: ParsedQuestion) -> str:
    """Return the first name in `text` that is not part of the question."""
    if question.answer_type is AnswerType.PERSON:
        text = _DESCRIPTION.sub("", text)
    names = []
    for is_name, group in groupby(text.replace(",", " ,").split(), key=is_name_word):
        words = list(group)
        proper_noun_indices = [
            index for index, word in enumerate(words) if word not in NAME_PARTICLES
        ]
        if (
            is_name
            and proper_noun_indices
            and not all(is_question_word(word, question) for word in words)
        ):
            names.append(" ".join(words[proper_noun_indices[0] : proper_noun_indices[-1] + 1]))
    if len(names) > 1 and names[0] == clause.split()[0]:
        # The first word is capitalized even if it is not a name: "Historians credit Bell".
        return names[0] if _TRAILING_PREPOSITION.search(text.partition(names[1])[0]) else names[1]
    return names[0] if names else ""
