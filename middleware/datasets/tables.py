"""Parses a JSON Lines, CSV or workbook file into records with line numbers."""

import csv
import gzip
import io
import json
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import date, time, timedelta
from itertools import islice
from math import isnan
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit
from python_calamine import CalamineError, CalamineWorkbook

from graphs.core.models import Json
from middleware.datasets.columns import (
    INPUT_CONTAINERS,
    NATIVE_PROMPT_COLUMNS,
    get_alias_priority,
    normalize_column_name,
)
from middleware.errors import ProxyError

Record = tuple[int, Json]
_Row = tuple[int, list[Any]]

_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 100
_MAX_CELL_LENGTH = 2**30
_MAX_DECOMPRESSED_BYTES = 2**30
_GZIP_SIGNATURE = b"\x1f\x8b"
_MMLU_COLUMNS = ("question", "A", "B", "C", "D", "answer")
# Keys under which a file that is one JSON object may list its rows.
_ROW_LIST_KEYS = ("examples", "data", "rows", "items", "tests", "goldens", "samples", "questions")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_ESCAPED_FORMULA_PATTERN = re.compile(r"'+\s*[=+\-@]")
_BLANK_PATTERN = re.compile(r"[\s\ufeff\x1a]*(?:```\s*)?")
_JSON_SEPARATOR_PATTERN = re.compile(r"(?:[\s\ufeff\x1a,\[\]]|(?://|#|```)[^\r\n]*)*+")


