"""The store against a real Redis: outages, memory limits, corrupt keys, TLS and Sentinel."""

import asyncio
import signal
import time
from contextlib import AsyncExitStack, ExitStack, aclosing

import pytest
import trustme
from redis.asyncio import Redis

from middleware.errors import SettingsError
from middleware.settings.schema import Settings
from middleware.stores.errors import IncompleteDeletionError
from middleware.stores.factory import open_store
from middleware.stores.key_value.base import KeyValueStore, ListItem
from middleware.stores.timeout_budget import TIMEOUT_SECONDS, TimeoutBudget
from tests.support.programs import RedisServer, find_free_port, wait_until

LONG_TTL = 60


@pytest.fixture
async def create_store():
    """A store factory. Each store's `health` lists the values passed to `on_health`."""
    async with AsyncExitStack() as stack:

        def open_redis_store(url, **settings):
            health = []
            store = open_store(Settings(redis_url=url, **settings), health.append)
            store.health = health
            stack.push_async_callback(store.close)
            return store

        yield open_redis_store


@pytest.fixture
async def admin_client(redis_server):
    async with aclosing(Redis.from_url(redis_server.url)) as client:
        yield client


async def wait_for_recovery(store):
    await wait_until(lambda: store.health[-2:] == [False, True])


async def test_store_fails_over_to_memory_and_recovers_after_redis_restart(
    redis_server, create_store, admin_client
):
    store: KeyValueStore = create_store(redis_server.url)
    await store.increment_counter("budget", 7, LONG_TTL)
    redis_server.kill()
    await store.put("during", b"1", LONG_TTL)
    assert await store.get("during") == b"1"
    assert not (await store.increment_counter("budget", 1, LONG_TTL, limit=6)).accepted
    with pytest.raises(IncompleteDeletionError):
        await store.delete("other")

    redis_server.start()
    await wait_for_recovery(store)
    await store.put("after", b"2", LONG_TTL)
    assert await admin_client.get("debate:after") == b"2"
    assert await store.get("during") == b"1"


async def test_pending_increments_survive_failure_during_flush(
    redis_server, create_store, admin_client
):
    store: KeyValueStore = create_store(redis_server.url)
    check_writable, failed_again = store._redis.check_writable, asyncio.Event()

    async def check_and_kill_server():
        await check_writable()
        store._redis.check_writable = check_writable
        redis_server.kill()
        failed_again.set()

    store._redis.check_writable = check_and_kill_server
    redis_server.kill()
    await store.increment_counter("budget", 7, LONG_TTL)
    redis_server.start()
    await failed_again.wait()
    await wait_until(lambda: store._is_redis_down)
    await store.increment_counter("budget", 1, LONG_TTL)

    redis_server.start()
    await wait_for_recovery(store)
    assert await admin_client.get("debate:budget") == b"8"


async def test_redis_restart_between_commands_causes_no_failover(redis_server, create_store):
    store: KeyValueStore = create_store(redis_server.url)
    await store.get("key")
    redis_server.kill()
    redis_server.start()
    await store.put("key", b"1", LONG_TTL)
    assert store.health == [True]


async def test_commands_skip_hung_redis_after_first_timeout(
    redis_server, create_store, admin_client
):
    store: KeyValueStore = create_store(redis_server.url)
    await store.increment_counter("budget", 100, LONG_TTL)
    redis_server.process.send_signal(signal.SIGSTOP)
    first_read = asyncio.create_task(store.get("a"))
    await asyncio.sleep(0.05)
    queued_read = asyncio.create_task(store.get("b"))
    await first_read
    await asyncio.sleep(0)
    assert queued_read.done()
    assert TIMEOUT_SECONDS < 1

    # A coroutine that finishes on its first `send` has performed no I/O.
    for operation in (
        store.get("a"),
        store.acquire_lease("l", "me", 1),
        store.increment_counter("budget", -60, LONG_TTL),
    ):
        with pytest.raises(StopIteration):
            operation.send(None)
    await store.increment_counter("other", 5, LONG_TTL)

    redis_server.process.send_signal(signal.SIGCONT)
    await wait_for_recovery(store)
    assert await admin_client.mget("debate:budget", "debate:other") == [b"40", b"5"]


