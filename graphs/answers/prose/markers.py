"""Find answer markers: "The answer is…", "Antwort:", a LaTeX box or an XML tag."""

import re
from itertools import takewhile
from typing import NamedTuple

from graphs.answers.latex import find_boxes
from graphs.answers.lexicon import COPULA, RETRACTION, load_phrases
from graphs.answers.question import ParsedQuestion
from graphs.answers.text import get_first_sentence, split_sentences, strip_bullet

_ANSWER_NOUNS = load_phrases("reply", "answer")
_ANSWER_MODIFIERS = load_phrases("reply", "answer_modifier")
_ATTRIBUTION_CUES = load_phrases("reply", "attribution")
_QUESTION_REFERENCE = re.compile(r" (?:to|for) [^.:?\n]{1,60}?(?= is\b|:)")
_CONDITION = re.compile(r"(?:^|[.!?\n(] ?)(?:but |however, )?if [^.!?\n]*$")
_CLAUSE_END = re.compile(r"[.!?\n,;]|\bbut\b")
_GAP = re.compile(r"[ *_,]*")
_SEPARATOR = re.compile(r"[:=—–→>]|- |\n")
_INTRODUCTION = re.compile(r"(?:[^\n:]{0,40}:)?[ *]*\n\s*")  # Precedes an answer on the next line
_LAST_LINE = re.compile(r"(?:####|A:) *(\S.{0,200})")
_TRAILING_MARKER = re.compile(
    r" is (?:the )?(?:correct|right|best|final) (?:answer|option|choice)| is the answer"
)
# Matches "Answer's 5", Polish "to" and verb-final or verbless languages, but not "Answer 1:"
_IMPLICIT_COPULA = re.compile(
    r"'s |from \S+ to |(?<=ź )to |(?<!answer )(?<!answers )(?=-?\d+(?![\d:)]))"
)
_BETWEEN_BOXES = re.compile(r" ?,?\s{0,4}(?:(?:and|or) )?(?:\w ?= ?)?")
_MAX_MARKER_COUNT = 12  # Per reply and marker type


class Marker(NamedTuple):
    start: int
    end: int
    span: str
    is_exact: bool = False  # Whether `span` contains only the answer


def find_markers(text: str, question: ParsedQuestion) -> list[Marker]:
    """Return the last answer markers of `text`, sorted by offset."""
    lowercase_text = text.lower()
    nouns = _ANSWER_NOUNS.find_all(lowercase_text)[-_MAX_MARKER_COUNT:]
    markers = [marker for noun in nouns if (marker := _parse_leading_marker(text, noun))]
    if nouns or "correct" in lowercase_text:
        markers += [
            _parse_trailing_marker(text, match)
            for match in list(_TRAILING_MARKER.finditer(lowercase_text))[-_MAX_MARKER_COUNT:]
        ]
    if "\\" in text:
        markers += _find_box_markers(text)
    line = _LAST_LINE.fullmatch(text, text.rfind("\n") + 1)
    if line and not (line[0][0] == "A" and "A" in question.options):
        markers.append(Marker(line.start(), len(text), line[1]))
    return sorted(
        [marker for marker in markers if not _is_conditional(marker, lowercase_text)] or markers
    )


def _is_conditional(marker: Marker, lowercase_text: str) -> bool:
    """Return whether `marker` follows a condition, as in "If you meant 3, the answer is 12"."""
    prefix = lowercase_text[max(0, marker.start - 120) : marker.start]
    return "if " in prefix and not marker.is_exact and bool(_CONDITION.search(prefix))


def _find_box_markers(text: str) -> list[Marker]:
    """Return a marker per box. Adjacent boxes, such as two roots, are merged into one."""
    markers: list[Marker] = []
    for start, end, span in find_boxes(text)[-_MAX_MARKER_COUNT:]:
        if (
            markers
            and markers[-1].span != span
            and _BETWEEN_BOXES.fullmatch(text, markers[-1].end, start)
        ):
            previous_marker = markers.pop()
            markers.append(Marker(start, end, f"{previous_marker.span} and {span}", is_exact=True))
        else:
            markers.append(Marker(start, end, span, is_exact=True))
    return markers


def _parse_leading_marker(text: str, noun: re.Match[str]) -> Marker | None:
    lowercase_text = noun.string
    prefix = _CLAUSE_END.split(lowercase_text[max(0, noun.start() - 50) : noun.start()])[-1]
    offset = _skip_copula(lowercase_text, noun.end(), is_heading=len(prefix.split()) < 3)
    if offset is None or (_ATTRIBUTION_CUES.search(prefix) and not prefix.endswith("correct ")):
        return None
    if prefix.endswith("<"):
        end = lowercase_text.find("</", offset)
        return Marker(noun.start(), end, text[offset:end], is_exact=True) if end > 0 else None
    remainder = text[offset : offset + 600]
    introduction = _INTRODUCTION.match(remainder)
    remainder = remainder[introduction.end() :] if introduction else remainder.lstrip(" :")
    span = get_first_sentence(remainder)
    if not span or span.endswith("?"):
        return None
    if retraction := RETRACTION.search(span.lower(), 1):
        span = span[: retraction.start()].rstrip(" ,—–-")
    end = text.find(span, offset) + len(span)
    if introduction and len(items := get_list_items(split_sentences(remainder))) > 1:
        span = join_list_items(items, remainder)
    elif introduction and span[0] in "-*•":
        span = strip_bullet(span)
    # Remove the closing `**` of a bold span that starts before the noun.
    return Marker(noun.start(), end, span.replace("**", "", 1) if span.count("**") % 2 else span)


def get_list_items(lines: list[str]) -> list[str]:
    """Return the leading list items of `lines`, without their bullets."""
    return [
        strip_bullet(line) for line in takewhile(lambda line: line != strip_bullet(line), lines)
    ]


def join_list_items(items: list[str], first_line: str) -> str:
    """Join `items` with commas if the list is numbered (ordered), and otherwise with "and"."""
    return (", " if first_line[0].isdigit() else " and ").join(items)


def _skip_copula(lowercase_text: str, offset: int, *, is_heading: bool) -> int | None:
    if reference := _QUESTION_REFERENCE.match(lowercase_text, offset):
        offset = reference.end()
    offset = _skip_gap(lowercase_text, offset)
    if modifier := _ANSWER_MODIFIERS.match(lowercase_text, offset):
        offset = _skip_gap(lowercase_text, modifier.end())
    copula = COPULA.match(lowercase_text, offset) or _SEPARATOR.match(lowercase_text, offset)
    copula = copula or _IMPLICIT_COPULA.match(lowercase_text, offset)
    if not copula or (copula[0] == "\n" and not is_heading):
        return None
    return copula.end() - (copula[0] == "\n")


def _skip_gap(text: str, offset: int) -> int:
    gap = _GAP.match(text, offset)
    return gap.end() if gap else offset


def _parse_trailing_marker(text: str, match: re.Match[str]) -> Marker:
    previous_sentences = split_sentences(text[max(0, match.start() - 200) : match.start()])
    return Marker(
        match.start(),
        match.end(),
        strip_bullet(previous_sentences[-1]) if previous_sentences else "",
    )
