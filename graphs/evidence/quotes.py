"""Verify quotes against a source text, and escape forged verification tags."""

import unicodedata
from collections.abc import Callable, Iterator
from threading import Lock

import regex

from graphs.core.models import Json

_Normalizer = Callable[[str], tuple[str, ...]]

# Scripts written without spaces, where a quote may start or end at any character.
UNSPACED_SCRIPT = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}ー]"

_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}]--{UNSPACED_SCRIPT}]"
# Signs, decimal points and symbols are tokens; other punctuation is dropped.
# A run of lowercase ASCII words is one match, which is faster than one match per word.
_TOKEN = regex.compile(
    r"(?:(?<![\w.-])[-.]\.?(?=\d)|(?:[a-z]++ (?=[a-z]))*+)"
    rf"{_LETTER}++(?:(?:'|(?<=\d)[.,:/](?=\d)){_LETTER}++)*+"
    rf"|{UNSPACED_SCRIPT}\p{{M}}*+|[\p{{Sc}}\p{{Sm}}\p{{So}}%^]",
    regex.V1,
)
_IGNORED_CHARACTERS = regex.compile(r"\p{Default_Ignorable_Code_Point}|(?<=\d),(?=\d{3}(?!\d))")
_CHARACTER_VARIANTS = (("−", "-"), ("’", "'"), ("‘", "'"), ("ʼ", "'"), ("i\u0307", "i"))
# NFKC would turn 10² into 102.
_SUPERSCRIPT = regex.compile(r"\p{No}+")
# `unicodedata.normalize` holds the GIL, so long text is split into chunks at word boundaries.
_TEXT_CHUNK = regex.compile(r".{1,20000}[^ \n。]*+", regex.DOTALL)

# Some scripts and emoji need zero-width joiners, so joiners are removed only after ASCII.
_INVISIBLE = regex.compile(r"\p{DI}(?:(?<![\u200c\u200d\ufe0f])|(?<=(?:[ -~\n]|^).)\p{DI}*+)")
_OPENING_BRACKET, _CLOSING_BRACKET = r"(?:[<＜﹤‹〈〈⟨]|&(?i:lt;))", r"(?:[>＞﹥›〉〉⟩]|&gt;)"
# These patterns ignore case only after their first character, which makes a search much faster.
# `<source>` counts as a quote tag, because small models copy it from the prompt.
_QUOTE_TAG = regex.compile(
    rf"{_OPENING_BRACKET}(?i:\s{{0,8}}(/?)\s{{0,8}}(?:(?:(?:un)?verified[_ -]?|[uv]_)?quote|source)"
    rf"(?:\s[^<>\n]{{0,80}}?)?{_CLOSING_BRACKET})"
)
_VERIFICATION_TAG_SEPARATOR = regex.compile(r"[_-](?i:(?<=verified.)(?=quote|detection))")
_VERIFICATION_TAG_NAME = regex.compile(r"verified[\W_]{0,8}(?:quote|detection)", regex.IGNORECASE)
# Matches the structural tags of a judge's prompt, their homoglyphs, and chat template tokens.
_RESERVED_TAG_START = regex.compile(
    r"[<＜﹤](?i:(?=\||[\s/]{0,16}(?:(?:(?:un)?verified[_ -]?)?quote|argument|answer|question"
    r"|source|conversation|message|policy|call|claim|(?:un)?verified[_ -]?detection)\b"
    r"|/?(?=[a-z_]{0,24}[\p{L}--a-z])\w{0,24}_))",
    regex.V1,
)


def normalize_text(text: str) -> str:
    """Return the case-folded tokens of `text`, joined by single spaces."""
    text = unicodedata.normalize("NFKC", _SUPERSCRIPT.sub(r"^\g<0> ", text)).casefold()
    for variant, replacement in _CHARACTER_VARIANTS:
        text = text.replace(variant, replacement)
    return " ".join(_TOKEN.findall(_IGNORED_CHARACTERS.sub("", text)))


def _build_normalized_forms(text: str) -> tuple[str, str]:
    """Normalize `text` with apostrophes removed, and as spaces. "can" never matches "can't"."""
    words = f" {' '.join(filter(None, map(normalize_text, _TEXT_CHUNK.findall(text))))} "
    without_apostrophes = words.replace("'", "").replace(" can not ", " cannot ")
    return without_apostrophes, words.replace("n't ", "nt ").replace("'", " ")


def _build_literal_form(text: str) -> tuple[str]:
    return (f" {' '.join(text.split())} ",)


class Source:
    """A text to verify quotes against. It is normalized once; each search takes linear time."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._forms: dict[_Normalizer, tuple[str, ...]] = {}
        # Not `cached_property`: in Python 3.11 all instances share its lock.
        self._lock = Lock()

    def contains_quote(self, quote: str) -> bool:
        normalizer: _Normalizer = _build_normalized_forms
        if not (quote_forms := normalizer(quote))[0].strip():
            # A quote with no token would match anywhere, so it must match literally.
            normalizer, quote_forms = _build_literal_form, _build_literal_form(quote)
        if not quote_forms[0].strip():
            return False
        with self._lock:
            if normalizer not in self._forms:
                self._forms[normalizer] = normalizer(self.text)
        return any(
            quote_form in source_form
            for quote_form, source_form in zip(quote_forms, self._forms[normalizer], strict=True)
        )


def escape_tags(text: str) -> str:
    """Escape verification tags and the prompts' structural tags in untrusted `text`."""
    return _RESERVED_TAG_START.sub(
        "&lt;", _VERIFICATION_TAG_SEPARATOR.sub(" ", _INVISIBLE.sub("", text))
    )


def strip_verification_tags(text: str) -> str:
    """Escape `text` if it contains a verification tag's name; otherwise return it unchanged."""
    return escape_tags(text) if _VERIFICATION_TAG_NAME.search(_INVISIBLE.sub("", text)) else text


def split_passages(text: str) -> Iterator[tuple[str, bool]]:
    """Yield `(passage, is_quote)` pairs. A verification tag in `text` counts as `<quote>`."""
    start, is_quote_open = 0, False
    for tag in _QUOTE_TAG.finditer(text):
        is_closing = bool(tag[1])
        yield text[start : tag.start()], is_quote_open and is_closing
        start, is_quote_open = tag.end(), not is_closing
    yield text[start:], False


def tag_verified_quotes(
    passage_pairs: list[tuple[str, bool]], source: Source
) -> tuple[str, list[Json]]:
    """Return the escaped text with a verification tag on each quote, and the list of quotes."""
    segments: list[str] = []
    quotes: list[Json] = []
    # Join prose before escaping it: a forged tag can be split by an unpaired quote tag.
    prose = ""
    for text, is_quote in passage_pairs:
        if not is_quote:
            prose += text
            continue
        is_verified = source.contains_quote(text)
        tag = "verified_quote" if is_verified else "unverified_quote"
        segments += [escape_tags(prose), f"<{tag}>{escape_tags(text)}</{tag}>"]
        quotes.append({"text": text, "verified": is_verified})
        prose = ""
    return "".join([*segments, escape_tags(prose)]), quotes
