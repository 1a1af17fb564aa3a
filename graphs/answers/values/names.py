"""Parse short labels and names, and strip words that repeat the question."""

import re

from graphs.answers.answer import Answer
from graphs.answers.answer_types import AnswerType
from graphs.answers.lexicon import UNSPACED_CHARACTER, load_words
from graphs.answers.question import ParsedQuestion
from graphs.answers.text import cache_short_text, normalize_word, stem_word, strip_punctuation

NAME_PARTICLES = load_words("reply", "name_particle")

_STOP_WORDS = frozenset(
    map(normalize_word, load_words("reply", "stop_word", "copula", "approximately"))
) | {
    "would",
    "will",
}
_PRONOUNS = {"You", "You'll", "You'd", "We"}
_ARTICLES = load_words("reply", "article")
_TITLES = load_words("reply", "title")
_PARTICLES = re.compile(r"(是|为|は|です|である|입니다|이다|(?<=\w)[은는](?= ))")
_ELISION = re.compile(r"(?i)\b[ld]'(?=\w)")
_HYPHEN = re.compile(r"-(?<=\w-)(?=[^\W\d])")


def _split_words(text: str) -> list[str]:
    return (text if text.isascii() else _PARTICLES.sub(r" \1 ", text)).split()


def is_question_word(word: str, question: ParsedQuestion) -> bool:
    """Return whether `word` is a stop word or occurs in the question."""
    normalized_word = normalize_word(word)
    if (
        not normalized_word
        or normalized_word in _STOP_WORDS
        or stem_word(word) in question.repeatable_stems
    ):
        return True
    return (
        not word.isascii()
        and bool(UNSPACED_CHARACTER.match(word))
        and strip_punctuation(word) in question.main_sentence
    )


def strip_question_words(text: str, question: ParsedQuestion) -> str:
    """Strip the leading and trailing words of `text` that repeat the question."""
    words = _split_words(text)
    novel_indices = [
        index for index, word in enumerate(words) if not is_question_word(word, question)
    ]
    if not novel_indices:
        return ""
    start, end = novel_indices[0], novel_indices[-1] + 1
    # "Mexico City" keeps its first word even where the question names Mexico.
    while start and _are_one_name(words[start - 1], words[start]):
        start -= 1
    while end < len(words) and _are_one_name(words[end - 1], words[end], extends_right=True):
        end += 1
    return strip_punctuation(" ".join(words[start:end]))


def _are_one_name(first_word: str, second_word: str, *, extends_right: bool = False) -> bool:
    if extends_right and len(strip_punctuation(second_word)) == 1 and second_word[0].isupper():
        return True  # For example "vitamin A"
    are_capitalized = (
        first_word[0].isupper() and second_word[0].isupper() and first_word[-1].isalpha()
    )
    return (
        are_capitalized
        and normalize_word(second_word if extends_right else first_word) not in _STOP_WORDS
        and "'" not in first_word
    )


def is_name_word(word: str) -> bool:
    is_capitalized = word.lstrip("\"'")[:1].isupper() and word not in _PRONOUNS
    return is_capitalized or word in NAME_PARTICLES


def parse_name(text: str, question: ParsedQuestion) -> Answer | None:
    """Return a text answer whose key ignores case, accents, articles and hyphens."""
    text = strip_punctuation(text)
    region = ""
    if question.answer_type is AnswerType.LOCATION and text.count(", ") == 1:
        text, region = text.split(", ")
    words = normalize_name(text)
    if not words:
        return Answer("text", text, "".join(text.split())) if text else None
    if (
        len(words) > 1
        and words[-1] in question.category_words
        and stem_word(words[0]) not in question.repeatable_stems
    ):
        words = words[:-1]  # If the question asks for an ocean, "Pacific Ocean" equals "Pacific".
    qualifiers = normalize_name(region)
    if len(text) == 2 and text[0].isupper():
        qualifiers = (text,)  # Case is significant in symbols: Co and CO differ.
    if question.answer_type is AnswerType.PERSON and _is_full_name(text):
        qualifiers, words = tuple(part for part in words[:-1] if part not in _TITLES), words[-1:]
    return Answer(
        "text", text, " ".join(words), frozenset(["".join(qualifiers)] if qualifiers else [])
    )


@cache_short_text
def normalize_name(text: str) -> tuple[str, ...]:
    if not any(map(str.isalnum, text)):
        return ()
    spaced_text = _HYPHEN.sub(" ", _ELISION.sub("", text))
    words = [word if word[0] == "-" else normalize_word(word) for word in spaced_text.split()]
    if len(words) > 1 and words[0] in _ARTICLES and len(words[1]) > 1:
        words = words[1:]
    return tuple(
        part.replace(".", "") if not part[:1].isdigit() else part for part in words if part
    )


def _is_full_name(text: str) -> bool:
    """Return whether the last word is a surname, unlike in "Henry VIII" or "Peter the Great"."""
    words = text.split()
    if not 1 < len(words) < 5 or {"the", "of", "and", "&"} & set(words) or "," in text:
        return False
    return all(map(is_name_word, words)) and words[-1].istitle() and len(words[-1]) > 2
