"""Resolve a request's stored history and item references, and format items for listing."""

import orjson

from graphs.core.models import Json
from middleware.api.responses.messages import get_item_type
from middleware.api.responses.storage import ResponseStore, get_parent_response_id
from middleware.errors import ApiError

_PREVIOUS_ID_PARAM = "previous_response_id"


async def resolve_conversation(
    body: Json, response_store: ResponseStore, max_bytes: int
) -> list[tuple[str, Json]]:
    """Return `(param_path, item)` for each conversation item, with references resolved."""
    input_items = body.get("input")
    if isinstance(input_items, str):
        input_items = [{"role": "user", "content": input_items}]
    previous_items = await _load_previous_items(body.get(_PREVIOUS_ID_PARAM), response_store)
    items = [(_PREVIOUS_ID_PARAM, item) for item in previous_items]
    items_by_id: dict[str, Json] = {}
    # Count stored items against `max_bytes`, or a small request could expand without bound.
    size = (
        _check_size(max_bytes, len(orjson.dumps([previous_items, input_items])))
        if previous_items
        else 0
    )
    for index, item in enumerate(input_items or ()):
        param_path = f"input[{index}]"
        if get_item_type(item) == "item_reference":
            item = await _resolve_reference(
                item.get("id") or "", param_path, items_by_id, response_store
            )
            size = _check_size(max_bytes, size + len(orjson.dumps(item)))
        items.append((param_path, item))
    return items


async def _load_previous_items(
    response_id: str | None, response_store: ResponseStore
) -> list[Json]:
    if not response_id:
        return []
    if stored_response := await response_store.find_response(response_id):
        return [*stored_response.input, *stored_response.response["output"]]
    message = (
        f"Previous response with id {response_id!r} not found. It has expired or was not stored."
    )
    raise ApiError(400, message, param=_PREVIOUS_ID_PARAM, code="previous_response_not_found")


def _check_size(max_bytes: int, size: int) -> int:
    if size > max_bytes:
        message = f"The conversation is larger than the limit of {max_bytes} bytes."
        raise ApiError(413, message, param="input", code="request_too_large")
    return size


async def _resolve_reference(
    item_id: str, param_path: str, items_by_id: dict[str, Json], response_store: ResponseStore
) -> Json:
    if item_id not in items_by_id and (
        stored_response := await response_store.find_response(get_parent_response_id(item_id))
    ):
        items_by_id.update((item["id"], item) for item in stored_response.response["output"])
    if item_id not in items_by_id:
        message = f"No output item {item_id[:100]!r} is stored."
        raise ApiError(404, message, param=f"{param_path}.id", code="item_not_found")
    return items_by_id[item_id]


def index_items_by_id(items: list[Json], response_id: str) -> dict[str, Json]:
    """Pagination needs unique ids, so generate one where an item's is missing or duplicated."""
    items_by_id: dict[str, Json] = {}
    id_suffix = response_id.removeprefix("resp_")
    for index, item in enumerate(items):
        item_id = item.get("id")
        if not item_id or item_id in items_by_id:
            item_id = f"item_{id_suffix}_{index}"
        items_by_id[item_id] = item
    return items_by_id


def to_listed_item(item_id: str, item: Json) -> Json:
    """Return `item` with the `type`, `status` and content parts that a request may omit."""
    non_null_fields = {key: value for key, value in item.items() if value is not None}
    listed_item = {
        "status": "completed",
        **non_null_fields,
        "id": item_id,
        "type": get_item_type(item),
    }
    if listed_item["type"] == "message":
        listed_item["content"] = _expand_content_parts(item["content"], item["role"])
    return listed_item


def _expand_content_parts(content: str | list[Json], role: str) -> list[Json]:
    text_defaults: Json = {"type": "input_text"}
    if role == "assistant":
        text_defaults = {"type": "output_text", "annotations": [], "logprobs": []}
    parts = [{**text_defaults, "text": content}] if isinstance(content, str) else content
    defaults: Json = {"input_image": {"detail": "auto"}, "output_text": text_defaults}
    return [{**defaults.get(part["type"], {}), **part} for part in parts]
