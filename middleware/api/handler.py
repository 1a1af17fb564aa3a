"""The ASGI wrapper around every API handler function."""

import time
from collections.abc import Awaitable, Callable

from starlette.requests import ClientDisconnect, Request
from starlette.types import Receive, Scope, Send

from middleware.api.http_responses import AsgiResponse, build_error_response, to_api_error
from middleware.api.request_context import RequestContext

# The status recorded for a client that disconnects, as in nginx.
CLIENT_CLOSED_REQUEST = 499


class ApiHandler:
    """An ASGI app that authenticates, calls `handle_request` and converts errors to responses."""

    def __init__(
        self,
        handle_request: Callable[[RequestContext], Awaitable[AsgiResponse]],
        records_metrics: bool = False,
    ) -> None:
        self._handle_request = handle_request
        self._records_metrics = records_metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_context = RequestContext(Request(scope, receive))
        status = CLIENT_CLOSED_REQUEST
        try:
            response = await self._build_response(request_context)
            await response(scope, receive, send)
            status = response.status_code
        except ClientDisconnect:
            pass
        finally:
            if self._records_metrics:
                telemetry = request_context.service.telemetry
                seconds = time.monotonic() - request_context.start_time
                telemetry.metrics.record_request(request_context.endpoint_name, status, seconds)
                telemetry.flush_records()

    async def _build_response(self, request_context: RequestContext) -> AsgiResponse:
        try:
            request_context.authenticate_request()
            return await self._handle_request(request_context)
        except ClientDisconnect:
            raise
        except Exception as error:  # noqa: BLE001 - no traceback may reach a client
            return build_error_response(to_api_error(error))
