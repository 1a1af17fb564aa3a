"""Parses a row's answer: missing-value markers, lists of accepted answers and assertions."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from graphs.answers import ParsedQuestion
from graphs.core.models import Json
from graphs.core.reasoning import get_content_text
from middleware.datasets.adapters import ACCEPTED_ANSWERS_KEY, expand_bfcl_calls
from middleware.datasets.cells import parse_structured_value
from middleware.datasets.columns import (
    ANY_ANSWER_FIELD,
    ASSERTION_COLUMN_PATTERN,
    JSON_ANSWER_FIELD,
)
from middleware.datasets.example import Example
from middleware.datasets.tables import DataError, Record

_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_PATTERN = re.compile(r"-?\d+([.,])\d+")
_MISSING_VALUE_PATTERN = re.compile(
    r"#(?:N/[AD]|NV|NAME\?|DIV/0!|[A-Z]{3,7}!)|NaN|nan|NaT|<NA>|Err:\d{3}"
)
# These may also be the name of a class, so they are kept.
_POSSIBLY_MISSING_VALUES = frozenset({"N/A", "n/a", "NA", "NULL", "\\N"})
_TEXT_FORMULA_PATTERN = re.compile(r"""="(-?[\d.,]+)"|'(-?[\d.,]+)""")
_ACCOUNTING_NEGATIVE_PATTERN = re.compile(
    r"(?:[$€£] ?\(|\([$€£]|\((?=[\d,]+\.\d\d\)))(\d{1,3}(?:,?\d{3})*(?:\.\d+)?)\)"
)
_GROUPED_NUMBER_PATTERN = re.compile(r"-?[1-9]\d{0,2}(?:['\u2019\u00a0\u202f]\d{3})+(?:[.,]\d+)?")
_LIST_REQUEST_PATTERN = re.compile(
    r"\b(?:json|python|separated) (?:list|array)|\bcomma.separated"
    r"|\b(?:as|return|output|give|provide|with) (?:\w+ ){0,3}(?:list|array)\b",
    re.IGNORECASE,
)
_ENUMERATION_REQUEST_PATTERN = re.compile(
    r"(?:^|[.:?!,] |please )(?:list|sort|enumerate)\b"
    r"|\b(?:name|extract|find|select|give|identify|return|which|what are) (?:the )?"
    r"(?:all|every|both|two|three|four|five)\b",
    re.IGNORECASE | re.MULTILINE,
)
_ASSERTION_PATTERN = re.compile(
    r"((?:not-)?(?:equals|i?contains(?:-[a-z]+)?|starts-with|regex|is-[a-z-]+|javascript|python|fn"
    r"|eval|file|grade|llm-rubric|g-eval|factuality|model-graded-[a-z]+|similar|levenshtein|webhook"
    r"|rouge-n|bleu|latency|cost|perplexity|classifier|moderation|answer-relevance|context-[a-z]+))"
    r"(?:\([\d.]+\))?(?::(.*)|(?<=json)|(?<=\)))",
    re.DOTALL,
)
_REFERENCE_ASSERTIONS = ("equals", "factuality", "similar")
_SUBSTRING_ASSERTIONS = ("contains", "icontains", "contains-any", "icontains-any")


