"""Load the word lists from this package's TOML files, and match text against them."""

import re
import tomllib
from collections.abc import Iterable
from functools import cached_property
from importlib.resources import files
from itertools import groupby
from typing import Any

# Scripts without spaces between words, or with particles attached to words
UNSPACED_SCRIPTS = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
UNSPACED_CHARACTER = re.compile(f"[{UNSPACED_SCRIPTS}]")
_LETTER = re.compile(rf"[^\W{UNSPACED_SCRIPTS}]|[\u0900-\u0963]")


class PhraseMatcher:
    """Matches complete phrases in lowercase text. `*` matches a suffix, and `~` up to 5 words."""

    def __init__(self, phrases: Iterable[str]) -> None:
        self.phrases = frozenset(phrases)

    def search(self, text: str, start: int = 0) -> re.Match[str] | None:
        return (self._ascii_pattern if text.isascii() else self._unicode_pattern).search(
            text, start
        )

    def match(self, text: str, start: int = 0) -> re.Match[str] | None:
        return (self._ascii_pattern if text.isascii() else self._unicode_pattern).match(text, start)

    def find_all(self, text: str) -> list[re.Match[str]]:
        return list(
            (self._ascii_pattern if text.isascii() else self._unicode_pattern).finditer(text)
        )

    @cached_property
    def _ascii_pattern(self) -> re.Pattern[str]:
        return _compile_phrases(phrase for phrase in self.phrases if phrase.isascii())

    @cached_property
    def _unicode_pattern(self) -> re.Pattern[str]:
        return _compile_phrases(self.phrases)


def _compile_phrases(phrases: Iterable[str]) -> re.Pattern[str]:
    """Build a pattern that branches on the first character for speed, longest phrase first."""
    branches = []
    sorted_phrases = sorted(phrases, key=lambda phrase: (phrase[0], -len(phrase), phrase))
    for first_character, group in groupby(sorted_phrases, key=lambda phrase: phrase[0]):
        letters = "a-zß-ɏ" if first_character < "Ͱ" else "Ͱ-ԯء-يऀ-ॣ"  # Latin or other
        boundary = f"(?<![{letters}].)" if _LETTER.match(first_character) else ""
        suffixes = "|".join(map(_build_suffix_pattern, group))
        branches.append(f"{re.escape(first_character)}{boundary}(?:{suffixes})")
    return re.compile("|".join(branches) or "(?!)")


def _build_suffix_pattern(phrase: str) -> str:
    pattern = re.escape(phrase[1:]).replace(r"\*", r"\w{0,12}")
    pattern = pattern.replace(r"\ \~", r"(?: [^\s.?!]{1,24}){0,5}?")
    return pattern + (r"(?!\w)" if _LETTER.match(phrase[-1]) else "")


def _load_toml(name: str) -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath(name).read_text(encoding="utf-8"))


_SECTIONS = _load_toml("words.toml") | _load_toml("measures.toml")


def _split_entries(entry_text: str) -> list[str]:
    return [entry.strip() for entry in entry_text.replace("\n", "|").split("|") if entry.strip()]


def load_phrases(section: str, *names: str) -> PhraseMatcher:
    return PhraseMatcher(
        entry for name in names for entry in _split_entries(_SECTIONS[section][name])
    )


def load_words(section: str, *names: str) -> frozenset[str]:
    return load_phrases(section, *names).phrases


def load_table(section: str) -> dict[str, str]:
    """Return a mapping from each spelling in `section` to its TOML key."""
    return {
        entry: name
        for name, entry_text in _SECTIONS[section].items()
        for entry in _split_entries(entry_text)
    }


COPULA = load_phrases("reply", "copula")
NEGATION = load_phrases("reply", "negation")
RETRACTION = load_phrases("reply", "retraction")
