"""Store a tenant's responses, each with its complete input conversation."""

import re
import secrets
from typing import NamedTuple

from graphs.core.models import Json
from middleware.api.request_context import RequestContext
from middleware.errors import ApiError
from middleware.stores.serialization import decode_record, encode_record

# An output item's id contains its response's id suffix, so references need no index.
_ID_PATTERN = re.compile(r"[a-z]+_([0-9a-f]{40})[0-9]*")


def generate_id_suffix() -> str:
    return secrets.token_hex(20)


def build_response_id(id_suffix: str) -> str:
    return f"resp_{id_suffix}"


def get_parent_response_id(item_id: str) -> str | None:
    match = _ID_PATTERN.fullmatch(item_id)
    return build_response_id(match[1]) if match else None


class StoredResponse(NamedTuple):
    response: Json
    input: list[Json]


class ResponseStore:
    def __init__(self, request_context: RequestContext) -> None:
        request_context.caller.require_app_role()
        self._store = request_context.service.store
        self._prefix = f"response/{request_context.caller.tenant}/"
        self._ttl_seconds = request_context.resolver.settings.response_ttl_seconds

    @property
    def is_enabled(self) -> bool:
        return self._ttl_seconds > 0

    async def save_response(self, stored_response: StoredResponse) -> None:
        key = self._prefix + stored_response.response["id"]
        record = {"response": stored_response.response, "input": stored_response.input}
        await self._store.put(key, encode_record(record), self._ttl_seconds)

    async def find_response(self, response_id: str | None) -> StoredResponse | None:
        if response_id is None or response_id != get_parent_response_id(response_id):
            return None
        record = decode_record(
            await self._store.get(self._prefix + response_id), response=dict, input=list
        )
        return StoredResponse(record["response"], record["input"]) if record else None

    async def get_response(self, response_id: str) -> StoredResponse:
        if stored_response := await self.find_response(response_id):
            return stored_response
        raise ApiError(
            404, f"No response {response_id[:100]!r} is stored.", code="response_not_found"
        )

    async def delete_response(self, response_id: str) -> None:
        await self.get_response(response_id)
        await self._store.delete(self._prefix + response_id)
