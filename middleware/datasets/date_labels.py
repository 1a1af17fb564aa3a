"""Resolves labels such as 09/11/1989, which spreadsheets save day-first or month-first."""

import re
from collections.abc import Callable
from dataclasses import replace

from middleware.datasets.example import Example

_NUMERIC_DATE_PATTERN = re.compile(r"(0?[1-9]|[12]\d|3[01])([-./])(0?[1-9]|[12]\d|3[01])\2(\d{4})")
_DATE_FORMAT_PATTERN = re.compile(r"\b(?:(dd?)[-./]mm?|mm?[-./]dd?)[-./]yy", re.IGNORECASE)
_MONTH_COUNT = 12


def resolve_date_labels(examples: list[Example], notify: Callable[[str], object]) -> list[Example]:
    """Set `label_as_date` from the format in the prompt, or else from the file's other dates."""
    if not (dates := list(filter(None, map(_parse_date_fields, examples)))):
        return examples
    day_first_values = {
        first > second
        for first, second, _ in dates
        if min(first, second) <= _MONTH_COUNT < max(first, second)
    }
    resolved_examples = [_resolve_date(example, day_first_values) for example in examples]
    if ambiguous_examples := [example for example in resolved_examples if _is_ambiguous(example)]:
        line, label = ambiguous_examples[0].line, ambiguous_examples[0].label
        notify(
            f"Line {line}: the answer {label} could have the day or the month first, so it is "
            f"compared as text ({len(ambiguous_examples)} in total). Write dates as YYYY-MM-DD."
        )
    return resolved_examples


def _parse_date_fields(example: Example) -> tuple[int, int, int] | None:
    match = None if example.choices else _NUMERIC_DATE_PATTERN.fullmatch(str(example.label))
    return (int(match[1]), int(match[3]), int(match[4])) if match else None


def _is_ambiguous(example: Example) -> bool:
    if example.label_as_date or not (date_fields := _parse_date_fields(example)):
        return False
    return date_fields[0] != date_fields[1] and max(date_fields[:2]) <= _MONTH_COUNT


def _resolve_date(example: Example, day_first_values: set[bool]) -> Example:
    """`day_first_values` has, for the file's unambiguous dates, whether the day is first."""
    if not (_is_ambiguous(example) and (date_fields := _parse_date_fields(example))):
        return example
    if format_match := _DATE_FORMAT_PATTERN.search(str(example.body["messages"])):
        day_first_values = {bool(format_match[1])}
    if len(day_first_values) != 1:
        return example
    first, second, year = date_fields
    month, day = (second, first) if True in day_first_values else (first, second)
    return replace(example, label_as_date=f"{year}-{month:02}-{day:02}")
