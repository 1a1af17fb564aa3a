"""Relay embeddings, audio, images and legacy completions to the upstream without a debate."""

import time
from contextlib import AbstractAsyncContextManager
from dataclasses import replace

import httpx2
import orjson
from starlette.types import Receive, Scope, Send

from graphs.core.models import Json, ModelError
from middleware.api.body import parse_json_object, read_body
from middleware.api.http_responses import AsgiResponse, build_error_response, to_api_error
from middleware.api.request_context import RequestContext
from middleware.api.sse import encode_sse_event
from middleware.api.streaming import send_body
from middleware.errors import ApiError
from middleware.service.metering import build_attempt, classify_attempt_error
from middleware.service.quotas import TokenEstimate, get_budgets
from middleware.telemetry.records import AttemptResult
from middleware.upstream.client import MAX_SSE_EVENT_BYTES, ForwardingInfo, UpstreamClient
from middleware.upstream.usage import estimate_completion_tokens, estimate_tokens, make_usage

_COMPLETIONS_PATH = "/completions"
# Stateless routes only: tenants share the upstream's key, and would share any stored state.
RELAYED_PATHS = (
    _COMPLETIONS_PATH,
    "/embeddings",
    "/moderations",
    "/audio/speech",
    "/audio/transcriptions",
    "/audio/translations",
    "/images/generations",
    "/images/edits",
    "/images/variations",
)

_FORWARDED_HEADERS = ("content-type", "content-disposition", "x-request-id")
_PROXY_HEADERS = {
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
    "x-content-type-options": "nosniff",
}
# Charged for an upload when the upstream reports no usage.
_UPLOAD_TOKENS = 1000
# The maximum reserved for each legacy completion while it runs.
_MAX_RESERVED_REPLY_TOKENS = 1024


async def relay_request(path: str, request_context: RequestContext) -> AsgiResponse:
    request_context.caller.require_app_role()
    limits = request_context.resolver.settings.limits
    content = await read_body(request_context.request, limits)
    content_type = request_context.request.headers.get("content-type", "")
    accepts_uploads = path.startswith(("/audio/", "/images/"))
    is_upload = (
        accepts_uploads
        and content_type.isascii()
        and content_type.lower().startswith("multipart/form-data")
    )
    body = None if is_upload else parse_json_object(content, limits)
    request_context.choose_endpoint(body.get("model") if body else None)
    response = _RelayResponse(request_context, path, content, body)
    await request_context.service.quotas.count_request(request_context.caller)
    return response


