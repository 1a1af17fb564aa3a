"""A response's `usage` is that of one plain call, and `debate.usage` is the total."""

import json

import pytest
from aiohttp import web

from tests.support.proxy import parse_events

CONVERSATION = [{"role": "user", "content": "Read this first. " * 500 + "What is 6 times 7?"}]
PRICES = {"m": {"input": 1e6, "output": 1e6}}


def count_prompt_tokens(messages):
    return sum(len(message["content"]) for message in messages) // 3


def make_usage(prompt_tokens, choice_count=1):
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": 80 * choice_count,
        "total_tokens": prompt_tokens + 80 * choice_count,
        "prompt_tokens_details": {"cached_tokens": prompt_tokens // 2},
        "completion_tokens_details": {"reasoning_tokens": 30 * choice_count},
    }


PROMPT_TOKENS = count_prompt_tokens(CONVERSATION)


@pytest.fixture(autouse=True)
def report_usage_by_prompt_size(upstream):
    def generate_reply(call):
        usage = make_usage(count_prompt_tokens(call.body["messages"]))
        message = {"role": "assistant", "content": "The answer is 42."}
        field = "delta" if call.body.get("stream") else "message"
        choice = {"index": 0, field: message, "finish_reason": "stop"}
        body = {"model": "m", "choices": [choice], "usage": usage}
        if call.body.get("stream"):
            text = f"data: {json.dumps(body)}\n\ndata: [DONE]\n\n"
            return web.Response(text=text, content_type="text/event-stream")
        return web.json_response(body)

    upstream.script = generate_reply


def sum_total_tokens(upstream):
    return sum(count_prompt_tokens(body["messages"]) + 80 for body in upstream.bodies)


async def request_chat_usage(proxy, stream=False, **fields):
    """Return the response's `usage` and `debate` objects."""
    if not stream:
        body = (await proxy.post_chat(messages=CONVERSATION, **fields)).json()
        return body["usage"], body["debate"]
    fields |= {"stream": True, "stream_options": {"include_usage": True}}
    chunks = parse_events((await proxy.post_chat(messages=CONVERSATION, **fields)).text)
    return chunks[-1]["usage"], chunks[-2]["debate"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "endpoint",
    [{"rounds": 1}, {"rounds": 3}, {"judge": True}, {"protocol": "adaptive"}],
    ids=["vote", "revision", "judge", "adaptive"],
)
async def test_chat_usage_is_one_plain_call_on_miss_and_hit(
    start_proxy, upstream, endpoint, stream
):
    proxy = await start_proxy(endpoint, prices=PRICES)
    usage, debate = await request_chat_usage(proxy, stream, seed=1)
    total_tokens = sum_total_tokens(upstream)
    assert usage == make_usage(PROMPT_TOKENS)
    assert debate["usage"]["total_tokens"] == total_tokens
    assert debate["cost"] == pytest.approx(total_tokens)

    usage, debate = await request_chat_usage(proxy, stream, seed=1)
    assert usage == make_usage(PROMPT_TOKENS)
    assert (debate["cached"], debate["usage"]["total_tokens"], debate["cost"]) == (True, 0, 0)
    assert await proxy.get_metric("debate_tokens_total") == total_tokens


@pytest.mark.parametrize("stream", [False, True])
async def test_responses_usage_is_one_plain_call_on_miss_and_hit(start_proxy, upstream, stream):
    proxy = await start_proxy({"rounds": 2})
    request = {"model": "m", "input": CONVERSATION, "temperature": 0, "stream": stream}
    for is_cached in (False, True):
        response = await proxy.http.post("/v1/responses", json=request)
        body = parse_events(response.text)[-1]["response"] if stream else response.json()
        usage, debate = body["usage"], body["debate"]
        assert (usage["input_tokens"], usage["output_tokens"]) == (PROMPT_TOKENS, 80)
        assert usage["input_tokens_details"]["cached_tokens"] == PROMPT_TOKENS // 2
        assert usage["output_tokens_details"]["reasoning_tokens"] == 30
        expected = (0, 0) if is_cached else (sum_total_tokens(upstream), None)
        assert (debate["usage"]["total_tokens"], debate["cost"]) == expected


async def test_several_choices_count_the_prompt_once(start_proxy, upstream):
    usage, debate = await request_chat_usage(await start_proxy({"rounds": 2}), n=3)
    assert usage == make_usage(PROMPT_TOKENS, choice_count=3)
    assert debate["usage"]["total_tokens"] == sum_total_tokens(upstream)


async def test_usage_debate_reports_the_total(start_proxy, upstream):
    proxy = await start_proxy({"usage": "debate"})
    usage, debate = await request_chat_usage(proxy, seed=1)
    assert (usage, usage["total_tokens"]) == (debate["usage"], sum_total_tokens(upstream))
    usage, _ = await request_chat_usage(proxy, seed=1)
    assert usage["total_tokens"] == 0


@pytest.mark.parametrize("positions", [None, ["42", "41"]])
@pytest.mark.parametrize(
    "judge", [{}, {"human": True, "timeout_seconds": 0.01}], ids=["model", "human"]
)
async def test_oversight_usage_excludes_source_and_instructions(start_proxy, positions, judge):
    proxy = await start_proxy({"protocol": "adversarial", "rounds": 1, "judge": judge})
    overrides = {
        "source": "Hidden text. " * 2000,
        **({"positions": positions} if positions else {}),
    }
    usage, debate = await request_chat_usage(proxy, debate=overrides)
    assert usage["prompt_tokens"] == pytest.approx(PROMPT_TOKENS, rel=0.02)
    assert 0 < usage["completion_tokens"] <= 80
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]
    assert debate["usage"]["prompt_tokens"] > 5 * PROMPT_TOKENS
