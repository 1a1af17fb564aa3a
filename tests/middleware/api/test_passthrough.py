import asyncio

import httpx2
import openai
import pytest
from aiohttp import web

from tests.support.programs import wait_until
from tests.support.proxy import parse_events
from tests.support.upstream import ScriptedUpstream, make_error_response, send_events

EMBEDDINGS = {
    "object": "list",
    "model": "embedder",
    "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}],
    "usage": {"prompt_tokens": 60, "total_tokens": 60},
}
AUDIO = bytes(range(256)) * 1000


async def post_embeddings(proxy, base="/v1", key="a"):
    body = {"model": "embedder", "input": "Hello"}
    headers = {"authorization": f"Bearer {key}"}
    return await proxy.http.post(f"{base}/embeddings", json=body, headers=headers)


@pytest.mark.parametrize("path", ["embeddings", "moderations", "images/generations"])
async def test_json_is_relayed_unchanged_with_only_the_upstream_key(start_proxy, upstream, path):
    upstream_body = b'{ "data": [1.0],  "usage": {"input_tokens": 3, "output_tokens": 4} }'
    headers = {"set-cookie": "a=b", "openai-organization": "ours"}
    upstream.script = lambda received: web.json_response(body=upstream_body, headers=headers)
    proxy = await start_proxy({"model": "chat"}, main={"api_key": "ours", "model": "chat"})
    content = b'{"model":  "other", "input": "x"}'
    client_headers = {"authorization": "Bearer theirs", "cookie": "c=d", "openai-project": "p"}
    http_response = await proxy.http.post(f"/v1/{path}", content=content, headers=client_headers)
    (received,) = upstream.received
    assert (received.path, received.content, http_response.content) == (
        path,
        content,
        upstream_body,
    )
    assert received.headers["authorization"] == "Bearer ours"
    assert not any(name in received.headers for name in ("cookie", "openai-project"))
    assert not any(name in http_response.headers for name in headers)
    assert await proxy.get_metric("debate_tokens_total") == 7


async def test_sdk_uploads_and_downloads_audio(start_proxy, upstream):
    sdk = (await start_proxy()).create_sdk_client(key="own")
    upstream.script = lambda received: web.Response(text="Hello.")
    transcription = await sdk.audio.transcriptions.create(
        model="whisper-1", file=("a.wav", AUDIO), response_format="text"
    )
    assert transcription == "Hello."
    assert AUDIO in upstream.received[0].content
    assert upstream.received[0].headers["content-type"].startswith("multipart/form-data; boundary=")
    assert upstream.received[0].headers["authorization"] == "Bearer own"
    upstream.script = lambda received: web.Response(body=AUDIO, content_type="audio/mpeg")
    speech = await sdk.audio.speech.create(model="tts-1", voice="alloy", input="Hello.")
    assert (speech.content, speech.response.headers["content-type"]) == (AUDIO, "audio/mpeg")


@pytest.mark.filterwarnings("ignore:deprecated")
async def test_completion_streams_incrementally_from_endpoint_model(start_proxy, upstream):
    chunk_received = asyncio.Event()
    usage = {"choices": [], "usage": {"prompt_tokens": 2, "completion_tokens": 9}}
    upstream.script = lambda received: send_events(
        received.request,
        [b": hi\n\n", {"choices": [{"text": "A"}]}, chunk_received.wait(), usage, "[DONE]"],
    )
    proxy = await start_proxy({"model": "pinned"})
    async for _ in await proxy.create_sdk_client().completions.create(
        model="other", prompt="Hi", stream=True
    ):
        chunk_received.set()
    assert upstream.bodies[0]["model"] == "pinned"
    assert await wait_until(lambda: proxy.get_metric("debate_tokens_total")) == 11


async def test_interrupted_body_is_reported_as_error(start_proxy, upstream):
    proxy = await start_proxy(main={"api_key": "secret"})
    events = [{"choices": []}, {"error": {"message": "secret broke"}}]
    upstream.script = lambda received: send_events(received.request, events)
    http_response = await proxy.http.post("/v1/completions", json={"model": "m"})
    assert parse_events(http_response.text)[-1]["error"]["message"] == "[hidden] broke"
    assert len(upstream.received) == 1

    async def disconnect_mid_body(received):
        response = web.StreamResponse(headers={"content-type": "audio/mpeg"})
        await response.prepare(received.request)
        await response.write(b"sound")
        await body_started.wait()
        received.request.transport.close()
        return response

    upstream.script, body_started = disconnect_mid_body, asyncio.Event()
    async with proxy.http.stream("POST", "/v1/audio/speech", json={}) as audio_response:
        body_started.set()
        with pytest.raises(httpx2.RemoteProtocolError):
            await audio_response.aread()


@pytest.mark.parametrize(
    ("status", "expected_status", "call_count"), [(400, 400, 1), (401, 502, 1), (503, 503, 3)]
)
async def test_upstream_errors_are_mapped_as_for_chat(
    start_proxy, upstream, status, expected_status, call_count
):
    upstream.script = lambda received: make_error_response(status, "About secret.")
    http_response = await post_embeddings(await start_proxy(main={"api_key": "secret"}))
    assert (http_response.status_code, len(upstream.received)) == (expected_status, call_count)
    assert http_response.headers["x-should-retry"] == "false"
    assert "secret" not in http_response.text


