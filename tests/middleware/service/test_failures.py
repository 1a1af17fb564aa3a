import asyncio
import json
import random
import time

import pytest

from tests.support.programs import find_free_port, wait_until
from tests.support.proxy import QUESTION
from tests.support.upstream import ScriptedUpstream, make_error_response, make_tool_call

DIRECT = {"protocol": "direct"}


async def test_upstream_503_is_retried_twice_and_disables_sdk_retries(start_proxy, upstream):
    upstream.script = lambda call: make_error_response(503)
    response = await (await start_proxy(DIRECT)).post_chat()
    assert (response.status_code, response.headers["x-should-retry"]) == (503, "false")
    assert len(upstream.received) == 3


async def test_short_retry_after_delays_the_retry(start_proxy, upstream):
    times = []

    def generate_reply(call):
        times.append(time.monotonic())
        return "42" if call.index else make_error_response(429, headers={"retry-after-ms": "400"})

    upstream.script = generate_reply
    assert (
        await (await start_proxy(DIRECT, main={"max_retry_wait_seconds": 1})).post_chat()
    ).is_success
    assert times[1] - times[0] >= 0.4


async def test_long_retry_after_is_forwarded_without_retry(start_proxy, upstream):
    upstream.script = lambda call: make_error_response(429, headers={"retry-after": "30"})
    response = await (await start_proxy(DIRECT)).post_chat()
    assert (response.status_code, response.headers["retry-after"]) == (429, "30")
    assert "x-should-retry" not in response.headers
    assert len(upstream.received) == 1


async def test_fallback_is_called_with_its_configured_key_and_model(start_proxy, upstream):
    unreachable_upstream = {
        "base_url": f"http://127.0.0.1:{find_free_port()}/v1",
        "api_key": "first",
        "retries": 0,
    }
    upstreams = {
        "main": {**unreachable_upstream, "fallbacks": [{"upstream": "spare", "model": "other"}]},
        "spare": {"base_url": upstream.url, "api_key": "second"},
    }
    response = await (await start_proxy(upstreams=upstreams)).post_chat()
    assert (response.json()["model"], response.json()["debate"]["degraded"]) == ("other", False)
    assert {call.headers["authorization"] for call in upstream.received} == {"Bearer second"}


async def test_client_error_skips_the_fallback(start_proxy, upstream):
    upstream.script = lambda call: make_error_response(400, "Bad stop.")
    async with ScriptedUpstream() as fallback:
        upstreams = {
            "main": {"base_url": upstream.url, "fallbacks": ["spare"]},
            "spare": {"base_url": fallback.url},
        }
        response = await (await start_proxy(DIRECT, upstreams=upstreams)).post_chat()
    assert response.json()["error"]["message"] == "Bad stop."
    assert (len(upstream.received), fallback.received) == (1, [])


async def test_max_concurrency_limits_concurrent_calls(start_proxy, upstream):
    running_count = peak_count = 0

    async def generate_reply(call):
        nonlocal running_count, peak_count
        running_count += 1
        peak_count = max(peak_count, running_count)
        await asyncio.sleep(0.01)
        running_count -= 1
        return "42"

    upstream.script = generate_reply
    proxy = await start_proxy(main={"max_concurrency": 2})
    assert all(
        response.is_success
        for response in await asyncio.gather(*(proxy.post_chat() for _ in range(4)))
    )
    assert peak_count <= 2


async def test_deadline_returns_degraded_result_or_504(start_proxy, upstream):
    upstream.script = lambda call: "42" if call.index < 3 else asyncio.Event().wait()
    proxy = await start_proxy({"deadline_seconds": 1, "judge": True})
    assert (await proxy.post_chat()).json()["debate"]["degraded"]
    assert (await proxy.post_chat()).status_code == 504


async def test_tokens_per_debate_degrades_or_rejects_the_debate(start_proxy, upstream):
    proxy = await start_proxy({"tokens_per_debate": 60})
    assert (await proxy.post_chat()).json()["debate"]["degraded"]
    response = await proxy.post_chat(messages=[{"role": "user", "content": "word " * 100}])
    assert response.json()["error"]["code"] == "debate_budget_exceeded"
    assert len(upstream.received) == 3


