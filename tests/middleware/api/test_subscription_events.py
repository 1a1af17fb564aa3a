"""Event delivery to a `Subscription`, which must not depend on when it is read."""

import asyncio

import pytest

from graphs.runtime.events import Chunk, Turn
from middleware.service.service import Service
from middleware.settings.schema import Settings
from tests.support.programs import wait_until
from tests.support.proxy import QUESTION


@pytest.fixture
async def service(upstream, tmp_path):
    settings = {
        "upstreams": {"main": {"base_url": upstream.url}},
        "endpoints": {"default": {"agents": 3, "rounds": 1, "judge": True}},
        "state_dir": tmp_path,
    }
    async with Service(Settings.model_validate(settings)) as service:
        yield service


async def subscribe_to_debate(service, **fields):
    body = {"model": "m", "messages": QUESTION, "temperature": 0, **fields}
    return await service.subscribe(service.resolve_request(body))


async def collect_event_types(subscription):
    return [type(event) async for _, event in subscription.events()]


@pytest.mark.parametrize("stream", [False, True])
async def test_events_read_after_the_debate_ends_are_complete(service, stream):
    with await subscribe_to_debate(service, stream=stream) as subscription:
        await subscription.get_result()
        event_types = await collect_event_types(subscription)
    assert event_types.count(Turn) == 4
    assert (Chunk in event_types) == stream


async def test_subscriber_that_joins_a_running_debate_gets_no_chunks(service, upstream):
    async def handle_request(received):
        await released.wait()
        return "The answer is 42."

    upstream.script, released = handle_request, asyncio.Event()
    with await subscribe_to_debate(service, stream=True) as initiator:
        await wait_until(lambda: upstream.received)
        assert await initiator.read_events(timeout_seconds=0.01) == []
        with await subscribe_to_debate(service, stream=True) as follower:
            released.set()
            event_types = await collect_event_types(follower)
        assert (event_types.count(Turn), Chunk in event_types) == (4, False)
        assert Chunk in await collect_event_types(initiator)


async def test_cache_hit_has_no_events(service):
    for expected_status in ("miss", "hit"):
        with await subscribe_to_debate(service) as subscription:
            event_types = await collect_event_types(subscription)
            assert subscription.cache_status == expected_status
    assert event_types == []
