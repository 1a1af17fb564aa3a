"""Keys, tenants, limits and budgets."""

import asyncio

import pytest

from tests.support.programs import wait_until
from tests.support.upstream import make_error_response

KEYS = {"a": {"key": "key-a"}, "b": {"key": "key-b"}}


def build_auth_headers(key):
    return {"authorization": f"Bearer {key}"}


async def test_missing_or_wrong_key_returns_401(start_proxy, upstream):
    proxy = await start_proxy(keys=KEYS)
    assert [(await proxy.post_chat(key=key)).status_code for key in (None, "key-c")] == [401, 401]
    assert (await proxy.http.get("/v1/models")).status_code == 401
    assert not upstream.received


async def test_tenants_share_neither_cache_nor_transcripts(start_proxy, upstream):
    proxy = await start_proxy(keys=KEYS)
    first, second = [await proxy.post_chat(key=key, seed=1) for key in ("key-a", "key-b")]
    assert second.headers["x-debate-cache"] == "miss"
    url = f"/v1/debates/{first.headers['x-debate-id']}"
    for method in ("GET", "DELETE"):
        assert (
            await proxy.http.request(method, url, headers=build_auth_headers("key-b"))
        ).status_code == 404
    await proxy.http.delete("/v1/debates", headers=build_auth_headers("key-b"))
    transcript = (await proxy.http.get(url, headers=build_auth_headers("key-a"))).json()
    assert transcript["verdict"]["winner"] == 0
    assert {"round": 1, "role": "agent", "quotes": []}.items() <= transcript["turns"][0].items()
    assert not any("authorization" in call.headers for call in upstream.received)


@pytest.mark.parametrize(
    ("path", "transcript_status"), [("debates/{}", 404), ("debates", 404), ("cache", 200)]
)
async def test_delete_routes_remove_cache_entry_and_transcript(
    start_proxy, path, transcript_status
):
    proxy = await start_proxy()
    debate_id = (await proxy.post_chat(seed=1)).headers["x-debate-id"]
    assert (await proxy.http.delete(f"/v1/{path.format(debate_id)}")).is_success
    assert (await proxy.http.get(f"/v1/debates/{debate_id}")).status_code == transcript_status
    assert (await proxy.post_chat(seed=1)).headers["x-debate-cache"] == "miss"


@pytest.mark.parametrize(("endpoint", "store"), [({}, False), ({"transcripts": False}, True)])
async def test_disabled_transcript_returns_404(start_proxy, endpoint, store):
    proxy = await start_proxy(endpoint)
    debate_id = (await proxy.post_chat(store=store)).headers["x-debate-id"]
    assert (await proxy.http.get(f"/v1/debates/{debate_id}")).status_code == 404


async def test_reviewer_cannot_debate_delete_or_read_reasoning(start_proxy, upstream):
    upstream.script = lambda call: {"content": "<think>secret</think>42", "reasoning": "secret"}
    proxy = await start_proxy(
        keys={**KEYS, "r": {"key": "key-r", "role": "reviewer", "tenant": "a"}}
    )
    url = f"/v1/debates/{(await proxy.post_chat(key='key-a')).headers['x-debate-id']}"
    assert "secret" in (await proxy.http.get(url, headers=build_auth_headers("key-a"))).text
    response = await proxy.http.get(url, headers=build_auth_headers("key-r"))
    assert response.is_success
    assert "secret" not in response.text
    assert (await proxy.post_chat(key="key-r")).status_code == 403
    assert (await proxy.http.delete(url, headers=build_auth_headers("key-r"))).status_code == 403


async def test_endpoint_outside_key_allowlist_returns_403(start_proxy):
    proxy = await start_proxy(keys={"a": {"key": "k", "endpoints": ["x"]}}, endpoints={"x": {}})
    assert (await proxy.post_chat("/e/x/v1", key="k")).is_success
    assert (await proxy.post_chat(key="k")).status_code == 403