async def test_round_is_skipped_unless_budget_covers_a_majority(start_proxy, upstream):
    endpoints = {f"b{budget}": {"tokens_per_debate": budget} for budget in range(60, 500, 20)}
    proxy = await start_proxy(endpoints=endpoints)
    debates = [(await proxy.post_chat(model=name)).json()["debate"] for name in endpoints]
    assert {(debate["rounds"], debate["calls"]) for debate in debates} == {(1, 3), (2, 5), (2, 6)}
    debate_ids = [
        (await proxy.post_chat(model=name, n=2)).json()["debate"]["id"] for name in endpoints
    ]
    for name in debate_ids:
        transcript = (await proxy.http.get(f"/v1/debates/{name}")).json()
        for choice in (transcript, *transcript["other_choices"]):
            assert len(choice["turns"]) in (3, 5, 6)


async def test_shadow_answers_directly_and_debates_within_its_budget(start_proxy, upstream):
    upstream.script = lambda call: "42" if call.index else "41"
    proxy = await start_proxy({"shadow": 1, "rounds": 1, "shadow_tokens_per_day": 60})
    answer = (await proxy.post_chat()).json()
    assert (answer["choices"][0]["message"]["content"], answer["debate"]["calls"]) == ("41", 1)
    await wait_until(lambda: proxy.get_metric("debate_shadow_debates_total", result="changed"))
    await proxy.post_chat()
    await wait_until(lambda: proxy.get_metric("debate_shadow_debates_total", result="skipped"))
    assert await proxy.get_metric("debate_shadow_tokens_total") == 45
    assert len(upstream.received) == 5


FULL_REQUEST = {
    "model": "m",
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "A) x\nB) y"},
                {"type": "image_url", "image_url": {"url": "data:,"}},
            ],
        },
        {"role": "assistant", "content": None, "tool_calls": [make_tool_call("sun")]},
        {"role": "tool", "tool_call_id": "call_1", "content": "warm"},
        *QUESTION,
    ],
    "tools": [
        {
            "type": "function",
            "function": {
                "name": "sun",
                "parameters": {"type": "object", "properties": {"city": {"type": "string"}}},
            },
        }
    ],
    "tool_choice": {
        "type": "allowed_tools",
        "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "sun"}}]},
    },
    "response_format": {
        "type": "json_schema",
        "json_schema": {"schema": {"properties": {"a": {"enum": [1]}}}},
    },
    "stream_options": {"include_usage": True},
    "debate": {"rounds": 2, "agents": 2, "judge": True},
    "seed": 1,
    "temperature": 0,
    "top_k": 1,
    "max_tokens": 9,
    "n": 1,
    "stop": ["x"],
    "store": True,
}
INVALID_VALUES = [
    None,
    True,
    -1,
    2**63,
    1e300,
    "",
    "x",
    "\x00",
    [],
    [None],
    [[]],
    {},
    {"": None},
    [{}],
]


def corrupt_value(value, rng):
    """Return a copy with one nested value replaced by an item of `INVALID_VALUES`."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.2:
        return rng.choice(INVALID_VALUES)
    copy = value.copy()
    key = rng.choice(list(copy) if isinstance(copy, dict) else range(len(copy)))
    copy[key] = corrupt_value(copy[key], rng)
    return copy


@pytest.mark.parametrize("stream", [False, True])
async def test_corrupt_request_never_returns_500(start_proxy, upstream, stream):
    responses = ['{"a": 1}', "B", {"tool_calls": [make_tool_call("sun", city="A")]}]
    upstream.script = lambda call: responses[call.index % 3]
    proxy = await start_proxy({"cache": "never", "tokens_per_day": 10**12})
    rng = random.Random(stream)
    for _ in range(250):
        body = corrupt_value({**FULL_REQUEST, "stream": stream}, rng)
        response = await proxy.http.post("/v1/chat/completions", content=json.dumps(body))
        assert response.status_code in (200, 400), body
        assert "internal_error" not in response.text, body
