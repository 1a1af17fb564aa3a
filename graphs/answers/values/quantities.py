"""Find numbers in a sentence, with their signs, scales and units."""

import re
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from graphs.answers.answer import Answer
from graphs.answers.lexicon import (
    NEGATION,
    UNSPACED_CHARACTER,
    PhraseMatcher,
    load_table,
    load_words,
)
from graphs.answers.question import ParsedQuestion
from graphs.answers.text import normalize_word, stem_word
from graphs.answers.values.numerals import convert_number_words, is_ambiguous, parse_digits

CURRENCIES = load_table("currencies")
_LENGTHS = load_table("lengths")
_UNITS = CURRENCIES | _LENGTHS | load_table("units")
UNIT_NAMES = frozenset(_UNITS.values())
_SCALES = load_table("scales") | {"k": "1000", "m": "1000000", "b": "1000000000"}
_BOUNDS = load_table("bounds")
_DIRECTIONS = load_table("directions")
_DIRECTION = PhraseMatcher(_DIRECTIONS)
_UNIT = PhraseMatcher(_UNITS)
_SCALE = PhraseMatcher(load_table("scales"))
_BOUND = PhraseMatcher(_BOUNDS)
_NON_NOUNS = load_words(
    "reply", "stop_word", "copula", "result_cue", "and", "approximately", "after_number"
)

_NUMBER = re.compile(
    r"""(?<![a-z\d_^\\{.])
    (?P<minus>(?<![)%])[-–]|minus\ |negative\ |menos\ |moins\ |минус\ |负)?\+?
    (?:(?P<currency>(?:us|ca?|au?|r)?\$|[€£¥₹₽₩]|usd|eur|gbp|chf|inr|rs\.?)\ ?(?P<owed>-)?)?
    (?P<digits>\d{1,3}(?:[ ']\d{3})+(?![\d/])(?:[.,]\d+)?|\d+(?:[.,]\d+)*|\.\d+)
    (?:(?:\ (?:and\ )?(?P<above>\d+))?\ ?/\ ?(?P<below>\d+)(?![.,]?\d))?
    (?:(?:e|\ ?(?:[x×*·]|\\times|\\cdot)\ ?10\^[{(]?)(?P<power>[-+]?\d{1,3})(?!\d)[})]?)?
    (?:st\b|nd\b|rd\b|th\b)?""",
    re.VERBOSE,
)
_BASE = re.compile(
    r"_(?:\{ ?|\()?(\d\d?(?!\d)|[a-z]+)[})]?"
    r"| \(?(?:in )?base[ -](\d+|two|three|four|five|six|seven|eight|nine|ten|twelve|sixteen)\b\)?"
)
_ZERO_PADDED = re.compile(r"0\d{3,}")  # A postcode or a PIN
_SYMBOL_OR_DIGIT = re.compile(r"[!-&(-@\[-`{-~]")
_MONEY_SCALE = re.compile(r"[kmb]\b")
_LIMIT_QUESTION = re.compile("least|most|minimum|maximum|fewest|need|must")
_YEAR_QUESTION = re.compile(r"(?:what|which) year ")
_AREA = re.compile(r" ?(?:(square|sq\.?)|cubic) ")
_POWER = re.compile(r"\^\{?(-?\d)\}?| (squared|cuadrados|carrés)| (cubed)")
_PER = re.compile(r" ?/ ?| (?:per|an?|each|every|por|par|pro|al|в) ")
_NOUNS = re.compile(r" ?([^\W\d]+)(?: ([^\W\d]+))?(?: ([^\W\d]+))?")
_OPERAND_AFTER = re.compile(r"[a-z(^_\\π√{}!]| ?(?:[+*×÷^=]|\\[a-z]|[-–/x] ?[\d($])|:\d")
_OPERAND_BEFORE = re.compile(r"(?:[+*×÷^√/]|[\w)] [-–]|\d x|\\[a-z]+|\d:|[a-z]\(|\w-) ?$")


class Quantity(NamedTuple):
    answer: Answer
    start: int
    end: int
    digits: str
    is_operand: bool  # Part of an expression or a name, and therefore not an answer


