"""The Chat Completions handler and its stream encoder."""

import secrets
import time

import orjson

from graphs.core.models import Json
from middleware.api.deltas import SseBodyEncoder
from middleware.api.http_responses import AsgiResponse
from middleware.api.request_context import RequestContext, get_reported_usage
from middleware.api.responses.handlers import convert_to_chat_request
from middleware.api.responses.storage import ResponseStore
from middleware.api.sse import encode_sse_event
from middleware.api.streaming import KeepAliveResponse
from middleware.api.unstreamed import build_unstreamed_response
from middleware.errors import ApiError
from middleware.schemas.chat import CHAT_REQUEST
from middleware.schemas.validation import validate_body
from middleware.service.request import DebateRequest
from middleware.service.result import DebateResult


async def create_completion(request_context: RequestContext) -> AsgiResponse:
    body = await request_context.read_json()
    if "messages" not in body and "input" in body:
        # Cursor posts a Responses body to this route, and expects a chat completion.
        stream_options = body.pop("stream_options", None)
        body, _ = await convert_to_chat_request(
            request_context, body, ResponseStore(request_context)
        )
        body["stream_options"] = stream_options
    validate_body(CHAT_REQUEST, body)
    debate_request = request_context.resolve_request(body)
    subscription = await request_context.service.subscribe(debate_request)
    if debate_request.stream:
        include_usage = bool((body.get("stream_options") or {}).get("include_usage"))
        encoder = SseBodyEncoder(
            request_context, debate_request, ChatEncoder(debate_request, include_usage)
        )
        return KeepAliveResponse(request_context, subscription, encoder)

    async def render_body(result: DebateResult) -> Json:
        return build_completion(debate_request, result)

    return await build_unstreamed_response(
        request_context, debate_request, subscription, render_body
    )


def build_completion(debate_request: DebateRequest, result: DebateResult) -> Json:
    return {
        **_build_common_fields("chat.completion"),
        **result.response_metadata,
        "choices": result.choices,
        "usage": get_reported_usage(debate_request, result),
        "debate": result.debate,
    }


def _build_common_fields(object_type: str) -> Json:
    return {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": object_type,
        "created": int(time.time()),
    }


def _encode_json_event(data: Json) -> bytes:
    return encode_sse_event(orjson.dumps(data))


class ChatEncoder:
    def __init__(self, debate_request: DebateRequest, include_usage: bool) -> None:
        self._debate_request = debate_request
        self._include_usage = include_usage
        self._common_fields = {
            **_build_common_fields("chat.completion.chunk"),
            "model": debate_request.model_name,
        }

    def _encode_chunk(
        self, index: int, delta: Json, choice_fields: Json | None = None, **fields: object
    ) -> bytes:
        chunk_choice = {
            "index": index,
            "delta": delta,
            "logprobs": None,
            "finish_reason": None,
            **(choice_fields or {}),
        }
        return _encode_json_event({**self._common_fields, "choices": [chunk_choice], **fields})

    def encode_start(self) -> bytes:
        role_delta = {"role": "assistant", "content": ""}
        return b"".join(
            self._encode_chunk(index, role_delta)
            for index in range(self._debate_request.choice_count)
        )

    def encode_delta(self, choice_index: int, delta: Json, logprobs: Json | None = None) -> bytes:
        return self._encode_chunk(choice_index, delta, {"logprobs": logprobs})

    def encode_keep_alive(self) -> bytes:
        # Some clients reject SSE comments, but all accept an empty delta.
        return self._encode_chunk(0, {})

    async def encode_end(self, result: DebateResult) -> bytes:
        self._common_fields = {**result.response_metadata, **self._common_fields}
        parts = []
        for choice in result.choices:
            final_fields = {
                key: value for key, value in choice.items() if key not in ("message", "logprobs")
            }
            debate = {"debate": result.debate} if choice is result.choices[-1] else {}
            parts.append(self._encode_chunk(choice["index"], {}, final_fields, **debate))
        if self._include_usage:
            usage = get_reported_usage(self._debate_request, result)
            parts.append(_encode_json_event({**self._common_fields, "choices": [], "usage": usage}))
        return b"".join([*parts, encode_sse_event(b"[DONE]")])

    def encode_error(self, error: ApiError) -> bytes:
        return _encode_json_event(error.to_error_body())