class DataError(ProxyError):
    """The file is malformed or ambiguous."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(f"line {line}: {message}" if line else message)


@dataclass(frozen=True, slots=True)
class Table:
    # Keys are normalized column names, and empty cells are omitted.
    records: list[Record]
    # Each normalized column name, as the file spells it.
    spellings: dict[str, str]
    # True if a list or an object can only be written as text.
    has_text_cells: bool = True
    delimiter: str | None = None


def read_table(
    path: Path,
    encoding: str | None,
    sheet: str | None,
    named_columns: frozenset[str],
    notify: Callable[[str], object],
) -> Table:
    """Detect the format from the content. Any of `named_columns` also identifies a header row."""
    content = _read_content(path)
    if content.startswith(_WORKBOOK_SIGNATURES):
        return _parse_workbook(content, sheet, named_columns)
    known_encodings = [encoding] if encoding else []
    decoded_content = UnicodeDammit(
        content or b" ", known_encodings, user_encodings=["utf-8", "cp1252"]
    )
    text = decoded_content.unicode_markup or ""
    detected_encoding = str(decoded_content.original_encoding)
    if _BLANK_PATTERN.fullmatch(text):
        return Table([], {})
    if "\0" in text or decoded_content.contains_replacement_characters:
        raise DataError("contains bytes that are not text: save it as UTF-8, or set --encoding")
    if detected_encoding != encoding and not detected_encoding.startswith("utf"):
        notify(
            f"{path} is not UTF-8, and was read as {detected_encoding}. "
            "If that is wrong, set --encoding."
        )
    name = path.name.lower().removesuffix(".gz")
    if name.endswith((".jsonl", ".ndjson", ".json")) or re.match(r'[\s\[]*\{\s*"', text):
        return _parse_json(text, notify)
    return _parse_csv(text, named_columns, notify)


def _read_content(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise DataError(str(error.strerror)) from None
    if not content.startswith(_GZIP_SIGNATURE):
        return content
    try:
        with gzip.open(io.BytesIO(content)) as file:
            content = file.read(_MAX_DECOMPRESSED_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"is not a readable gzip file: {error}") from None
    if len(content) > _MAX_DECOMPRESSED_BYTES:
        raise DataError("is larger than 1 GiB when decompressed: decompress it first")
    return content


def _is_empty(value: object) -> bool:
    return value is None or (isinstance(value, str) and bool(_BLANK_PATTERN.fullmatch(value)))


def _build_record(line: int, cells: Iterable[tuple[str, Any]]) -> Record:
    record: Json = {}
    for name, value in cells:
        if name and not _is_empty(value) and record.setdefault(name, value) != value:
            raise DataError(f"two columns are named {name!r}, and they differ: remove one", line)
    return line, record


def _parse_json(text: str, notify: Callable[[str], object]) -> Table:
    """Parse JSON Lines, concatenated objects, an array of objects, or an object that wraps one."""
    objects = list(_iter_json_objects(text))
    if len(objects) == 1:
        objects = _unwrap_row_list(text, objects[0][1]) or objects
    keys = dict.fromkeys(key for _, value in objects for key in value)
    names = {key: normalize_column_name(key) for key in keys}
    if "NaN" in text:
        _remove_nan_values(objects, notify)
    records = [
        _build_record(line, ((names[key], item) for key, item in value.items()))
        for line, value in objects
    ]
    return Table(records, {name: key for key, name in names.items()}, has_text_cells=False)


def _unwrap_row_list(text: str, wrapper: Json) -> list[Record]:
    """Return the rows that `wrapper` lists, parsed again from `text` for their line numbers."""
    if any(name in wrapper for name in NATIVE_PROMPT_COLUMNS):
        return []
    for key in _ROW_LIST_KEYS:
        rows = wrapper.get(key)
        if isinstance(rows, list) and rows and all(isinstance(row, dict) and row for row in rows):
            matches = list(re.finditer(rf'"{key}"\s*:\s*\[', text))
            if len(matches) != 1:
                return [(1, row) for row in rows]
            return list(islice(_iter_json_objects(text, matches[0].end()), len(rows)))
    return []


def _remove_nan_values(objects: list[Record], notify: Callable[[str], object]) -> None:
    """pandas writes a missing value as NaN."""
    cells = [
        (line, value, key)
        for line, value in objects
        for key, item in value.items()
        if isinstance(item, float) and isnan(item)
    ]
    for _, value, key in cells:
        del value[key]
    if cells:
        line, _, key = cells[0]
        notify(f"Line {line}: NaN in {key!r} is read as an empty cell ({len(cells)} in total).")


def _iter_json_objects(text: str, end: int = 0) -> Iterator[Record]:
    decoder, line, start = json.JSONDecoder(), 1, 0
    while (match := _JSON_SEPARATOR_PATTERN.match(text, end)) and match.end() < len(text):
        line += text.count("\n", start, match.end())
        start = match.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise DataError(f"not valid JSON: {error.msg}", line) from None
        except (RecursionError, ValueError):
            raise DataError("the JSON is nested too deeply, or has a huge number", line) from None
        if not isinstance(value, dict):
            raise DataError('must be an object, such as {"question": …, "answer": …}', line)
        if value:
            yield line, value


def _parse_csv(text: str, named_columns: frozenset[str], notify: Callable[[str], object]) -> Table:
    csv.field_size_limit(_MAX_CELL_LENGTH)
    if table := _parse_headerless_mmlu(text):
        notify(f"The file has no header, and is read as MMLU: {', '.join(_MMLU_COLUMNS)}.")
        return table
    headers = {}
    for delimiter in _DELIMITERS:
        if header := _find_header(_iter_csv_rows(text, delimiter, strict=False), named_columns):
            headers[delimiter] = header
    if not headers:
        raise _build_header_error(text.strip().splitlines()[0])
    delimiter = max(headers, key=lambda delimiter: _score_header(headers[delimiter]))
    header = headers[delimiter]
    rows = list(_iter_csv_rows(text, delimiter, strict=True))
    records = list(_iter_records(header, rows, allows_extra_cells=False))
    record_lines = {line for line, _ in records}
    cell_counts = {line: len(cells) for line, cells in rows if line in record_lines}
    wide_lines = _find_wide_rows(cell_counts, len(header[1]))
    if ambiguous_lines := wide_lines | (_find_mixed_spacing(text, delimiter) & record_lines):
        notify(
            f"Line {min(ambiguous_lines)}: an unquoted {delimiter!r} may have split a cell in two "
            f"({len(ambiguous_lines)} in total). Quote any cell that contains the delimiter."
        )
    return Table(records, _get_spellings(header, rows), delimiter=delimiter)


def _parse_headerless_mmlu(text: str) -> Table | None:
    """Return None unless every row is a question, four choices and a letter from A to D."""
    names = [name.lower() for name in _MMLU_COLUMNS]
    records: list[Record] = []
    for line, cells in _iter_csv_rows(text, ",", strict=False):
        if all(map(_is_empty, cells)):
            continue
        if len(cells) != len(names) or cells[-1].strip() not in _MMLU_COLUMNS[1:-1]:
            return None
        if not records and normalize_column_name(cells[0]) in ("question", "id"):
            return None
        records.append(_build_record(line, zip(names, cells, strict=True)))
    return Table(records, {}) if records else None


def _get_spellings(header: _Row, rows: Iterable[_Row]) -> dict[str, str]:
    cells = next(cells for line, cells in rows if line == header[0])
    return {name: str(cell).strip() for name, cell in zip(header[1], cells, strict=False)}


def _find_wide_rows(cell_counts: dict[int, int], column_count: int) -> set[int]:
    """Return the lines that have more cells than the narrowest row.

    An unquoted delimiter can shift a row's cells into trailing columns that were empty or omitted.
    Raises `DataError` if such a row is also wider than the header.
    """
    min_count = min(cell_counts.values(), default=0)
    for line, cell_count in cell_counts.items():
        if cell_count > max(min_count, column_count):
            raise _build_width_error(cell_count, column_count, line)
    return {line for line, cell_count in cell_counts.items() if cell_count > min_count}


def _find_mixed_spacing(text: str, delimiter: str) -> set[int]:
    """Return the lines where a space follows only some of the delimiters: `3, or 4?,4`."""
    rows = _iter_csv_rows(text, delimiter, strict=False, skips_spaces=False)
    return {
        line
        for line, cells in rows
        if len({cell.startswith(" ") for cell in cells[1:] if cell.strip()}) > 1
    }


def _build_width_error(cell_count: int, column_count: int, line: int) -> DataError:
    message = f"has {cell_count} cells under a header of {column_count}"
    return DataError(f"{message}: quote any cell that contains the delimiter", line)


def _iter_csv_rows(
    text: str, delimiter: str, strict: bool, skips_spaces: bool = True
) -> Iterator[_Row]:
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=skips_spaces, strict=strict)
    line = 1
    try:
        for cells in reader:
            values = [cell[1:] if _ESCAPED_FORMULA_PATTERN.match(cell) else cell for cell in cells]
            yield line, values
            line = reader.line_num + 1
    except csv.Error:
        message = 'a quoted cell is not closed; escape a quote inside a cell as ""'
        raise DataError(message, line) from None


def _parse_workbook(content: bytes, sheet: str | None, named_columns: frozenset[str]) -> Table:
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            if sheet is not None and sheet not in workbook.sheet_names:
                raise DataError(f"has no sheet {sheet!r}, only {', '.join(workbook.sheet_names)}")
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(
                    skip_empty_area=False
                )
                for name in ([sheet] if sheet else workbook.sheet_names)
            }
    except CalamineError as error:
        raise DataError(f"is not a readable workbook: {error}") from None
    headers = {
        name: header
        for name, rows in sheets.items()
        if (header := _find_header(_iter_sheet_rows(rows), named_columns))
    }
    if not headers:
        first_row = next((row for rows in sheets.values() for row in rows if any(row)), [])
        raise _build_header_error(", ".join(map(str, first_row)))
    # A cell such as "Prompt" on a sheet of notes does not make it a sheet of questions.
    headers = {
        name: header
        for name, header in headers.items()
        if _score_header(header)[0] or _score_header(header)[2]
    } or headers
    if len(headers) > 1:
        raise DataError(
            f"the sheets {', '.join(headers)} all contain questions: select one with --sheet"
        )
    [(name, header)] = headers.items()
    records = list(_iter_records(header, _iter_sheet_rows(sheets[name]), allows_extra_cells=True))
    return Table(records, _get_spellings(header, _iter_sheet_rows(sheets[name])))


def _iter_sheet_rows(rows: list[list[Any]]) -> Iterator[_Row]:
    return ((line, [_convert_cell(cell) for cell in row]) for line, row in enumerate(rows, 1))


def _convert_cell(cell: object) -> object:
    """Keep numbers numeric: in text, the decimal point could be parsed as a thousands separator."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else float(f"{cell:.15g}")
    return str(cell) if isinstance(cell, date | time | timedelta) else cell


