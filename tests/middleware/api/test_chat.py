import asyncio

import httpx2
import pytest

from middleware.api import streaming
from tests.support.programs import wait_until
from tests.support.proxy import QUESTION, get_streamed_text, parse_events
from tests.support.upstream import make_chunk, make_error_response, send_events


async def test_sdk_receives_debated_answer_with_debate_metadata(start_proxy, upstream):
    upstream.script = lambda received: "It is 41." if received.index == 0 else "It is  42. "
    proxy = await start_proxy({"rounds": 3})
    raw_response = await proxy.create_sdk_client().chat.completions.with_raw_response.create(
        model="m", messages=QUESTION
    )
    completion = raw_response.parse()
    assert completion.choices[0].message.content == "It is  42. "
    assert completion.usage.total_tokens == 15
    assert completion.debate == {
        "id": raw_response.headers["x-debate-id"],
        "protocol": "panel",
        "rounds": 3,
        "calls": 9,
        "initial_agreement": 2 / 3,
        "disputed": None,
        "decided_by": "vote",
        "confidence": None,
        "stage": None,
        "abstained": False,
        "usage": {"prompt_tokens": 90, "completion_tokens": 45, "total_tokens": 135},
        "cost": None,
        "agreement": 1.0,
        "cached": False,
        "degraded": False,
    }
    assert upstream.bodies[0] == {"model": "m", "messages": QUESTION}


async def test_builtin_endpoint_stops_after_unanimous_round(start_proxy, upstream):
    proxy = await start_proxy()
    assert (await proxy.post_chat()).json()["debate"]["calls"] == len(upstream.received) == 3


async def test_endpoint_is_selected_by_base_url_or_model_name(start_proxy, upstream):
    proxy = await start_proxy(endpoints={"small": {"model": "tiny", "agents": 2, "rounds": 1}})
    url_response, name_response = (
        await proxy.post_chat("/e/small/v1", seed=1),
        await proxy.post_chat(model="small"),
    )
    assert url_response.json()["debate"]["calls"] == name_response.json()["debate"]["calls"] == 2
    assert {body["model"] for body in upstream.bodies} == {"tiny"}
    assert (await proxy.post_chat("/e/absent/v1")).status_code == 404


@pytest.mark.parametrize("endpoint", [{}, {"judge": True}, {"protocol": "direct"}])
@pytest.mark.parametrize("include_usage", [False, True])
async def test_stream_matches_openai_chunk_format(start_proxy, endpoint, include_usage):
    proxy = await start_proxy(endpoint)
    response = await proxy.post_chat(stream=True, stream_options={"include_usage": include_usage})
    chunks = parse_events(response.text)
    assert response.text.endswith("data: [DONE]\n\n")
    assert chunks[0]["choices"][0]["delta"]["role"] == "assistant"
    assert get_streamed_text(chunks) == "The answer is 42."
    assert len({chunk["id"] for chunk in chunks}) == 1
    if include_usage:
        last = chunks.pop()
        assert last["choices"] == []
        assert last["usage"]["total_tokens"] == 15
    assert all(chunk["choices"] for chunk in chunks)
    assert chunks[-1]["choices"][0]["finish_reason"] == "stop"
    assert chunks[-1]["debate"]["id"] == response.headers["x-debate-id"]


async def test_judge_tokens_are_streamed_before_completion(start_proxy, upstream):
    text_received = asyncio.Event()

    def handle_request(received):
        if not received.body.get("stream"):
            return "42"
        events = [
            make_chunk(content="Forty"),
            text_received.wait(),
            make_chunk("stop", content="-two"),
            "[DONE]",
        ]
        return send_events(received.request, events)

    upstream.script = handle_request
    proxy = await start_proxy({"judge": True})
    text = ""
    stream = await proxy.create_sdk_client().chat.completions.create(
        model="m", messages=QUESTION, stream=True
    )
    async for part in stream:
        text += part.choices[0].delta.content or ""
        if text:
            text_received.set()
    assert text == "Forty-two"


async def test_judge_interrupted_mid_stream_produces_error_event(start_proxy, upstream):
    upstream.script = lambda received: (
        send_events(received.request, [make_chunk(content="Forty")])
        if received.body.get("stream")
        else "42"
    )
    proxy = await start_proxy({"judge": True})
    chunks = parse_events((await proxy.post_chat(stream=True)).text)
    assert get_streamed_text(chunks) == "Forty"
    assert chunks[-1]["error"]["code"] == "upstream_interrupted"
    assert len(upstream.received) == 7


async def test_judge_failure_before_first_token_falls_back_to_vote(start_proxy, upstream):
    upstream.script = lambda received: (
        make_error_response(500) if received.body.get("stream") else "42"
    )
    proxy = await start_proxy({"judge": True})
    chunks = parse_events((await proxy.post_chat(stream=True)).text)
    assert get_streamed_text(chunks) == "42"
    assert chunks[-1]["debate"]["degraded"]


