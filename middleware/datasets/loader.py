"""Loads a dataset: maps each record's columns to an `Example`, and validates it."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from graphs.core.models import Json
from middleware.datasets.adapters import PARAMETERS_KEY
from middleware.datasets.cells import parse_structured_value
from middleware.datasets.choice_labels import convert_labels_to_letters
from middleware.datasets.column_mapping import map_columns
from middleware.datasets.columns import CHOICE_COLUMN_PATTERN, COLUMN_ALIASES, normalize_column_name
from middleware.datasets.date_labels import resolve_date_labels
from middleware.datasets.example import LETTERS, Example, get_image_mime_type
from middleware.datasets.labels import LabelParser, resolve_decimal_separators
from middleware.datasets.rows import REQUEST_COLUMNS
from middleware.datasets.tables import DataError, read_table
from middleware.errors import ApiError
from middleware.schemas.chat import CHAT_REQUEST
from middleware.schemas.validation import validate_body

_NON_CHOICE_FIELDS = {*COLUMN_ALIASES, "messages"} - {"choices"}
_LETTER_PREFIX_PATTERN = re.compile(r"\(?([A-Za-z])[.):] +(?=\S)")


def read_examples(
    path: Path,
    *,
    system: str | None = None,
    parameters: Mapping[str, Any] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    columns: Mapping[str, str] | None = None,
    notify: Callable[[str], object] = lambda message: None,
) -> list[Example]:
    """`system` applies to rows with no system message. `parameters` are added to every request.

    `columns` maps a field to the name of its column, or to "" for none, and overrides the aliases.
    """
    overrides = {
        normalize_column_name(field): normalize_column_name(name)
        for field, name in (columns or {}).items()
    }
    examples, directory = [], path.parent
    digest_counts: Counter[str] = Counter()
    try:
        table = read_table(path, encoding, sheet, frozenset(overrides.values()) - {""}, notify)
        if not table.records:
            raise DataError("contains no questions")
        records, answer_column = map_columns(table, overrides, notify)
        if table.delimiter == ";":
            resolve_decimal_separators(records)
        label_parser = LabelParser(answer_column, overrides, table.has_text_cells)
        for line, record in records:
            try:
                example = _parse_example(line, record, directory, system, parameters or {})
                digest = _compute_digest(example)
                label_fields = label_parser.parse_fields(record, example)
            except (ValueError, ApiError, orjson.JSONEncodeError) as error:
                raise DataError(str(error), line) from None
            # Duplicate questions get distinct identities, so each is sampled independently.
            digest_counts[digest] += 1
            identity = f"{digest}/{digest_counts[digest]}"
            examples.append(replace(example, identity=identity, **label_fields))
        label_parser.report_notices(notify)
        return resolve_date_labels(convert_labels_to_letters(examples), notify)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def _parse_example(
    line: int, record: Json, directory: Path, system: str | None, parameters: Mapping[str, Any]
) -> Example:
    body = {"messages": _parse_messages(record), **record.get(PARAMETERS_KEY, {}), **parameters}
    for name in REQUEST_COLUMNS:
        if (value := record.get(name.replace("_", " "))) and (
            value := parse_structured_value(value)
        ):
            body[name] = value
    if isinstance(body.get("tools"), list):
        body["tools"] = [_normalize_tool(tool) for tool in body["tools"]]
    validate_body(CHAT_REQUEST, {"model": "any", **body})
    system = _get_text(record, "system") or system
    if system and body["messages"][0]["role"] not in ("system", "developer"):
        body["messages"] = [{"role": "system", "content": system}, *body["messages"]]
    images = tuple(
        _resolve_image(str(name), directory) for name in _parse_list(record.get("images"), "\n|;")
    )
    return Example(
        line,
        body,
        choices=_parse_choices(record),
        source=_get_text(record, "source"),
        images=images,
    )


def _compute_digest(example: Example) -> str:
    images = [image.name if isinstance(image, Path) else image for image in example.images]
    request_fields = [example.body, example.choices, example.source, images]
    return hashlib.sha256(orjson.dumps(request_fields, option=orjson.OPT_SORT_KEYS)).hexdigest()[
        :32
    ]


def _get_text(record: Json, name: str) -> str | None:
    if isinstance(record.get(name), dict | list):
        raise ValueError(f"`{name}` must be text")
    return str(record[name]).strip() if record.get(name) is not None else None


def _parse_messages(record: Json) -> Any:
    if messages := record.get("messages"):
        messages = parse_structured_value(messages)
        if isinstance(messages, str):
            raise ValueError("`messages` must be a JSON list; plain text belongs in `question`")
        return messages
    if question := _get_text(record, "question"):
        return [{"role": "user", "content": question}]
    names = ", ".join(name for name in record if name != PARAMETERS_KEY)
    raise ValueError(f"has no `question` or `messages`, only: {names[:200]}")


def _normalize_tool(tool: Any) -> Any:
    if isinstance(tool, dict) and "name" in tool:
        function = {key: value for key, value in tool.items() if key != "type"}
        return {"type": "function", "function": function}
    return tool


def _parse_list(value: Any, separators: str) -> list[Any]:
    value = parse_structured_value(value)
    if value is None or isinstance(value, list):
        return value or []
    text = str(value).strip()
    separator = next((character for character in separators if character in text), None)
    if separator is None or text.startswith("data:"):
        return [text]
    return [item.strip() for item in text.split(separator) if item.strip()]


def _parse_choices(record: Json) -> tuple[str, ...]:
    if record.keys() <= _NON_CHOICE_FIELDS:
        return ()
    raw_choices = parse_structured_value(record.get("choices"))
    if raw_choices is None:
        raw_choices = _get_choice_columns(record)
    elif isinstance(raw_choices, dict):
        raw_choices = raw_choices.get("text") or _sort_choices(raw_choices)
    items = _parse_list(raw_choices, "\n|;")
    if any(item is None or isinstance(item, dict | list) for item in items):
        raise ValueError("each of `choices` must be text")
    choices = [" ".join(str(item).split()) for item in items]
    if len(choices) == 1 or len(choices) > len(LETTERS):
        raise ValueError(
            "`choices` must list 2 to 26 items: use a JSON list, or separate them with |"
        )
    prefixes = [_LETTER_PREFIX_PATTERN.match(choice) for choice in choices]
    if "".join(prefix[1].upper() for prefix in prefixes if prefix) == LETTERS[: len(choices)]:
        return tuple(choice.split(" ", 1)[1] for choice in choices)
    return tuple(choices)


def _get_choice_columns(record: Json) -> list[Any]:
    choices_by_key = {
        match[1] or match[2]: value
        for name, value in record.items()
        if (match := CHOICE_COLUMN_PATTERN.fullmatch(name))
    }
    return (
        _sort_choices(choices_by_key)
        if {"a", "b"} <= set(choices_by_key) or {"1", "2"} <= set(choices_by_key)
        else []
    )


def _sort_choices(choices: Json) -> list[Any]:
    names = sorted(choices, key=lambda name: (len(str(name)), str(name).upper()))
    letters = "".join(map(str, names)).upper()
    if letters.isalpha() and letters != LETTERS[: len(names)]:
        raise ValueError(f"the choices must be lettered from A without a gap, not {letters[:30]}")
    return [choices[name] for name in names]


def _resolve_image(name: str, directory: Path) -> str | Path:
    if name.startswith(("http://", "https://", "data:image/")):
        return name
    path = directory / name.replace("\\", "/")
    if len(name) > 255 or not get_image_mime_type(path) or not path.is_file():
        raise ValueError(f"{name[:100]!r} is not an image file in {directory}, or a URL")
    return path
