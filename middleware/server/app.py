"""Assemble the Starlette application: routes, middleware and the service's lifespan."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from middleware.api import chat, debates, health, models, passthrough, recent_requests, reviews
from middleware.api.handler import ApiHandler
from middleware.api.http_responses import build_error_response
from middleware.api.responses import handlers as responses
from middleware.console.routes import routes as console_routes
from middleware.errors import ApiError
from middleware.service.service import Service
from middleware.settings.schema import Settings

# Each is served under every base URL.
_API_ROUTES = [
    ("POST", "/chat/completions", ApiHandler(chat.create_completion, records_metrics=True)),
    ("POST", "/responses", ApiHandler(responses.create_response, records_metrics=True)),
    ("POST", "/responses/{operation:path}", ApiHandler(responses.reject_unsupported_operation)),
    ("GET", "/responses/{id}", ApiHandler(responses.get_response)),
    ("DELETE", "/responses/{id}", ApiHandler(responses.delete_response)),
    ("GET", "/responses/{id}/input_items", ApiHandler(responses.list_input_items)),
    ("GET", "/models", ApiHandler(models.list_models)),
    ("GET", "/models/{model:path}", ApiHandler(models.retrieve_model)),
    ("GET", "/debates/{id}", ApiHandler(debates.get_debate)),
    ("DELETE", "/debates/{id}", ApiHandler(debates.delete_debate)),
    ("DELETE", "/debates", ApiHandler(debates.delete_debates)),
    ("GET", "/requests", ApiHandler(recent_requests.list_recent_requests)),
    ("GET", "/reviews", ApiHandler(reviews.list_reviews)),
    ("POST", "/debates/{id}/questions", ApiHandler(reviews.ask_debaters)),
    ("POST", "/debates/{id}/verdict", ApiHandler(reviews.submit_verdict)),
    ("DELETE", "/cache", ApiHandler(debates.delete_cache)),
    *(
        ("POST", path, ApiHandler(partial(passthrough.relay_request, path), records_metrics=True))
        for path in passthrough.RELAYED_PATHS
    ),
]
_BASE_PATHS = ("/v1", "/e/{endpoint}/v1")


def create_app(
    settings: Settings,
    *,
    on_loopback: bool = True,
    instance: str | None = None,
    background_task: Callable[[Service], Awaitable[None]] | None = None,
) -> Starlette:
    """`background_task` starts with the application and is cancelled at shutdown."""

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Any]]:
        async with Service(settings, instance, is_server=True) as service:
            task = asyncio.ensure_future(background_task(service)) if background_task else None
            yield {"service": service, "on_loopback": on_loopback}
            if task:
                task.cancel()

    routes: list[BaseRoute] = [
        Route(base_path + path, handler, methods=[method])
        for method, path, handler in _API_ROUTES
        for base_path in _BASE_PATHS
    ]
    routes += [
        Route("/healthz", health.get_health),
        Route("/readyz", health.get_readiness),
        Route("/metrics", health.get_metrics),
        *console_routes,
    ]
    return Starlette(
        routes=routes,
        middleware=_build_cors_middleware(settings.allowed_origins),
        exception_handlers={HTTPException: _handle_unknown_route},
        lifespan=lifespan,
    )


def _build_cors_middleware(origins: list[str]) -> list[Middleware]:
    exposed_headers = ["x-debate-id", "x-debate-cache", "x-should-retry", "retry-after"]
    cors = Middleware(
        CORSMiddleware,
        allow_origins=origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=exposed_headers,
    )
    return [cors] if origins else []


async def _handle_unknown_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"This proxy does not serve {request.method} {request.scope['path'][:200]}."
    return build_error_response(
        ApiError(error.status_code, message, code="unknown_url", headers=error.headers)
    )
