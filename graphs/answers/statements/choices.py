"""Find the option that a sentence selects, by label or by text."""

import re

from graphs.answers.answer import Answer
from graphs.answers.lexicon import NEGATION, UNSPACED_CHARACTER, load_words
from graphs.answers.question import ParsedQuestion
from graphs.answers.text import HAS_DIGIT, strip_punctuation
from graphs.answers.values.names import normalize_name
from graphs.answers.values.quantities import find_quantities
from graphs.answers.values.span import BOOLEAN_ANSWERS, parse_value

_OPTION = "(?i:" + "|".join(load_words("reply", "option")) + ")s?"
_LABEL = r"([A-Za-z]|\d{1,2})"
_LEADING_LABEL = re.compile(rf"(?:{_OPTION} ?)?[(\[]?{_LABEL}(?:[)\]]|[.:](?= )| [-–—] |$)")
_MENTION = re.compile(
    rf"{_OPTION} ?\(?{_LABEL}(?![A-Za-z\d])|[(\[]{_LABEL}[)\]]"
    r"|(?<![A-Za-z\d'°.-])([B-HJ-Z]|[AI](?! (?!is\b|and\b|or\b|seems\b)[a-z]))(?![A-Za-z\d'+#-])"
)
_ARTICLE = re.compile(r"^(?:the|an?) ")
_IN_WORD = re.compile(r"[\w-]")
_ONLY_LABELS = re.compile(r"(?:\(?[A-Z]\)?(?:,? (?:and|or|&) |, ?|$))+")


def build_choice(label: str, question: ParsedQuestion) -> Answer:
    """Return the answer for option `label`. An unlabeled yes or no option is a boolean."""
    if label == question.options[label]:
        return BOOLEAN_ANSWERS.get(label.lower()) or Answer("choice", label)
    return Answer("choice", label)


def parse_leading_label(text: str, question: ParsedQuestion) -> str | None:
    match = _LEADING_LABEL.match(text)
    return match[1].upper() if match and match[1].upper() in question.options else None


def parse_choice(span: str, question: ParsedQuestion) -> Answer | None:
    """Return the option whose text equals `span`, or whose label starts it."""
    span = strip_punctuation(span)
    options = question.options
    if len(span) > 3 and _ONLY_LABELS.fullmatch(span):
        return _parse_multiple_labels(span, question)
    label = parse_leading_label(span, question)
    # For a bare number, a match on option text takes precedence over a match on label.
    if label and not span.isdecimal():
        return build_choice(label, question)
    key = normalize_name(span)
    matching_labels = [label for label, text in options.items() if strip_punctuation(text) == span]
    matching_labels = matching_labels or [
        label for label, text in options.items() if key and normalize_name(text) == key
    ]
    if not matching_labels and (value := parse_value(span, question)) and value.kind != "choice":
        matching_labels = _find_labels_by_value(value, question)
    label = matching_labels[0] if len(matching_labels) == 1 else label
    return build_choice(label, question) if label else None


def find_mentioned_choice(clause: str, question: ParsedQuestion) -> Answer | None:
    """Return the only option that `clause` mentions, or None if the clause is negated."""
    quoted_labels, remainder = _extract_quoted_options(clause, question)
    if NEGATION.search(remainder.lower()):
        return None
    mentions = (match[match.lastindex or 0].upper() for match in _MENTION.finditer(remainder))
    labels = {mention for mention in mentions if mention in question.options} or quoted_labels
    if not labels and HAS_DIGIT.search(clause):
        quantities = [
            quantity for quantity in find_quantities(clause, question) if not quantity.is_operand
        ]
        quantities = [quantity for quantity in quantities if quantity.answer.text[0] not in "<>"]
        labels = (
            set(_find_labels_by_value(quantities[-1].answer, question)) if quantities else labels
        )
    return build_choice(labels.pop(), question) if len(labels) == 1 else None


def _parse_multiple_labels(span: str, question: ParsedQuestion) -> Answer | None:
    labels = sorted(set(filter(str.isupper, span)))
    if " or " in span or not set(labels) <= question.options.keys():
        return None
    return Answer("choice", ", ".join(labels))


def _find_labels_by_value(value: Answer, question: ParsedQuestion) -> list[str]:
    values = {label: parse_value(text[:200], question) for label, text in question.options.items()}
    return [
        label
        for label, option_value in values.items()
        if option_value
        and option_value.canonical_key == value.canonical_key
        and option_value.is_compatible_with(value)
    ]


def _extract_quoted_options(clause: str, question: ParsedQuestion) -> tuple[set[str], str]:
    """Return the labels of the options whose text is in `clause`, and the remaining clause."""
    labels = set()
    for label, text in sorted(question.options.items(), key=lambda item: -len(item[1])):
        option_text = _ARTICLE.sub("", strip_punctuation(text).lower())
        start = (
            clause.lower().find(option_text)
            if len(option_text) > 1 and not option_text.isdecimal()
            else -1
        )
        end = start + len(option_text)
        adjacent_characters = (
            clause[max(0, start - 1) : start] + clause[end : end + 2].removeprefix("s")[:1]
        )
        if start >= 0 and (
            UNSPACED_CHARACTER.match(option_text) or not _IN_WORD.search(adjacent_characters)
        ):
            labels.add(label)
            # Without a placeholder, the article in "A stack" would be parsed as a label.
            placeholder = "that" if clause[:start].endswith(" ") else " "
            clause = clause[:start] + placeholder + clause[end:]
    return labels, clause
