"""Resolves a multiple-choice label, which may be a choice's letter, text or number."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from middleware.datasets.example import LETTERS, Example
from middleware.datasets.tables import DataError

_LETTER_PATTERN = re.compile(r"(?:(?:option|choice) )?\(?([a-z])(?:[.):] ?(.*))?")

# Returns the index of the choice that the label identifies, or None.
_LabelParser = Callable[[Example], int | None]


def convert_labels_to_letters(examples: list[Example]) -> list[Example]:
    """Use one parser for the whole file if possible, since "A" or "2" may be a choice's text."""
    choice_examples = [
        example for example in examples if example.choices and example.label is not None
    ]
    if not choice_examples:
        return examples

    def parses_all_labels(parser: _LabelParser) -> bool:
        return all(parser(example) is not None for example in choice_examples)

    number_parsers = (partial(_parse_as_number, first_number) for first_number in (0, 1))
    index_parsers = list(filter(parses_all_labels, number_parsers))
    text_parsers = (_parse_as_letter, _parse_as_text, _parse_as_text_or_letter)
    parser = next(filter(parses_all_labels, text_parsers), None)
    if parser is _parse_as_text and all(type(example.label) is int for example in choice_examples):
        _check_index_ambiguity(choice_examples, index_parsers)
    if parser is None and len(index_parsers) == 2:
        message = f"the answer {choice_examples[0].label} could count the choices from 0 or from 1"
        raise DataError(
            f"{message}: give the letter or the text of the choice", choice_examples[0].line
        )
    parser = parser or (index_parsers[0] if index_parsers else _parse_as_text_or_letter)
    return [_convert_label(example, parser) for example in examples]


def _check_index_ambiguity(
    choice_examples: list[Example], index_parsers: Sequence[_LabelParser]
) -> None:
    for example in choice_examples:
        if any(index_parser(example) != _parse_as_text(example) for index_parser in index_parsers):
            message = f"the answer {example.label} could be a choice's text or its number"
            raise DataError(f"{message}: give the letter of the choice", example.line)


def _convert_label(example: Example, parser: _LabelParser) -> Example:
    if not example.choices or example.label is None:
        return example
    index = parser(example)
    if index is None:
        message = f"the answer {str(example.label)[:100]!r} matches none of the choices"
        last_letter = LETTERS[len(example.choices) - 1]
        raise DataError(
            f"{message}: give a letter from A to {last_letter}, or the text", example.line
        )
    return replace(example, label=LETTERS[index])


def _normalize_text(text: object) -> str:
    return " ".join(str(text).lower().split()).removesuffix(".")


def _parse_as_letter(example: Example) -> int | None:
    if match := _LETTER_PATTERN.fullmatch(_normalize_text(example.label)):
        index = LETTERS.index(match[1].upper())
        if index >= len(example.choices):
            return None
        if not match[2] or match[2] == _normalize_text(example.choices[index]):
            return index
    return None


def _parse_as_text(example: Example) -> int | None:
    if example.label in example.choices:
        return example.choices.index(example.label)
    label = _normalize_text(example.label)
    return next(
        (index for index, choice in enumerate(example.choices) if _normalize_text(choice) == label),
        None,
    )


def _parse_as_text_or_letter(example: Example) -> int | None:
    index = _parse_as_text(example)
    return _parse_as_letter(example) if index is None else index


def _parse_as_number(first_number: int, example: Example) -> int | None:
    match = re.fullmatch(r"(\d\d?)(?:\.0)?", str(example.label))
    index = int(match[1]) - first_number if match else -1
    return index if 0 <= index < len(example.choices) else None
