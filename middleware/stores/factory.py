"""Create the stores that the settings select.

Redis modules are imported lazily, which shortens startup when `redis_url` is unset.
"""

from collections.abc import Callable
from contextlib import aclosing

from middleware.settings.schema import Settings
from middleware.stores.key_value.base import KeyValueStore
from middleware.stores.key_value.memory import MemoryStore
from middleware.stores.records.base import RecordStore
from middleware.stores.records.sqlite import SqliteBackend


def open_store(settings: Settings, on_health: Callable[[bool], None]) -> KeyValueStore:
    """Create the key-value store. `on_health` is called with each change in Redis availability."""
    memory_store = MemoryStore(settings.limits.memory_store_bytes)
    if settings.redis_url is None:
        return memory_store
    from middleware.stores.key_value.failover import FailoverStore
    from middleware.stores.key_value.redis import RedisStore
    from middleware.stores.redis_connection import RedisConnection

    return FailoverStore(RedisStore(RedisConnection(settings)), memory_store, on_health)


def open_record_store(settings: Settings) -> RecordStore:
    if settings.redis_url is None:
        return RecordStore(SqliteBackend(settings.state_dir.expanduser() / "records.sqlite"))
    from middleware.stores.records.redis import RedisBackend
    from middleware.stores.redis_connection import RedisConnection

    return RecordStore(RedisBackend(RedisConnection(settings)))


async def read_redis_values(settings: Settings, prefix: str) -> list[bytes]:
    """Return the values whose keys start with `prefix`, or an empty list without Redis.

    Scans the entire keyspace. A failure raises `StoreError`; there is no failover to memory.
    """
    if settings.redis_url is None:
        return []
    from middleware.stores.records.redis import RedisBackend
    from middleware.stores.redis_connection import RedisConnection

    async with aclosing(RedisConnection(settings)) as connection:
        return await RedisBackend(connection).read_by_prefix(prefix)
