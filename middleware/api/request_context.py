"""Per-request state: authentication, body reading, request resolution and disconnect detection."""

import asyncio
import time
from collections.abc import Awaitable
from dataclasses import replace
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from graphs.core.models import Json
from middleware.api.body import parse_json_object, read_body
from middleware.api.origin_check import check_origin
from middleware.errors import ApiError
from middleware.service.auth import Caller
from middleware.service.request import DebateRequest
from middleware.service.resolver import RequestResolver
from middleware.service.result import DebateResult
from middleware.service.service import Service
from middleware.service.tasks import Subscription
from middleware.telemetry.metrics import NO_ENDPOINT
from middleware.upstream.client import VIA_HEADER
from middleware.upstream.error_rules import LOOP_DETECTED

T = TypeVar("T")


def get_reported_usage(debate_request: DebateRequest, result: DebateResult) -> Json:
    return result.answer_usage if debate_request.endpoint.usage == "answer" else result.usage


def get_api_key(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else request.headers.get("api-key")


class RequestContext:
    caller: Caller

    def __init__(self, request: Request) -> None:
        self.request = request
        self.service: Service = request.scope["state"]["service"]
        # Capture the resolver, so that a reload does not change the settings mid-request.
        self.resolver: RequestResolver = self.service.resolver
        self.start_time = time.monotonic()
        self.endpoint_name = NO_ENDPOINT

    def authenticate_request(self) -> None:
        request, settings = self.request, self.resolver.settings
        if self.service.instance_id in request.headers.get(VIA_HEADER, ""):
            message = (
                "This proxy's upstream is the proxy itself. In the proxy's environment, "
                "OPENAI_BASE_URL must be the model server's URL."
            )
            raise ApiError(LOOP_DETECTED, message, code="proxy_loop")
        if not settings.keys:
            check_origin(request.headers, settings, request.scope["state"]["on_loopback"])
        self.caller = self.resolver.authenticator.authenticate_key(get_api_key(request))

    @property
    def via(self) -> str:
        previous_hops = self.request.headers.get(VIA_HEADER, "")
        return (
            f"{previous_hops[-256:]} {self.service.instance_id}".lstrip()
            if previous_hops.isascii()
            else self.service.instance_id
        )

    async def read_json(self) -> Json:
        limits = self.resolver.settings.limits
        return parse_json_object(await read_body(self.request, limits), limits)

    def choose_endpoint(self, model: object = None) -> str:
        url_endpoint = self.request.path_params.get("endpoint")
        self.endpoint_name = self.resolver.choose_endpoint(self.caller, url_endpoint, model)
        return self.endpoint_name

    def resolve_request(self, body: Json) -> DebateRequest:
        """Resolve a validated Chat Completions `body`, and apply the request's headers to it."""
        debate_request = self.resolver.resolve_request(
            self.caller, body, self.choose_endpoint(body["model"]), self.via
        )
        headers = self.request.headers
        if traceparent := headers.get("traceparent"):
            debate_request = replace(debate_request, traceparent=traceparent)
        if cache_control := headers.get("cache-control", "").lower():
            allows_storage = "no-store" not in cache_control
            allows_reuse = allows_storage and "no-cache" not in cache_control
            debate_request = replace(
                debate_request,
                reads_cache=debate_request.reads_cache and allows_reuse,
                writes_cache=debate_request.writes_cache and allows_storage,
            )
        if (
            "respond-async" in headers.get("prefer", "")
            and not debate_request.stream
            and debate_request.endpoint.debate.has_human_judge
        ):
            if not debate_request.keeps_transcript:
                message = (
                    "Prefer: respond-async requires a stored transcript, but `store` is false "
                    "or the endpoint disables transcripts."
                )
                raise ApiError(400, message, param="store")
            debate_request = replace(debate_request, responds_async=True)
        return debate_request

    async def wait_for_result(self, subscription: Subscription) -> DebateResult:
        """Return the debate's result. Unsubscribe on return, or if the client disconnects."""
        with subscription:
            return await (
                subscription.get_result()
                if subscription.is_done
                else self.run_while_connected(subscription.get_result())
            )

    async def run_while_connected(self, awaitable: Awaitable[T]) -> T:
        """Await `awaitable`, or cancel it and raise `ClientDisconnect` if the client disconnects.

        Read the request body first: this discards all further ASGI messages.
        """
        try:
            async with asyncio.timeout(None) as cancel_scope:
                watcher = asyncio.create_task(self._expire_on_disconnect(cancel_scope))
                try:
                    return await awaitable
                finally:
                    watcher.cancel()
        except TimeoutError:
            raise ClientDisconnect from None

    async def _expire_on_disconnect(self, cancel_scope: asyncio.Timeout) -> None:
        while (await self.request.receive())["type"] != "http.disconnect":
            pass
        cancel_scope.reschedule(0)