async def test_redis_with_paused_writes_stays_marked_down(redis_server, create_store, admin_client):
    store: KeyValueStore = create_store(redis_server.url)
    await admin_client.client_pause(LONG_TTL * 1000, all=False)
    await store.put("key", b"1", LONG_TTL)
    await asyncio.sleep(1)
    assert store.health == [True, False]
    await admin_client.client_unpause()
    await wait_for_recovery(store)


async def test_redis_out_of_memory_still_serves_reads_and_deletes(
    redis_server, create_store, admin_client
):
    store: KeyValueStore = create_store(redis_server.url)
    await store.put("before", b"1", LONG_TTL)
    await admin_client.config_set("maxmemory", 1)
    await store.put("during", b"2", LONG_TTL, ListItem("list", b"item", 3))
    assert [await store.get("before"), await store.get("during")] == [b"1", b"2"]
    assert await store.get_list("list") == [b"item"]
    assert [(await store.increment_counter("n", 1, LONG_TTL, 0)).accepted for _ in range(2)] == [
        True,
        False,
    ]
    assert await store.acquire_lease("lease", "me", LONG_TTL) == "me"
    assert await store.delete("before")
    assert store.health == [True, False]
    await admin_client.config_set("maxmemory", 0)
    await wait_for_recovery(store)
    assert await admin_client.get("debate:n") == b"1"


@pytest.mark.parametrize(
    "corrupting_command", [("HSET", "a", "b"), ("SET", "nan"), ("SET", "1e99")]
)
async def test_corrupt_keys_are_overwritten(
    redis_server, create_store, admin_client, corrupting_command
):
    store: KeyValueStore = create_store(redis_server.url)
    for key in ("list", "counter", "lease"):
        await admin_client.execute_command(
            corrupting_command[0], f"debate:{key}", *corrupting_command[1:]
        )
    await admin_client.hset("debate:value", "a", "b")
    assert await store.get("value") is None
    for item in (b"lost with the list", b"item"):
        await store.put("value", b"1", LONG_TTL, ListItem("list", item, 1))
    assert await store.get_list("list") == [b"item"]
    assert (await store.increment_counter("counter", 1, LONG_TTL, limit=0)).accepted
    assert await store.acquire_lease("lease", "me", LONG_TTL) == "me"
    assert store.health == [True]


async def test_wrong_password_causes_failover_and_is_not_logged(create_store, caplog):
    with RedisServer("--requirepass", "right") as server:
        valid_store, invalid_store = (
            create_store(server.url.replace("//", f"//:{password}@"))
            for password in ("right", "hunter2")
        )
        await asyncio.gather(
            valid_store.put("key", b"1", LONG_TTL), invalid_store.put("key", b"2", LONG_TTL)
        )
        assert (valid_store.health, invalid_store.health) == ([True], [True, False])
    assert caplog.records[0].fields == {"cause": "AuthenticationError"}
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("query", ["no_such_option=1", "socket_timeout=soon"])
async def test_invalid_url_option_raises_settings_error(create_store, query):
    with pytest.raises(SettingsError, match="redis_url"):
        create_store(f"redis://127.0.0.1:{find_free_port()}/0?{query}")


@pytest.fixture
def create_tls_server(tmp_path):
    """A factory of TLS-only servers. Each has `ca_query`, a URL query that trusts its CA."""
    authority, ca, pem = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    files = ("--tls-cert-file", pem, "--tls-key-file", pem, "--tls-ca-cert-file", ca)
    options = ("--port", "0", "--tls-auth-clients", "no", "--tls-replication", "yes", *files)

    def create_server(*arguments):
        port = find_free_port()
        server = RedisServer(*arguments, *options, "--tls-port", str(port), port=port)
        server.url, server.ca_query = f"rediss://127.0.0.1:{port}", f"?ssl_ca_certs={ca}"
        return server

    return create_server


