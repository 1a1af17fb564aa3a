"""Normalize model output, and split it into sentences and words."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypeVar

from graphs.answers.lexicon import load_table
from graphs.core import text as core_text

_T = TypeVar("_T")

HAS_DIGIT = re.compile(r"\d")
NUMERAL = re.compile(r"\d+(?:[.,/]\d+)*")

_CHARACTER_REPLACEMENTS = (
    dict.fromkeys("−‐‑", "-")
    | dict.fromkeys("‘’", "'")
    | dict.fromkeys("“”„«»「」『』《》", '"')
    | dict.fromkeys("\u200b\u200e\u200f\ufe0f\ufeff", "")
    | {"，": ", ", "、": ", ", "،": ",", "！": "! ", "？": "? ", "؟": "?", "。": ". ", "।": "."}
    | {"٫": ".", "٬": ",", "İ": "I", "º": "°"}
    | {character: " " + unicodedata.normalize("NFKC", character) for character in "½⅓⅔¼¾⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"}
)
_REPLACEABLE_CHARACTER = re.compile(f"[{''.join(_CHARACTER_REPLACEMENTS)}]")
_SUPERSCRIPT = re.compile("[⁻⁰¹²³⁴-⁹][⁻⁰¹²³⁴-⁹]*")
_NUMBER_SUBSCRIPT = re.compile("(?<=[0-9])(?=[₀-₉])")
_SENTENCE_END = re.compile(
    r"""[.!?](?:
        # No boundary after an initial or an abbreviation,
        (?<!(?<![\w°])[A-Z]\.) (?<!\b(?:Mr|Ms|Dr|St|Mt|vs|Rs|sq|Jr)\.) (?<!Mrs\.) (?<!approx\.)
        (?<![ie]\.[eg]\.) (?<!^[a-z]\.) [*"')]{0,3}\ +
        # unless the next word is not a name, as in "It is B. The others are wrong".
        | (?<=\b[A-Z]\.) \**\ + (?=(?:The|It|This|That|Let|Wait|Actually|So|I|Hope
          |But|No|Option|Note|At|In|We|If|They|There|Therefore|However)\b)
    )""",
    re.VERBOSE,
)
_ITEM_NUMBER = re.compile(r"[*# ]*\d\d?")
_BULLET = re.compile(r"(?:[-*•+]|\d{1,2}[.)]) +(?=\S)")
_MARKUP = re.compile(r"\*\*|`+|(?<!\w)__|__(?!\w)|^[#>]++ ++(?=\W*+\w)|[☀-➿🌀-🫿]")
_MARKUP_CHARACTER = re.compile("[*`_#>☀-➿🌀-🫿]")
_ITALIC = re.compile(r"(?<![\w)*])([*_])([^\s*_](?:[^*_]{0,80}[^\s*_])?)\1(?![\w(])")
_BOLD = re.compile(r"\*\*([^*]{1,200})\*\*(:?)")
_PUNCTUATION = " \t\n.,;:!?\"'¿¡"
_WORD_PUNCTUATION = _PUNCTUATION + "()"
_STEM_PUNCTUATION = _WORD_PUNCTUATION + "*`"
_ACCENT = re.compile("[\u0300-\u036f](?<=[a-z].)[\u0300-\u036f]*")
_WORD = re.compile(r"\w+")
_LANGUAGES = load_table("languages")


def cache_short_text(function: Callable[[str], _T]) -> Callable[[str], _T]:
    """Memoize `function`, except for long arguments, which would make the cache unbounded."""
    cached_function = lru_cache(maxsize=8192)(function)
    return lambda text: cached_function(text) if len(text) < 40 else function(text)


# The line break keeps a sentence from spanning the removed text.
truncate_middle = partial(core_text.truncate_middle, separator="…\n…")


def normalize_excerpt(text: str, head_length: int, tail_length: int) -> str:
    """Truncate before and after normalizing, which can expand a character 18-fold."""
    return truncate_middle(
        normalize_unicode(truncate_middle(text, head_length, tail_length)), head_length, tail_length
    )


def normalize_unicode(text: str) -> str:
    """Map character variants to one form. Lowercasing the result preserves all offsets."""
    if text.isascii():
        return text
    text = _REPLACEABLE_CHARACTER.sub(
        lambda character: _CHARACTER_REPLACEMENTS[character[0]], escape_surrogates(text)
    )
    # NFKC alone would turn 10² into 102, and 37₈ into 378.
    text = _SUPERSCRIPT.sub(lambda exponent: "^" + _format_exponent(exponent[0]), text)
    text = _NUMBER_SUBSCRIPT.sub("_", text)
    return unicodedata.normalize("NFKC", text).replace("⁄", "/").replace("−", "-").replace("İ", "I")


def escape_surrogates(text: str) -> str:
    """Escape lone surrogates, which JSON can contain but UTF-8 cannot encode."""
    return text.encode(errors="backslashreplace").decode()


def _format_exponent(exponent: str) -> str:
    return exponent if len(exponent) == 1 else f"{{{exponent}}}"


def split_sentences(text: str) -> list[str]:
    sentences = []
    is_multiline = "\n" in text  # In single-line text, "42. That is all." is not a list item.
    for line in map(str.strip, text.splitlines()):
        start = 0
        for end in _SENTENCE_END.finditer(line):
            if is_multiline and _ITEM_NUMBER.fullmatch(line, 0, end.start()):
                continue
            sentences.append(line[start : end.end()].rstrip())
            start = end.end()
        if line[start:].strip("-*_=#| "):
            sentences.append(line[start:])
    return sentences


def get_first_sentence(text: str) -> str:
    return next(iter(split_sentences(text.lstrip().partition("\n")[0])), "")


def strip_bullet(line: str) -> str:
    return line[bullet.end() :] if (bullet := _BULLET.match(line)) else line


def strip_markdown(text: str) -> str:
    """Remove Markdown markup and emoji."""
    if not _MARKUP_CHARACTER.search(text):
        return text.strip() or text
    text = _MARKUP.sub("", text).strip() or text
    return _ITALIC.sub(r"\2", text) if "*" in text or "_" in text else text


def find_bold_spans(sentence: str) -> list[str]:
    """Return the bold spans, except headings such as "**Step 1:**"."""
    if "**" not in sentence:
        return []
    spans = _BOLD.findall(sentence)
    return [
        strip_punctuation(span) for span, colon in spans if not colon and not span.endswith(":")
    ]


def strip_punctuation(text: str) -> str:
    """Strip surrounding punctuation, except a leading decimal point as in `.5`."""
    stripped_text = text.strip(_PUNCTUATION)
    if stripped_text[:1].isdigit() and text.lstrip().startswith("."):
        return "." + stripped_text
    return stripped_text


@cache_short_text
def normalize_word(word: str) -> str:
    """Casefold `word`, and strip its surrounding punctuation and Latin accents."""
    word = word.strip(_WORD_PUNCTUATION).casefold().removesuffix("'s")
    return word if word.isascii() else _strip_accents(word)


def _strip_accents(text: str) -> str:
    return _ACCENT.sub("", unicodedata.normalize("NFD", text))


@cache_short_text
def stem_word(word: str) -> str:
    """Return an approximate stem, so that "Makes" matches "make"."""
    word = normalize_word(word.strip(_STEM_PUNCTUATION))
    if len(word) < 4 or not word.isalpha():
        return word
    return word.removesuffix("ing").removesuffix("ed").rstrip("s").rstrip("eiy")


def find_stems(stems: frozenset[str], text: str) -> set[str]:
    """Return the `stems` that occur in `text`. Only words with a matching prefix are stemmed."""
    text = text.casefold() if text.isascii() else _strip_accents(text.casefold())
    prefixes = tuple(stem for stem in stems if stem in text)
    if not prefixes:
        return set()
    return {
        stem_word(word)
        for word in text.split()
        if word.lstrip(_STEM_PUNCTUATION).startswith(prefixes)
    } & stems


def detect_language(text: str) -> str | None:
    languages = [_LANGUAGES[word] for word in _WORD.findall(text.lower()) if word in _LANGUAGES]
    return max(dict.fromkeys(languages), key=languages.count) if languages else None
