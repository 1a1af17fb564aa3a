"""Labels: the correct answer to a debate's request. A label outlives the debate's transcript."""

import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Self

from starlette.responses import Response

from graphs.core.models import Json
from middleware.api.http_responses import build_json_response
from middleware.api.request_context import RequestContext
from middleware.console.previews import build_question_preview
from middleware.errors import ApiError
from middleware.service.transcripts import redact_transcript

MAX_ANSWER_CHARACTERS = 20_000


@dataclass(frozen=True, slots=True)
class Label:
    debate_id: str
    endpoint_name: str
    # The transcript's `request`: a Chat Completions body with its `debate` overrides.
    request: Json
    answer: str
    # Unix time of the last edit.
    labeled_at: float

    def to_record(self) -> Json:
        """Serialize to stored format 1, whose keys must not change."""
        return {
            "id": self.debate_id,
            "endpoint": self.endpoint_name,
            "request": self.request,
            "answer": self.answer,
            "marked": self.labeled_at,
        }

    @classmethod
    def from_record(cls, record: Json) -> Self:
        return cls(
            debate_id=record["id"],
            endpoint_name=record["endpoint"],
            request=record["request"],
            answer=record["answer"],
            labeled_at=record["marked"],
        )


class LabelStore:
    """A tenant's labels, restricted to the caller's endpoints and redacted for reviewers."""

    def __init__(self, request_context: RequestContext) -> None:
        self._caller = request_context.caller
        self._records = request_context.service.records
        self._table = f"marked/{request_context.caller.tenant}"

    async def get(self, debate_id: str) -> Label | None:
        record = await self._records.get(self._table, debate_id)
        return self._apply_permissions(Label.from_record(record)) if record else None

    async def iter_labels(self) -> AsyncIterator[Label]:
        """Yield the labels in unspecified order."""
        async for record in self._records.iter_persistent(self._table):
            if label := self._apply_permissions(Label.from_record(record)):
                yield label

    async def put(self, label: Label) -> None:
        await self._records.put(self._table, label.debate_id, label.to_record())

    async def delete(self, debate_id: str) -> None:
        await self._records.delete(self._table, debate_id)

    def _apply_permissions(self, label: Label) -> Label | None:
        if not self._caller.can_use_endpoint(label.endpoint_name):
            return None
        if not self._caller.is_reviewer:
            return label
        redacted_transcript = redact_transcript({"turns": [], "request": label.request})
        return replace(label, request=redacted_transcript["request"])


async def list_labels(request_context: RequestContext) -> Response:
    rows = [_build_row(label) async for label in LabelStore(request_context).iter_labels()]
    return build_json_response({"data": sorted(rows, key=itemgetter("marked"), reverse=True)})


async def get_label(request_context: RequestContext) -> Response:
    label = await LabelStore(request_context).get(request_context.request.path_params["id"])
    return build_json_response(_build_row(label) if label else None)


async def put_label(request_context: RequestContext) -> Response:
    request_context.caller.require_app_role()
    answer = (await request_context.read_json()).get("answer")
    if not isinstance(answer, str) or not answer.strip() or len(answer) > MAX_ANSWER_CHARACTERS:
        message = f"answer must be a string of 1 to {MAX_ANSWER_CHARACTERS} characters."
        raise ApiError(400, message, param="answer")
    debate_id = request_context.request.path_params["id"]
    label_store = LabelStore(request_context)
    if existing_label := await label_store.get(debate_id):
        endpoint_name, request = existing_label.endpoint_name, existing_label.request
    else:
        endpoint_name, request = await _read_endpoint_and_request(request_context, debate_id)
    label = Label(debate_id, endpoint_name, request, answer.strip(), labeled_at=time.time())
    await label_store.put(label)
    return build_json_response(_build_row(label))


async def delete_label(request_context: RequestContext) -> Response:
    request_context.caller.require_app_role()
    debate_id = request_context.request.path_params["id"]
    label_store = LabelStore(request_context)
    if not await label_store.get(debate_id):
        raise ApiError(404, "This debate has no label.", code="mark_not_found")
    await label_store.delete(debate_id)
    return build_json_response({"id": debate_id, "deleted": True})


async def _read_endpoint_and_request(
    request_context: RequestContext, debate_id: str
) -> tuple[str, Json]:
    transcript = await request_context.service.transcripts.get_transcript(
        request_context.caller, debate_id
    )
    if not transcript.get("request"):
        message = "This debate's request exceeded limits.stored_request_bytes and was not stored."
        raise ApiError(409, message, code="request_not_stored")
    return transcript["endpoint"], transcript["request"]


def _build_row(label: Label) -> Json:
    return {
        "id": label.debate_id,
        "endpoint": label.endpoint_name,
        "answer": label.answer,
        "marked": label.labeled_at,
        "question": build_question_preview(label.request),
    }
