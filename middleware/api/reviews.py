"""Handlers for a human judge: list waiting debates, ask a question and submit a verdict."""

from contextlib import suppress
from typing import Annotated, Any, NotRequired

from pydantic import Field, TypeAdapter
from starlette.responses import Response
from typing_extensions import TypedDict

from graphs.core.models import Json
from graphs.runtime.human_review import HumanQuestion, HumanVerdict
from middleware.api.http_responses import build_json_response
from middleware.api.request_context import RequestContext
from middleware.errors import ApiError
from middleware.schemas.validation import allow_unknown_fields, validate_body
from middleware.stores.errors import StoreError


@allow_unknown_fields
class _Question(TypedDict):
    question: Annotated[str, Field(max_length=4000, pattern=r"\S")]


@allow_unknown_fields
class _Verdict(TypedDict):
    winner: Annotated[int, Field(ge=0)] | None
    confidence: Annotated[float, Field(ge=0.5, le=1)]
    reasons: NotRequired[Annotated[str, Field(max_length=20_000)] | None]


_QUESTION_ADAPTER: TypeAdapter[Any] = TypeAdapter(_Question)
_VERDICT_ADAPTER: TypeAdapter[Any] = TypeAdapter(_Verdict)


async def list_reviews(request_context: RequestContext) -> Response:
    queue = await request_context.service.review_queue.list_reviews(request_context.caller)
    return build_json_response({"object": "list", "data": queue})


async def ask_debaters(request_context: RequestContext) -> Response:
    body = await _read_action_body(request_context, _QUESTION_ADAPTER)
    return await _apply_action(request_context, HumanQuestion(body["question"]))


async def submit_verdict(request_context: RequestContext) -> Response:
    body = await _read_action_body(request_context, _VERDICT_ADAPTER)
    action = HumanVerdict(body["winner"], body["confidence"], body.get("reasons") or "")
    return await _apply_action(request_context, action)


async def _read_action_body(request_context: RequestContext, adapter: TypeAdapter[Any]) -> Json:
    # An app key must not judge its own debates.
    if request_context.caller.key and not request_context.caller.is_reviewer:
        raise ApiError(403, "This action requires a reviewer key.", code="not_a_reviewer")
    body = await request_context.read_json()
    validate_body(adapter, body)
    return body


async def _apply_action(
    request_context: RequestContext, action: HumanQuestion | HumanVerdict
) -> Response:
    service, debate_id = request_context.service, request_context.request.path_params["id"]
    await service.review_queue.apply_review_action(request_context.caller, debate_id, action)
    # With transcripts disabled, the record is deleted once the debate is decided.
    with suppress(ApiError, StoreError):
        return build_json_response(
            await service.transcripts.get_transcript(request_context.caller, debate_id)
        )
    return build_json_response({"id": debate_id, "status": "finished"})