async def test_tls_rejects_untrusted_certificate(create_store, create_tls_server):
    with create_tls_server() as server:
        writer, reader = (create_store(server.url + server.ca_query) for _ in range(2))
        await writer.put("key", b"1", LONG_TTL)
        assert await reader.get("key") == b"1"
        store_without_ca = create_store(server.url)
        assert await store_without_ca.get("key") is None
        assert store_without_ca.health == [True, False]
        await asyncio.gather(writer.close(), reader.close())


async def test_sentinel_connects_over_tls(create_store, create_tls_server, tmp_path):
    with create_tls_server() as master:
        config = tmp_path / "sentinel.conf"
        config.write_text(f"sentinel monitor main 127.0.0.1 {master.port} 1\n")
        with create_tls_server(config, "--sentinel", "--requirepass", "secret") as sentinel:
            sentinel_url = sentinel.url.replace("//", "//:secret@") + sentinel.ca_query
            store: KeyValueStore = create_store(
                f"rediss://main/0{master.ca_query}", redis_sentinels=[sentinel_url]
            )
            direct_store = create_store(master.url + master.ca_query)

            async def is_shared():
                await store.put("key", b"1", LONG_TTL)
                return await direct_store.get("key")

            await wait_until(is_shared)
            await asyncio.gather(store.close(), direct_store.close())


async def test_sentinel_failover_switches_to_new_master(create_store, tmp_path):
    with ExitStack() as stack:
        common_arguments = ("--dir", tmp_path, "--requirepass", "secret", "--masterauth", "secret")
        master = stack.enter_context(
            RedisServer(*common_arguments, "--repl-diskless-sync-delay", "0")
        )
        replica = stack.enter_context(
            RedisServer(*common_arguments, "--replicaof", "127.0.0.1", str(master.port))
        )
        replica_client = Redis.from_url(replica.url, password="secret")
        await wait_until(lambda: _is_replica_connected(replica_client))
        config = tmp_path / "sentinel.conf"
        config.write_text(
            f"sentinel monitor Main 127.0.0.1 {master.port} 1\nsentinel auth-pass Main secret\n"
            "sentinel down-after-milliseconds Main 1000\nsentinel failover-timeout Main 2000\n"
        )
        sentinel = stack.enter_context(RedisServer(config, "--sentinel"))
        async with aclosing(Redis.from_url(sentinel.url)) as sentinel_client:
            await wait_until(lambda: _has_connected_replica(sentinel_client))
        sentinels = [f"redis://127.0.0.1:{port}" for port in (find_free_port(), sentinel.port)]
        store: KeyValueStore = create_store("redis://:secret@Main/0", redis_sentinels=sentinels)
        await store.put("before", b"1", LONG_TTL)
        await wait_until(lambda: replica_client.get("debate:before"))

        master.kill()
        await store.put("during", b"2", LONG_TTL)
        await wait_for_recovery(store)
        await store.put("after", b"3", LONG_TTL)
        assert await store.get("before") == b"1"
        assert await replica_client.get("debate:after") == b"3"
        await replica_client.aclose()


async def _is_replica_connected(replica):
    return (await replica.info("replication"))["master_link_status"] == "up"


async def _has_connected_replica(sentinel):
    replicas = await sentinel.sentinel_slaves("Main")
    return any(replica["master-link-status"] == "ok" for replica in replicas)


async def test_blocked_event_loop_causes_no_failover(redis_server, create_store):
    store: KeyValueStore = create_store(redis_server.url)
    read_task = asyncio.create_task(store.get("key"))
    for _ in range(3):
        await asyncio.sleep(0)
    time.sleep(TIMEOUT_SECONDS + 0.2)  # noqa: ASYNC251
    await read_task
    assert store.health == [True]


async def test_consecutive_slow_round_trips_share_timeout_budget():
    timeout_budget = TimeoutBudget()

    async def run_slow_round_trips():
        # On a busy machine, event loop lag can reset the budget, so allow many attempts.
        for _ in range(200):
            await timeout_budget.run_with_timeout(asyncio.sleep(TIMEOUT_SECONDS * 0.7))

    with pytest.raises(TimeoutError):
        await run_slow_round_trips()
    await timeout_budget.run_with_timeout(asyncio.sleep(0))
    assert timeout_budget.is_full
