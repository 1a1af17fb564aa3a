"""Build JSON and error responses, and the headers that identify a debate."""

import logging
from collections.abc import Mapping
from typing import Any, Protocol

import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from graphs.core.models import ModelError
from middleware.errors import ApiError
from middleware.service.debate import convert_model_error
from middleware.service.tasks import Subscription
from middleware.stores.errors import StoreError

log = logging.getLogger("debate.api")


class AsgiResponse(Protocol):
    """An ASGI callable that sends one response, such as Starlette's `Response`."""

    # Read after sending, for metrics. If a stream fails after its headers, the error's status.
    status_code: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None: ...


def build_json_response(
    body: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(orjson.dumps(body), status, headers, "application/json")


def build_error_response(error: ApiError) -> Response:
    return build_json_response(error.to_error_body(), error.status, error.headers)


def build_debate_headers(subscription: Subscription) -> dict[str, str]:
    return {"x-debate-id": subscription.id, "x-debate-cache": subscription.cache_status}


def to_api_error(error: Exception) -> ApiError:
    """Convert `error` for the client. An unexpected one is logged and becomes a generic 500."""
    if isinstance(error, ApiError):
        return error
    if isinstance(error, ModelError):
        return convert_model_error(error)
    if isinstance(error, StoreError):
        return ApiError(503, str(error), code="store_unavailable")
    log.error("internal error", exc_info=error)
    message = "Internal error. See the proxy's log for details."
    return ApiError(500, message, code="internal_error", headers={"x-should-retry": "false"})
