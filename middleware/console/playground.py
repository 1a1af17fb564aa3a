"""Run a debate for the console's playground, and stream its events as JSON Lines."""

import time
from collections.abc import Mapping
from dataclasses import replace

import orjson

from graphs.answers import ParsedQuestion, extract_answer
from graphs.core.models import Json
from graphs.runtime.events import Chunk, Event
from middleware.api.http_responses import AsgiResponse
from middleware.api.request_context import RequestContext
from middleware.api.streaming import KeepAliveResponse
from middleware.console.session import offers_single_call
from middleware.errors import ApiError
from middleware.schemas.chat import CHAT_REQUEST
from middleware.schemas.events import serialize_event
from middleware.schemas.validation import validate_body
from middleware.service.request import DebateRequest
from middleware.service.result import DebateResult, get_readable_text

# An event's `kind` is the name of the transcript list that holds it.
_EVENT_KINDS = {"turn": "turns", "failure": "failures", "round": "tallies"}


async def run_debate(request_context: RequestContext) -> AsgiResponse:
    """The body is a Chat Completions request. With `?single`, make one call, not a debate."""
    body = await request_context.read_json()
    validate_body(CHAT_REQUEST, body)
    # Bypass the cache: the playground compares tokens and latency, which a hit lacks.
    debate_request = replace(
        request_context.resolve_request(body), reads_cache=False, writes_cache=False
    )
    debate_request = replace(debate_request, choice_count=1, stream=False, responds_async=True)
    if "single" in request_context.request.query_params:
        debate_request = _to_single_call_request(debate_request)
    subscription = await request_context.service.subscribe(debate_request)
    return KeepAliveResponse(
        request_context, subscription, _JsonLinesEncoder(debate_request, subscription.id)
    )


def _to_single_call_request(debate_request: DebateRequest) -> DebateRequest:
    if not offers_single_call(debate_request.endpoint):
        message = f"A request cannot replace {debate_request.endpoint.protocol} with a single call."
        raise ApiError(400, message, code="single_call_not_allowed")
    endpoint = debate_request.endpoint.to_direct_endpoint().model_copy(update={"shadow": None})
    model = endpoint.debate.model or debate_request.model
    return replace(debate_request, endpoint=endpoint, model=model, keeps_transcript=False)


class _JsonLinesEncoder:
    """The playground's `BodyEncoder`: one `{kind, data}` object per line."""

    headers: Mapping[str, str] = {"content-type": "application/jsonl", "x-accel-buffering": "no"}
    delays_headers = False

    def __init__(self, debate_request: DebateRequest, debate_id: str) -> None:
        self._debate_request = debate_request
        self._debate_id = debate_id
        self._start_time = time.monotonic()

    def triggers_headers(self, event: Event) -> bool:
        return True

    def encode_start(self) -> bytes:
        return _encode_line("started", {"id": self._debate_id})

    def encode_event(self, choice_index: int, event: Event) -> bytes:
        # With transcripts off, a key cannot read turns through the API, so it cannot here either.
        if isinstance(event, Chunk) or not self._debate_request.endpoint.transcripts:
            return b""
        kind, record = serialize_event(event)
        return _encode_line(_EVENT_KINDS[kind], record)

    def encode_keep_alive(self) -> bytes:
        return b"\n"

    async def encode_result(self, result: DebateResult) -> bytes:
        return _encode_line("finished", await self._build_summary(result))

    def encode_error(self, error: ApiError) -> bytes:
        return _encode_line("error", error.to_error_body()["error"])

    async def _build_summary(self, result: DebateResult) -> Json:
        """Return the fields needed to display the result when no transcript is stored."""
        if not result.choices:
            return {**result.debate, "status": "waiting", "has_transcript": True}
        seconds = time.monotonic() - self._start_time
        message = result.choices[0]["message"]
        answer = await extract_answer(message, ParsedQuestion(self._debate_request.request))
        return {
            **result.debate,
            "usage": result.usage,
            "cost": result.cost,
            "seconds": seconds,
            "has_transcript": self._debate_request.keeps_transcript,
            "verdict": {
                "answer": answer.text if answer and not result.debate["abstained"] else None,
                "confidence": result.debate["confidence"],
                "stage": result.debate["stage"],
                "abstained": result.debate["abstained"],
                "content": get_readable_text(message),
                "tool_calls": message.get("tool_calls") or [],
            },
        }


def _encode_line(kind: str, data: object) -> bytes:
    return orjson.dumps({"kind": kind, "data": data}) + b"\n"
