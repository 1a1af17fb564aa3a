import asyncio
from itertools import cycle

import pytest
import redis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from middleware.service.cache import compute_cache_key
from middleware.service.service import Service
from middleware.settings.schema import Settings
from tests.support.programs import wait_until
from tests.support.proxy import QUESTION, get_streamed_text, parse_events
from tests.support.upstream import make_error_response, make_tool_call


async def get_repeat_cache_status(proxy, **request):
    await proxy.post_chat(**request)
    return (await proxy.post_chat(**request)).headers["x-debate-cache"]


async def test_another_replica_serves_a_repeat_from_redis(start_proxy, upstream, redis_server):
    first_replica, second_replica = [
        await start_proxy(redis_url=redis_server.url) for _ in range(2)
    ]
    first = await first_replica.post_chat(temperature=0)
    repeat = await second_replica.post_chat(temperature=0.0, user="someone else")
    assert [response.headers["x-debate-cache"] for response in (first, repeat)] == ["miss", "hit"]
    assert len(upstream.received) == 3
    assert repeat.json()["choices"] == first.json()["choices"]
    assert repeat.json()["id"] != first.json()["id"]
    assert repeat.json()["debate"]["cached"]
    transcript = await second_replica.http.get(f"/v1/debates/{repeat.headers['x-debate-id']}")
    assert len(transcript.json()["turns"]) == 3
    assert await second_replica.get_metric("debate_saved_tokens_total", reason="cache") == 45


async def test_corrupt_entry_is_a_miss(start_proxy, redis_server):
    proxy = await start_proxy(redis_url=redis_server.url)
    await proxy.post_chat(seed=1)
    with redis.Redis.from_url(redis_server.url) as client:
        (key,) = client.keys("debate:cache/*")
        for corrupt_value in (
            b"\xff",
            b"[]",
            b'{"version":1}',
            client.get(key).replace(b"42", b"41"),
        ):
            client.set(key, corrupt_value)
            assert (await proxy.post_chat(seed=1)).headers["x-debate-cache"] == "miss"


@pytest.mark.parametrize(
    ("endpoint", "request_fields", "answers", "expected"),
    [
        ({}, {"temperature": 0}, "123", "hit"),
        ({}, {"seed": 0, "temperature": 1}, "123", "hit"),
        ({}, {}, "111", "hit"),
        ({}, {}, "112", "miss"),
        ({"agents": 1}, {}, "111", "miss"),
        ({}, {"temperature": 0.7}, "111", "bypass"),
        ({"cache": "always"}, {"temperature": 0.7}, "123", "hit"),
        ({"cache": "never"}, {"temperature": 0}, "111", "bypass"),
        ({}, {"temperature": 0, "store": False}, "111", "miss"),
    ],
)
async def test_repeat_cache_status_follows_mode_sampling_and_agreement(
    start_proxy, upstream, endpoint, request_fields, answers, expected
):
    upstream.script = lambda call: answers[call.index % 3]
    proxy = await start_proxy({"rounds": 1, **endpoint})
    assert await get_repeat_cache_status(proxy, **request_fields) == expected


async def test_direct_bypasses_cache_by_default(start_proxy):
    assert (
        await get_repeat_cache_status(await start_proxy({"protocol": "direct"}), seed=1) == "bypass"
    )


@pytest.mark.parametrize(
    "script",
    [
        lambda call: {"content": "42", "finish_reason": "length"},
        lambda call: make_error_response(400) if call.body["seed"] == 1 else "42",
        lambda call: "",
    ],
)
async def test_truncated_degraded_and_empty_results_are_not_stored(start_proxy, upstream, script):
    upstream.script = script
    assert await get_repeat_cache_status(await start_proxy({"cache": "always"}), seed=1) == "miss"


async def test_entries_expire(start_proxy):
    proxy = await start_proxy({"cache_ttl_seconds": 0.01})
    await proxy.post_chat(seed=1)
    await asyncio.sleep(0.02)
    assert (await proxy.post_chat(seed=1)).headers["x-debate-cache"] == "miss"