class LabelParser:
    """Parses the answers of one file, and collects one notice for each kind of special value."""

    def __init__(
        self, answer_column: str | None, overrides: Mapping[str, str], has_text_cells: bool
    ) -> None:
        self._has_assertions = bool(ASSERTION_COLUMN_PATTERN.fullmatch(answer_column or ""))
        self._has_text_cells = has_text_cells
        self._forces_alternatives = ANY_ANSWER_FIELD in overrides
        self._forces_json = JSON_ANSWER_FIELD in overrides
        # The line and value of each occurrence, by the text of the notice.
        self._occurrences: dict[str, list[tuple[int, Any]]] = {}

    def parse_fields(self, record: Json, example: Example) -> Json:
        """Return the label fields of `Example`. `example` provides the request and the choices."""
        if (label := record.get("answer")) is None:
            return {}
        if self._has_assertions:
            return self._parse_assertion(label, example)
        if isinstance(label, str):
            label = self._parse_text(label.strip(), example)
        if example.body.get("tools"):
            label = parse_structured_value(label)
            if call_lists := expand_bfcl_calls(label):
                return _build_label_fields(call_lists)
        if ACCEPTED_ANSWERS_KEY in record and label is not None and not example.choices:
            return _build_label_fields(_clean_answers([label, *record[ACCEPTED_ANSWERS_KEY]]))
        if self._forces_json:
            return {"label": label}
        return self._parse_accepted_answers(label, example) or {"label": label}

    def report_notices(self, notify: Callable[[str], object]) -> None:
        for notice, occurrences in self._occurrences.items():
            line, value = occurrences[0]
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            notify(f"Line {line}: the answer {text[:60]} {notice} ({len(occurrences)} in total).")

    def _add_notice(self, example: Example, value: Any, notice: str) -> None:
        self._occurrences.setdefault(notice, []).append((example.line, value))

    def _parse_text(self, text: str, example: Example) -> str | None:
        if text in example.choices:
            return text
        if _MISSING_VALUE_PATTERN.fullmatch(text) and not self._forces_json:
            self._add_notice(example, text, "marks a missing value, so the row has no label")
            return None
        if text in _POSSIBLY_MISSING_VALUES:
            self._add_notice(example, text, "is scored as a label; clear the cell if it is missing")
        if not self._has_text_cells or text.isalnum():
            return text
        if match := _TEXT_FORMULA_PATTERN.fullmatch(text):
            return match[1] or match[2]
        if match := _ACCOUNTING_NEGATIVE_PATTERN.fullmatch(text):
            return "-" + match[1].replace(",", "")
        if _GROUPED_NUMBER_PATTERN.fullmatch(text):
            return re.sub(r"[^-\d.]", "", text.replace(",", "."))
        return text

    def _parse_accepted_answers(self, label: Any, example: Example) -> Json | None:
        """Return None unless `label` lists answers of which any one is correct."""
        if isinstance(label, str) and (self._has_text_cells or self._forces_alternatives):
            label = parse_structured_value(label)
        if isinstance(label, dict) and label.keys() == {"text", "answer_start"}:  # SQuAD
            return _build_label_fields(_clean_answers(label["text"]))
        if isinstance(label, dict) and {"value", "normalized_aliases"} <= label.keys():  # TriviaQA
            aliases = _clean_answers(label.get("aliases"))
            return _build_label_fields(_clean_answers([label["value"], *aliases]))
        if not (isinstance(label, list) and label):
            return None
        if example.choices:
            if len(label) > 1:
                raise ValueError(f"the answer lists {len(label)} choices: give exactly one")
            return {"label": label[0]}
        if self._forces_alternatives:
            return _build_label_fields(label)
        if any(isinstance(item, dict | list) for item in label):
            return None
        has_only_numbers = len(label) > 1 and not any(isinstance(item, str) for item in label)
        if has_only_numbers or _asks_for_list(example, label):
            notice = "must be matched as a whole list; --column any_answer=NAME accepts any item"
            self._add_notice(example, label, notice)
            return None
        if len(label) > 1:
            notice = "is matched by any item; --column json_answer=NAME requires the whole list"
            self._add_notice(example, label, notice)
        answers = _clean_answers(label)
        # A response that is the same JSON list is also correct.
        return _build_label_fields([*answers, label] if answers else [])

    def _parse_assertion(self, assertion: Any, example: Example) -> Json:
        """Parse promptfoo's `TYPE: VALUE` text, or its list of `{type, value}` objects."""
        assertion_type, value = "equals", assertion
        if isinstance(assertion, list):
            is_single = len(assertion) == 1 and isinstance(assertion[0], dict)
            fields = assertion[0] if is_single else {}
            assertion_type, value = str(fields.get("type")), fields.get("value")
        elif match := _ASSERTION_PATTERN.fullmatch(str(assertion).strip()):
            assertion_type, value = match[1], match[2]
        # A file reference or a template has to be resolved by promptfoo.
        if value not in (None, "") and not re.search(r"file://|\{\{", str(value)):
            if assertion_type in _REFERENCE_ASSERTIONS:
                is_text = isinstance(value, str)
                return {"label": self._parse_text(value.strip(), example) if is_text else value}
            if assertion_type in _SUBSTRING_ASSERTIONS:
                if not isinstance(value, list):
                    value = str(value).split(",") if assertion_type.endswith("-any") else [value]
                substring_match = None if example.choices else assertion_type.removesuffix("-any")
                label_fields = _build_label_fields(_clean_answers(value))
                return {**label_fields, "substring_match": substring_match}
        self._add_notice(example, assertion, "is an unsupported assertion, so the row has no label")
        return {}


def _clean_answers(answers: Any) -> list[Any]:
    """Strip the answers, and remove the empty and the repeated ones."""
    items = answers if isinstance(answers, list) else [answers]
    stripped_items = (item.strip() if isinstance(item, str) else item for item in items)
    return list({str(item): item for item in stripped_items if item not in (None, "")}.values())


def _build_label_fields(answers: list[Any]) -> Json:
    return {"label": answers[0] if answers else None, "alternative_labels": tuple(answers[1:])}


def _asks_for_list(example: Example, label: list[Any]) -> bool:
    if '"array"' in json.dumps(example.body.get("response_format")):
        return True
    text = "\n".join(get_content_text(item.get("content")) for item in example.body["messages"])
    if _LIST_REQUEST_PATTERN.search(text):
        return True
    # For "Name both…", an item such as "Ann and Bob" is already a complete answer.
    has_partial_items = len(label) > 1 and not re.search(r", | and | & ", "|".join(map(str, label)))
    if has_partial_items and _ENUMERATION_REQUEST_PATTERN.search(text):
        return True
    return ParsedQuestion(example.body).asks_for_program_output


def resolve_decimal_separators(records: list[Record]) -> None:
    """A `;` delimiter suggests a decimal comma, so infer what 1,234 means from other answers."""
    answers = [
        (line, record, str(record.get("answer")).strip())
        for line, record in records
        if "choices" not in record
    ]
    decimal_separators = {
        match[1]
        for _, _, answer in answers
        if (match := _DECIMAL_PATTERN.fullmatch(answer))
        and not _AMBIGUOUS_NUMBER_PATTERN.fullmatch(answer)
    }
    for line, record, answer in answers:
        if _AMBIGUOUS_NUMBER_PATTERN.fullmatch(answer):
            integer_part, fraction = re.split("[.,]", answer)
            if len(decimal_separators) != 1:
                message = f"the answer {answer} could be a decimal or thousands"
                raise DataError(f"{message}: write {answer}0 or {integer_part}{fraction}", line)
            record["answer"] = (
                integer_part + ("." if answer[-4] in decimal_separators else "") + fraction
            )
