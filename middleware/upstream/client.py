"""The client for one upstream. Each method makes a single attempt; `retries.py` retries."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import httpx2
import openai
import orjson

from graphs.core.models import Json, ModelError, ModelResponse
from middleware.settings.profiles import resolve_profile
from middleware.settings.schema import Upstream
from middleware.upstream.error_rules import requires_streaming
from middleware.upstream.errors import (
    build_unreadable_error,
    parse_embedded_error,
    parse_error_response,
)
from middleware.upstream.http import HttpClient
from middleware.upstream.logprobs import LogprobNegotiator
from middleware.upstream.responses import parse_completion
from middleware.upstream.sdk import SdkClient
from middleware.upstream.stream_parser import StreamParser

VIA_HEADER = "x-debate-via"
MAX_SSE_EVENT_BYTES = 64 * 2**20

_CHAT_PATH = "/chat/completions"
_MAX_STREAM_ONLY_MODELS = 1000
_REQUEST_ERRORS = (openai.APIStatusError, openai.APIConnectionError, httpx2.RequestError)


@dataclass(frozen=True, slots=True)
class ForwardingInfo:
    """The parts of the client's request that are forwarded to an upstream as headers."""

    # IDs of the proxy instances that the request has passed through, ending with this one.
    via: str
    # The caller's API key, forwarded only to a default upstream that has no credentials.
    key: str | None = None


def _discard_chunk(_: Json) -> None:
    pass


