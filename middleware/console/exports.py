"""Export of labels as datasets for `eval` and `tune`."""

import asyncio
import codecs
import csv
import io
import re
from collections.abc import AsyncIterator, Iterable, Iterator
from operator import itemgetter

import orjson
from starlette.responses import Response, StreamingResponse

from graphs.core.models import Json
from middleware.api.request_context import RequestContext
from middleware.console.labels import Label, LabelStore
from middleware.datasets.rows import REQUEST_COLUMNS

_COLUMNS = ("id", "question", "messages", "answer", "choices", *REQUEST_COLUMNS, "source")
_CHUNK_BYTES = 32_000

# Also matches already-escaped text, so that removing one apostrophe always reverses the escape.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


async def export_jsonl(request_context: RequestContext) -> Response:
    lines = (orjson.dumps(example) + b"\n" for example in await _load_examples(request_context))
    return _build_download_response(lines, "marked.jsonl", "application/jsonl")


async def export_csv(request_context: RequestContext) -> Response:
    return _build_download_response(
        iter_csv_lines(await _load_examples(request_context)), "marked.csv", "text/csv"
    )


async def _load_examples(request_context: RequestContext) -> list[Json]:
    """Load all examples, oldest first, so that a store error cannot truncate the download."""
    endpoint = request_context.request.query_params.get("endpoint")
    timestamped_examples = [
        (label.labeled_at, _to_example(label))
        async for label in LabelStore(request_context).iter_labels()
        if endpoint in (None, label.endpoint_name)
    ]
    return [example for _, example in sorted(timestamped_examples, key=itemgetter(0))]


def _to_example(label: Label) -> Json:
    request = label.request
    messages, overrides = request["messages"], request["debate"]
    first_message = messages[0]
    is_single_question = (
        len(messages) == 1
        and first_message["role"] == "user"
        and type(first_message.get("content")) is str
    )
    fields = {
        "id": label.debate_id,
        **(
            {"question": first_message["content"]} if is_single_question else {"messages": messages}
        ),
        **_build_answer_fields(
            label.answer, [str(position) for position in overrides.get("positions") or []]
        ),
        **{name: request.get(name) for name in REQUEST_COLUMNS},
        "source": overrides.get("source"),
    }
    return {name: value for name, value in fields.items() if value}


def _build_answer_fields(answer: str, positions: list[str]) -> Json:
    """Export `positions` as `choices` only if they include `answer`."""
    if len(positions) < 2 or answer not in positions:
        return {"answer": answer}
    # The dataset loader parses a single letter as a choice index, so prefix the actual index.
    if len(answer) == 1 and answer.isalpha():
        answer = f"{'AB'[positions.index(answer)]}) {answer}"
    return {"answer": answer, "choices": positions}


def iter_csv_lines(examples: list[Json]) -> Iterator[bytes]:
    columns = [name for name in _COLUMNS if any(name in example for example in examples)]
    # Excel detects UTF-8 only from a byte-order mark.
    yield codecs.BOM_UTF8 + _encode_csv_line(columns or ["question", "answer"])
    for example in examples:
        yield _encode_csv_line(_format_cell(example.get(name, "")) for name in columns)


def _encode_csv_line(cells: Iterable[str]) -> bytes:
    text = io.StringIO()
    # Quote every cell, since some spreadsheets also treat semicolons as delimiters.
    csv.writer(text, quoting=csv.QUOTE_ALL).writerow(cells)
    return text.getvalue().encode()


def _format_cell(value: object) -> str:
    text = value if isinstance(value, str) else orjson.dumps(value).decode()
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def _build_download_response(lines: Iterable[bytes], filename: str, media_type: str) -> Response:
    async def iter_chunks() -> AsyncIterator[bytes]:
        chunk = b""
        for line in lines:
            chunk += line
            if len(chunk) >= _CHUNK_BYTES:
                yield chunk
                chunk = b""
                # Yield to the event loop; sending suspends only under backpressure.
                await asyncio.sleep(0)
        yield chunk

    headers = {"content-disposition": f'attachment; filename="{filename}"'}
    return StreamingResponse(iter_chunks(), headers=headers, media_type=media_type)