async def test_idle_stream_sends_keep_alives_then_error_event(start_proxy, upstream, monkeypatch):
    monkeypatch.setattr(streaming, "HEADER_DELAY_SECONDS", 0.02)
    monkeypatch.setattr(streaming, "KEEP_ALIVE_SECONDS", 0.02)
    released = asyncio.Event()

    async def handle_request(received):
        await released.wait()
        return make_error_response(400, "Too late.")

    upstream.script = handle_request
    proxy = await start_proxy()
    lines = []
    body = {"model": "m", "messages": QUESTION, "stream": True}
    async with proxy.http.stream("POST", "/v1/chat/completions", json=body) as response:
        async for line in response.aiter_lines():
            lines.append(line)
            if len(lines) > 6:
                released.set()
    assert all(line.startswith("data: {") for line in lines if line)
    _, *keep_alives, last = parse_events("\n".join(lines))
    assert keep_alives
    assert all(chunk["choices"][0]["delta"] == {} for chunk in keep_alives)
    assert last["error"]["message"] == "Too late."


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("completed_count", [0, 3])
async def test_client_disconnect_cancels_all_calls(start_proxy, upstream, stream, completed_count):
    upstream.script = lambda received: (
        "42" if received.index < completed_count else asyncio.Event().wait()
    )
    proxy = await start_proxy({"rounds": 3})
    request = asyncio.create_task(proxy.post_chat(stream=stream))
    await wait_until(lambda: len(upstream.received) == completed_count + 3)
    request.cancel()
    await wait_until(lambda: upstream.cancelled_count == 3)
    await wait_until(lambda: proxy.get_metric("debate_requests_total", status="499"))
    assert await proxy.get_metric("debate_upstream_calls_total", result="cancelled") == 3
    assert len(upstream.received) == completed_count + 3


@pytest.mark.parametrize("stream", [False, True])
async def test_n_runs_independent_debates(start_proxy, upstream, stream):
    proxy = await start_proxy({"rounds": 1})
    response = await proxy.post_chat(n=2, seed=7, stream=stream)
    parts = parse_events(response.text) if stream else [response.json()]
    finished_indices = [
        choice["index"] for part in parts for choice in part["choices"] if choice["finish_reason"]
    ]
    assert finished_indices == [0, 1]
    assert len({body["seed"] for body in upstream.bodies}) == 6
    assert not any("n" in body for body in upstream.bodies)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": "hi"}, "messages"),
        ({"messages": [{"content": "hi"}]}, "messages[0].role"),
        ({"messages": [{"role": "user", "content": 5}]}, "messages[0].content"),
        (
            {"messages": [{"role": "user", "content": [{"text": "x"}]}]},
            "messages[0].content[0].type",
        ),
        ({"model": None}, "model"),
        ({"stream": "yes"}, "stream"),
        ({"temperature": "hot"}, "temperature"),
        ({"n": 0}, "n"),
        ({"n": 1000}, "n"),
        ({"tools": [3]}, "tools[0]"),
        ({"debate": []}, "debate"),
        ({"debate": {"rounds": 6}}, "debate.rounds"),
        ({"debate": {"agents": 10}}, "debate.agents"),
        ({"debate": {"rounds": True}}, "debate"),
        ({"debate": {"agents": [{"upstream": "main"}]}}, "debate"),
        ({"debate": {"judge": {"model": "other"}}}, "debate"),
        ({"debate": {"judge": False}}, "debate"),
        ({"debate": {"base_url": "http://127.0.0.1:1"}}, "debate.base_url"),
    ],
)
async def test_invalid_field_returns_400_without_upstream_call(
    start_proxy, upstream, fields, param
):
    response = await (await start_proxy({"judge": True})).post_chat(**fields)
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
    assert not upstream.received


async def test_invalid_body_or_route_returns_openai_error(start_proxy):
    proxy = await start_proxy(limits={"body_bytes": 5000, "nesting": 20})

    async def generate_oversized_body():
        for _ in range(100):
            yield b" " * 1000

    for content, status, code in [
        (b"{nope", 400, "invalid_json"),
        (b"\xff\xfe", 400, "invalid_json"),
        (b"[]", 400, "invalid_json"),
        (b"[" * 2000, 400, "invalid_json"),
        (b'{"a":' * 22 + b"1" + b"}" * 22, 400, "too_deeply_nested"),
        (b'{"a":' * 20 + b'"{{{"' + b"}" * 20, 400, "missing_required_parameter"),
        (b" " * 5001, 413, "request_too_large"),
        (generate_oversized_body(), 413, "request_too_large"),
    ]:
        response = await proxy.http.post("/v1/chat/completions", content=content)
        assert (response.status_code, response.json()["error"]["code"]) == (status, code)
    assert (await proxy.http.get("/v1/files")).json()["error"]["code"] == "unknown_url"
    assert (
        await proxy.http.get("/v1/chat/completions")
    ).status_code == httpx2.codes.METHOD_NOT_ALLOWED


async def test_concurrent_requests_use_their_own_overrides(start_proxy):
    proxy = await start_proxy({})
    sizes = [(agents, rounds) for agents in (1, 2, 4) for rounds in (1, 3)]
    responses = await asyncio.gather(
        *(proxy.post_chat(debate={"agents": agents, "rounds": rounds}) for agents, rounds in sizes)
    )
    assert [response.json()["debate"]["calls"] for response in responses] == [
        a * response for a, response in sizes
    ]


async def test_usage_can_describe_the_answer_alone(start_proxy):
    proxy = await start_proxy({"usage": "answer"})
    assert (await proxy.post_chat()).json()["usage"]["total_tokens"] == 15


async def test_show_debate_streams_turns_as_reasoning(start_proxy):
    proxy = await start_proxy({"show_debate": True})
    chunks = parse_events((await proxy.post_chat(stream=True)).text)
    assert "Round 2, Agent 3" in get_streamed_text(chunks, "reasoning_content")
    assert get_streamed_text(chunks) == "The answer is 42."


async def test_model_list_includes_endpoints_and_upstream_models(start_proxy):
    proxy = await start_proxy(endpoints={"careful": {"model": "big"}})
    sdk = proxy.create_sdk_client()
    assert [m.id async for m in sdk.models.list()] == ["default", "careful", "m", "org/name"]
    assert (await proxy.http.get("/v1/models/org/name")).json()["id"] == "org/name"
    assert (await proxy.http.get("/v1/models/org/no")).json()["error"]["code"] == "model_not_found"
