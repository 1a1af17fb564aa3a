"""Validation against OpenAI's own schemas, which openai_spec/ holds in pruned form."""

import json
import re
from functools import cache
from pathlib import Path

import httpx2
import jsonschema_rs

# A path under a base URL, the schema of its body, and the schema of its stream's events.
_ROUTES = [
    ("chat/completions", "CreateChatCompletionResponse", "CreateChatCompletionStreamResponse"),
    ("responses(/[^/]+)?", "Response", "ResponseStreamEvent"),
    ("responses/[^/]+/input_items", "ResponseItemList", None),
    ("models", "ListModelsResponse", None),
    ("models/.+", "Model", None),
]


@cache
def _load_schemas():
    return json.loads((Path(__file__).parent / "openai_spec/schemas.json").read_bytes())


@cache
def _get_validator(schema_name):
    return jsonschema_rs.Draft202012Validator(
        {"$ref": f"#/$defs/{schema_name}", "$defs": _load_schemas()}
    )


def validate_schema(schema_name, value):
    errors = [
        f"{'/'.join(map(str, error.instance_path))}: {error.message[:600]}"
        for error in _get_validator(schema_name).iter_errors(value)
    ]
    assert not errors, f"not a {schema_name}: {errors}"


async def validate_response(response):
    """An httpx2 response hook that validates the body, or each event, as it is read."""
    match = re.fullmatch(r"(?:/e/[^/]+)?/v1/(.*)", response.request.url.path)
    content_type = response.headers.get("content-type", "")
    if not match or response.request.method in ("OPTIONS", "HEAD"):
        return
    if response.is_error:
        response.stream = _ValidatingStream(response.stream, "ErrorResponse", is_event_stream=False)
    elif response.status_code == 200 and response.request.method != "DELETE":
        for path, body_schema, event_schema in _ROUTES:
            if re.fullmatch(path, match[1]):
                is_event_stream = "event-stream" in content_type
                schema_name = event_schema if is_event_stream else body_schema
                response.stream = _ValidatingStream(response.stream, schema_name, is_event_stream)


class _ValidatingStream(httpx2.AsyncByteStream):
    def __init__(self, stream, schema_name, is_event_stream):
        self._stream, self._schema_name, self._is_event_stream = (
            stream,
            schema_name,
            is_event_stream,
        )
        self._chunks = aiter(stream)
        self._buffer = b""

    # Not an async generator, which would be finalized at an arbitrary time if left unfinished.
    def __aiter__(self):
        return self

    async def __anext__(self):
        chunk = await anext(self._chunks, None)
        if chunk is None:
            if not self._is_event_stream:
                validate_schema(self._schema_name, json.loads(self._buffer))
            raise StopAsyncIteration
        self._buffer += chunk
        if self._is_event_stream:
            *lines, self._buffer = self._buffer.split(b"\n")
            for line in lines:
                if line.startswith(b"data: {"):
                    event = json.loads(line[6:])
                    is_error = "error" in event and "type" not in event
                    validate_schema("ErrorResponse" if is_error else self._schema_name, event)
        return chunk

    async def aclose(self):
        await self._stream.aclose()
