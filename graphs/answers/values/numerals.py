"""Parse numbers written in digits or in words."""

import re
from fractions import Fraction

from text_to_num import alpha2digit  # type: ignore[import-untyped]

from graphs.answers.lexicon import load_table

LANGUAGES = ("en", "es", "fr", "de", "it", "pt", "nl")

_NUMERALS = {word: int(value) for word, value in load_table("numerals").items()}
_DENOMINATORS = load_table("fractions")
_FRACTION = re.compile(
    r"(?i)\b(and )?(an?|one|two|three|four|five|seven|nine)[ -](" + "|".join(_DENOMINATORS) + r")\b"
)
_ARTICLE = re.compile(r"(?i)\ba (?=hundred|thousand|million|billion|dozen)")
_HAN = re.compile(
    "(?<![\\d第])[零〇一二两三四五六七八九十][零〇一二两三四五六七八九十百千]*+(?![共起些样定般下])"
)
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:([.,])\d{3})(?:\1\d{3})*|[1-9]\d?(?:,\d\d)+,\d{3}")


def is_ambiguous(digits: str) -> bool:
    """Return whether the value depends on the language, as for 1,500 and 1.500."""
    return 4 < len(digits) < 8 and digits[-4] in ".," and digits[:-4].isdigit() and digits[0] != "0"


def parse_digits(digits: str, *, has_decimal_comma: bool = False) -> Fraction | int | None:
    """Return the exact value of digits with separators, or None if they are not one number."""
    if digits.isdecimal():
        return int(digits)
    has_spaces = " " in digits or "'" in digits
    digits = digits.replace(" ", "").replace("'", "")
    if is_ambiguous(digits) and not has_spaces:
        is_grouped = (digits[-4] == ".") == has_decimal_comma
    else:
        is_grouped = digits.isdecimal() or (not has_spaces and bool(_GROUPED.fullmatch(digits)))
    if is_grouped:
        return _parse_grouped_integer(digits)
    separator_index = max(digits.rfind("."), digits.rfind(","))
    integer_digits, fraction_digits = digits[:separator_index] or "0", digits[separator_index + 1 :]
    if not integer_digits.isdecimal() and (
        digits[separator_index] in integer_digits or not _GROUPED.fullmatch(integer_digits)
    ):
        return None
    value = Fraction(
        _parse_grouped_integer(integer_digits + fraction_digits), 10 ** len(fraction_digits)
    )
    if len(fraction_digits) >= 9:  # Possibly a repeating decimal, rounded or truncated
        simple_fraction = value.limit_denominator(1000)
        is_repeating = 10**9 % simple_fraction.denominator != 0
        # A double has about 16 significant digits, so a calculator's last ones may be wrong.
        precision = len(fraction_digits) - (
            len((integer_digits + fraction_digits).lstrip("0")) in (16, 17)
        )
        if is_repeating and abs(simple_fraction - value) < Fraction(1, 10**precision):
            return simple_fraction
    return value


def _parse_grouped_integer(digits: str) -> int:
    return int(digits.replace(",", "").replace(".", ""))


def convert_number_words(text: str, language: str) -> str:
    """Replace the number words in `text` with digits."""
    if language == "en":
        text = _FRACTION.sub(_format_fraction, text)
        text = {"half": "1/2"}.get(text.lower(), text)
        text = _ARTICLE.sub("one ", text)
    if not text.isascii():
        text = _HAN.sub(lambda match: str(_parse_han_numeral(match[0])), text)
        text = _convert_lexicon_numerals(text)
    return str(alpha2digit(text, language, 0)) if language in LANGUAGES else text


def _format_fraction(match: re.Match[str]) -> str:
    numerator = "1" if match[2].lower() in ("a", "an") else alpha2digit(match[2], "en", 0)
    return f"{'and ' if match[1] else ''}{numerator}/{_DENOMINATORS[match[3].lower()]}"


def _parse_han_numeral(numeral: str) -> int:
    total = pending_digits = 0
    for value in map(_NUMERALS.__getitem__, numeral):
        if value < 10:
            pending_digits = pending_digits * 10 + value
        else:
            total, pending_digits = total + (pending_digits or 1) * value, 0
    return total + pending_digits


def _convert_lexicon_numerals(text: str) -> str:
    output_words: list[str] = []
    previous_value = 0
    for word in text.split(" "):
        value = _NUMERALS.get(word.lower())
        if (
            value is not None
            and previous_value >= 20
            and len(str(value)) < len(str(previous_value))
        ):
            output_words[-1] = str(int(output_words[-1]) + value)
        else:
            output_words.append(word if value is None else str(value))
        previous_value = value or 0
    return " ".join(output_words)