async def test_caller_key_is_forwarded_only_to_default_upstream(start_proxy, upstream, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY"):
        monkeypatch.setenv(name, "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "x-extra: ambient")
    upstreams = {"main": {"base_url": upstream.url}, "side": {"base_url": upstream.url}}
    agents = [{}, {"upstream": "side", "model": "other"}]
    proxy = await start_proxy({"agents": agents, "rounds": 1}, upstreams=upstreams)
    await proxy.post_chat(key="mine", seed=1)
    keys_by_model = {
        call.body["model"]: call.headers.get("authorization") for call in upstream.received
    }
    assert keys_by_model == {"m": "Bearer mine", "other": None}
    assert not any("ambient" in str(call.headers) for call in upstream.received)
    assert (await proxy.post_chat(key="theirs", seed=1)).headers["x-debate-cache"] == "miss"


async def test_exceeding_requests_per_minute_returns_429(start_proxy):
    proxy = await start_proxy(keys={**KEYS, "a": {"key": "key-a", "requests_per_minute": 2}})
    responses = [await proxy.post_chat(key=key) for key in ("key-a", "key-a", "key-a", "key-b")]
    assert [response.status_code for response in responses] == [200, 200, 429, 200]
    assert 1 <= int(responses[2].headers["retry-after"]) <= 60


@pytest.mark.parametrize("budget_scope", ["key", "endpoint"])
async def test_tokens_per_day_is_charged_actual_usage(start_proxy, upstream, budget_scope):
    budget = {"tokens_per_day": 100}
    key, endpoint = (budget, {}) if budget_scope == "key" else ({}, budget)
    proxy = await start_proxy({"rounds": 1, **endpoint}, keys={"a": {"key": "k", **key}})
    responses = [await proxy.post_chat(key="k", temperature=1) for _ in range(3)]
    assert [response.status_code for response in responses] == [200, 200, 429]
    assert int(responses[2].headers["retry-after"]) > 0
    assert len(upstream.received) == 6


async def test_tokens_are_reserved_and_charged_after_disconnect(start_proxy, upstream):
    upstream.script = lambda call: asyncio.Event().wait()
    proxy = await start_proxy({"rounds": 1, "tokens_per_day": 1000})
    long_messages = [{"role": "user", "content": "word " * 200}]
    running_request = asyncio.create_task(proxy.post_chat(messages=long_messages))
    await wait_until(lambda: len(upstream.received) == 3)
    rejected_response = await proxy.post_chat()
    assert (rejected_response.status_code, rejected_response.headers["retry-after"]) == (429, "5")
    running_request.cancel()
    await wait_until(lambda: upstream.cancelled_count == 3)
    upstream.script = lambda call: "42"
    assert (await proxy.post_chat()).status_code == 200
    assert (await proxy.post_chat(messages=long_messages)).status_code == 429


async def test_flat_token_estimate_applies_only_to_attachment_parts(start_proxy):
    proxy = await start_proxy({"tokens_per_debate": 10_000, "rounds": 1})
    long_messages = [{"role": "user", "content": "word " * 20_000, "file": 1}]
    assert (
        await proxy.post_chat(messages=long_messages, audio={"voice": "ash"})
    ).status_code == 400
    image = {"type": "image_url", "image_url": {"url": "data:," + "A" * 100_000}}
    assert (await proxy.post_chat(messages=[{"role": "user", "content": [image]}])).is_success


async def test_concurrent_debates_are_limited(start_proxy, upstream):
    upstream.script = lambda call: asyncio.Event().wait()
    proxy = await start_proxy(limits={"concurrent_debates": 1})
    running_request = asyncio.create_task(proxy.post_chat())
    await wait_until(lambda: upstream.received)
    assert (await proxy.post_chat()).json()["error"]["code"] == "overloaded"
    running_request.cancel()
    await wait_until(lambda: upstream.cancelled_count)
    upstream.script = lambda call: make_error_response(400)
    assert (await proxy.post_chat()).status_code == 400


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://elsewhere.example"}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "http://rebound.example", "host": "rebound.example"}, 403),
        ({"origin": "http://localhost:8000", "host": "localhost:8000"}, 200),
        ({"origin": "https://app.example"}, 200),
        ({"host": "proxy.example"}, 200),
    ],
)
async def test_unlisted_origin_or_host_returns_403(start_proxy, headers, status):
    proxy = await start_proxy(
        allowed_origins=["https://app.example"], allowed_hosts=["proxy.example"]
    )
    assert (await proxy.post_chat(headers=headers)).status_code == status
