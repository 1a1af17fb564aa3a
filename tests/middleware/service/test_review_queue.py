"""A human judge, through the HTTP API."""

import asyncio
from dataclasses import replace

import pytest

from middleware.api import streaming
from middleware.service.service import Service
from middleware.settings.schema import Settings
from tests.support.programs import wait_until

HUMAN_ENDPOINT = {"protocol": "adversarial", "rounds": 1, "judge": {"human": True}}
OVERRIDES = {"positions": ["Ada did it", "Bob did it"], "source": "Hidden words. Bob took the key."}
RESPOND_ASYNC = {"prefer": "respond-async"}
BOB_VERDICT = {"winner": 1, "confidence": 0.8, "reasons": "His quote holds."}
KEYS = {
    "app": {"key": "app"},
    "reviewer_key": {"key": "reviewer_key", "role": "reviewer", "tenant": "app"},
    "other_tenant": {"key": "other_tenant", "role": "reviewer"},
}


@pytest.fixture(params=["sqlite", "redis"])
def store_settings(request):
    uses_redis = request.param == "redis"
    return {"redis_url": request.getfixturevalue("redis_server").url} if uses_redis else {}


async def list_reviews(proxy, headers=None):
    return (await proxy.http.get("/v1/reviews", headers=headers)).json()["data"]


async def test_replica_with_other_settings_resumes_and_accepts_one_verdict(
    start_proxy, upstream, store_settings
):
    first = await start_proxy(HUMAN_ENDPOINT, **store_settings)
    accepted = await first.post_chat(debate=OVERRIDES, headers=RESPOND_ASYNC)
    assert accepted.status_code == 202
    url = accepted.headers["location"]

    second = await start_proxy(**store_settings)
    assert (await second.http.get(url)).json()["status"] == "waiting"
    question_response = await second.http.post(
        f"{url}/questions", json={"question": "Who had the key?"}
    )
    assert "Who had the key?" in question_response.text
    assert "Bob took the key" in str(upstream.bodies[-1])

    verdicts = await asyncio.gather(
        *(proxy.http.post(f"{url}/verdict", json=BOB_VERDICT) for proxy in (first, second))
    )
    assert sorted(verdict.status_code for verdict in verdicts) == [200, 409]
    transcript = (await (await start_proxy(**store_settings)).http.get(url)).json()
    assert (transcript["status"], transcript["verdict"]["winner"]) == ("finished", "Bob did it")
    assert transcript["usage"]["total_tokens"] == 15 * len(upstream.received)
    assert await list_reviews(first) == []


async def test_waiting_request_receives_keep_alives_and_verdict(start_proxy, monkeypatch):
    monkeypatch.setattr(streaming, "HEADER_DELAY_SECONDS", 0.01)
    proxy = await start_proxy(HUMAN_ENDPOINT)
    request_task = asyncio.create_task(proxy.post_chat(debate=OVERRIDES))
    (entry,) = await wait_until(lambda: list_reviews(proxy))
    await proxy.http.post(f"/v1/debates/{entry['id']}/verdict", json=BOB_VERDICT)
    response = await request_task
    assert response.text.startswith(" ")
    assert "Bob did it" in response.json()["choices"][0]["message"]["content"]


async def test_only_tenant_reviewer_can_judge_and_source_is_redacted(start_proxy):
    proxy = await start_proxy(HUMAN_ENDPOINT, keys=KEYS)
    url = (await proxy.post_chat(key="app", debate=OVERRIDES, headers=RESPOND_ASYNC)).headers[
        "location"
    ]

    async def post_verdict(key, verdict=BOB_VERDICT):
        headers = {"authorization": f"Bearer {key}"}
        return await proxy.http.post(f"{url}/verdict", json=verdict, headers=headers)

    assert await list_reviews(proxy, {"authorization": "Bearer other_tenant"}) == []
    assert [(await post_verdict(key)).status_code for key in ("app", "other_tenant")] == [403, 404]
    assert (await post_verdict("reviewer_key", {**BOB_VERDICT, "winner": 2})).status_code == 400
    waiting_response = await proxy.http.get(url, headers={"authorization": "Bearer reviewer_key"})
    verdict_response = await post_verdict("reviewer_key")
    assert waiting_response.is_success and verdict_response.is_success
    assert "Hidden words" not in waiting_response.text + verdict_response.text


