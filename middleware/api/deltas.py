"""Convert a debate's events and result to deltas, for either API's event stream."""

import time
from collections.abc import Iterator, Mapping
from typing import Protocol

from graphs.core.models import Json
from graphs.runtime.events import Chunk, Event, TurnFailed
from middleware.api.request_context import RequestContext
from middleware.api.sse import SSE_HEADERS
from middleware.errors import ApiError
from middleware.service.event_text import format_event
from middleware.service.request import DebateRequest
from middleware.service.result import DebateResult

# Some clients limit the length of a line.
_MAX_DELTA_CHARACTERS = 4096


class DeltaEncoder(Protocol):
    """Encodes one API's server-sent events. Each method's result may be empty."""

    def encode_start(self) -> bytes: ...

    def encode_delta(self, choice_index: int, delta: Json, logprobs: Json | None = None) -> bytes:
        """`delta` is a Chat Completions delta, without `role`."""

    def encode_keep_alive(self) -> bytes: ...

    async def encode_end(self, result: DebateResult) -> bytes:
        """Called after all of the result's messages have been passed to `encode_delta`."""

    def encode_error(self, error: ApiError) -> bytes: ...


class SseBodyEncoder:
    """The `BodyEncoder` of a streamed request. `delta_encoder` supplies the API's format."""

    headers: Mapping[str, str] = SSE_HEADERS
    delays_headers = True

    def __init__(
        self,
        request_context: RequestContext,
        debate_request: DebateRequest,
        delta_encoder: DeltaEncoder,
    ) -> None:
        self._request_context = request_context
        self._debate_request = debate_request
        self._delta_encoder = delta_encoder
        # The choices for which an upstream's chunk has been forwarded.
        self._forwarded_indices: set[int] = set()
        self._has_sent_reply = False

    def triggers_headers(self, event: Event) -> bool:
        return not isinstance(event, TurnFailed)

    def encode_start(self) -> bytes:
        return self._delta_encoder.encode_start()

    def encode_event(self, choice_index: int, event: Event) -> bytes:
        if isinstance(event, Chunk):
            choice = event.data["choices"][0]
            self._forwarded_indices.add(choice_index)
            return self._encode_reply_delta(choice_index, choice["delta"], choice.get("logprobs"))
        if self._should_show_debate(choice_index) and (text := format_event(event)):
            return self._delta_encoder.encode_delta(choice_index, {"reasoning_content": text})
        return b""

    def encode_keep_alive(self) -> bytes:
        return self._delta_encoder.encode_keep_alive()

    async def encode_result(self, result: DebateResult) -> bytes:
        if self._forwarded_indices - result.streamed_choices:
            # The debate fell back to another reply after part of the failed one was sent.
            raise ApiError(502, "The upstream stream was interrupted.", code="upstream_interrupted")
        parts = [
            self._encode_reply_delta(index, delta, None if delta_index else choice.get("logprobs"))
            for index, choice in enumerate(result.choices)
            if index not in self._forwarded_indices
            for delta_index, delta in enumerate(_split_message(choice["message"]))
        ]
        return b"".join([*parts, await self._delta_encoder.encode_end(result)])

    def encode_error(self, error: ApiError) -> bytes:
        return self._delta_encoder.encode_error(error)

    def _should_show_debate(self, choice_index: int) -> bool:
        endpoint = self._debate_request.endpoint
        is_forwarded = choice_index in self._forwarded_indices
        return endpoint.show_debate and endpoint.shadow is None and not is_forwarded

    def _encode_reply_delta(self, choice_index: int, delta: Json, logprobs: Json | None) -> bytes:
        if not self._has_sent_reply:
            self._has_sent_reply = True
            seconds = time.monotonic() - self._request_context.start_time
            histogram = self._request_context.service.telemetry.metrics.first_token_latency
            histogram(self._debate_request.endpoint_name).observe(seconds)
        return self._delta_encoder.encode_delta(choice_index, delta, logprobs)


def _split_message(message: Json) -> Iterator[Json]:
    """Yield a message as deltas: reasoning and unknown fields, then text, then tool calls."""
    known_fields = ("role", "content", "tool_calls")
    if extras := {key: item for key, item in message.items() if key not in known_fields and item}:
        yield extras
    content = message.get("content")
    if isinstance(content, str):
        for start in range(0, len(content), _MAX_DELTA_CHARACTERS):
            yield {"content": content[start : start + _MAX_DELTA_CHARACTERS]}
    elif content:
        yield {"content": content}
    for index, call in enumerate(message.get("tool_calls") or []):
        yield {"tool_calls": [{"index": index, **call}]}
