"""Responses API handlers. Requests are converted to Chat Completions and debated."""

from dataclasses import replace

from starlette.responses import Response

from graphs.core.models import Json
from middleware.api.deltas import SseBodyEncoder
from middleware.api.http_responses import AsgiResponse, build_json_response
from middleware.api.request_context import RequestContext
from middleware.api.responses.encoder import ResponseEncoder
from middleware.api.responses.history import index_items_by_id, resolve_conversation, to_listed_item
from middleware.api.responses.messages import convert_items_to_messages
from middleware.api.responses.parameters import build_chat_request, build_echoed_fields
from middleware.api.responses.storage import ResponseStore, StoredResponse
from middleware.api.streaming import KeepAliveResponse
from middleware.api.unstreamed import build_unstreamed_response
from middleware.errors import ApiError
from middleware.schemas.chat import CHAT_REQUEST
from middleware.schemas.responses import build_unsupported_error, validate_responses_request
from middleware.schemas.validation import validate_body

_PAGE_SIZES = {str(page_size): page_size for page_size in range(1, 101)}


async def convert_to_chat_request(
    request_context: RequestContext, body: Json, response_store: ResponseStore
) -> tuple[Json, list[tuple[str, Json]]]:
    """Validate a Responses `body`, and return its Chat Completions body and its input items."""
    validate_responses_request(body)
    request_context.choose_endpoint(body["model"])
    items = await resolve_conversation(
        body, response_store, request_context.resolver.settings.limits.body_bytes
    )
    chat_body = build_chat_request(body, await convert_items_to_messages(items))
    if not chat_body["messages"]:
        message = "Missing required parameter: 'input'."
        raise ApiError(400, message, param="input", code="missing_required_parameter")
    return chat_body, items


async def create_response(request_context: RequestContext) -> AsgiResponse:
    body = await request_context.read_json()
    response_store = ResponseStore(request_context)
    chat_body, items = await convert_to_chat_request(request_context, body, response_store)
    validate_body(CHAT_REQUEST, chat_body)
    debate_request = request_context.resolve_request(chat_body)
    if debate_request.responds_async:
        # Ignore `Prefer: respond-async`: the response is stored only when it is sent.
        debate_request = replace(debate_request, responds_async=False)

    async def save_response(response: Json) -> None:
        await response_store.save_response(StoredResponse(response, [item for _, item in items]))

    should_store = response_store.is_enabled and body.get("store") is not False
    encoder = ResponseEncoder(
        debate_request, build_echoed_fields(body), save_response if should_store else None
    )
    subscription = await request_context.service.subscribe(debate_request)
    if debate_request.stream:
        return KeepAliveResponse(
            request_context, subscription, SseBodyEncoder(request_context, debate_request, encoder)
        )
    return await build_unstreamed_response(
        request_context, debate_request, subscription, encoder.build_response
    )


async def reject_unsupported_operation(request_context: RequestContext) -> Response:
    """Compaction, token counting and cancellation need the provider's own Responses API."""
    operation = request_context.request.path_params["operation"][:100]
    message = f"This proxy does not serve POST /responses/{operation}."
    raise ApiError(404, message, code="unknown_url")


async def get_response(request_context: RequestContext) -> Response:
    if request_context.request.query_params.get("stream") == "true":
        raise build_unsupported_error("stream", "Streaming a stored response")
    stored_response = await ResponseStore(request_context).get_response(
        request_context.request.path_params["id"]
    )
    return build_json_response(stored_response.response)


async def delete_response(request_context: RequestContext) -> Response:
    response_id = request_context.request.path_params["id"]
    await ResponseStore(request_context).delete_response(response_id)
    return build_json_response({"id": response_id, "object": "response", "deleted": True})


async def list_input_items(request_context: RequestContext) -> Response:
    response_id = request_context.request.path_params["id"]
    query = request_context.request.query_params
    stored_response = await ResponseStore(request_context).get_response(response_id)
    order, page_size = query.get("order", "desc"), _PAGE_SIZES.get(query.get("limit", "20"))
    if order not in ("asc", "desc"):
        raise ApiError(400, "order must be asc or desc.", param="order", code="invalid_value")
    if page_size is None:
        raise ApiError(400, "limit must be from 1 to 100.", param="limit", code="invalid_value")
    items = index_items_by_id(stored_response.input, response_id)
    ids = list(items if order == "asc" else reversed(items))
    if after := query.get("after"):
        if after not in items:
            raise ApiError(
                400, "after is not an input item id.", param="after", code="invalid_value"
            )
        ids = ids[ids.index(after) + 1 :]
    page = [to_listed_item(item_id, items[item_id]) for item_id in ids[:page_size]]
    first_id, last_id = (page[0]["id"], page[-1]["id"]) if page else ("", "")
    listing = {
        "data": page,
        "first_id": first_id,
        "last_id": last_id,
        "has_more": len(ids) > page_size,
    }
    return build_json_response({"object": "list", **listing})
