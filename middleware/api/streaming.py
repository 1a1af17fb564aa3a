"""Send a subscription's events and result as one response body, with keep-alives."""

import asyncio
import time
from collections.abc import Mapping
from typing import Protocol

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from graphs.runtime.events import Chunk, Event
from middleware.api.http_responses import build_debate_headers, build_error_response, to_api_error
from middleware.api.request_context import RequestContext
from middleware.errors import ApiError
from middleware.service.result import DebateResult
from middleware.service.tasks import ChoiceEvent, Subscription

# The longest that headers are delayed, so that an early failure keeps its HTTP status.
HEADER_DELAY_SECONDS = 9.5
KEEP_ALIVE_SECONDS = 5.0
# A client that reads nothing for this long is disconnected.
SEND_TIMEOUT_SECONDS = 60.0


class BodyEncoder(Protocol):
    """One wire format. Each `encode_` method returns the bytes to send, which may be empty."""

    headers: Mapping[str, str]
    # If false, the status is always 200 and every error is reported in the body.
    delays_headers: bool

    def triggers_headers(self, event: Event) -> bool:
        """Whether `event` ends the header delay."""

    def encode_start(self) -> bytes: ...

    def encode_event(self, choice_index: int, event: Event) -> bytes: ...

    def encode_keep_alive(self) -> bytes: ...

    async def encode_result(self, result: DebateResult) -> bytes: ...

    def encode_error(self, error: ApiError) -> bytes: ...


class KeepAliveResponse:
    """An ASGI callable. It unsubscribes when the body ends or the client disconnects."""

    def __init__(
        self, request_context: RequestContext, subscription: Subscription, encoder: BodyEncoder
    ) -> None:
        self.status_code = 200
        self._request_context = request_context
        self._subscription = subscription
        self._encoder = encoder

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._subscription:
            await self._request_context.run_while_connected(
                self._send_response(scope, receive, send)
            )

    async def _send_response(self, scope: Scope, receive: Receive, send: Send) -> None:
        subscription, encoder = self._subscription, self._encoder
        events = await self._delay_headers() if encoder.delays_headers else []
        content = encoder.encode_start() + self._encode_events(events)
        if subscription.is_done:
            content += self._encode_events(await subscription.read_events())
            final_content, error = await self._encode_result_or_error()
            has_chunks = any(isinstance(event, Chunk) for _, event in events)
            if error and encoder.delays_headers and not has_chunks:
                await build_error_response(error)(scope, receive, send)
                return
            await self._send_headers(send)
        else:
            await self._send_headers(send)
            content = await self._send_until_done(send, content)
            final_content, _ = await self._encode_result_or_error()
        await send_body(send, content + final_content, more_body=False)

    async def _delay_headers(self) -> list[ChoiceEvent]:
        """Return the events read until a trigger, the result or `HEADER_DELAY_SECONDS`."""
        deadline = time.monotonic() + HEADER_DELAY_SECONDS
        events: list[ChoiceEvent] = []
        while True:
            batch = await self._subscription.read_events(deadline - time.monotonic())
            events += batch
            if (
                self._subscription.is_done
                or time.monotonic() >= deadline
                or any(self._encoder.triggers_headers(event) for _, event in batch)
            ):
                return events

    async def _send_headers(self, send: Send) -> None:
        headers = {**self._encoder.headers, **build_debate_headers(self._subscription)}
        raw_headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": 200, "headers": raw_headers})

    async def _send_until_done(self, send: Send, content: bytes) -> bytes:
        """Send `content`, then events and keep-alives. Return the last events, still unsent."""
        keep_alive_deadline = 0.0
        while True:
            if not content and time.monotonic() >= keep_alive_deadline:
                content = self._encoder.encode_keep_alive()
            if content:
                await send_body(send, content, more_body=True)
                keep_alive_deadline = time.monotonic() + KEEP_ALIVE_SECONDS
            events = await self._subscription.read_events(keep_alive_deadline - time.monotonic())
            content = self._encode_events(events)
            if self._subscription.is_done:
                return content

    def _encode_events(self, events: list[ChoiceEvent]) -> bytes:
        return b"".join([self._encoder.encode_event(index, event) for index, event in events])

    async def _encode_result_or_error(self) -> tuple[bytes, ApiError | None]:
        """Return the encoded result, or the encoded error together with that error."""
        try:
            return await self._encoder.encode_result(await self._subscription.get_result()), None
        except Exception as exception:  # noqa: BLE001 - no traceback may reach a client
            error = to_api_error(exception)
            self.status_code = error.status
            return self._encoder.encode_error(error), error


async def send_body(send: Send, content: bytes, more_body: bool) -> None:
    """Raises `ClientDisconnect` if the client reads nothing for `SEND_TIMEOUT_SECONDS`."""
    try:
        async with asyncio.timeout(SEND_TIMEOUT_SECONDS):
            await send({"type": "http.response.body", "body": content, "more_body": more_body})
    except TimeoutError:
        raise ClientDisconnect from None