async def test_winning_sample_is_redacted_to_its_position_for_reviewer(start_proxy, upstream):
    upstream.script = lambda call: (
        "Hidden words say so. The answer is 42." if call.index < 4 else "So."
    )
    proxy = await start_proxy(HUMAN_ENDPOINT, keys=KEYS)
    accepted = await proxy.post_chat(
        key="app", debate={"source": OVERRIDES["source"]}, headers=RESPOND_ASYNC
    )
    reviewer_headers = {"authorization": "Bearer reviewer_key"}
    (entry,) = await list_reviews(proxy, reviewer_headers)
    verdict = {"winner": entry["positions"].index("42"), "confidence": 1}
    response = await proxy.http.post(
        f"{accepted.headers['location']}/verdict", json=verdict, headers=reviewer_headers
    )
    assert response.json()["verdict"]["content"] == "42"
    assert "Hidden words" not in response.text


async def test_timeout_leaves_debate_undecided(start_proxy, store_settings):
    proxy = await start_proxy(
        {**HUMAN_ENDPOINT, "judge": {"human": True, "timeout_seconds": 0.1}}, **store_settings
    )
    url = f"/v1/debates/{(await proxy.post_chat(debate=OVERRIDES)).headers['x-debate-id']}"
    transcript = (await proxy.http.get(url)).json()
    assert (transcript["status"], transcript["verdict"]["winner"]) == ("finished", None)
    assert (await proxy.http.post(f"{url}/verdict", json=BOB_VERDICT)).status_code == 409


async def test_deleting_paused_debate_fails_waiting_request(start_proxy, store_settings):
    proxy = await start_proxy(HUMAN_ENDPOINT, **store_settings)
    request_task = asyncio.create_task(proxy.post_chat(debate=OVERRIDES))
    (entry,) = await wait_until(lambda: list_reviews(proxy))
    await proxy.http.delete("/v1/debates")
    assert (await request_task).json()["error"]["code"] == "debate_deleted"
    assert (await proxy.http.get(f"/v1/debates/{entry['id']}")).status_code == 404


async def test_stalled_fallback_judge_does_not_delay_other_timeouts(start_proxy, upstream):
    upstream.script = lambda call: (
        asyncio.Event().wait() if call.body["model"] == "slow" else "Hear me."
    )
    short_timeout = {"human": True, "timeout_seconds": 0.1}
    stalled_endpoint = {
        **HUMAN_ENDPOINT,
        "judge": {**short_timeout, "fallback": "model", "model": "slow"},
    }
    proxy = await start_proxy(
        {**HUMAN_ENDPOINT, "judge": short_timeout}, endpoints={"stalled": stalled_endpoint}
    )
    await proxy.post_chat(model="stalled", debate=OVERRIDES, headers=RESPOND_ASYNC)
    await wait_until(lambda: any(body["model"] == "slow" for body in upstream.bodies))
    response = await asyncio.wait_for(proxy.post_chat(debate=OVERRIDES), 12)
    transcript = await proxy.http.get(f"/v1/debates/{response.headers['x-debate-id']}")
    assert transcript.json()["verdict"]["undecided"] == "timed_out"
    assert sum(body["model"] == "slow" for body in upstream.bodies) <= 2


async def test_waiting_request_receives_verdict_from_another_replica(start_proxy, store_settings):
    proxy, second = (
        await start_proxy(HUMAN_ENDPOINT, **store_settings),
        await start_proxy(**store_settings),
    )
    request_task = asyncio.create_task(proxy.post_chat(debate=OVERRIDES))
    (entry,) = await wait_until(lambda: list_reviews(second))
    await second.http.post(f"/v1/debates/{entry['id']}/verdict", json=BOB_VERDICT)
    assert "Bob did it" in (await asyncio.wait_for(request_task, 12)).text


async def test_cli_sweeper_times_out_only_awaited_debates(upstream, tmp_path):
    endpoint = {**HUMAN_ENDPOINT, "model": "m", "judge": {"human": True, "timeout_seconds": 0.01}}
    settings = {
        "upstreams": {"main": {"base_url": upstream.url}},
        "endpoints": {"default": endpoint},
    }
    service = Service(Settings.model_validate({**settings, "state_dir": tmp_path}))
    sweeper_task = asyncio.create_task(service.review_queue.run_sweeper(only_awaited=True))
    body = {"messages": [{"role": "user", "content": "Who?"}], "debate": OVERRIDES}
    awaited_request = service.resolve_request(body)
    detached_request = replace(awaited_request, responds_async=True)
    try:
        with await service.subscribe(detached_request) as detached_subscription:
            await detached_subscription.get_result()
        with await service.subscribe(awaited_request) as subscription:
            assert (await subscription.get_result()).is_undecided
        assert [
            entry["id"] for entry in await service.review_queue.list_reviews(awaited_request.caller)
        ] == [detached_subscription.id]
    finally:
        sweeper_task.cancel()
        await asyncio.wait([sweeper_task])
        await service.__aexit__()
