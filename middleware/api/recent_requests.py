"""`GET /v1/requests`: a tenant's recent requests as dataset rows, newest first."""

import asyncio
from collections import Counter

import orjson
from starlette.responses import Response

from graphs.core.models import Json
from middleware.api.http_responses import build_json_response
from middleware.api.request_context import RequestContext
from middleware.datasets.rows import build_dataset_row
from middleware.errors import ApiError

MAX_PAGE_TRANSCRIPTS = 100
# A page ends with the row that reaches this size.
MAX_PAGE_BYTES = 4 * 2**20


async def list_recent_requests(request_context: RequestContext) -> Response:
    """A non-null `next` is the `after` cursor of the next page."""
    debate_ids = await _list_debate_ids(request_context)
    items: list[Json] = []
    skip_counts: Counter[str] = Counter()
    read_count = page_bytes = 0
    while read_count < min(len(debate_ids), MAX_PAGE_TRANSCRIPTS) and page_bytes < MAX_PAGE_BYTES:
        debate_id = debate_ids[read_count]
        read_count += 1
        transcript = await _read_transcript(request_context, debate_id)
        if transcript is None:
            skip_counts["expired"] += 1
        elif transcript.get("shadow"):
            continue  # The app's request has its own transcript.
        elif (request := transcript.get("request")) is None:
            skip_counts["too_large"] += 1
        else:
            row_json = orjson.dumps(build_dataset_row(request))
            page_bytes += len(row_json)
            row = orjson.Fragment(row_json)
            items.append({"id": debate_id, "model": request.get("model"), "row": row})
    next_cursor = debate_ids[read_count - 1] if read_count < len(debate_ids) else None
    return build_json_response(
        {"object": "list", "data": items, "skipped": skip_counts, "next": next_cursor}
    )


async def _list_debate_ids(request_context: RequestContext) -> list[str]:
    request = request_context.request
    has_endpoint = "endpoint" in request.path_params
    endpoint_name = request_context.choose_endpoint() if has_endpoint else None
    summaries = await request_context.service.transcripts.list_recent_debates(
        request_context.caller
    )
    # A repeated ID would make the cursor ambiguous.
    debate_ids = list(
        dict.fromkeys(
            summary["id"] for summary in summaries if endpoint_name in (None, summary["endpoint"])
        )
    )
    if after := request.query_params.get("after"):
        # If the cursor was trimmed from the list, so was every older debate.
        return debate_ids[debate_ids.index(after) + 1 :] if after in debate_ids else []
    return debate_ids


async def _read_transcript(request_context: RequestContext, debate_id: str) -> Json | None:
    """Return None if it expired or was deleted. It is redacted for a reviewer."""
    # Yield to the event loop: the in-process store does not, and a transcript can be megabytes.
    await asyncio.sleep(0)
    try:
        return await request_context.service.transcripts.get_transcript(
            request_context.caller, debate_id
        )
    except ApiError:
        return None
