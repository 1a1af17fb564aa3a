"""Handlers that read and delete a tenant's transcripts and cache entries."""

from starlette.responses import Response

from middleware.api.http_responses import build_json_response
from middleware.api.request_context import RequestContext


async def get_debate(request_context: RequestContext) -> Response:
    debate_id = request_context.request.path_params["id"]
    return build_json_response(
        await request_context.service.transcripts.get_transcript(request_context.caller, debate_id)
    )


async def delete_debate(request_context: RequestContext) -> Response:
    request_context.caller.require_app_role()
    debate_id = request_context.request.path_params["id"]
    await request_context.service.transcripts.delete_transcript(request_context.caller, debate_id)
    await request_context.service.review_queue.remove_debates(request_context.caller, debate_id)
    return build_json_response({"id": debate_id, "object": "debate", "deleted": True})


async def delete_debates(request_context: RequestContext) -> Response:
    request_context.caller.require_app_role()
    await request_context.service.review_queue.remove_debates(request_context.caller)
    await request_context.service.store.delete_prefix(f"response/{request_context.caller.tenant}/")
    await request_context.service.cache.clear_tenant(request_context.caller.tenant)
    return build_json_response(
        {
            "deleted": await request_context.service.transcripts.clear_transcripts(
                request_context.caller
            )
        }
    )


async def delete_cache(request_context: RequestContext) -> Response:
    request_context.caller.require_app_role()
    return build_json_response(
        {"deleted": await request_context.service.cache.clear_tenant(request_context.caller.tenant)}
    )
