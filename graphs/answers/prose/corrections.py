"""Apply a reply's self-corrections, such as "It is 41. Wait, no, 42"."""

import re

from graphs.answers.answer import Answer
from graphs.answers.lexicon import RETRACTION, load_phrases
from graphs.answers.prose.content import CONCLUSION
from graphs.answers.prose.ranking import parse_unmarked_reply
from graphs.answers.question import ParsedQuestion
from graphs.answers.statements.sentence import parse_statement
from graphs.answers.text import split_sentences
from graphs.answers.values.span import BOOLEAN_ANSWERS

_CUE = load_phrases("reply", "retraction", "reconsideration")
_CONFIRMATION = load_phrases("reply", "confirmation")
_RESTATEMENT = load_phrases("reply", "restatement")
_MAX_VERIFICATION_SENTENCES = 3
_LEADING_PUNCTUATION = re.compile(r"^(?:[ ,.:;!—–*]|-(?!\d))+")


def parse_with_corrections(text: str, question: ParsedQuestion) -> Answer | None:
    """Return the corrected answer of a reply that has no answer marker."""
    cues = _find_correction_cues(text)
    if not cues:
        return parse_unmarked_reply(text, question)
    initial_answer = parse_unmarked_reply(text[: cues[0].start()], question)
    if not initial_answer:
        return parse_unmarked_reply(_get_text_after(cues[0], text), question)
    # If a long derivation follows the last cue, the initial answer was an intermediate result.
    if (
        len(split_sentences(remainder := _get_text_after(cues[-1], text)))
        > _MAX_VERIFICATION_SENTENCES
    ):
        initial_answer = parse_unmarked_reply(remainder, question) or initial_answer
    return apply_corrections(initial_answer, text[cues[0].start() :], question)


def apply_corrections(answer: Answer, remainder: str, question: ParsedQuestion) -> Answer | None:
    """Return `answer` with the corrections in `remainder` applied, or None if it is retracted."""
    cues = _find_correction_cues(remainder)
    if not cues:
        return answer
    lowercase_text = remainder.lower()
    retractions = [cue for cue in cues if RETRACTION.match(lowercase_text, cue.start())]
    if not retractions and _CONFIRMATION.search(lowercase_text, cues[-1].end()):
        return answer
    for cue in reversed(cues[-3:]):
        for span in _find_revision_spans(
            _get_text_after(cue, remainder), is_retracted=bool(retractions)
        ):
            revised_answer = parse_statement(span, question)
            if revised_answer and _is_same_kind(revised_answer, answer):
                return revised_answer
    return (
        parse_unmarked_reply(_get_text_after(retractions[-1], remainder), question)
        if retractions
        else answer
    )


def _get_text_after(cue: re.Match[str], text: str) -> str:
    return _LEADING_PUNCTUATION.sub("", text[cue.end() :])


def _find_correction_cues(text: str) -> list[re.Match[str]]:
    """Find correction cues. "Wait" and "actually" count only at the start of a clause."""
    lowercase_text = text.lower()
    return [
        cue
        for cue in _CUE.find_all(lowercase_text)
        if RETRACTION.match(lowercase_text, cue.start())
        or lowercase_text[max(0, cue.start() - 6) : cue.start()].rstrip(" *(")[-1:] in ".!?\n—–-…,"
    ]


def _find_revision_spans(text: str, *, is_retracted: bool) -> list[str]:
    """Return candidate revisions, last first. With `is_retracted`, every sentence qualifies."""
    spans = []
    for sentence in reversed(split_sentences(text[-1500:])[-6:]):
        lowercase_text = sentence.lower()
        if restatement := _RESTATEMENT.search(lowercase_text):
            spans.append(sentence[restatement.end() :].lstrip())
        elif (
            is_retracted
            or lowercase_text.partition(",")[0] in BOOLEAN_ANSWERS
            or len(lowercase_text.split()) < 3
            or "=" in lowercase_text
            or CONCLUSION.match(lowercase_text)
        ):
            spans.append(sentence)
    return spans


def _is_same_kind(revised_answer: Answer, initial_answer: Answer) -> bool:
    if revised_answer.kind == initial_answer.kind == "text":
        return revised_answer.text[0].isupper() == initial_answer.text[0].isupper()
    return revised_answer.kind == initial_answer.kind and not revised_answer.text.startswith("not ")