def find_quantities(text: str, question: ParsedQuestion) -> list[Quantity]:
    quantities = []
    lowercase_text = text.lower()
    offset = 0
    while number_match := _NUMBER.search(lowercase_text, offset):
        offset = number_match.end()
        if quantity := _build_quantity(number_match, text, question):
            quantities.append(quantity)
            offset = quantity.end
    return quantities


def parse_integer(digits: str) -> Answer:
    return Answer(
        "number", digits, f"#{digits}" if _ZERO_PADDED.fullmatch(digits) else str(int(digits))
    )


def parse_quantity(text: str, question: ParsedQuestion) -> Answer | None:
    """Return a number answer if `text` contains only one number and its unit."""
    lowercase_text = text.lower()
    bound = _BOUND.match(lowercase_text)
    number_match = _NUMBER.match(
        lowercase_text, _skip_space(lowercase_text, bound.end()) if bound else 0
    )
    quantity = number_match and _build_quantity(number_match, text, question)
    if not quantity:
        return None
    remainder = lowercase_text[quantity.end :]
    if remainder and (quantity.is_operand or not _is_ignorable_suffix(remainder)):
        return None
    return add_direction(quantity.answer, remainder, question) if remainder else quantity.answer


def add_direction(answer: Answer, text: str, question: ParsedQuestion) -> Answer:
    """Add the direction in `text` as a qualifier: a loss of $200 is not a profit of $200."""
    directions = _find_directions(text)
    is_year = answer.text.isdecimal() and _YEAR_QUESTION.search(question.main_sentence)
    if len(directions) != 1 or is_year:  # A year has no direction: "It went down in 1912".
        return answer
    if not answer.qualifiers and directions == _find_directions(question.main_sentence):
        return answer
    return replace(answer, qualifiers=answer.qualifiers | directions)


def _find_directions(text: str) -> set[str]:
    return {_DIRECTIONS[word[0]] for word in _DIRECTION.find_all(text.lower())}


def _is_ignorable_suffix(remainder: str) -> bool:
    """Return whether the text after a number leaves its value unchanged, like "in total"."""
    is_short = len(remainder.split()) <= 3 and len(remainder) <= 30
    return is_short and not _SYMBOL_OR_DIGIT.search(remainder) and not NEGATION.search(remainder)


def _skip_space(text: str, offset: int) -> int:
    return offset + text.startswith((" ", "-"), offset)


def _build_quantity(
    number_match: re.Match[str], text: str, question: ParsedQuestion
) -> Quantity | None:
    lowercase_text = number_match.string
    value = _compute_value(number_match, question)
    if value is None:
        return None
    start, end = number_match.span()
    units: list[str] = []
    if base := _BASE.match(lowercase_text, end):
        base_name = base[1] or base[2]
        units, end = [f"base {convert_number_words(base_name, 'en')}"], base.end()
    elif end < len(text):
        scale = _SCALE.match(lowercase_text, _skip_space(lowercase_text, end))
        scale = scale or (
            _MONEY_SCALE.match(lowercase_text, end) if number_match["currency"] else None
        )
        if scale and (number_match["currency"] or not _UNIT.match(lowercase_text, scale.start())):
            is_scale_requested = f"how many {scale[0]}" in question.main_sentence
            value, end = value * (1 if is_scale_requested else int(_SCALES[scale[0]])), scale.end()
        units, end = _parse_unit(lowercase_text, end)
        if units == ["lb"] and "£" in question.text and "pound" not in question.stems:
            units = ["GBP"]
        if not units and not number_match["currency"]:
            units, end = _parse_counted_noun(text, end, question)
        units, end = _parse_rate(lowercase_text, end, units)
    if number_match["currency"] and not set(units) & set(CURRENCIES.values()):
        units.append(CURRENCIES[number_match["currency"]])
    prefix = lowercase_text[max(0, start - 16) : start].rstrip() if start else ""
    bounds = (
        [bound for bound in _BOUND.find_all(prefix) if bound.end() == len(prefix)] if prefix else []
    )
    relation = _BOUNDS[bounds[0][0]] if bounds else ""
    if relation in (">=", "<=") and _LIMIT_QUESTION.search(question.main_sentence):
        relation = ""
    display_text = f"{relation} {text[start:end]}".strip()
    is_version = (
        "." in number_match["digits"] and "version" in question.main_sentence
    )  # Version 3.10 is not 3.1.
    is_code = bool(_ZERO_PADDED.fullmatch(number_match["digits"]))
    key = f"#{number_match['digits']}" if is_version or is_code else f"{relation}{value}"
    answer = Answer("number", display_text, key, frozenset(units))
    is_operand = _OPERAND_AFTER.match(lowercase_text, end) or (
        prefix and _OPERAND_BEFORE.search(prefix)
    )
    return Quantity(answer, start, end, number_match["digits"], bool(is_operand))


