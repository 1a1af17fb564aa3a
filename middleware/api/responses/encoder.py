"""Encode a result as a Responses object, or as its stream of events."""

import time
from collections.abc import Awaitable, Callable

import orjson

from graphs.core.models import Json
from middleware.api.request_context import get_reported_usage
from middleware.api.responses.output import OutputBuilder
from middleware.api.responses.storage import build_response_id, generate_id_suffix
from middleware.api.sse import encode_sse_event
from middleware.errors import ApiError
from middleware.service.request import DebateRequest
from middleware.service.result import DebateResult
from middleware.upstream.usage import make_usage

_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}

SaveResponse = Callable[[Json], Awaitable[None]]


class ResponseEncoder:
    def __init__(
        self, debate_request: DebateRequest, echoed_fields: Json, save_response: SaveResponse | None
    ) -> None:
        """`save_response` stores the final response before it is sent, so it can be continued."""
        id_suffix = generate_id_suffix()
        self._debate_request = debate_request
        self._save_response = save_response
        self._output = OutputBuilder(
            id_suffix,
            self._emit_event,
            debate_request.stream and debate_request.endpoint.show_debate,
        )
        self._events: list[bytes] = []
        self._sequence_number = 0
        self._response: Json = {
            "id": build_response_id(id_suffix),
            "object": "response",
            "created_at": int(time.time()),
            "completed_at": None,
            "status": "in_progress",
            "error": None,
            "incomplete_details": None,
            "model": debate_request.model_name,
            # OpenAI's schema forbids null here, and Open Responses forbids leaving it out.
            "usage": _convert_usage(make_usage()),
            "store": save_response is not None,
            **echoed_fields,
        }

    async def build_response(self, result: DebateResult) -> Json:
        choice = result.choices[0]
        self._output.add_delta(choice["message"], choice.get("logprobs"))
        return await self._finalize_response(result)

    def encode_start(self) -> bytes:
        self._emit_event("created", {"response": self._build_snapshot()})
        return self.encode_keep_alive()

    def encode_delta(self, choice_index: int, delta: Json, logprobs: Json | None = None) -> bytes:
        self._output.add_delta(delta, logprobs)
        return self._flush_events()

    def encode_keep_alive(self) -> bytes:
        # `response.in_progress` is the only event that is valid at any time and adds no output.
        self._emit_event("in_progress", {"response": self._build_snapshot()})
        return self._flush_events()

    async def encode_end(self, result: DebateResult) -> bytes:
        response = await self._finalize_response(result)
        self._emit_event(response["status"], {"response": response})
        return self._flush_events()

    def encode_error(self, error: ApiError) -> bytes:
        # The specification has top-level error fields, but the SDKs read a nested `error`.
        error_body = error.to_error_body()
        self._append_event({**error_body["error"], **error_body, "type": "error"})
        code = "rate_limit_exceeded" if error.status == 429 else "server_error"
        self._response |= {"status": "failed", "error": {"code": code, "message": error.message}}
        self._emit_event("failed", {"response": self._build_snapshot()})
        return self._flush_events()

    async def _finalize_response(self, result: DebateResult) -> Json:
        choice = result.choices[0]
        reason = _INCOMPLETE_REASONS.get(choice["finish_reason"])
        status = "incomplete" if reason else "completed"
        self._output.close_items(choice["message"], status)
        response: Json = {
            **self._build_snapshot(),
            **{
                key: result.response_metadata[key]
                for key in ("model", "service_tier")
                if key in result.response_metadata
            },
            "status": status,
            "completed_at": None if reason else int(time.time()),
            "incomplete_details": {"reason": reason} if reason else None,
            "usage": _convert_usage(get_reported_usage(self._debate_request, result)),
            "debate": result.debate,
        }
        if self._save_response:
            await self._save_response(response)
        return response

    def _build_snapshot(self) -> Json:
        return {**self._response, "output": self._output.get_items()}

    def _emit_event(self, name: str, fields: Json) -> None:
        if self._debate_request.stream:
            self._append_event({"type": f"response.{name}", **fields})

    def _append_event(self, event: Json) -> None:
        data = orjson.dumps({**event, "sequence_number": self._sequence_number})
        self._events.append(encode_sse_event(data, event["type"]))
        self._sequence_number += 1

    def _flush_events(self) -> bytes:
        events, self._events = self._events, []
        return b"".join(events)


def _convert_usage(usage: Json) -> Json:
    def get_token_details(prefix: str, *names: str) -> Json:
        token_details = usage.get(f"{prefix}_tokens_details") or {}
        return {name: token_details.get(name, 0) for name in names}

    return {
        "input_tokens": usage["prompt_tokens"],
        "input_tokens_details": get_token_details("prompt", "cached_tokens", "cache_write_tokens"),
        "output_tokens": usage["completion_tokens"],
        "output_tokens_details": get_token_details("completion", "reasoning_tokens"),
        "total_tokens": usage["total_tokens"],
    }