class UpstreamClient:
    def __init__(
        self, name: str, settings: Upstream, http_client: HttpClient, is_default: bool
    ) -> None:
        self.name = name
        self.settings = settings
        self.profile = resolve_profile(settings.profile, settings.base_url)
        self.forwards_caller_key = is_default and not settings.has_credentials
        self._logprob_negotiator = LogprobNegotiator()
        # The models that have rejected an unstreamed call and then answered a streamed one.
        self._stream_only_models: set[str] = set()
        max_concurrency = settings.max_concurrency
        self.semaphore: AbstractAsyncContextManager[Any] = (
            asyncio.Semaphore(max_concurrency) if max_concurrency else nullcontext()
        )
        self._api_key = settings.api_key.get_secret_value() if settings.api_key else None
        # Lowercased, so that a configured header replaces a built-in one of the same name.
        self._headers = {
            name.lower(): value.get_secret_value() for name, value in settings.headers.items()
        }
        self.secrets = [secret for secret in (self._api_key, *self._headers.values()) if secret]
        self._sdk = SdkClient(
            self.profile.complete_url(settings.base_url), settings.query, http_client
        )

    async def create_completion(
        self,
        body: Json,
        forwarding_info: ForwardingInfo,
        on_chunk: Callable[[Json], None] | None = None,
    ) -> ModelResponse:
        start_time = time.monotonic()
        if on_chunk is not None:
            completion = await self._stream_completion(body, forwarding_info, on_chunk)
        elif self.profile.streams_only or body["model"] in self._stream_only_models:
            completion = await self._stream_completion(body, forwarding_info, _discard_chunk)
        else:
            content = orjson.dumps(self.profile.adapt_request(body))
            try:
                response = await self._send_request(_CHAT_PATH, content, forwarding_info)
                completion = self.parse_body(response.content)
            except ModelError as error:
                if not requires_streaming(error):
                    raise
                completion = await self._stream_completion(body, forwarding_info, _discard_chunk)
                if len(self._stream_only_models) < _MAX_STREAM_ONLY_MODELS:
                    self._stream_only_models.add(body["model"])
        return parse_completion(completion, time.monotonic() - start_time, self.secrets)

    async def _stream_completion(
        self, body: Json, forwarding_info: ForwardingInfo, on_chunk: Callable[[Json], None]
    ) -> Any:
        stream_options = {"include_usage": True} if self.profile.stream_usage else None
        body = self.profile.adapt_request(
            {**body, "stream": True, "stream_options": stream_options}
        )
        async with self.open_stream(_CHAT_PATH, orjson.dumps(body), forwarding_info) as response:
            if "event-stream" in response.headers.get("content-type", ""):
                parser = StreamParser(on_chunk, body.get("tools", ()))
                return await self._read_stream(response, parser)
            return self.parse_body(await response.aread())

    async def create_completion_with_logprobs(
        self,
        body: Json,
        forwarding_info: ForwardingInfo,
        on_chunk: Callable[[Json], None] | None = None,
    ) -> ModelResponse:
        """Also obtain the response's token probability, if the model accepts `logprobs`."""
        return await self._logprob_negotiator.send_request(
            lambda body, on_chunk: self.create_completion(body, forwarding_info, on_chunk),
            body,
            on_chunk,
        )

    @asynccontextmanager
    async def open_stream(
        self,
        path: str,
        content: bytes,
        forwarding_info: ForwardingInfo,
        content_type: str | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        """POST `content`. An error status, or a failure while reading, raises `ModelError`."""
        headers = self._build_headers(forwarding_info)
        if content_type:
            headers["content-type"] = content_type
        try:
            timeout_seconds = self.settings.timeout_seconds
            response = await self._sdk.send_request(
                path, content, headers, timeout_seconds, stream=True
            )
            async with aclosing(response):
                yield response
        except _REQUEST_ERRORS as error:
            raise self._to_model_error(error) from None

    async def list_models(self, forwarding_info: ForwardingInfo, timeout_seconds: float) -> Any:
        return self.parse_body(
            (await self._send_request("/models", None, forwarding_info, timeout_seconds)).content
        )

    async def _send_request(
        self,
        path: str,
        content: bytes | None,
        forwarding_info: ForwardingInfo,
        timeout_seconds: float | None = None,
    ) -> httpx2.Response:
        headers, timeout_seconds = (
            self._build_headers(forwarding_info),
            timeout_seconds or self.settings.timeout_seconds,
        )
        try:
            return await self._sdk.send_request(path, content, headers, timeout_seconds)
        except _REQUEST_ERRORS as error:
            raise self._to_model_error(error) from None

    def _build_headers(self, forwarding_info: ForwardingInfo) -> dict[str, str]:
        headers = {}
        if api_key := forwarding_info.key if self.forwards_caller_key else self._api_key:
            header_name = self.profile.key_header
            headers[(header_name or "authorization").lower()] = (
                api_key if header_name else f"Bearer {api_key}"
            )
        return {**headers, **self._headers, VIA_HEADER: forwarding_info.via}

    async def _read_stream(self, response: httpx2.Response, parser: StreamParser) -> Json:
        has_done_event = False
        # Read past [DONE] to the end of the body, so that the connection can be reused.
        async for event in httpx2.EventSource(response, MAX_SSE_EVENT_BYTES):
            if event.data == "[DONE]":
                has_done_event = True
            elif event.data:
                parser.add_chunk(self.parse_body(event.data))
        if not (has_done_event or parser.is_finished):
            raise build_unreadable_error()
        return parser.build_completion()

    def parse_body(self, document: bytes | str) -> Any:
        try:
            value = orjson.loads(document)
        except orjson.JSONDecodeError:
            raise build_unreadable_error() from None
        if isinstance(value, dict) and value.get("error"):
            raise parse_embedded_error(value["error"], self.secrets)
        return value

    def _to_model_error(self, error: Exception) -> ModelError:
        if isinstance(error, openai.APIStatusError):
            return parse_error_response(
                error.status_code, error.body, error.response.headers, self.secrets
            )
        if isinstance(error, openai.APITimeoutError | httpx2.TimeoutException):
            message = f"The upstream {self.name!r} timed out."
            return ModelError(504, message, code="upstream_timeout")
        cause = error if isinstance(error, httpx2.RequestError) else error.__cause__
        # Only `HttpClient` raises `NetworkError`, and its message contains no URL or header.
        detail = f": {cause}" if isinstance(cause, httpx2.NetworkError) else ""
        message = f"The connection to the upstream {self.name!r} failed{detail}."
        return ModelError(502, message, code="upstream_unreachable")
