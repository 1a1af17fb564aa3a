"""The contract of every key-value store."""

import asyncio

import pytest

from middleware.settings.schema import Settings
from middleware.stores.key_value.base import KeyValueStore, ListItem
from middleware.stores.key_value.failover import FailoverStore
from middleware.stores.key_value.memory import MemoryStore
from middleware.stores.key_value.redis import RedisStore
from middleware.stores.redis_connection import RedisConnection
from middleware.stores.serialization import decode_record, encode_record
from tests.support.programs import find_free_port, wait_until

LONG_TTL = 60


def create_redis_store(url):
    return RedisStore(RedisConnection(Settings(redis_url=url)))


@pytest.fixture(params=["memory", "redis", "failover"])
async def store(request):
    store = MemoryStore(2**24)
    if request.param != "memory":
        redis = create_redis_store(request.getfixturevalue("redis_server").url)
        store = (
            redis
            if request.param == "redis"
            else FailoverStore(redis, store, lambda is_healthy: None)
        )
    yield store
    await store.close()


@pytest.mark.parametrize(
    "key", ["a/b", "é 漢\r\n", "\ud800"], ids=["plain", "unicode", "surrogate"]
)
async def test_put_replaces_value_and_delete_removes_it(store: KeyValueStore, key):
    assert await store.get(key) is None
    for value in (b"\x00\xff\r\n", b"x" * 3_000_000):
        await store.put(key, value, LONG_TTL)
        assert await store.get(key) == value
    assert [await store.delete(key), await store.delete(key)] == [True, False]
    assert await store.get(key) is None


async def test_values_lists_counters_and_leases_expire_after_ttl(store: KeyValueStore):
    await store.put("persistent", b"1", LONG_TTL)
    await store.put("value", b"1", 0.05, ListItem("list", b"1", 5))
    await store.increment_counter("counter", 9, 0.05)
    await store.acquire_lease("lease", "first", 0.05)
    await asyncio.sleep(0.1)
    assert (await store.get("value"), await store.get_list("list")) == (None, [])
    assert (await store.increment_counter("counter", 1, LONG_TTL, limit=0)).accepted
    assert await store.acquire_lease("lease", "second", LONG_TTL) == "second"
    assert await store.get("persistent") == b"1"


async def test_list_is_trimmed_to_newest_items(store: KeyValueStore):
    for index in range(5):
        await store.put(f"v{index}", b"-", LONG_TTL, ListItem("list", b"%d" % index, 3))
    assert await store.get_list("list") == [b"4", b"3", b"2"]


@pytest.mark.parametrize("tenant", ["a", "*", "[ab]", "?", "\\"])
async def test_delete_prefix_treats_glob_characters_literally(store: KeyValueStore, tenant):
    await asyncio.gather(*(store.put(f"t/{tenant}/{n}", b"1", LONG_TTL) for n in range(1500)))
    await store.put("t/b/0", b"other tenant", LONG_TTL)
    assert await store.delete_prefix(f"t/{tenant}/") == 1500
    assert await store.get("t/b/0") == b"other tenant"


async def test_concurrent_increments_stop_at_limit(store: KeyValueStore):
    results = await asyncio.gather(
        *(store.increment_counter("n", 1, LONG_TTL, limit=9) for _ in range(50))
    )
    assert sum(result.accepted for result in results) == 10
    assert all(LONG_TTL / 2 < result.remaining_seconds <= LONG_TTL + 0.001 for result in results)


async def test_negative_increment_clamps_to_zero_and_preserves_ttl(store: KeyValueStore):
    await store.increment_counter("n", 10**12, LONG_TTL)
    assert not (await store.increment_counter("n", 1, LONG_TTL, limit=10**12 - 1)).accepted
    assert (
        await store.increment_counter("n", -2 * 10**12, 100 * LONG_TTL)
    ).remaining_seconds <= LONG_TTL
    assert (await store.increment_counter("n", 5, LONG_TTL, limit=0)).accepted
    assert not (await store.increment_counter("n", 5, LONG_TTL, limit=4)).accepted
    assert not (await store.increment_counter("fresh", 5, LONG_TTL, limit=-1)).accepted


async def test_concurrent_lease_requests_yield_one_owner(store: KeyValueStore):
    owners = await asyncio.gather(
        *(store.acquire_lease("lease", f"o{n}", LONG_TTL) for n in range(20))
    )
    (owner,) = set(owners)
    await store.release_lease("lease", "non-owner")
    assert await store.acquire_lease("lease", "non-owner", LONG_TTL) == owner
    await store.release_lease("lease", owner)
    assert await store.acquire_lease("lease", "non-owner", LONG_TTL) == "non-owner"


async def test_lease_owner_can_renew_ttl(store: KeyValueStore):
    await store.acquire_lease("lease", "owner", 0.05)
    await store.acquire_lease("lease", "owner", LONG_TTL)
    await asyncio.sleep(0.1)
    assert await store.acquire_lease("lease", "other", LONG_TTL) == "owner"


async def test_cancelled_read_does_not_affect_concurrent_reads(store: KeyValueStore):
    await store.put("key", b"value", LONG_TTL)
    readers = [asyncio.create_task(store.get("key")) for _ in range(4)]
    await asyncio.sleep(0)
    readers[0].cancel()
    assert await asyncio.gather(*readers[1:]) == [b"value"] * 3


async def test_memory_store_evicts_values_but_not_counters_at_byte_limit():
    store = MemoryStore(100_000)
    await store.increment_counter("budget", 5, LONG_TTL)
    for index in range(300):
        await store.put(str(index), b"x" * 5000, LONG_TTL, ListItem("list", b"y" * 1000, 50))
    await store.put("huge", b"x" * 100_001, LONG_TTL)
    retained_values = [
        value for key in ("huge", *range(300)) if (value := await store.get(str(key)))
    ]
    assert 80_000 < sum(map(len, [*retained_values, *await store.get_list("list")])) <= 100_000
    assert await store.get("299")
    assert not (await store.increment_counter("budget", 1, LONG_TTL, limit=4)).accepted


async def test_failover_store_uses_memory_when_redis_never_connects():
    health = []
    redis = create_redis_store(f"redis://127.0.0.1:{find_free_port()}")
    store = FailoverStore(redis, MemoryStore(2**20), health.append)
    await store.put("key", b"value", LONG_TTL, ListItem("list", b"item", 3))
    assert (await store.get("key"), await store.get_list("list")) == (b"value", [b"item"])
    await wait_until(lambda: health == [True, False])
    await store.close()


@pytest.mark.parametrize(
    "value",
    [None, b"", b"\xff", b"[]", b'{"a": "x"}', b'{"version": 2, "a": "x"}', b'{"version":1,"a":1}'],
)
def test_decoding_corrupt_or_other_version_record_returns_none(value):
    assert decode_record(encode_record({"a": "x"}), a=str) == {"a": "x"}
    assert decode_record(value, a=str) is None
