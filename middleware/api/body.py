"""Read and parse a request body within the size and nesting limits."""

from typing import Any

import orjson
from starlette.requests import Request

from graphs.core.models import Json
from middleware.errors import ApiError
from middleware.settings.schema import Limits

# orjson refuses to serialize containers nested deeper than this.
_ORJSON_MAX_DEPTH = 254


async def read_body(request: Request, limits: Limits) -> bytes:
    size, parts = int(request.headers.get("content-length") or 0), []
    if size <= limits.body_bytes:
        size = 0
        async for part in request.stream():
            size += len(part)
            if size > limits.body_bytes:
                break
            parts.append(part)
    if size > limits.body_bytes:
        message = f"The request is larger than the limit of {limits.body_bytes} bytes."
        raise ApiError(413, message, code="request_too_large")
    return b"".join(parts)


def parse_json_object(content: bytes, limits: Limits) -> Json:
    try:
        body = orjson.loads(content)
    except orjson.JSONDecodeError as error:
        message = f"The body is not valid JSON: {error.msg} at character {error.pos}."
        raise ApiError(400, message, code="invalid_json") from None
    if not isinstance(body, dict):
        raise ApiError(400, "The body must be a JSON object.", code="invalid_json")
    # Each level needs two brackets, so a shorter body cannot exceed the limit.
    if len(content) > 2 * limits.nesting:
        _check_nesting(body, limits.nesting)
    return body


def _check_nesting(body: Json, limit: int) -> None:
    # Wrap the body so that orjson's depth limit equals `limit`; this is faster than recursing.
    padded_body: Any = body
    for _ in range(_ORJSON_MAX_DEPTH - limit):
        padded_body = {"": padded_body}
    try:
        orjson.dumps(padded_body)
    except orjson.JSONEncodeError:
        message = f"The body is nested deeper than the limit of {limit} levels."
        raise ApiError(400, message, code="too_deeply_nested") from None
