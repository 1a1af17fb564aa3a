"""Several replicas or workers that share one real Redis."""

import asyncio
import os
import signal
from collections import Counter
from contextlib import aclosing, suppress

import httpx2
import psutil
import pytest
import yaml
from redis.asyncio import Redis

from tests.support.programs import wait_until
from tests.support.proxy import run_proxy_process

PANEL = {"agents": 3, "rounds": 2}


def block_replies(upstream):
    async def handle_request(received):
        await released.wait()
        return "The answer is 42."

    upstream.script, released = handle_request, asyncio.Event()
    return released


@pytest.fixture
def start_replicas(start_proxy, redis_server):
    async def start(default=PANEL, **settings):
        return [await start_proxy(default, redis_url=redis_server.url, **settings) for _ in "ab"]

    return start


async def test_identical_requests_across_replicas_run_one_debate(start_replicas, upstream):
    released, replicas = block_replies(upstream), await start_replicas()

    async def all_requests_arrived():
        return (
            sum([await replica.get_metric("debate_cache_requests_total") for replica in replicas])
            == 100
        )

    pending_request = asyncio.gather(
        *(replicas[n % 2].post_chat(temperature=0) for n in range(100))
    )
    await wait_until(all_requests_arrived)
    released.set()
    responses = await pending_request
    assert len(upstream.received) == 6
    assert Counter(response.headers["x-debate-cache"] for response in responses) == {
        "miss": 1,
        "hit": 99,
    }
    assert sum(response.json()["debate"]["usage"]["total_tokens"] for response in responses) == 90
    (debate_id,) = {response.headers["x-debate-id"] for response in responses}
    for replica in replicas:
        assert (await replica.http.get(f"/v1/debates/{debate_id}")).is_success


async def test_replica_reruns_debate_when_lease_owner_is_killed(
    tmp_path, start_proxy, upstream, redis_server
):
    released = block_replies(upstream)
    shared_settings = {
        "upstreams": {"main": {"base_url": upstream.url}},
        "redis_url": redis_server.url,
    }
    second_replica = await start_proxy(PANEL, **shared_settings)
    async with run_proxy_process(
        tmp_path, {**shared_settings, "endpoints": {"default": PANEL}}
    ) as owner:
        lost_request = asyncio.create_task(owner.post_chat(temperature=0))
        await wait_until(lambda: len(upstream.received) == 3)
        waiting_request = asyncio.create_task(second_replica.post_chat(temperature=0))
        await wait_until(lambda: second_replica.get_metric("debate_cache_requests_total"))
        await asyncio.sleep(0.3)
        assert len(upstream.received) == 3
        owner.process.kill()
        with pytest.raises(httpx2.TransportError):
            await lost_request
    released.set()
    response = await waiting_request
    assert response.json()["debate"]["calls"] == 6
    assert (
        await second_replica.http.get(f"/v1/debates/{response.headers['x-debate-id']}")
    ).is_success


async def test_rate_and_token_limits_are_shared_across_replicas(start_replicas):
    keys = {
        "rate-limited": {"key": "rate-limited", "requests_per_minute": 5},
        "budgeted": {"key": "budgeted", "tokens_per_day": 200},
    }
    replicas = await start_replicas(keys=keys)
    burst = await asyncio.gather(
        *(replicas[n % 2].post_chat(key="rate-limited") for n in range(12))
    )
    assert Counter(response.status_code for response in burst) == {200: 5, 429: 7}
    budget_responses = [
        await replicas[n % 2].post_chat(key="budgeted", temperature=1) for n in range(4)
    ]
    assert [response.status_code for response in budget_responses] == [200, 200, 429, 429]
    assert int(budget_responses[-1].headers["retry-after"]) > 0


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
async def test_requests_succeed_during_redis_outage(
    start_replicas, redis_server, upstream, signal_number
):
    released = block_replies(upstream)
    replicas = await start_replicas(keys={"app": {"key": "app", "requests_per_minute": 3}})
    pending_responses = asyncio.gather(
        *(replica.post_chat(key="app", temperature=0) for replica in replicas)
    )
    await wait_until(lambda: upstream.received)
    redis_server.process.send_signal(signal_number)
    released.set()
    assert [response.status_code for response in await pending_responses] == [200, 200]
    statuses = [(await replicas[0].post_chat(key="app")).status_code for _ in range(3)]
    assert statuses == [200, 200, 429]
    assert (await replicas[0].http.get("/readyz")).is_success
    assert await replicas[0].get_metric("debate_redis_up") == 0
    redis_server.kill()
    redis_server.start()
    for replica in replicas:
        await wait_until(lambda replica=replica: replica.get_metric("debate_redis_up"))


