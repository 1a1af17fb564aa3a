"""HTTP requests to an upstream, and the decoding of its responses."""

import gzip
import json

import pytest
from aiohttp import web

from tests.support.proxy import get_streamed_text, parse_events
from tests.support.upstream import make_chunk

DIRECT = {"protocol": "direct"}


def make_gzip_response(text, status=200, content_type="application/json"):
    headers = {"content-encoding": "gzip", "content-type": content_type}
    return web.Response(body=gzip.compress(text.encode()), status=status, headers=headers)


async def test_gzip_responses_streams_and_errors_are_decompressed(start_proxy, upstream):
    proxy = await start_proxy(DIRECT)
    completion = {"choices": [{"message": {"content": "Hello"}, "finish_reason": "stop"}]}
    upstream.script = lambda _: make_gzip_response(json.dumps(completion))
    assert (await proxy.post_chat()).json()["choices"][0]["message"]["content"] == "Hello"

    events = f"data: {json.dumps(make_chunk('stop', content='Hello'))}\n\ndata: [DONE]\n\n"
    upstream.script = lambda _: make_gzip_response(events, content_type="text/event-stream")
    assert get_streamed_text(parse_events((await proxy.post_chat(stream=True)).text)) == "Hello"

    upstream.script = lambda _: make_gzip_response('{"error": {"message": "No such model."}}', 404)
    assert (await proxy.post_chat()).json()["error"]["message"] == "No such model."


@pytest.mark.parametrize("size", [10, 3_000_000])
async def test_request_body_arrives_intact_with_content_length(start_proxy, upstream, size):
    messages = [{"role": "user", "content": "é" * size}]
    assert (await (await start_proxy(DIRECT)).post_chat(messages=messages)).is_success
    (received,) = upstream.received
    assert received.body["messages"] == messages
    assert received.headers["content-length"] == str(len(received.content))


async def test_authorization_header_is_not_reused_between_calls(start_proxy, upstream):
    proxy = await start_proxy(DIRECT)
    for key in ("first", None, "second"):
        await proxy.post_chat(key=key)
    authorization_headers = [
        received.headers.get("authorization") for received in upstream.received
    ]
    assert authorization_headers == ["Bearer first", None, "Bearer second"]


async def test_configured_header_replaces_default_case_insensitively(start_proxy, upstream):
    headers = {"USER-AGENT": "mine", "AUTHORIZATION": "Token mine"}
    await (await start_proxy(DIRECT, main={"api_key": "unsent", "headers": headers})).post_chat()
    for name, value in headers.items():
        assert upstream.received[0].headers.getall(name) == [value]
