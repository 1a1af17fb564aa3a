"""Find the JSON in a reply, and parse it despite the syntax errors that models commonly make."""

import json
import re
from contextlib import suppress
from decimal import Decimal

from json_repair import repair_json

from graphs.answers.structured.fields import REASONING_FIELDS, get_field_role

NOT_JSON = object()
# The text ends inside a JSON value, so that the reply has no answer.
TRUNCATED_JSON = object()

_DECODER = json.JSONDecoder(
    parse_float=Decimal, parse_int=Decimal, parse_constant=str, strict=False
)
_DECODE_ERRORS = (ValueError, RecursionError, ArithmeticError)
_OPENING = re.compile(r"""```(?i:json)?\s*+(?=[{\[])|\{(?=\s*+"[^"\n]{1,80}"\s*:)""")
_OBJECT_START = re.compile(r"""\[?\s*+\{\s*+["'][^"\n]{1,80}["']\s*:""")
_CLOSING = re.compile(
    r"""[}\]]\s*+(?=```)|(?:["'\]]|[\d,el]\s|:\s*+\w++|\n[ \t]*+(?=\}))\s*+\}\s*+\]?(?=\n|\Z)"""
)
# LaTeX commands that start with a JSON escape: \frac is otherwise a form feed and "rac".
_LATEX_COMMAND = (
    r"[bf][a-z]{2}|t(?:imes|ext(?:[a-z]{2})?\{|heta|frac|riangle)|r(?:ight|floor|ceil|angle)"
    r"|n(?:eq|abla)\b"
)
# These could also be a tab or a newline, so they count only next to an invalid escape.
_AMBIGUOUS_LATEX_COMMAND = r"(?:t(?:an|au|o)|rho|n(?:e|u|ot(?:in)?|mid))\b"
_INVALID_ESCAPE = r"""[^"\\/bfnrtu]|u(?![0-9a-fA-F]{4})"""
# Each also consumes an escaped backslash, so that its second half starts no escape.
_LATEX_ESCAPE = re.compile(rf"\\(?:\\|(?={_LATEX_COMMAND}))")
_ANY_UNESCAPED_BACKSLASH = re.compile(
    rf"\\(?:\\|(?={_INVALID_ESCAPE}|{_LATEX_COMMAND}|{_AMBIGUOUS_LATEX_COMMAND}))"
)
# A string field of an indented object, which ends where the next line has a key or a brace
_MULTILINE_FIELD = re.compile(
    r'(?ms)^(?P<prefix>[ \t]*+"(?P<name>\w{1,80})": *+")(?P<text>.*?)'
    r'(?=",?[ \t]*+\n\s*+(?:"\w{1,80}":|\})|\Z)'
)
_QUOTE = re.compile(r'(?s)(\\.)|"')
_MAX_INTRODUCTION_CHARACTERS = 200
_MAX_DOCUMENT_COUNT = 8
# `repair_json` is pure Python, and superlinear on some inputs.
_MAX_REPAIR_CHARACTERS = 20_000


def parse_json(text: str) -> object:
    """Parse `text` as exactly one JSON object or array, with no repair, or return `NOT_JSON`."""
    if text.startswith(("{", "[")):
        with suppress(*_DECODE_ERRORS):
            return _DECODER.decode(text)
    return NOT_JSON


def find_json(text: str, *, is_requested: bool = False) -> object:
    """Return the JSON object or array that `text` answers with, `TRUNCATED_JSON` or `NOT_JSON`.

    Numbers are `Decimal`s. JSON within prose may be only an example, so it counts if it has an
    answer field, if the request asked for JSON (`is_requested`), or if the prose only introduces
    it.
    """
    if text.startswith(("{", "[")):
        value, end = _parse_document(text)
        if end == len(text):
            return value
    values: list[object] = []
    first_offset = offset = 0
    while len(values) < _MAX_DOCUMENT_COUNT and (opening := _OPENING.search(text, offset)):
        start = opening.start() if opening[0] == "{" else opening.end()
        value, length = _parse_document(text[start:])
        if value is NOT_JSON:
            break
        first_offset = first_offset if values else opening.start()
        values.append(value)
        offset = start + length
    for value in reversed(values):
        if value is TRUNCATED_JSON or _has_answer_field(value):
            return value
    if len(values) != 1 or text[:first_offset].rstrip().endswith("["):
        return NOT_JSON
    introduction, remainder = text[:first_offset], text[offset:].lstrip()
    if "```" in introduction or "```" in remainder[3:]:
        return NOT_JSON
    is_introduced = len(introduction) <= _MAX_INTRODUCTION_CHARACTERS and (
        text.startswith("```", first_offset)
        or (not remainder and introduction.rstrip().endswith(":"))
    )
    return values[0] if is_requested or is_introduced else NOT_JSON


def _has_answer_field(value: object) -> bool:
    return isinstance(value, dict) and "answer" in map(get_field_role, value)


def _parse_document(text: str) -> tuple[object, int]:
    """Return the JSON value at the start of `text`, and its length in `text`."""
    source = text
    for escape_pattern in (_LATEX_ESCAPE, _ANY_UNESCAPED_BACKSLASH):
        source = escape_pattern.sub(r"\\\\", text) if "\\" in text else text
        try:
            value, end = _DECODER.raw_decode(source)
        except json.JSONDecodeError as error:
            if error.msg.startswith("Invalid \\"):
                continue
            if error.msg.startswith("Unterminated") or error.pos == len(source):
                is_json = '":' in text[:200]
                return (TRUNCATED_JSON, len(text)) if is_json else (NOT_JSON, 0)
        except _DECODE_ERRORS:
            return NOT_JSON, 0
        else:
            return value, _find_original_offset(text, source, end)
    return _repair_document(text, source)


def _find_original_offset(text: str, source: str, offset: int) -> int:
    """Map `offset` in `source` to `text`. The two differ only by added backslashes."""
    if len(source) == len(text):
        return offset
    closing_character = source[offset - 1]
    return len(text.rsplit(closing_character, source.count(closing_character, offset) + 1)[0]) + 1


def _repair_document(text: str, source: str) -> tuple[object, int]:
    """Parse an object with unescaped quotes or misplaced commas, if its end is present."""
    if not _OBJECT_START.match(source):
        return NOT_JSON, 0
    closing_matches = list(_CLOSING.finditer(source))
    if not closing_matches:
        return (TRUNCATED_JSON, len(text)) if '":' in text[:200] else (NOT_JSON, 0)
    fenced_closings = (match for match in closing_matches if source.startswith("```", match.end()))
    document = source[: next(fenced_closings, closing_matches[-1]).end()].rstrip()
    if len(document) <= _MAX_REPAIR_CHARACTERS:
        escaped_document = _MULTILINE_FIELD.sub(_escape_reasoning_quotes, document)
        with suppress(*_DECODE_ERRORS):
            if (value := parse_json(escaped_document)) is NOT_JSON:
                value = parse_json(str(repair_json(escaped_document, skip_json_loads=True)))
            return value, _find_original_offset(text, source, len(document))
    return NOT_JSON, 0


def _escape_reasoning_quotes(field: re.Match[str]) -> str:
    """Reasoning often quotes code such as ["a", "b"], at which `repair_json` ends the string."""
    if get_field_role(field["name"]) not in REASONING_FIELDS or field.end() == field.endpos:
        return field[0]
    return field["prefix"] + _QUOTE.sub(lambda match: match[1] or '\\"', field["text"])