def _find_header(rows: Iterator[_Row], named_columns: frozenset[str]) -> _Row | None:
    leading_rows = [
        (line, [normalize_column_name(cell) if len(str(cell)) < 100 else "" for cell in cells])
        for line, cells in islice(rows, _MAX_HEADER_LINE)
    ]
    parent_columns = {name.partition(".")[0] for name in named_columns}
    header_names = {*named_columns, *parent_columns, *INPUT_CONTAINERS}
    candidates = [
        row
        for row in leading_rows
        if any(
            name in header_names or get_alias_priority("question", name) is not None
            for name in row[1]
        )
    ]
    return max(candidates, key=_score_header, default=None)


def _score_header(header: _Row) -> tuple[bool, bool, bool]:
    """Rank a real header above a title row such as "Questions", which has no answer column."""
    names = header[1]
    return (
        any(get_alias_priority("answer", name) is not None for name in names),
        sum(map(bool, names)) > 1,
        any(name in NATIVE_PROMPT_COLUMNS for name in names),
    )


def _build_header_error(first_row: str) -> DataError:
    return DataError(
        f"no header row names a `question` or `messages` column; the first row is "
        f"{first_row[:200]!r}: add a header, or select a column with --column question=NAME"
    )


def _iter_records(header: _Row, rows: Iterable[_Row], allows_extra_cells: bool) -> Iterator[Record]:
    header_line, names = header
    # Drop trailing unnamed columns, which would hide a row with too many cells.
    names = names[: max(position for position, name in enumerate(names, 1) if name)]
    for line, cells in rows:
        if line <= header_line or all(map(_is_empty, cells)):
            continue
        if not allows_extra_cells and not all(map(_is_empty, cells[len(names) :])):
            raise _build_width_error(len(cells), len(names), line)
        repeats_header = all(
            len(str(cell)) < 100 and normalize_column_name(cell) == name
            for name, cell in zip(names, cells, strict=False)
        )
        if (
            not repeats_header
            and (record := _build_record(line, zip(names, cells, strict=False)))[1]
        ):
            yield record