class _RelayResponse:
    """An ASGI callable that calls the upstream, holding its semaphore until the body is sent."""

    def __init__(
        self, request_context: RequestContext, path: str, content: bytes, body: Json | None
    ) -> None:
        self.status_code = 200
        self._request_context = request_context
        self._path = path
        self._content = content
        self._body = body
        self._endpoint = request_context.resolver.settings.endpoints[request_context.endpoint_name]
        direct_settings = self._endpoint.to_direct_endpoint().debate
        self._upstream = request_context.resolver.upstreams.get_client(direct_settings.upstream)
        self._model = self._requested_model = str((body or {}).get("model") or "")
        self._expected_tokens = self._estimated_prompt_tokens = (
            _UPLOAD_TOKENS if body is None else _estimate_prompt_tokens(body)
        )
        if path == _COMPLETIONS_PATH:
            self._reject_if_oversight_applies()
            self._model = direct_settings.model or self._requested_model
            self._expected_tokens += _estimate_reply_tokens(body or {}, self._endpoint.max_n)
        self._reported_usage: Json | None = None
        self._estimated_reply_tokens = 0
        self._spent_tokens = 0
        self._has_sent_headers = False

    def _reject_if_oversight_applies(self) -> None:
        if not self._endpoint.debate.allows_passthrough:
            message = "Legacy completions would bypass this endpoint's judge, review or principles."
            raise ApiError(403, message, code="relay_not_allowed")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            await self._call_within_budget()
        except (ApiError, ModelError) as error:
            api_error = to_api_error(error)
            self.status_code = api_error.status
            if not self._has_sent_headers:
                await build_error_response(api_error)(scope, receive, send)
            elif self._is_event_stream:
                await send_body(
                    send, encode_sse_event(orjson.dumps(api_error.to_error_body())), False
                )
            # Leave other bodies unterminated, so that the client detects the truncation.
        else:
            await send_body(send, b"", False)

    async def _call_within_budget(self) -> None:
        request_context, token_estimate = (
            self._request_context,
            TokenEstimate(self._estimated_prompt_tokens, self._expected_tokens),
        )
        budgets = get_budgets(
            request_context.caller, request_context.endpoint_name, self._endpoint.tokens_per_day
        )
        upstreams = request_context.resolver.upstreams
        async with request_context.service.quotas.reserve_tokens(
            budgets, token_estimate, lambda: self._spent_tokens
        ):
            await request_context.run_while_connected(
                upstreams.call_with_fallbacks(
                    self._upstream, self._model, self._run_attempt, self._can_retry
                )
            )

    def _can_retry(self) -> bool:
        return not self._has_sent_headers

    async def _run_attempt(self, upstream: UpstreamClient, model: str) -> None:
        if self._path != _COMPLETIONS_PATH and model != self._requested_model:
            # Fallbacks name chat models, and another model's embeddings would be incompatible.
            if upstream is not self._upstream:
                raise ModelError(501, "This fallback serves another model.")
            model = self._requested_model
        start_time = time.time()
        result: AttemptResult = "cancelled"
        try:
            async with self._post_request(upstream, model) as response:
                await self._forward_body(response, upstream)
            result = "ok"
        except ModelError as error:
            result = classify_attempt_error(error)
            raise
        finally:
            self._record_attempt(upstream, model, result, start_time)

    def _post_request(
        self, upstream: UpstreamClient, model: str
    ) -> AbstractAsyncContextManager[httpx2.Response]:
        request_context, content, content_type = self._request_context, self._content, None
        if self._body is None:
            content_type = request_context.request.headers["content-type"]
        elif self._path == _COMPLETIONS_PATH and model:
            # Serialize again, so that a duplicate `model` key cannot select another model.
            content = orjson.dumps({**self._body, "model": model})
        forwarding_info = ForwardingInfo(request_context.via, request_context.caller.upstream_key)
        return upstream.open_stream(self._path, content, forwarding_info, content_type)

    async def _forward_body(self, response: httpx2.Response, upstream: UpstreamClient) -> None:
        content_type = response.headers.get("content-type", "")
        self._is_event_stream = content_type.startswith("text/event-stream")
        if self._is_event_stream:
            async for event in httpx2.EventSource(response, MAX_SSE_EVENT_BYTES):
                if event.data.startswith("{"):
                    self._record_usage(upstream.parse_body(event.data))
                await self._write_body(response, _encode_upstream_event(event))
        elif content_type.startswith("application/json"):
            self._record_usage(upstream.parse_body(await response.aread()))
            await self._write_body(response, response.content)
        else:
            async for chunk in response.aiter_bytes():
                await self._write_body(response, chunk)
        if not self._has_sent_headers:
            await self._write_body(response, b"")

    async def _write_body(self, response: httpx2.Response, content: bytes) -> None:
        if not self._has_sent_headers:
            self._has_sent_headers = True
            headers = [
                *(
                    header
                    for header in response.headers.raw
                    if header[0].lower().decode() in _FORWARDED_HEADERS
                ),
                *((name.encode(), value.encode()) for name, value in _PROXY_HEADERS.items()),
            ]
            await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await send_body(self._send, content, True)

    def _record_usage(self, document: object) -> None:
        if not isinstance(document, dict):
            return
        if isinstance(usage := document.get("usage"), dict):
            prompt_tokens = usage.get("prompt_tokens", usage.get("input_tokens"))
            reply_tokens = usage.get("completion_tokens", usage.get("output_tokens")) or 0
            if type(prompt_tokens) is int and type(reply_tokens) is int:
                self._reported_usage = make_usage(max(0, prompt_tokens), max(0, reply_tokens))
        if not self._reported_usage and isinstance(choices := document.get("choices"), list):
            texts = [choice.get("text") for choice in choices if isinstance(choice, dict)]
            self._estimated_reply_tokens += estimate_tokens(texts)

    def _record_attempt(
        self, upstream: UpstreamClient, model: str, result: AttemptResult, start_time: float
    ) -> None:
        usage, settings = self._reported_usage, self._request_context.resolver.settings
        attempt = build_attempt(settings, upstream.name, model, result, start_time, usage, "relay")
        if not usage and (self._has_sent_headers or result in ("cancelled", "timeout")):
            # Estimated tokens count against budgets, but are not priced.
            attempt = replace(
                attempt,
                prompt_tokens=self._estimated_prompt_tokens,
                completion_tokens=self._estimated_reply_tokens,
                cost=None,
            )
        self._spent_tokens += attempt.prompt_tokens + attempt.completion_tokens
        self._request_context.service.telemetry.metrics.record_attempt(
            self._request_context.endpoint_name, attempt
        )


def _estimate_prompt_tokens(body: Json) -> int:
    # Wrap `input` in a message, so that an image sent for moderation is not counted as text.
    return estimate_tokens([{"role": "", "content": body.get("input")}, body.get("prompt")])


def _estimate_reply_tokens(body: Json, max_n: int) -> int:
    completion_count = 1
    for field in ("n", "best_of"):
        requested_count = body.get(field) or 1
        if not isinstance(requested_count, int) or requested_count > max_n:
            message = f"{field} must be an integer of at most {max_n} on this endpoint."
            raise ApiError(400, message, param=field)
        completion_count = max(completion_count, requested_count)
    prompt, max_tokens = body.get("prompt"), body.get("max_tokens")
    # A list of integers is a single tokenized prompt.
    if prompt and isinstance(prompt, list) and not isinstance(prompt[0], int):
        completion_count *= len(prompt)
    limit = _MAX_RESERVED_REPLY_TOKENS
    return completion_count * estimate_completion_tokens(max_tokens, default=limit, limit=limit)


def _encode_upstream_event(event: httpx2.ServerSentEvent) -> bytes:
    """Encode only the name and data; SSE comments and ids crash some clients."""
    return encode_sse_event(event.data.encode(), None if event.event == "message" else event.event)
