"""Liveness, readiness and Prometheus metrics handlers."""

import secrets

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import Request
from starlette.responses import Response

from middleware.api.http_responses import build_error_response, build_json_response
from middleware.api.request_context import get_api_key
from middleware.errors import ApiError
from middleware.service.service import Service


async def get_health(request: Request) -> Response:
    return build_json_response({"status": "ok"})


async def get_readiness(request: Request) -> Response:
    # Ignore Redis and upstreams: their outage would mark every replica unready at once.
    service: Service = request.state.service
    return build_json_response({"status": "ready", "settings": service.settings.digest})


async def get_metrics(request: Request) -> Response:
    service: Service = request.state.service
    if key := service.settings.metrics_key:
        request_key = (get_api_key(request) or "").encode()
        if not secrets.compare_digest(request_key, key.get_secret_value().encode()):
            return build_error_response(
                ApiError(401, "The metrics_key is missing or invalid.", code="invalid_api_key")
            )
    content = service.telemetry.render_metrics()
    return Response(content, headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})
