"""SIGTERM during a human review, and resends of the interrupted request."""

import asyncio

import pytest

from middleware.api import streaming
from tests.support.programs import wait_until
from tests.support.proxy import QUESTION, parse_events, run_proxy_process

HUMAN_ENDPOINT = {
    "protocol": "adversarial",
    "rounds": 1,
    "positions": ["Ada", "Bob"],
    "judge": {"human": True},
}
VERDICT = {"winner": 1, "confidence": 0.8}
RESPOND_ASYNC = {"prefer": "respond-async"}


@pytest.fixture(params=["sqlite", "redis"])
def store_settings(request):
    uses_redis = request.param == "redis"
    return {"redis_url": request.getfixturevalue("redis_server").url} if uses_redis else {}


async def wait_for_reviews(proxy, count):
    async def list_review_ids():
        entries = (await proxy.http.get("/v1/reviews")).json()["data"]
        return len(entries) == count and [entry["id"] for entry in entries]

    return await wait_until(list_review_ids)


async def wait_for_subscriptions(proxy, count):
    async def has_count():
        return await proxy.get_metric("debate_cache_requests_total") == count

    await wait_until(has_count)


async def post_verdict(proxy, debate_id):
    assert (await proxy.http.post(f"/v1/debates/{debate_id}/verdict", json=VERDICT)).is_success


def send_request(proxy, api, stream):
    # Each combination has its own text, so that it starts its own debate.
    messages = [{"role": "user", "content": f"Who sent {api} with stream={stream}?"}]
    body = {"model": "m", "input" if api == "responses" else "messages": messages, "stream": stream}
    return asyncio.create_task(proxy.http.post(f"/v1/{api}", json=body))


def find_field(response, field):
    """Return `field` from a JSON body, or from the first event of a stream that has it."""
    is_stream = response.headers["content-type"].startswith("text/event-stream")
    bodies = parse_events(response.text) if is_stream else [response.json()]
    return next(value for body in bodies if (value := body.get("response", body).get(field)))


async def test_sigterm_fails_waiting_requests_and_resends_join_their_debates(
    upstream, tmp_path, store_settings
):
    settings = {
        "upstreams": {"main": {"base_url": upstream.url}},
        "endpoints": {"default": HUMAN_ENDPOINT},
        **store_settings,
    }
    variants = [
        (api, stream) for api in ("chat/completions", "responses") for stream in (False, True)
    ]
    async with run_proxy_process(tmp_path, settings) as proxy:
        requests = [send_request(proxy, *variant) for variant in variants]
        debate_ids = await wait_for_reviews(proxy, 4)
        proxy.process.terminate()
        async with asyncio.timeout(20):  # `drain_seconds` is 120.
            responses = await asyncio.gather(*requests)
            await proxy.process.wait()
    interrupted_ids = [response.headers["x-debate-id"] for response in responses]
    assert sorted(interrupted_ids) == sorted(debate_ids)
    for response, debate_id in zip(responses, interrupted_ids, strict=True):
        error = find_field(response, "error")
        assert error["code"] == "shutting_down"
        assert debate_id in error["message"]
    call_count = len(upstream.received)

    async with run_proxy_process(tmp_path, {**settings, "transcript_ttl_seconds": 999}) as proxy:
        # Two debates are decided before their resends, and two after.
        for debate_id in interrupted_ids[::3]:
            await post_verdict(proxy, debate_id)
        requests = [send_request(proxy, *variant) for variant in variants]
        await wait_for_subscriptions(proxy, 4)
        for debate_id in await wait_for_reviews(proxy, 2):
            await post_verdict(proxy, debate_id)
        responses = await asyncio.gather(*requests)
    assert [response.headers["x-debate-id"] for response in responses] == interrupted_ids
    assert [find_field(response, "debate")["id"] for response in responses] == interrupted_ids
    assert all("Bob" in response.text for response in responses)
    assert len(upstream.received) == call_count


async def test_sigterm_after_keep_alives_sends_the_error_as_the_body(upstream, tmp_path):
    settings = {
        "upstreams": {"main": {"base_url": upstream.url}},
        "endpoints": {"default": HUMAN_ENDPOINT},
    }
    async with run_proxy_process(tmp_path, settings) as proxy:
        proxy.http.event_hooks = {}  # OpenAI's schema has no error body for status 200.
        request = asyncio.create_task(proxy.post_chat())
        (debate_id,) = await wait_for_reviews(proxy, 1)
        await asyncio.sleep(streaming.HEADER_DELAY_SECONDS + 1)
        proxy.process.terminate()
        response = await asyncio.wait_for(request, 20)
    assert (response.status_code, response.json()["error"]["code"]) == (200, "shutting_down")
    assert debate_id in response.json()["error"]["message"]


async def test_resends_on_two_replicas_share_a_verdict_that_is_not_reused(
    start_proxy, store_settings
):
    first, second = [await start_proxy(HUMAN_ENDPOINT, **store_settings) for _ in range(2)]
    debate_id = (await first.post_chat(headers=RESPOND_ASYNC)).json()["id"]
    assert (await second.post_chat(headers=RESPOND_ASYNC)).json()["id"] == debate_id
    requests = [asyncio.create_task(proxy.post_chat()) for proxy in (first, second, second)]
    await wait_for_subscriptions(first, 2)
    await wait_for_subscriptions(second, 3)
    await post_verdict(first, debate_id)
    responses = await asyncio.wait_for(asyncio.gather(*requests), 12)
    assert {response.json()["debate"]["id"] for response in responses} == {debate_id}

    next_id = (await first.post_chat(headers=RESPOND_ASYNC)).json()["id"]
    await post_verdict(first, next_id)
    last_id = (await first.post_chat(headers=RESPOND_ASYNC)).json()["id"]
    assert len({debate_id, next_id, last_id}) == 3


async def test_resend_after_disconnect_gets_the_verdict_without_a_transcript(start_proxy):
    proxy = await start_proxy(HUMAN_ENDPOINT)
    request = asyncio.create_task(proxy.post_chat(store=False))
    (debate_id,) = await wait_for_reviews(proxy, 1)
    request.cancel()
    await wait_until(lambda: proxy.get_metric("debate_requests_total", status="499"))
    await post_verdict(proxy, debate_id)
    assert (await proxy.post_chat(store=False)).json()["debate"]["id"] == debate_id


async def test_other_tenant_other_request_or_deleted_debate_is_not_joined(start_proxy):
    proxy = await start_proxy(HUMAN_ENDPOINT, keys={"a": {"key": "a"}, "b": {"key": "b"}})

    async def enqueue_request(key, **fields):
        return (await proxy.post_chat(key=key, headers=RESPOND_ASYNC, **fields)).json()["id"]

    debate_ids = [
        await enqueue_request("a"),
        await enqueue_request("b"),
        await enqueue_request("a", messages=QUESTION * 2),
        await enqueue_request("a", debate={"source": "Bob took the key."}),
    ]
    await proxy.http.delete(f"/v1/debates/{debate_ids[0]}", headers={"authorization": "Bearer a"})
    debate_ids.append(await enqueue_request("a"))
    assert len(set(debate_ids)) == 5
    assert await enqueue_request("a") == debate_ids[-1]