@pytest.mark.parametrize(("model", "status"), [(None, 200), ("chat", 503)])
async def test_fallback_is_used_only_for_same_model(start_proxy, upstream, model, status):
    upstream.script = lambda received: make_error_response(503)
    async with ScriptedUpstream() as fallback:
        fallback.script = lambda received: web.json_response(EMBEDDINGS)
        main = {"base_url": upstream.url, "retries": 0}
        main["fallbacks"] = [{"upstream": "spare", "model": model}]
        proxy = await start_proxy(upstreams={"main": main, "spare": {"base_url": fallback.url}})
        assert (await post_embeddings(proxy)).status_code == status
    assert len(fallback.received) == (status == 200)
    assert not any("authorization" in received.headers for received in fallback.received)


async def test_keys_permissions_and_limits_apply(start_proxy, upstream):
    upstream.script = lambda received: web.json_response(EMBEDDINGS)
    keys = {
        "restricted": {"endpoints": ["small"]},
        "slow": {"requests_per_minute": 1},
        "budgeted": {"tokens_per_day": 100},
        "reviewer": {"role": "reviewer"},
    }
    keys = {name: {"key": name, **limits} for name, limits in keys.items()}
    proxy = await start_proxy(keys=keys, endpoints={"small": {}})
    for key, statuses in [
        ("wrong", [401]),
        ("reviewer", [403]),
        ("restricted", [403]),
        ("slow", [200, 429]),
        ("budgeted", [200, 200, 429]),
    ]:
        assert [(await post_embeddings(proxy, key=key)).status_code for _ in statuses] == statuses
    assert (await post_embeddings(proxy, "/e/small/v1", "restricted")).is_success
    assert await proxy.get_metric("debate_upstream_calls_total") == len(upstream.received) == 4


async def post_completion(proxy, **body):
    return await proxy.http.post("/v1/completions", json={"model": "m", "prompt": "Hi", **body})


@pytest.mark.parametrize(
    "fields", [{}, {"max_tokens": 250, "n": 4}, {"max_tokens": 500, "prompt": ["A", "B"]}]
)
async def test_running_completion_reserves_reply_tokens(start_proxy, upstream, fields):
    async def handle_request(received):
        await released.wait()
        return web.json_response({"usage": {"prompt_tokens": 1, "completion_tokens": 1}})

    upstream.script, released = handle_request, asyncio.Event()
    proxy = await start_proxy({"tokens_per_day": 1000})
    running_request = asyncio.create_task(post_completion(proxy, **fields))
    await wait_until(lambda: upstream.received)
    assert (await post_completion(proxy)).status_code == 429
    released.set()
    assert (await running_request).is_success
    assert (await post_completion(proxy)).is_success


@pytest.mark.parametrize("stream", [False, True])
async def test_completion_without_usage_is_charged_an_estimate(start_proxy, upstream, stream):
    completion = {"choices": [{"text": "four" * 500}]}
    upstream.script = lambda received: (
        send_events(received.request, [completion, "[DONE]"])
        if stream
        else web.json_response(completion)
    )
    proxy = await start_proxy({"tokens_per_day": 400})
    assert [(await post_completion(proxy, stream=stream)).status_code for _ in range(2)] == [
        200,
        429,
    ]
    assert await proxy.get_metric("debate_tokens_total", kind="completion") == 500


@pytest.mark.parametrize(("field", "value"), [("n", 9), ("best_of", 9), ("n", "100")])
async def test_completion_count_above_max_n_is_rejected(start_proxy, upstream, field, value):
    http_response = await post_completion(await start_proxy(), **{field: value})
    assert (http_response.status_code, http_response.json()["error"]["param"]) == (400, field)
    assert not upstream.received


@pytest.mark.filterwarnings("ignore:deprecated")
@pytest.mark.parametrize(
    "endpoint",
    [
        {"review": {"tools": ["*"]}},
        {"protocol": "constitution"},
        {"protocol": "adversarial", "judge": {"human": True}},
    ],
)
async def test_oversight_endpoint_rejects_legacy_completions(start_proxy, upstream, endpoint):
    sdk = (await start_proxy(endpoint)).create_sdk_client()
    with pytest.raises(openai.PermissionDeniedError):
        await sdk.completions.create(model="m", prompt="Call a tool.")
    assert not upstream.received


async def test_stateful_and_admin_routes_return_404(start_proxy, upstream):
    proxy = await start_proxy()
    for path in ("files", "batches", "fine_tuning/jobs", "organization/users", "audio/voices"):
        assert (await proxy.http.post(f"/v1/{path}", json={})).status_code == 404
    assert not upstream.received


@pytest.mark.parametrize("has_sent_headers", [False, True])
async def test_client_disconnect_cancels_upstream_call(start_proxy, upstream, has_sent_headers):
    async def handle_request(received):
        if has_sent_headers:
            await send_events(received.request, [{"choices": []}])
        await asyncio.Event().wait()

    upstream.script = handle_request
    proxy = await start_proxy()
    request = asyncio.create_task(proxy.http.post("/v1/completions", json={"model": "m"}))
    await wait_until(lambda: upstream.received)
    request.cancel()
    await wait_until(lambda: upstream.cancelled_count)
    await wait_until(lambda: proxy.get_metric("debate_upstream_calls_total", result="cancelled"))
