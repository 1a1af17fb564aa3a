"""The key-value store that replicas share. Requires Redis 6 or later, with no modules."""

import asyncio
from typing import Any

from redis.exceptions import ResponseError

from middleware.stores.key_value.base import IncrementResult, ListItem
from middleware.stores.redis_connection import (
    REDIS_ERRORS,
    Command,
    RedisConnection,
    encode_key,
    scan_keys,
)
from middleware.stores.timeout_budget import TimeoutBudget

# ARGV: amount, TTL in milliseconds, limit ('' for none). A corrupt counter restarts from 0.
_INCREMENT_SCRIPT = """
local value = tonumber(redis.pcall('GET', KEYS[1])) or 0
if not (value >= 0 and value < 2^53) then value = 0 end
local ttl = redis.call('PTTL', KEYS[1])
if ttl <= 0 then ttl = tonumber(ARGV[2]) end
if ARGV[3] ~= '' and value > tonumber(ARGV[3]) then return {0, ttl} end
redis.call('SET', KEYS[1], string.format('%d', math.max(0, value + ARGV[1])), 'PX', ttl)
return {1, ttl}
"""
# ARGV: owner, TTL in milliseconds. A lease of the wrong type or without a TTL is overwritten.
_ACQUIRE_LEASE_SCRIPT = """
local owner = redis.pcall('GET', KEYS[1])
if type(owner) == 'string' and owner ~= ARGV[1] and redis.call('PTTL', KEYS[1]) > 0 then
  return owner
end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return ARGV[1]
"""
_RELEASE_LEASE_SCRIPT = (
    "if redis.pcall('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"
)


class RedisStore:
    """Sends one pipeline at a time. Commands issued meanwhile are queued for the next one."""

    def __init__(self, connection: RedisConnection) -> None:
        self._connection = connection
        self._timeout_budget = TimeoutBudget()
        self._queue: list[tuple[Command, asyncio.Future[Any]]] = []
        self._sender_task: asyncio.Task[None] | None = None

    def _enqueue_command(self, command: Command) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        if self._sender_task is None or self._sender_task.done():
            self._sender_task = loop.create_task(self._drain_queue())
        self._queue.append((command, future := loop.create_future()))
        return future

    async def _drain_queue(self) -> None:
        while self._queue:
            batch, self._queue = self._queue, []
            try:
                results = await self._execute_pipeline([command for command, _ in batch])
            except REDIS_ERRORS as error:
                # Fail the commands queued meanwhile too, so that none waits for a second timeout.
                batch, self._queue = batch + self._queue, []
                results = [error] * len(batch)
            for (command, future), result in zip(batch, results, strict=True):
                self._resolve_future(command, future, result)

    async def _execute_pipeline(self, commands: list[Command]) -> list[Any]:
        pipeline = self._connection.client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command)
        return await self._timeout_budget.run_with_timeout(pipeline.execute(raise_on_error=False))

    def _resolve_future(self, command: Command, future: asyncio.Future[Any], result: Any) -> None:
        if isinstance(result, ResponseError) and str(result).startswith("WRONGTYPE"):
            # Treat a key of the wrong type as a miss, and delete it so that it can be rewritten.
            self._enqueue_command(("UNLINK", command[1])).cancel()
            result = None
        if future.done():
            return
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)

    async def check_writable(self) -> None:
        """Raise unless a write succeeds quickly. PING would also pass on a replica or if paused."""
        # The first write may include the time to connect.
        for _ in range(2):
            await self.increment_counter("probe", 1, 1)
        if not self._timeout_budget.is_full:
            raise TimeoutError

    async def get(self, key: str) -> bytes | None:
        value: bytes | None = await self._enqueue_command(("GET", encode_key(key)))
        return value

    async def put(
        self, key: str, value: bytes, ttl: float, list_item: ListItem | None = None
    ) -> None:
        commands: list[Command] = [("SET", encode_key(key), value, "PX", _to_milliseconds(ttl))]
        if list_item:
            list_key = encode_key(list_item.key)
            commands += [
                ("LPUSH", list_key, list_item.item),
                ("LTRIM", list_key, 0, list_item.max_length - 1),
                ("PEXPIRE", list_key, _to_milliseconds(ttl)),
            ]
        await asyncio.gather(*map(self._enqueue_command, commands))

    async def get_list(self, key: str) -> list[bytes]:
        return list(await self._enqueue_command(("LRANGE", encode_key(key), 0, -1)) or [])

    async def delete(self, key: str) -> bool:
        return bool(await self._enqueue_command(("UNLINK", encode_key(key))))

    async def delete_prefix(self, prefix: str) -> int:
        deleted_count = 0
        async for keys in scan_keys(self._enqueue_command, prefix):
            deleted_count += await self._enqueue_command(("UNLINK", *keys))
        return deleted_count

    async def _run_script(self, script: str, key: str, *arguments: str | int) -> Any:
        return await self._enqueue_command(("EVAL", script, 1, encode_key(key), *arguments))

    async def increment_counter(
        self, key: str, amount: int, ttl: float, limit: int | None = None
    ) -> IncrementResult:
        limit_argument = "" if limit is None else limit
        accepted, remaining_milliseconds = await self._run_script(
            _INCREMENT_SCRIPT, key, amount, _to_milliseconds(ttl), limit_argument
        )
        return IncrementResult(bool(accepted), remaining_milliseconds / 1000)

    async def acquire_lease(self, key: str, owner: str, ttl: float) -> str:
        current_owner: bytes = await self._run_script(
            _ACQUIRE_LEASE_SCRIPT, key, owner, _to_milliseconds(ttl)
        )
        return current_owner.decode(errors="replace")

    async def release_lease(self, key: str, owner: str) -> None:
        await self._run_script(_RELEASE_LEASE_SCRIPT, key, owner)

    async def close(self) -> None:
        if self._sender_task:
            await self._sender_task
        await self._connection.aclose()


def _to_milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))
