"""An index from a request to its paused debate, so that a resend does not queue a duplicate."""

import hashlib
from typing import cast

import orjson

from middleware.schemas.review import ResendEntry
from middleware.service.request import DebateRequest
from middleware.stores.records.base import RecordStore


class ResendIndex:
    def __init__(self, records: RecordStore) -> None:
        self._records = records

    async def get_debate_id(self, debate_request: DebateRequest) -> str | None:
        entry = await self._records.get(*_build_record_key(debate_request))
        return cast(ResendEntry, entry)["id"] if entry else None

    async def add_entry(self, debate_request: DebateRequest, debate_id: str, ttl: float) -> None:
        """Keep an existing entry: of two identical concurrent requests, the first is indexed."""
        entry = ResendEntry(id=debate_id)
        await self._records.put_if_absent(*_build_record_key(debate_request), {**entry}, ttl)
        if not debate_request.responds_async:
            # A second record, because changing the entry would not be atomic.
            table = _build_table_name(debate_request.caller.tenant)
            await self._records.put_if_absent(table, debate_id, {**entry}, ttl)

    async def was_awaited(self, tenant: str, debate_id: str) -> bool:
        """Return False if every request for the debate received a 202 instead of waiting."""
        return await self._records.get(_build_table_name(tenant), debate_id) is not None

    async def remove_entry(self, debate_request: DebateRequest, debate_id: str) -> None:
        if await self.get_debate_id(debate_request) == debate_id:
            await self._records.delete(*_build_record_key(debate_request))

    async def clear_tenant(self, tenant: str) -> None:
        await self._records.clear(_build_table_name(tenant))


def _build_table_name(tenant: str) -> str:
    return f"resend/{tenant}"


def _build_record_key(debate_request: DebateRequest) -> tuple[str, str]:
    # Unlike the cache key, this omits the endpoint's settings, which often change at a restart.
    identity = [
        debate_request.endpoint_name,
        debate_request.model,
        debate_request.overrides,
        debate_request.request,
    ]
    digest = hashlib.sha256(orjson.dumps(identity, option=orjson.OPT_SORT_KEYS))
    return _build_table_name(debate_request.caller.tenant), digest.hexdigest()
