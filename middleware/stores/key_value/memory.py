"""The in-process store, bounded in bytes."""

import time
from collections import deque
from dataclasses import dataclass
from typing import Any

from cachetools import TLRUCache

from middleware.stores.key_value.base import IncrementResult, ListItem

# Approximate Python object overhead, in addition to the stored bytes.
_ENTRY_OVERHEAD_BYTES = 600
_LIST_ITEM_OVERHEAD_BYTES = 48
_MAX_COUNTERS = 100_000


@dataclass(slots=True)
class _Entry:
    value: Any
    expires_at: float
    size: int = 1


def _create_cache(capacity: int) -> "TLRUCache[str, _Entry]":
    return TLRUCache(
        capacity, lambda _key, entry, _now: entry.expires_at, getsizeof=lambda entry: entry.size
    )


def _copy_bytes(value: bytes) -> bytes:
    """orjson over-allocates its output buffer; a copy occupies only `len(value)` bytes."""
    return bytes(memoryview(value))


class MemoryStore:
    def __init__(self, max_bytes: int) -> None:
        self._values = _create_cache(max_bytes)
        # A separate cache, so that large values cannot evict a counter or a lease.
        self._counters = _create_cache(_MAX_COUNTERS)

    async def get(self, key: str) -> bytes | None:
        entry = self._values.get(key)
        return entry.value if entry else None

    async def put(
        self, key: str, value: bytes, ttl: float, list_item: ListItem | None = None
    ) -> None:
        expires_at = time.monotonic() + ttl
        size = _ENTRY_OVERHEAD_BYTES + len(value)
        self._set_entry(key, _Entry(_copy_bytes(value), expires_at, size))
        if list_item:
            self._prepend_item(list_item, expires_at)

    def _prepend_item(self, list_item: ListItem, expires_at: float) -> None:
        entry = self._values.get(list_item.key)
        items = entry.value if entry else deque(maxlen=list_item.max_length)
        size = entry.size if entry else _ENTRY_OVERHEAD_BYTES
        size += _LIST_ITEM_OVERHEAD_BYTES + len(list_item.item)
        if len(items) == items.maxlen:
            size -= _LIST_ITEM_OVERHEAD_BYTES + len(items[-1])
        items.appendleft(_copy_bytes(list_item.item))
        self._set_entry(list_item.key, _Entry(items, expires_at, size))

    def _set_entry(self, key: str, entry: _Entry) -> None:
        if entry.size <= self._values.maxsize:
            self._values[key] = entry
        else:
            self._values.pop(key, None)

    async def get_list(self, key: str) -> list[bytes]:
        entry = self._values.get(key)
        return list(entry.value) if entry else []

    async def delete(self, key: str) -> bool:
        return self._values.pop(key, None) is not None

    async def delete_prefix(self, prefix: str) -> int:
        return sum([await self.delete(key) for key in list(self._values) if key.startswith(prefix)])

    async def increment_counter(
        self, key: str, amount: int, ttl: float, limit: int | None = None
    ) -> IncrementResult:
        now = time.monotonic()
        entry = self._counters.get(key) or _Entry(0, now + ttl)
        accepted = limit is None or entry.value <= limit
        if accepted:
            entry.value = max(0, entry.value + amount)
            self._counters.setdefault(key, entry)
        return IncrementResult(accepted, entry.expires_at - now)

    async def acquire_lease(self, key: str, owner: str, ttl: float) -> str:
        entry = self._counters.get(key)
        if entry and entry.value != owner:
            return str(entry.value)
        self._counters[key] = _Entry(owner, time.monotonic() + ttl)
        return owner

    async def release_lease(self, key: str, owner: str) -> None:
        entry = self._counters.get(key)
        if entry and entry.value == owner:
            self._counters.pop(key, None)

    async def close(self) -> None:
        self._values.clear()
