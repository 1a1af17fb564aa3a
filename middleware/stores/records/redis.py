"""Durable records on Redis: one key per record, and per table a set of its persistent keys."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from middleware.stores.errors import wrap_backend_errors
from middleware.stores.records.base import LARGE_RECORD_BATCH_SIZE
from middleware.stores.redis_connection import (
    REDIS_ERRORS,
    Command,
    RedisConnection,
    encode_key,
    scan_keys,
)

# Longer than the key-value store's timeout, because records have no failover.
_TIMEOUT_SECONDS = 0.9


def _build_table_prefix(table: str) -> str:
    return f"record/{table}/"


def _build_record_key(table: str, name: str) -> bytes:
    return encode_key(_build_table_prefix(table) + name)


def _build_index_key(table: str) -> bytes:
    return encode_key(f"records/{table}")


class RedisBackend:
    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection

    async def _execute_transaction(self, *commands: Command) -> Any:
        """Run `commands` in one transaction, and return the result of the first."""
        transaction = self._connection.client.pipeline()
        for command in commands:
            transaction.execute_command(*command)
        with wrap_backend_errors(*REDIS_ERRORS):
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return (await transaction.execute())[0]

    async def write(self, table: str, name: str, value: bytes) -> None:
        key = _build_record_key(table, name)
        await self._execute_transaction(("SET", key, value), ("SADD", _build_index_key(table), key))

    async def write_if_absent(self, table: str, name: str, value: bytes, ttl: float) -> bool:
        key = _build_record_key(table, name)
        return bool(
            await self._execute_transaction(("SET", key, value, "NX", "PX", round(ttl * 1000)))
        )

    async def read(self, table: str, name: str) -> bytes | None:
        value: bytes | None = await self._execute_transaction(
            ("GET", _build_record_key(table, name))
        )
        return value

    async def read_persistent(self, table: str, batch_size: int) -> AsyncIterator[list[bytes]]:
        keys = list(await self._execute_transaction(("SMEMBERS", _build_index_key(table))))
        async for batch in self._read_batches(keys, batch_size):
            yield batch

    async def read_all(self, table: str) -> list[bytes]:
        return await self.read_by_prefix(_build_table_prefix(table))

    async def read_by_prefix(self, prefix: str) -> list[bytes]:
        """Return the values whose keys start with `prefix`, including the key-value store's."""
        keys = {
            key async for batch in scan_keys(self._execute_transaction, prefix) for key in batch
        }
        batches = self._read_batches(list(keys), LARGE_RECORD_BATCH_SIZE)
        return [value async for batch in batches for value in batch]

    async def _read_batches(self, keys: list[bytes], batch_size: int) -> AsyncIterator[list[bytes]]:
        for start in range(0, len(keys), batch_size):
            values = await self._execute_transaction(("MGET", *keys[start : start + batch_size]))
            yield [value for value in values if value]

    async def delete(self, table: str, name: str) -> bool:
        key = _build_record_key(table, name)
        return bool(
            await self._execute_transaction(("UNLINK", key), ("SREM", _build_index_key(table), key))
        )

    async def clear(self, table: str) -> None:
        async for keys in scan_keys(self._execute_transaction, _build_table_prefix(table)):
            await self._execute_transaction(("UNLINK", *keys))
        await self._execute_transaction(("UNLINK", _build_index_key(table)))

    async def close(self) -> None:
        await self._connection.aclose()
