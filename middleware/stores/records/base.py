"""The interface to durable records, which survive a restart."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Protocol

from graphs.core.models import Json
from middleware.stores.serialization import decode_record, encode_record

# Records per read. Each read must finish within the Redis timeout, and a record can be megabytes.
SMALL_RECORD_BATCH_SIZE = 100
LARGE_RECORD_BATCH_SIZE = 16


class RecordBackend(Protocol):
    """Stores encoded records by table and name. Failures raise `StoreError`."""

    async def write(self, table: str, name: str, value: bytes) -> None:
        """Create or replace a persistent record, which has no TTL."""

    async def write_if_absent(self, table: str, name: str, value: bytes, ttl: float) -> bool:
        """Atomically create a record that expires in `ttl` seconds. Return False if it exists."""

    async def read(self, table: str, name: str) -> bytes | None: ...

    def read_persistent(self, table: str, batch_size: int) -> AsyncIterator[list[bytes]]:
        """Yield the values that have no TTL, in batches of at most `batch_size`."""

    async def read_all(self, table: str) -> list[bytes]:
        """Return every value, with or without a TTL."""

    async def delete(self, table: str, name: str) -> bool: ...

    async def clear(self, table: str) -> None: ...

    async def close(self) -> None: ...


class RecordStore:
    """JSON records on a `RecordBackend`. A failure raises `StoreError`; there is no failover."""

    def __init__(self, backend: RecordBackend) -> None:
        self._backend = backend

    async def put(self, table: str, name: str, record: Json) -> None:
        await self._backend.write(table, name, encode_record(record))

    async def put_if_absent(self, table: str, name: str, record: Json, ttl: float) -> bool:
        """Create an expiring record. Of all processes that write `name`, exactly one gets True."""
        return await self._backend.write_if_absent(table, name, encode_record(record), ttl)

    async def get(self, table: str, name: str) -> Json | None:
        return decode_record(await self._backend.read(table, name))

    async def list_persistent(self, table: str) -> list[Json]:
        """Return the records that have no TTL."""
        batches = self._backend.read_persistent(table, SMALL_RECORD_BATCH_SIZE)
        return [record async for batch in batches for record in _decode_valid_records(batch)]

    async def iter_persistent(self, table: str) -> AsyncIterator[Json]:
        """Yield the records that have no TTL, with bounded memory and without starving the loop."""
        async for batch in self._backend.read_persistent(table, LARGE_RECORD_BATCH_SIZE):
            for record in _decode_valid_records(batch):
                yield record
                await asyncio.sleep(0)

    async def list_all(self, table: str) -> list[Json]:
        """Return every record. On Redis this scans the keyspace: keep it off the request path."""
        return list(_decode_valid_records(await self._backend.read_all(table)))

    async def delete(self, table: str, name: str) -> bool:
        return await self._backend.delete(table, name)

    async def clear(self, table: str) -> None:
        await self._backend.clear(table)

    async def close(self) -> None:
        await self._backend.close()


def _decode_valid_records(values: Iterable[bytes]) -> Iterable[Json]:
    return filter(None, map(decode_record, values))
