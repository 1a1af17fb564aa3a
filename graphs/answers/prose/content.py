"""Select the sentences of a reply that may contain its answer."""

import re

from graphs.answers.answer_types import AnswerType
from graphs.answers.lexicon import NEGATION, load_phrases
from graphs.answers.prose.markers import get_list_items, join_list_items
from graphs.answers.question import ParsedQuestion
from graphs.answers.statements.choices import parse_leading_label
from graphs.answers.text import (
    find_bold_spans,
    split_sentences,
    strip_bullet,
    strip_markdown,
    strip_punctuation,
)

CONCLUSION = load_phrases("reply", "conclusion")

_PREAMBLE = load_phrases("reply", "preamble")
_OFFER = load_phrases("reply", "offer")
_DIGRESSION = load_phrases("reply", "digression")
_APPROVAL = load_phrases("reply", "approval")
_SOLVED = re.compile(r"(?:^|[:,] |[a-z]{2} )[a-z] = -?[\d.]+$")
_CHECK = re.compile(r"[^=]*[\d)] (= -?\d+)(?: ?[✓✔✅])?\.?")
_WORDLESS = re.compile(r"\W+|</?\w+>")


def normalize_sentence(sentence: str) -> str:
    """Lowercase `sentence`, and strip its bullet and leading markup."""
    return strip_bullet(sentence).lower().lstrip(" *_#>(¿¡")


def select_content_sentences(text: str, question: ParsedQuestion) -> list[str]:
    """Return the sentences of `text` without greetings, offers, digressions and headings."""
    sentences = split_sentences(text)
    if len(sentences) < 2:
        return [sentence for sentence in sentences if " " not in sentence or sentence[-1] != "?"]
    content_sentences: list[str] = []
    is_in_digression = False
    for index, sentence in enumerate(sentences):
        lowercase_text = normalize_sentence(sentence).rstrip("*) ")
        if content_sentences and _DIGRESSION.match(lowercase_text):
            is_in_digression = lowercase_text.endswith(":") or sentence.startswith("#")
        elif is_in_digression and not CONCLUSION.match(lowercase_text):
            continue
        elif lowercase_text.endswith(":"):
            content_sentences = content_sentences or _join_with_list(
                sentence, sentences[index + 1 :], question
            )
        elif content_sentences and _is_solution_check(
            lowercase_text, content_sentences[-1], question
        ):
            continue
        elif not _is_boilerplate(sentence, lowercase_text, is_first=not content_sentences):
            content_sentences.append(sentence)
            is_in_digression = False
    return (
        _collapse_option_review(content_sentences, question)
        if question.options
        else content_sentences
    )


def _join_with_list(
    introduction: str, following_sentences: list[str], question: ParsedQuestion
) -> list[str]:
    """Join an introduction such as "The colors are:" with its list items into one sentence."""
    items = get_list_items(following_sentences)
    if items and question.answer_type not in (AnswerType.NUMBER, AnswerType.CHOICE):
        return [f"{introduction} {join_list_items(items, following_sentences[0])}"]
    return [introduction] if find_bold_spans(introduction) else []


def _is_solution_check(sentence: str, previous_sentence: str, question: ParsedQuestion) -> bool:
    """Return whether `sentence` substitutes the solution, like "2(7) - 4 = 10" after "y = 7"."""
    equation = _CHECK.fullmatch(sentence)
    if not equation or not _SOLVED.search(strip_punctuation(strip_markdown(previous_sentence))):
        return False
    return "solve" in question.main_sentence and strip_punctuation(question.main_sentence).endswith(
        equation[1]
    )


def _is_boilerplate(sentence: str, lowercase_text: str, *, is_first: bool) -> bool:
    is_heading = sentence.startswith("#") and not any(
        map(str.isdigit, lowercase_text.partition(":")[2])
    )
    if lowercase_text.endswith("?") or is_heading or _WORDLESS.fullmatch(sentence):
        return True
    if is_first:
        is_name = " " in sentence and strip_markdown(sentence).istitle() and "!" not in sentence
        is_short = len(lowercase_text.split()) < 6 and "," not in lowercase_text
        return (
            is_short and not is_name and bool(_PREAMBLE.match(lowercase_text))
        )  # Excludes "Great Britain"
    return "=" not in lowercase_text and bool(_OFFER.match(lowercase_text))


def _collapse_option_review(sentences: list[str], question: ParsedQuestion) -> list[str]:
    """Reduce an option-by-option review to the option that it approves."""
    labels = [
        parse_leading_label(strip_markdown(strip_bullet(sentence)), question)
        for sentence in sentences
    ]
    if len(set(labels) - {None}) < 2:
        return sentences
    first_label = next(iter(question.options))
    starts_with_review = (
        labels[0] == first_label and labels.count(first_label) == 1 and any(labels[1:3])
    )
    content_sentences = []
    for index, label in enumerate(labels):
        has_continuation = index + 1 < len(sentences) and not labels[index + 1]
        assessment = (
            sentences[index] + (f" {sentences[index + 1][:30]}" if has_continuation else "")
        ).lower()
        if label and _APPROVAL.search(assessment) and not NEGATION.search(assessment):
            content_sentences.append(f"So {label}")
        elif not label or (index == 0 and not starts_with_review):
            content_sentences.append(sentences[index])
    return content_sentences
