"""Selects the column of each field for a whole file, and rewrites the records to those fields."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from graphs.core.models import Json
from middleware.datasets import adapters
from middleware.datasets.cells import parse_structured_value
from middleware.datasets.columns import (
    ANY_ANSWER_FIELD,
    CHOICE_COLUMN_PATTERN,
    COLUMN_ALIASES,
    INPUT_CONTAINERS,
    JSON_ANSWER_FIELD,
    NATIVE_PROMPT_COLUMNS,
    OUTPUT_CONTAINERS,
    get_alias_key,
    get_alias_priority,
    normalize_column_name,
)
from middleware.datasets.rows import PREFILL_COLUMN
from middleware.datasets.tables import DataError, Record, Table

_FIELD_SYNONYMS = {"messages": "question", ANY_ANSWER_FIELD: "answer", JSON_ANSWER_FIELD: "answer"}
_SYSTEM_OUTPUT_COLUMNS = ("response", "output", "actual output", "prediction", "model output")
_URL_LIST_PATTERN = re.compile(r"\s*(?:(?:https?://|www\.)\S++\s*+)++")
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "answer": adapters.convert_answer,
    "source": adapters.convert_source,
    "tools": adapters.convert_functions,
}


def map_columns(
    table: Table, overrides: Mapping[str, str], notify: Callable[[str], object]
) -> tuple[list[Record], str | None]:
    """Return the records with the fields as keys, and the name of the answer column."""
    mapper = _ColumnMapper(table, overrides, notify)
    return mapper.convert_records(), mapper.mapping.get("answer")


class _ColumnMapper:
    def __init__(
        self, table: Table, overrides: Mapping[str, str], notify: Callable[[str], object]
    ) -> None:
        self._table, self._notify = table, notify
        self._spellings = dict(table.spellings)
        self._overrides = {_FIELD_SYNONYMS.get(key, key): name for key, name in overrides.items()}
        self._columns = dict.fromkeys(name for _, record in table.records for name in record)
        self._has_native_prompt = "question" not in self._overrides and any(
            name in self._columns for name in NATIVE_PROMPT_COLUMNS
        )
        self._flatten_containers()
        self._validate_overrides()
        # The column of each field. A native prompt has no entry: each row may use either column.
        self.mapping = {field: name for field, name in self._overrides.items() if name}
        self._is_alpaca = (
            not self._has_native_prompt
            and "question" not in self._overrides
            and {"instruction", "output"} <= self._columns.keys()
        )
        self._select_prompt_column()
        self._select_answer_column()
        self._has_final_turn_labels = self._detect_final_turn_labels()
        self._check_source_column()
        self._select_optional_columns()
        self._report_mapping()

    def _format_columns(self, names: Iterable[str]) -> str:
        return ", ".join(repr(self._spellings.get(name, name)) for name in names)[:400]

    def _flatten_containers(self) -> None:
        """Replace each column of objects, such as `inputs`, with its `inputs.KEY` columns."""
        parents = [name.partition(".")[0] for name in self._overrides.values() if "." in name]
        if not self._has_native_prompt:
            parents += [*INPUT_CONTAINERS, *OUTPUT_CONTAINERS]
        for parent in dict.fromkeys(parents):
            if parent not in self._columns or parent in self._overrides.values():
                continue
            names: dict[str, str] = {}
            for _, record in self._table.records:
                if isinstance(value := parse_structured_value(record.get(parent)), dict):
                    for key, item in value.items():
                        if key not in names:
                            names[key] = f"{parent}.{normalize_column_name(key)}"
                        if item is not None and item != "":
                            record[names[key]] = item
            if names:
                del self._columns[parent]
            for key, name in names.items():
                self._columns[name] = None
                self._spellings[name] = f"{self._spellings.get(parent, parent)}.{key}"

    def _validate_overrides(self) -> None:
        for field, name in self._overrides.items():
            if field not in COLUMN_ALIASES:
                fields = (key.replace(" ", "_") for key in (*COLUMN_ALIASES, *_FIELD_SYNONYMS))
                raise DataError(f"--column has no field {field!r}, only {', '.join(fields)}")
            if (name or field == "question") and name not in self._columns:
                columns = self._format_columns(self._columns)
                raise DataError(f"--column: no column {name!r} has a value, only {columns}")

    def _find_candidates(self, field: str) -> list[str]:
        """Return the unassigned columns in the first alias group of `field` that has any."""
        # If a row separates its outputs, they contain the answer and nothing for the request.
        output_columns = self._find_nested_columns(OUTPUT_CONTAINERS)
        if field == "answer":
            names = output_columns or list(self._columns)
        else:
            names = [name for name in self._columns if name not in output_columns]
        priorities = {
            name: priority
            for name in names
            if name not in self.mapping.values()
            and (priority := get_alias_priority(field, name)) is not None
        }
        min_priority = min(priorities.values(), default=0)
        return [name for name, priority in priorities.items() if priority == min_priority]

    def _find_nested_columns(self, containers: tuple[str, ...]) -> list[str]:
        prefixes = tuple(f"{container}." for container in containers)
        return [name for name in self._columns if name.startswith(prefixes)]

    def _assign_column(self, field: str, candidates: list[str]) -> None:
        if len(candidates) > 1 and any(
            len({str(record.get(name)) for name in candidates}) > 1
            for _, record in self._table.records
        ):
            raise DataError(
                f"the columns {self._format_columns(candidates)} could each be the `{field}`: "
                f"select one with --column {field.replace(' ', '_')}=NAME"
            )
        if candidates:
            self.mapping[field] = candidates[0]

    def _select_prompt_column(self) -> None:
        if self._has_native_prompt or "question" in self.mapping:
            return
        candidates = ["instruction"] if self._is_alpaca else self._find_candidates("question")
        if not (candidates := candidates or self._find_nested_columns(INPUT_CONTAINERS)):
            raise DataError(
                f"has no `question` or `messages`, only {self._format_columns(self._columns)}: "
                "select one with --column question=NAME",
                self._table.records[0][0],
            )
        self._assign_column("question", candidates)

    def _select_answer_column(self) -> None:
        if "answer" in self._overrides:
            return
        candidates = self._find_candidates("answer") or self._find_nested_columns(OUTPUT_CONTAINERS)
        if self._is_alpaca and not candidates:
            candidates = ["output"]
        elif candidates == ["answer"] and "reference" in self._columns:
            # A Ragas file has contexts. Elsewhere, `reference` is usually a citation.
            if not self._columns.keys().isdisjoint(("contexts", "retrieved contexts")):
                candidates = ["reference"]
            else:
                self._notify(
                    "The labels are read from `answer`. If `reference` has them, "
                    "set --column answer=reference."
                )
        elif candidates in (["label"], ["labels"], ["correct"]):
            # Beside a system's output, such a column may be a grade of that output.
            candidates += [name for name in _SYSTEM_OUTPUT_COLUMNS if name in self._columns]
        self._assign_column("answer", candidates)

    def _detect_final_turn_labels(self) -> bool:
        """A fine-tuning file has no answer column, and most of its rows end in a response."""
        if "answer" in self.mapping or "answer" in self._overrides:
            return False
        column = self.mapping.get("question", "messages")
        response_count = sum(
            adapters.get_final_response(parse_structured_value(record.get(column))) is not None
            for _, record in self._table.records
            if not _is_sent_request(record)
        )
        if 2 * response_count > len(self._table.records):
            return True
        if response_count:
            self._notify(
                f"Rows that end in an assistant turn ({response_count} in total) are sent with it "
                "as a prefill. If that turn is the label, move it to `answer`."
            )
        return False

    def _select_optional_columns(self) -> None:
        # In the native format, other columns never change the request, which keys recorded calls.
        is_native = (
            self._has_native_prompt
            and self.mapping.get("answer", "answer") == "answer"
            and not self._has_final_turn_labels
            and not isinstance(self._table.records[0][1].get("question"), list)
        )
        for field in COLUMN_ALIASES:
            if field in ("question", "answer") or field in self._overrides:
                continue
            candidates = self._find_candidates(field)
            if field == "tools":  # A `function` column of plain text is a category.
                candidates = [name for name in candidates if name == field or self._has_json(name)]
            if field in candidates:
                self.mapping[field] = field
            elif not is_native:
                self._assign_column(field, candidates)
            elif candidates:
                self._notify(
                    f"The column {self._format_columns(candidates[:1])} is not sent to the model. "
                    f"To send it, set --column {field.replace(' ', '_')}=NAME."
                )

    def _has_json(self, column: str) -> bool:
        values = (parse_structured_value(record.get(column)) for _, record in self._table.records)
        return any(isinstance(value, dict | list) for value in values)

    def _check_source_column(self) -> None:
        """A `source` column may cite where a question came from, instead of giving a text."""
        is_assigned = "source" in self._overrides or "source" in self.mapping.values()
        if is_assigned or "source" not in self._columns:
            return
        values = [str(record["source"]) for _, record in self._table.records if "source" in record]
        url_count = sum(bool(_URL_LIST_PATTERN.fullmatch(value)) for value in values)
        name = self._format_columns(["source"])
        if 2 * url_count > len(values) or self.mapping.get("answer") == "best answer":
            del self._columns["source"]
            self._notify(
                f"The column {name} contains URLs or citations, so it is left out of the prompt. "
                "To include it, set --column source=NAME."
            )
        elif url_count or all(value.isascii() and len(value.split()) == 1 for value in values):
            self._notify(
                f"The column {name} is put in the prompt, but contains URLs or single words. "
                "To leave it out, set --column source=."
            )

    def _report_mapping(self) -> None:
        assignments = [
            f"{self._format_columns([name])} as `{field.replace(' ', '_')}`"
            for field, name in self.mapping.items()
            if name != field
        ]
        used_columns = {*self.mapping.values(), PREFILL_COLUMN}
        if self._has_native_prompt:
            used_columns.update(NATIVE_PROMPT_COLUMNS)
        if "body.messages" in used_columns:
            used_columns.update(set(self._find_nested_columns(("body",))) - {"body.model"})
        if self._is_alpaca and "input" in self._columns:
            assignments.append("'input' as the end of `question`")
            used_columns.add("input")
        if self.mapping.get("answer") == "best answer" and "correct answers" in self._columns:
            assignments.append(f"{self._format_columns(['correct answers'])} as accepted answers")
            used_columns.add("correct answers")
        if self._has_final_turn_labels:
            assignments.append("the last assistant turn as `answer` (--column answer= sends it)")
        unused_columns = self._format_columns(
            name
            for name in self._columns
            if name not in used_columns and not CHOICE_COLUMN_PATTERN.fullmatch(name)
        )
        if assignments:
            suffix = f" Not used: {unused_columns}." if unused_columns else ""
            self._notify(f"Reading {', '.join(assignments)}.{suffix}")
        has_labels = "answer" in self.mapping or self._has_final_turn_labels
        if unused_columns and not has_labels and "answer" not in self._overrides:
            self._notify(
                "No row has an `answer`. If one of these columns has it, "
                f"set --column answer=NAME: {unused_columns}."
            )

    def convert_records(self) -> list[Record]:
        choice_columns = [
            name
            for name in self._columns
            if CHOICE_COLUMN_PATTERN.fullmatch(name)
            and name not in self.mapping.values()
            and "choices" not in self._overrides
        ]
        copied_columns = [*choice_columns, *(NATIVE_PROMPT_COLUMNS * self._has_native_prompt)]
        mapping = {**{name: name for name in copied_columns}, **self.mapping}
        converters = {
            field: _CONVERTERS[field]
            for field, name in mapping.items()
            if field in _CONVERTERS
            and (get_alias_key(name).startswith("function") if field == "tools" else name != field)
        }
        if self._is_identity_mapping(mapping):
            return self._table.records
        records = []
        for line, record in self._table.records:
            fields = {field: record[name] for field, name in mapping.items() if name in record}
            try:
                for field, convert_value in converters.items():
                    if field in fields:
                        fields[field] = convert_value(fields[field])
                self._adapt_fields(fields, record)
            except ValueError as error:
                raise DataError(str(error), line) from None
            records.append((line, fields))
        return records

    def _is_identity_mapping(self, mapping: Mapping[str, str]) -> bool:
        return (
            bool(self._table.spellings)
            and all(mapping.get(name) == name for name in self._table.spellings)
            and all(field == name for field, name in mapping.items())
            and self._has_native_prompt
            and "messages" not in self._columns
            and all(type(record.get("question")) is str for _, record in self._table.records)
        )

    def _adapt_fields(self, fields: Json, record: Json) -> None:
        if self._is_alpaca and "input" in record and "question" in fields:
            fields["question"] = f"{fields['question']}\n\n{record['input']}"
        if "question" in fields and (
            not self._has_native_prompt or isinstance(fields["question"], list)
        ):
            fields.update(adapters.convert_prompt(fields.pop("question")))
        if self.mapping.get("question") == "body.messages":
            fields[adapters.PARAMETERS_KEY] = adapters.get_batch_parameters(record.get("body"))
        if self.mapping.get("answer") == "best answer" and "correct answers" in record:
            answers = parse_structured_value(record["correct answers"])  # TruthfulQA
            fields[adapters.ACCEPTED_ANSWERS_KEY] = (
                answers if isinstance(answers, list) else str(answers).split(";")
            )
        if "messages" in fields and (self._has_final_turn_labels or "answer" in fields):
            self._move_final_turn(fields, record)

    def _move_final_turn(self, fields: Json, record: Json) -> None:
        """Make the last assistant turn the label, or remove it if it repeats the label."""
        messages = fields["messages"] = parse_structured_value(fields["messages"])
        response = adapters.get_final_response(messages)
        if not response and self._has_final_turn_labels and adapters.ends_in_response(messages):
            response = messages[-1]  # In a fine-tuning file, a label may resemble a prefill.
        if not response or _is_sent_request(record):
            return
        label = adapters.get_message_label(response)
        if self._has_final_turn_labels or str(label) == str(fields["answer"]).strip():
            fields["answer"] = label
            # `weight` is valid only in a fine-tuning file.
            fields["messages"] = [
                {key: value for key, value in message.items() if key != "weight"}
                if isinstance(message, dict)
                else message
                for message in messages[:-1]
            ]


def _is_sent_request(record: Json) -> bool:
    """Return whether the row is a request that an app sent, whose last turn may be a prefill."""
    return "body" in record or PREFILL_COLUMN in record