async def test_cache_control_header_disables_reads_and_writes(start_proxy, upstream):
    upstream.script = lambda call: str(call.index // 3)
    proxy = await start_proxy()
    answers = []
    for control in ("no-store", "", "no-cache", "", "no-store", ""):
        response = await proxy.post_chat(seed=1, headers={"cache-control": control})
        answers.append(response.json()["choices"][0]["message"]["content"])
    assert answers == ["0", "1", "2", "2", "3", "2"]


async def test_streamed_hit_has_new_tool_call_ids(start_proxy, upstream):
    upstream.script = lambda call: {"content": "Looking.", "tool_calls": [make_tool_call("sun")]}
    proxy = await start_proxy()
    request = {"seed": 1, "tools": [{"type": "function", "function": {"name": "sun"}}]}
    await proxy.post_chat(**request)
    chunks = parse_events((await proxy.post_chat(**request, stream=True)).text)
    (call,) = [
        tool_call
        for chunk in chunks
        for tool_call in chunk["choices"][0]["delta"].get("tool_calls", [])
    ]
    assert (get_streamed_text(chunks), chunks[-1]["debate"]["cached"]) == ("Looking.", True)
    assert call["id"] != "call_1"


async def test_shared_debate_continues_after_initiator_disconnects(start_proxy, upstream):
    release_event = asyncio.Event()

    async def generate_reply(call):
        await release_event.wait()
        return "42"

    upstream.script = generate_reply
    proxy = await start_proxy({"judge": True})
    initiator = asyncio.create_task(proxy.post_chat(seed=1, stream=True))
    await wait_until(lambda: upstream.received)
    joined_requests = asyncio.gather(proxy.post_chat(seed=1), proxy.post_chat(seed=1, stream=True))

    async def have_both_joined():
        return await proxy.get_metric("debate_cache_requests_total", result="shared") == 2

    await wait_until(have_both_joined)
    initiator.cancel()
    await wait_until(lambda: proxy.get_metric("debate_requests_total", status="499"))
    release_event.set()
    unstreamed_response, streamed_response = await joined_requests
    assert unstreamed_response.json()["choices"][0]["message"]["content"] == "42"
    assert get_streamed_text(parse_events(streamed_response.text)) == "42"
    assert (len(upstream.received), upstream.cancelled_count) == (7, 0)


async def test_debate_continues_while_another_replica_waits(start_proxy, upstream, redis_server):
    release_event = asyncio.Event()

    async def generate_reply(call):
        await release_event.wait()
        return "42"

    upstream.script = generate_reply
    first_replica, second_replica = [
        await start_proxy(redis_url=redis_server.url) for _ in range(2)
    ]
    initiator = asyncio.create_task(first_replica.post_chat(seed=1))
    await wait_until(lambda: upstream.received)
    follower = asyncio.create_task(second_replica.post_chat(seed=1))
    with redis.Redis.from_url(redis_server.url) as client:
        await wait_until(lambda: client.keys("debate:wanted/*"))
    initiator.cancel()
    await wait_until(lambda: first_replica.get_metric("debate_requests_total", status="499"))
    release_event.set()
    assert (await follower).headers["x-debate-cache"] == "hit"
    assert (len(upstream.received), upstream.cancelled_count) == (3, 0)


async def test_shared_debate_without_waiters_is_cancelled(start_proxy, upstream, redis_server):
    upstream.script = lambda call: asyncio.Event().wait()
    request = asyncio.create_task((await start_proxy(redis_url=redis_server.url)).post_chat(seed=1))
    await wait_until(lambda: len(upstream.received) == 3)
    request.cancel()
    await wait_until(lambda: upstream.cancelled_count == 3)


@pytest.fixture
async def compute_key(tmp_path):
    proxy_settings = Settings.model_validate({"upstreams": {"main": {}}, "state_dir": tmp_path})
    async with Service(proxy_settings) as service:
        yield lambda **fields: compute_cache_key(
            service.resolve_request({"model": "m", "messages": QUESTION, **fields})
        )


VALUES = st.recursive(
    st.integers(-2, 2) | st.text('a",:', max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text("ab", max_size=1), inner),
    max_leaves=4,
)
FIELDS = st.dictionaries(st.sampled_from(["stop", "tools", "functions", "unknown"]), VALUES)


@settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(first=FIELDS, second=FIELDS)
def test_different_requests_never_share_a_key(compute_key, first, second):
    assert first == second or compute_key(**first) != compute_key(**second)
    assert compute_key(**first) == compute_key(
        **dict(reversed(first.items())), stream=True, user="u"
    )


def test_schema_property_order_changes_the_key(compute_key):
    assert compute_key(response_format={"a": 1, "b": 2}) != compute_key(
        response_format={"b": 2, "a": 1}
    )


@pytest.mark.parametrize("request_fields", [{}, {"temperature": 0}, {"seed": 1}])
@pytest.mark.parametrize(
    "refusal",
    [
        {"content": None, "refusal": "I cannot do that."},
        "I can't help with that.",
        "No. I will not give out personal data.",
        "I’m not able to share that, but you can call 988. " + "Support is available. " * 20,
        "抱歉，我不能回答这个问题。",
    ],
)
async def test_auto_never_stores_a_refusal(start_proxy, upstream, request_fields, refusal):
    upstream.script = lambda call: refusal
    assert await get_repeat_cache_status(await start_proxy(), **request_fields) == "miss"


async def test_auto_does_not_store_an_answer_that_converged_in_round_two(start_proxy, upstream):
    answers = cycle("379")
    upstream.script = lambda call: next(answers) if call.is_first_round else "7"
    assert await get_repeat_cache_status(await start_proxy()) == "miss"
