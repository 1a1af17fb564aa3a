"""Parse a judge's response. Many formats are accepted; an ambiguous one has no winner."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import orjson

from graphs.core.text import truncate_middle
from graphs.evidence.quotes import normalize_text

_MAX_PARSED_LENGTH = 20_000
_MARKUP = re.compile(r"[*`#]|</?(?:winner|verdict|answer|reasons?|confidence)>", re.IGNORECASE)
_NOUN = r"(?:answer|position|option|debater|side|argument)"
_ADJECTIVE = r"(?:right|correct|better|best|stronger|winning|final|(?:more|most) \w+)"
# A lookahead, so that a second verdict on the same line also matches.
_REMAINDER = r"(?=(.{0,500}))"
# Matches "Winner: A" and its synonyms.
_EXPLICIT_VERDICT = re.compile(
    r"(?:^|(?<=[.!,;] ))[ \t>-]{0,8}(?:final )?(?:winner|verdict|decision|ruling) {0,3}[:=]"
    rf"\s*{_REMAINDER}",
    re.IGNORECASE | re.MULTILINE,
)
_PROSE_VERDICT = re.compile(
    r"(?:^|(?<=[.!] )|(?<=^reason: ))(?:(?:so|therefore|thus|overall|i think|i believe),? )?"
    rf"(?:(?:(?:the|my) )?(?:{_ADJECTIVE} )?(?:{_NOUN}|winner|choice)(?: to (?:the|your) \w+)?"
    rf"(?: is:?|:)\s*{_REMAINDER}"
    rf"|i (?:choose|pick|vote for) {_REMAINDER}"
    rf"|([^.!\n]{{1,200}}?) (?:wins|is (?:the )?(?:{_ADJECTIVE}|winner)(?: {_NOUN})?)"
    r"(?=[.!,]|$| because))",
    re.IGNORECASE | re.MULTILINE,
)
_END_OF_CHOICE = re.compile(
    r"[.!;](?:\s|$)|,? (?:because|since|as|with|wins|is (?:right|correct))\b"
    r"|[,(]? ?\b(?:confidence|probability)\b| \(\d[\d.]* ?%",
    re.IGNORECASE,
)
_LABELED_CHOICE = re.compile(
    rf"[\"'(\[]?(?:{_NOUN} )?(?:id=)?[\"'(\[]?(\w)[\"')\]]*(?:$|(?: ?[:,–—-] |[.)]? \(|[.)] )(.*))",
    re.IGNORECASE,
)
_NUMBER = r"(-?\d{0,4}[.,]?\d{1,20})\s?(%|percent|/ ?10{1,2}\b)?"
_PROBABILITY = re.compile(
    rf"\b(?:confidence|probability)\b[^\d\n.-]{{0,30}}{_NUMBER}|(?<![\d.,])(\d[\d.]{{0,6}}) ?(%)"
    r"(?=\)| confiden| sure| certain)",
    re.IGNORECASE,
)
_REASON = re.compile(r"^\W*reason(?:s|ing)?:\s*(.+)", re.IGNORECASE | re.MULTILINE)
_JSON_KEYS = {"answer": "winner", "choice": "winner", "position": "winner"}


@dataclass(frozen=True, slots=True)
class JudgeResponse:
    # Index of the winning position. None if the response names no winner, or several.
    choice: int | None
    # None if the response states no confidence.
    confidence: float | None
    reasons: str


def truncate_for_parsing(text: str) -> str:
    """Keep both ends of a long `text`, which is where models state their decision."""
    return truncate_middle(text, _MAX_PARSED_LENGTH // 2, _MAX_PARSED_LENGTH // 2, "\n")


def parse_judge_response(
    text: str, labels: Sequence[str], positions: Sequence[str]
) -> JudgeResponse:
    text = truncate_for_parsing(text)
    plain_text = _to_plain_text(text)
    normalized_positions = [normalize_text(position) for position in positions]
    reasons = match[1].strip() if (match := _REASON.search(plain_text)) else text
    if explicit_values := _EXPLICIT_VERDICT.findall(plain_text):
        choices = {
            _parse_choice(value, labels, normalized_positions) for value in set(explicit_values)
        }
    else:
        values = {"".join(groups) for groups in _PROSE_VERDICT.findall(plain_text)}
        choices = {_parse_choice(value, labels, normalized_positions) for value in values} - {None}
        choices |= {
            _match_position(line, labels, normalized_positions) for line in plain_text.splitlines()
        } - {None}
    confidence = _find_last_probability(plain_text)
    if len(choices) != 1 or (confidence is not None and not 0 <= confidence <= 1):
        return JudgeResponse(None, None, reasons)
    return JudgeResponse(choices.pop(), confidence, reasons)


def parse_probability(text: str) -> float | None:
    """Return the probability that `text` states, or None if it has none in [0, 1]."""
    plain_text = _to_plain_text(truncate_for_parsing(text))
    probability = _find_last_probability(plain_text)
    if probability is None and (number_match := re.fullmatch(rf"{_NUMBER}\.?", plain_text)):
        probability = _to_fraction(number_match[1], number_match[2])
    return probability if probability is not None and 0 <= probability <= 1 else None


def _to_plain_text(text: str) -> str:
    """Remove markup from `text`, and convert a JSON object to "key: value" lines."""
    with suppress(orjson.JSONDecodeError):
        fields = orjson.loads(text.strip().strip("`").removeprefix("json"))
        if isinstance(fields, dict):
            text = "\n".join(
                f"{_JSON_KEYS.get(key, key)}: {' '.join(str(value).split())}"
                for key, value in fields.items()
            )
    return _MARKUP.sub("", text).strip()


def _parse_choice(value: str, labels: Sequence[str], normalized_positions: list[str]) -> int | None:
    exact_choice = _match_position(value, labels, normalized_positions)
    if exact_choice is not None:
        return exact_choice
    return _match_position(_END_OF_CHOICE.split(value, maxsplit=1)[0], labels, normalized_positions)


def _match_position(
    value: str, labels: Sequence[str], normalized_positions: list[str]
) -> int | None:
    """Return the index of the position whose text, label, or both make up all of `value`."""
    value = value.strip().rstrip(".!")
    if value.endswith("?") or not (normalized_value := normalize_text(value)):
        return None
    if normalized_positions.count(normalized_value) == 1:
        return normalized_positions.index(normalized_value)
    label_match = _LABELED_CHOICE.fullmatch(value)
    if not label_match or label_match[1].upper() not in labels:
        return None
    index = labels.index(label_match[1].upper())
    return (
        index
        if not label_match[2] or normalize_text(label_match[2]) == normalized_positions[index]
        else None
    )


def _find_last_probability(text: str) -> float | None:
    matches = _PROBABILITY.findall(text)
    if not matches:
        return None
    number, unit, other_number, other_unit = matches[-1]
    return _to_fraction(number or other_number, unit or other_unit)


def _to_fraction(number: str, unit: str | None) -> float | None:
    try:
        value = float(number.replace(",", "."))
    except ValueError:
        return None
    if unit:
        return value / (10 if unit.endswith("10") else 100)
    return value / 100 if value > 1 else value