async def test_corrupt_entries_are_cache_misses(start_proxy, redis_server):
    proxy = await start_proxy(PANEL, redis_url=redis_server.url)
    first = await proxy.post_chat(temperature=0)
    async with aclosing(Redis.from_url(redis_server.url)) as redis_client:
        for key in await redis_client.keys():
            await redis_client.set(key, b'{"version": 1, "outcome": \xff')
    assert (await proxy.http.get(f"/v1/debates/{first.headers['x-debate-id']}")).status_code == 404
    cache_statuses = [
        (await proxy.post_chat(temperature=0)).headers["x-debate-cache"] for _ in range(2)
    ]
    assert cache_statuses == ["miss", "hit"]


@pytest.mark.timeout(300)
async def test_metrics_stay_correct_through_worker_crash_and_drain(
    tmp_path, upstream, redis_server
):
    def build_settings(rounds):
        upstreams = {"main": {"base_url": upstream.url}}
        endpoints = {"default": {"agents": 1, "rounds": rounds}}
        return {"upstreams": upstreams, "redis_url": redis_server.url, "endpoints": endpoints}

    def list_workers():
        children = psutil.Process(proxy.process.pid).children()
        return [child for child in children if "spawn_main" in " ".join(child.cmdline())]

    def count_log_lines(text):
        return proxy.log.read_text().count(text)

    async def has_running_count(count):
        with suppress(httpx2.TransportError):
            return await proxy.get_metric("debate_in_flight") == count

    async def send_to_worker(worker):
        """Suspend the other workers, so that `worker` accepts the connection."""
        other_workers = [other for other in list_workers() if other != worker]
        call_count = len(upstream.received)
        for other in other_workers:
            other.suspend()
        try:
            pending_request = asyncio.create_task(proxy.post_chat(temperature=1))
            await wait_until(lambda: len(upstream.received) > call_count, 60)
        finally:
            for other in other_workers:
                other.resume()
        return pending_request

    released = block_replies(upstream)
    async with run_proxy_process(tmp_path, build_settings(1), "--workers", "2") as proxy:
        # Use a new connection for each request, so that any worker can accept it.
        proxy.http.headers["connection"] = "close"
        await proxy.http.get("/readyz")
        released.set()
        killed_worker, surviving_worker = list_workers()
        for worker in (killed_worker, surviving_worker):
            assert (await (await send_to_worker(worker))).is_success
        proxy.config.write_text(yaml.safe_dump(build_settings(2)))
        await wait_until(lambda: count_log_lines("settings reloaded") == 2)
        await asyncio.sleep(0.6)
        proxy.config.write_text("upstreams: [")

        released.clear()
        lost_request, surviving_request = (
            await send_to_worker(killed_worker),
            await send_to_worker(surviving_worker),
        )
        assert await has_running_count(2)
        os.kill(killed_worker.pid, signal.SIGKILL)
        with pytest.raises(httpx2.TransportError):
            await lost_request
        await wait_until(lambda: has_running_count(1))
        for _ in range(5):
            assert await proxy.get_metric("debate_requests_total", status="200") == 2

        await wait_until(lambda: len(list_workers()) == 2)
        (replacement_worker,) = set(list_workers()) - {surviving_worker}
        replacement_request = await send_to_worker(replacement_worker)
        proxy.process.terminate()
        await wait_until(lambda: count_log_lines("draining") == 2)
        await wait_until(lambda: is_connection_refused(proxy.http.base_url.port))
        released.set()
        assert [
            (await request).json()["debate"]["rounds"]
            for request in (surviving_request, replacement_request)
        ] == [2, 2]
        assert await proxy.process.wait() == 0


async def is_connection_refused(port):
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
    except ConnectionError:
        return True
    writer.close()
    return False
