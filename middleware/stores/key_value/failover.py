"""A store that uses Redis, and fails over to process memory while Redis is unavailable."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from redis.exceptions import ReadOnlyError, ResponseError

from middleware.stores.errors import IncompleteDeletionError
from middleware.stores.key_value.base import IncrementResult, KeyValueStore, ListItem
from middleware.stores.key_value.memory import MemoryStore
from middleware.stores.key_value.redis import RedisStore
from middleware.stores.redis_connection import REDIS_ERRORS

T = TypeVar("T")

_PROBE_INTERVAL_SECONDS = 0.25

log = logging.getLogger("debate.store")


class FailoverStore:
    def __init__(
        self, redis: RedisStore, memory: MemoryStore, on_health: Callable[[bool], None]
    ) -> None:
        self._redis = redis
        self._memory = memory
        self._on_health = on_health
        # While True, operations skip Redis instead of waiting for its timeout.
        self._is_redis_down = False
        # Runs while Redis is down or out of memory.
        self._probe_task: asyncio.Task[None] | None = None
        # Increments not yet applied to Redis: counter key to (amount, expiry time).
        self._pending_increments: dict[str, tuple[int, float]] = {}
        on_health(True)

    async def _try_redis(
        self, operation: Callable[[KeyValueStore], Awaitable[T]]
    ) -> tuple[T] | None:
        """Return the result of `operation` on Redis in a 1-tuple, or None if Redis failed."""
        if self._is_redis_down:
            return None
        try:
            return (await operation(self._redis),)
        except REDIS_ERRORS as error:
            self._record_failure(error)
            if not self._probe_task:
                fields = {"cause": type(error).__name__}
                log.warning("Redis is unavailable", extra={"fields": fields})
                self._on_health(False)
                self._probe_task = asyncio.create_task(self._probe_until_recovered())
        return None

    def _record_failure(self, error: Exception) -> None:
        # A server that rejects some commands (when out of memory, say) still serves the others.
        is_command_error = isinstance(error, ResponseError) and not isinstance(error, ReadOnlyError)
        self._is_redis_down = not is_command_error

    async def _probe_until_recovered(self) -> None:
        while True:
            await asyncio.sleep(_PROBE_INTERVAL_SECONDS)
            try:
                await self._redis.check_writable()
                self._is_redis_down = False
                await self._flush_increments()
                break
            except REDIS_ERRORS as error:
                self._record_failure(error)
        self._is_redis_down, self._probe_task = False, None
        log.info("Redis is back")
        self._on_health(True)

    async def _flush_increments(self) -> None:
        """Apply to Redis the charges and refunds that were counted in memory during the outage."""
        while self._pending_increments:
            key, (amount, expires_at) = self._pending_increments.popitem()
            if (ttl := expires_at - time.monotonic()) > 0:
                try:
                    await self._redis.increment_counter(key, amount, ttl)
                except REDIS_ERRORS:
                    self._add_pending_increment(key, amount, ttl)
                    raise

    def _add_pending_increment(self, key: str, amount: int, ttl: float) -> None:
        now = time.monotonic()
        pending_amount, expires_at = self._pending_increments.get(key, (0, now))
        if expires_at > now:
            amount += pending_amount
        self._pending_increments[key] = (amount, now + ttl)

    async def _run_with_failover(self, operation: Callable[[KeyValueStore], Awaitable[T]]) -> T:
        redis_result = await self._try_redis(operation)
        return redis_result[0] if redis_result else await operation(self._memory)

    async def _delete_from_both(self, operation: Callable[[KeyValueStore], Awaitable[int]]) -> int:
        memory_count = await operation(self._memory)
        redis_result = await self._try_redis(operation)
        if redis_result is None:
            message = "Redis is unavailable, so its copy was not deleted. Try again."
            raise IncompleteDeletionError(message)
        return memory_count + redis_result[0]

    async def get(self, key: str) -> bytes | None:
        # Values written to memory during an outage stay readable after recovery.
        value = await self._run_with_failover(lambda store: store.get(key))
        return value or await self._memory.get(key)

    async def put(
        self, key: str, value: bytes, ttl: float, list_item: ListItem | None = None
    ) -> None:
        await self._run_with_failover(lambda store: store.put(key, value, ttl, list_item))

    async def get_list(self, key: str) -> list[bytes]:
        redis_result = await self._try_redis(lambda store: store.get_list(key))
        return [*(redis_result[0] if redis_result else []), *await self._memory.get_list(key)]

    async def delete(self, key: str) -> bool:
        return bool(await self._delete_from_both(lambda store: store.delete(key)))

    async def delete_prefix(self, prefix: str) -> int:
        return await self._delete_from_both(lambda store: store.delete_prefix(prefix))

    async def increment_counter(
        self, key: str, amount: int, ttl: float, limit: int | None = None
    ) -> IncrementResult:
        redis_result = await self._try_redis(
            lambda store: store.increment_counter(key, amount, ttl, limit)
        )
        if redis_result is None:
            increment = await self._memory.increment_counter(key, amount, ttl, limit)
            if increment.accepted:
                self._add_pending_increment(key, amount, increment.remaining_seconds)
            return increment
        (increment,) = redis_result
        # Mirror this process's increments in memory, so that an outage does not reset a budget.
        if increment.accepted:
            await self._memory.increment_counter(key, amount, increment.remaining_seconds)
        return increment

    async def acquire_lease(self, key: str, owner: str, ttl: float) -> str:
        return await self._run_with_failover(lambda store: store.acquire_lease(key, owner, ttl))

    async def release_lease(self, key: str, owner: str) -> None:
        await self._memory.release_lease(key, owner)
        await self._try_redis(lambda store: store.release_lease(key, owner))

    async def close(self) -> None:
        if self._probe_task:
            self._probe_task.cancel()
        await self._redis.close()
