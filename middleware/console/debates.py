"""The list of recent debates."""

import asyncio
from contextlib import suppress

from starlette.datastructures import QueryParams
from starlette.responses import Response

from graphs.core.models import Json
from middleware.api.http_responses import build_json_response
from middleware.api.request_context import RequestContext
from middleware.console.labels import LabelStore
from middleware.console.previews import build_preview, build_question_preview
from middleware.errors import ApiError
from middleware.stores.errors import StoreError

PAGE_SIZE = 25
# Per request. The client requests the next page if the filters leave it too few rows.
_MAX_TRANSCRIPT_READS = 100


async def list_debates(request_context: RequestContext) -> Response:
    """List debates, newest first. A non-null `next` is the `after` cursor of the next page."""
    query = request_context.request.query_params
    all_summaries = await request_context.service.transcripts.list_recent_debates(
        request_context.caller
    )
    summaries = _filter_summaries(all_summaries, query)
    rows: list[Json] = []
    read_count = 0
    while read_count < min(len(summaries), _MAX_TRANSCRIPT_READS) and len(rows) < PAGE_SIZE:
        transcript = await _read_transcript(request_context, summaries[read_count]["id"])
        read_count += 1
        if transcript and ("disagreed" not in query or has_disagreement(transcript)):
            rows.append(_build_row(transcript))
    # During a Redis outage, labels are unavailable but in-process transcripts are readable.
    with suppress(StoreError):
        for row in rows:
            if label := await LabelStore(request_context).get(row["id"]):
                row["marked"] = label.answer
    next_cursor = summaries[read_count - 1]["id"] if read_count < len(summaries) else None
    return build_json_response({"data": rows, "next": next_cursor})


def _filter_summaries(summaries: list[Json], query: QueryParams) -> list[Json]:
    if after := query.get("after"):
        ids = [summary["id"] for summary in summaries]
        summaries = summaries[ids.index(after) + 1 :] if after in ids else []
    return [
        summary
        for summary in summaries
        if query.get("endpoint") in (None, summary["endpoint"])
        and ("degraded" not in query or summary.get("degraded"))
    ]


async def _read_transcript(request_context: RequestContext, debate_id: str) -> Json | None:
    # Yield to the event loop: the in-process store does not, and a transcript can be megabytes.
    await asyncio.sleep(0)
    try:
        return await request_context.service.transcripts.get_transcript(
            request_context.caller, debate_id
        )
    except (ApiError, StoreError):
        return None  # Expired, deleted, or unreadable during a storage outage.


def has_disagreement(transcript: Json) -> bool:
    """Whether agreement was below 1 in any round or in the final result."""
    agreements = [entry.get("agreement") for entry in (transcript, *transcript.get("tallies", []))]
    return any(agreement is not None and agreement < 1 for agreement in agreements)


def _build_row(transcript: Json) -> Json:
    verdict = transcript["verdict"]
    verified_id, has_abstained = transcript.get("verifies"), verdict.get("abstained", False)
    copied_keys = ("id", "endpoint", "protocol", "created", "agreement", "degraded", "shadow")
    return {
        **{key: transcript.get(key) for key in copied_keys},
        "question": build_question_preview(transcript.get("request")),
        "answer": build_preview(verdict.get("answer") or verdict.get("content") or ""),
        "verifies": verified_id,
        # A verification runs the last stage alone, at index 0.
        "stage": None if verified_id else verdict.get("stage"),
        "abstained": has_abstained,
        "undecided": verdict["winner"] is None and not has_abstained,
        "disagreed": has_disagreement(transcript),
        "marked": None,
        "tokens": (transcript.get("usage") or {}).get("total_tokens"),
    }