def _compute_value(number_match: re.Match[str], question: ParsedQuestion) -> Fraction | int | None:
    digits = number_match["digits"]
    has_decimal_comma = is_ambiguous(digits) and question.language != "en"
    if has_decimal_comma and number_match["currency"] == "$":
        has_decimal_comma = "." in digits  # Prices never have three decimal places.
    value = parse_digits(digits, has_decimal_comma=has_decimal_comma)
    if value is None:
        return None
    if number_match["below"]:
        if not (denominator := int(number_match["below"])):
            return None
        numerator = number_match["above"]
        value = (
            value + Fraction(int(numerator), denominator)
            if numerator
            else Fraction(value, denominator)
        )
    if number_match["power"]:
        value *= Fraction(10) ** int(number_match["power"])
    return -value if number_match["minus"] or number_match["owed"] else value


def _parse_unit(lowercase_text: str, end: int) -> tuple[list[str], int]:
    area = _AREA.match(lowercase_text, end)
    unit = _UNIT.match(lowercase_text, area.end() if area else _skip_space(lowercase_text, end))
    if not unit:
        return [], end
    name, end = _UNITS[unit[0]], unit.end()
    if area:
        name += "^2" if area[1] else "^3"
    elif power := _POWER.match(lowercase_text, end):
        name, end = f"{name}^{power[1] or (2 if power[2] else 3)}", power.end()
    return name.split(), end


def _parse_rate(lowercase_text: str, end: int, units: list[str]) -> tuple[list[str], int]:
    """Parse a denominator. A speed is one unit; in "$18 a day", "per day" is a qualifier."""
    separator = _PER.match(lowercase_text, end)
    denominator_units, rate_end = (
        _parse_unit(lowercase_text, separator.end()) if separator else ([], end)
    )
    if not denominator_units or denominator_units[0] in CURRENCIES.values():
        return units, end
    if units and units[0] in _LENGTHS.values() and denominator_units[0][0] in "hsm":
        return [f"{units[0]}/{denominator_units[0]}"], rate_end
    return [*units, f"per {denominator_units[0]}"], rate_end


def _parse_counted_noun(text: str, end: int, question: ParsedQuestion) -> tuple[list[str], int]:
    """Parse a counted noun or an unlisted unit: "eggs" in "9 duck eggs", or "kJ"."""
    words_match = _NOUNS.match(text, end)
    if not words_match or UNSPACED_CHARACTER.match(words_match[1]):
        return [], end
    first_word = words_match[1]
    is_attached = words_match.start(1) == end
    if (
        len(first_word) <= 3
        and not first_word.islower()
        and not (first_word.istitle() and len(first_word) == 3)
    ):
        return [] if normalize_word(first_word) in ("ad", "ce") else [
            first_word.removesuffix("E")
        ], words_match.end(1)
    for index, word in enumerate(words_match.groups(), 1):
        if is_attached or not word or len(word) < 2 or word.lower() in _NON_NOUNS:
            break
        if word.endswith("s") or (index == 1 and words_match.end(1) == len(text)):
            noun = stem_word(word)
            # In reply to "how many", a noun that is not in the question is treated as a synonym.
            is_synonym = "how many" in question.main_sentence and noun not in question.stems
            return [] if is_synonym else [noun], words_match.end(index)
    return [], end
