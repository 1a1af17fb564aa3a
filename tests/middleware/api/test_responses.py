import asyncio
import base64
import json

import openai
import pydantic
import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from middleware.api import streaming
from middleware.api.responses.messages import convert_items_to_messages
from middleware.api.responses.output import OutputBuilder
from tests.support.programs import wait_until
from tests.support.proxy import parse_events
from tests.support.spec import validate_schema
from tests.support.upstream import make_chunk, make_error_response, make_tool_call, send_events

DIRECT = {"protocol": "direct"}
WEATHER_TOOL = {"type": "function", "name": "weather", "parameters": {"type": "object"}}
SIGNATURE = {"google": {"thought_signature": "c2ln"}}
IMAGE = "data:image/png;base64,AAAA"

parametrize_stream = pytest.mark.parametrize("stream", [False, True])
parametrize_endpoint = pytest.mark.parametrize(
    "endpoint", [{}, {"judge": True}, DIRECT], ids=["panel", "judged", "direct"]
)


async def post_response(proxy, key="a", **body):
    body = {"model": "m", "input": "What is 6 times 7?", **body}
    return await proxy.http.post("/v1/responses", json=body, headers=build_auth_headers(key))


def build_auth_headers(key):
    return {"authorization": f"Bearer {key}"}


async def create_response(proxy, stream=False, **body):
    http_response = await post_response(proxy, stream=stream, **body)
    assert http_response.status_code == 200, http_response.text
    return verify_events(parse_events(http_response.text)) if stream else http_response.json()


def verify_events(events):
    """Assert that the events are ordered and match the final response, and return it."""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in events[:2]] == ["response.created", "response.in_progress"]
    item_ids, texts, done_items = {}, {}, {}
    for event in events:
        event_type, output_index = (
            event["type"].removeprefix("response."),
            event.get("output_index"),
        )
        part_key = (output_index, event.get("content_index", event.get("summary_index")))
        assert output_index not in done_items
        if event_type == "output_item.added":
            assert output_index == len(item_ids)
            item_ids[output_index] = event["item"]["id"]
            texts[part_key] = ""
        elif event_type == "output_item.done":
            done_items[output_index] = event["item"]
        elif output_index is not None:
            assert event["item_id"] == item_ids[output_index]
            if event_type.endswith("part.added"):
                texts[part_key] = ""
            elif event_type.endswith(".delta"):
                texts[part_key] += event["delta"]
            elif event_type.endswith(".done"):
                assert texts[part_key] in event.get("part", event).values()
    response = events[-1]["response"]
    assert events[-1]["type"] == f"response.{response['status']}"
    assert response["output"] == [done_items[output_index] for output_index in item_ids]
    return response


def get_output_text(response):
    return "".join(part["text"] for item in response["output"] for part in item.get("content", ()))


@parametrize_endpoint
@parametrize_stream
async def test_text_input_returns_debated_response(start_proxy, upstream, endpoint, stream):
    response = await create_response(await start_proxy(endpoint), stream)
    assert (response["status"], get_output_text(response)) == ("completed", "The answer is 42.")
    assert response["debate"]["usage"]["total_tokens"] == 15 * len(upstream.received)
    assert response["debate"]["calls"] == len(upstream.received)
    assert upstream.bodies[0].keys() - {"stream", "stream_options"} == {"model", "messages"}


async def test_parameters_are_converted_to_chat_completions(start_proxy, upstream):
    schema = {"name": "n", "schema": {"type": "object"}, "strict": True}
    grammar = {"syntax": "regex", "definition": "a+"}
    response = await create_response(
        await start_proxy(DIRECT),
        instructions="Be brief.",
        input=[
            {"role": "developer", "content": [{"type": "input_text", "text": "In French."}]},
            {
                "role": "user",
                "content": [
                    {"type": "input_image", "image_url": IMAGE, "detail": "low"},
                    {"type": "input_file", "filename": "a.pdf", "file_data": "AAAA"},
                ],
            },
        ],
        tools=[
            WEATHER_TOOL,
            {"type": "custom", "name": "sh", "format": {"type": "grammar", **grammar}},
        ],
        tool_choice={
            "type": "allowed_tools",
            "mode": "auto",
            "tools": [{"type": "custom", "name": "sh"}],
        },
        parallel_tool_calls=False,
        text={"format": {"type": "json_schema", **schema}, "verbosity": "low"},
        reasoning={"effort": "low", "summary": "auto"},
        max_output_tokens=99,
        top_logprobs=2,
        temperature=0.5,
        metadata={"a": "b"},
        store=True,
        top_k=7,
    )
    validate_schema("CreateChatCompletionRequest", upstream.bodies[0])
    assert upstream.bodies[0] == {
        "model": "m",
        "messages": [
            {"role": "system", "content": "Be brief."},
            {"role": "developer", "content": "In French."},
            {
                "role": "user",
                "content": [
                    {"type": "image_url", "image_url": {"url": IMAGE, "detail": "low"}},
                    {"type": "file", "file": {"filename": "a.pdf", "file_data": "AAAA"}},
                ],
            },
        ],
        "tools": [
            {"type": "function", "function": {"name": "weather", "parameters": {"type": "object"}}},
            {
                "type": "custom",
                "custom": {"name": "sh", "format": {"type": "grammar", "grammar": grammar}},
            },
        ],
        "tool_choice": {
            "type": "allowed_tools",
            "allowed_tools": {
                "mode": "auto",
                "tools": [{"type": "custom", "custom": {"name": "sh"}}],
            },
        },
        "parallel_tool_calls": False,
        "response_format": {"type": "json_schema", "json_schema": schema},
        "verbosity": "low",
        "reasoning_effort": "low",
        "max_completion_tokens": 99,
        "logprobs": True,
        "top_logprobs": 2,
        "temperature": 0.5,
        "top_k": 7,
    }
    assert (response["metadata"], response["temperature"]) == ({"a": "b"}, 0.5)


@parametrize_endpoint
@parametrize_stream
@pytest.mark.parametrize("history", ["previous_response_id", "items", "references"])
async def test_tool_loop_preserves_signatures(start_proxy, upstream, endpoint, stream, history):
    calls = [{**make_tool_call("weather", city="Oslo"), "extra_content": SIGNATURE}]
    calls.append({**make_tool_call("weather", "call_2", city="Rome"), "novel": "field"})
    turn = {
        "reasoning": "Look it up.",
        "reasoning_details": [{"type": "reasoning.encrypted", "data": "xyz", "index": 0}],
        "content": "One moment.",
        "tool_calls": calls,
    }
    upstream.script = lambda call: turn
    proxy = await start_proxy({**endpoint, "show_debate": True})
    first = await create_response(
        proxy, stream, input="Weather?", tools=[WEATHER_TOOL], instructions="Once."
    )
    results = [
        {"type": "function_call_output", "call_id": item["call_id"], "output": "Sunny"}
        for item in first["output"]
        if item["type"] == "function_call"
    ]
    question = {"role": "user", "content": "Weather?"}
    references = [{"type": "item_reference", "id": item["id"]} for item in first["output"]]
    second = {
        "previous_response_id": {"previous_response_id": first["id"], "input": results},
        "items": {"input": [question, *first["output"], *results], "store": False},
        "references": {"input": [question, *references, *results]},
    }[history]
    upstream.received.clear()
    upstream.script = lambda call: "Sunny in both."
    assert (
        get_output_text(await create_response(proxy, stream, tools=[WEATHER_TOOL], **second))
        == "Sunny in both."
    )
    for body in upstream.bodies:
        assert body["messages"][:4] == [
            question,
            {"role": "assistant", **turn},
            {"role": "tool", "tool_call_id": "call_1", "content": "Sunny"},
            {"role": "tool", "tool_call_id": "call_2", "content": "Sunny"},
        ]


async def test_tool_output_image_follows_all_tool_messages(start_proxy, upstream):
    calls = [{"type": "custom_tool_call", "call_id": n, "name": "see", "input": ""} for n in "ab"]
    outputs = [[{"type": "input_image", "image_url": IMAGE}], "Nothing"]
    results = [
        {"type": "custom_tool_call_output", "call_id": name, "output": output}
        for name, output in zip("ab", outputs, strict=True)
    ]
    await create_response(await start_proxy(DIRECT), input=[*calls, *results])
    validate_schema("CreateChatCompletionRequest", upstream.bodies[0])
    messages = upstream.bodies[0]["messages"]
    assert [message["role"] for message in messages] == ["assistant", "tool", "tool", "user"]
    assert messages[-1]["content"][-1]["image_url"] == {"url": IMAGE}


@parametrize_stream
async def test_output_includes_custom_calls_logprobs_and_citations(start_proxy, upstream, stream):
    citation = {"url": "https://example.com", "title": "t", "start_index": 0, "end_index": 2}
    message = {
        "content": "Hi",
        "annotations": [{"type": "url_citation", "url_citation": citation}],
        "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sh", "input": "ls"}}],
    }
    token = {"token": "Hi", "logprob": -0.1, "bytes": None, "top_logprobs": []}
    choice = {"message": message, "finish_reason": "stop", "logprobs": {"content": [token]}}
    upstream.script = lambda call: web.json_response({"choices": [choice]})
    proxy = await start_proxy({"rounds": 1})
    message_item, call = (
        await create_response(proxy, stream, tools=[{"type": "custom", "name": "sh"}])
    )["output"]
    assert message_item["content"][0]["logprobs"] == [{**token, "bytes": []}]
    assert message_item["content"][0]["annotations"] == [{"type": "url_citation", **citation}]
    assert (call["type"], call["input"]) == ("custom_tool_call", "ls")


@parametrize_stream
@pytest.mark.parametrize("endpoint", [{}, DIRECT])
async def test_truncated_refused_and_empty_replies_are_reported(
    start_proxy, upstream, endpoint, stream
):
    proxy = await start_proxy(endpoint)
    upstream.script = lambda call: {"content": "It is", "finish_reason": "length"}
    truncated_response = await create_response(proxy, stream)
    assert truncated_response["status"] == truncated_response["output"][0]["status"] == "incomplete"
    assert truncated_response["incomplete_details"] == {"reason": "max_output_tokens"}
    upstream.script = lambda call: {"content": None, "refusal": "No."}
    refusal_response = await create_response(proxy, stream, temperature=1)
    assert refusal_response["output"][0]["content"] == [{"type": "refusal", "refusal": "No."}]
    upstream.script = lambda call: ""
    assert (await create_response(proxy, stream, temperature=1))["output"][0]["content"][0][
        "text"
    ] == ""


async def test_sdk_parses_typed_stream_with_keep_alives(start_proxy, upstream, monkeypatch):
    class Product(pydantic.BaseModel):
        value: int

    monkeypatch.setattr(streaming, "KEEP_ALIVE_SECONDS", 0.02)
    keep_alive_received = asyncio.Event()
    upstream.script = lambda call: send_events(
        call.request,
        [
            make_chunk(content='{"value"'),
            keep_alive_received.wait(),
            make_chunk("stop", content=": 42}"),
        ],
    )
    sdk = (await start_proxy(DIRECT)).create_sdk_client()
    async with sdk.responses.stream(model="m", input="6 x 7?", text_format=Product) as events:
        async for event in events:
            if event.type == "response.in_progress" and event.response.output:
                keep_alive_received.set()
        assert (await events.get_final_response()).output_parsed == Product(value=42)


async def test_failure_returns_http_status_or_failed_event(start_proxy, upstream):
    proxy = await start_proxy(DIRECT)
    upstream.script = lambda call: make_error_response(404, "No such model.")
    assert (await post_response(proxy, stream=True)).status_code == 404
    upstream.script = lambda call: send_events(call.request, [make_chunk(content="Forty")])
    *_, error_event, last = parse_events((await post_response(proxy, stream=True)).text)
    assert (error_event["type"], last["type"]) == ("error", "response.failed")
    assert (await proxy.http.get(f"/v1/responses/{last['response']['id']}")).status_code == 404
    with pytest.raises(openai.APIError) as exception_info:
        async for _ in await proxy.create_sdk_client().responses.create(
            model="m", input="Hi", stream=True
        ):
            pass
    assert exception_info.value.code == "upstream_unreadable"


@parametrize_stream
async def test_client_disconnect_cancels_all_calls(start_proxy, upstream, stream):
    upstream.script = lambda call: asyncio.Event().wait()
    request = asyncio.create_task(post_response(await start_proxy(), stream=stream))
    await wait_until(lambda: len(upstream.received) == 3)
    request.cancel()
    await wait_until(lambda: upstream.cancelled_count == 3)


def make_user_input(**part):
    return {"input": [{"role": "user", "content": [part]}]}


async def test_unsupported_or_invalid_parameter_returns_400_with_param(start_proxy, upstream):
    proxy = await start_proxy()
    corrupt_item = {"type": "reasoning", "summary": [], "encrypted_content": "debate-proxy:é"}
    for fields, param in [
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"context_management": [{"type": "compaction"}]}, "context_management"),
        ({"reasoning": {"mode": "pro"}}, "reasoning.mode"),
        ({"n": 2}, "n"),
        ({"tools": [WEATHER_TOOL, {"type": "web_search"}]}, "tools[1].type"),
        ({"tools": [{**WEATHER_TOOL, "defer_loading": True}]}, "tools[0].defer_loading"),
        ({"tools": [{"type": "function"}]}, "tools[0].name"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice.type"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.name"),
        ({"input": [{"type": "computer_call_output", "output": {}}]}, "input[0].type"),
        ({"input": [{"type": "function_call_output", "call_id": "c"}]}, "input[0].output"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id"),
        ({"input": [{"content": "Hi"}]}, "input[0].role"),
        ({"input": [corrupt_item]}, "input[0].encrypted_content"),
        (make_user_input(type="input_image", file_id="f"), "input[0].content[0].file_id"),
        (make_user_input(type="input_file", file_url="u"), "input[0].content[0].file_url"),
        (make_user_input(type="input_video"), "input[0].content[0].type"),
        ({"input": []}, "input"),
        ({"input": 5}, "input"),
        ({"model": None}, "model"),
        ({"temperature": 9}, "temperature"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
    ]:
        http_response = await post_response(proxy, **fields)
        assert (http_response.status_code, http_response.json()["error"]["param"]) == (400, param)
    assert "web_search" in (await post_response(proxy, tools=[{"type": "web_search"}])).text
    assert not upstream.received


async def test_stored_response_can_be_read_listed_and_deleted(start_proxy):
    sdk = (await start_proxy(DIRECT)).create_sdk_client()
    first = await sdk.responses.create(model="m", input="One")
    second = await sdk.responses.create(model="m", input="Two", previous_response_id=first.id)
    assert await sdk.responses.retrieve(second.id) == second
    await sdk.responses.delete(first.id)
    with pytest.raises(openai.NotFoundError):
        await sdk.responses.retrieve(first.id)
    pages = sdk.responses.input_items.list(second.id, limit=2)
    assert [item.content[0].text async for item in pages] == ["Two", "The answer is 42.", "One"]
    for query in ({"limit": 0}, {"order": "up"}, {"after": "nothing"}):
        with pytest.raises(openai.BadRequestError):
            await sdk.responses.input_items.list(second.id, **query)


async def test_stored_response_is_tenant_scoped_across_replicas(start_proxy, redis_server):
    keys = {name: {"key": name} for name in "ab"}
    keys["r"] = {"key": "r", "tenant": "a", "role": "reviewer"}
    first_replica, second_replica = [
        await start_proxy(DIRECT, keys=keys, redis_url=redis_server.url) for _ in "12"
    ]
    response = await create_response(first_replica, stream=True)
    url = f"/v1/responses/{response['id']}"
    for key, status in (("b", 404), ("r", 403), ("a", 200)):
        reference = [{"id": response["output"][0]["id"]}]
        assert (await post_response(second_replica, key, input=reference)).status_code == status
        next_response = await post_response(
            second_replica, key, previous_response_id=response["id"]
        )
        assert next_response.is_success == (key == "a")
        for method, path in (("GET", url), ("GET", f"{url}/input_items"), ("DELETE", url)):
            assert (
                await second_replica.http.request(method, path, headers=build_auth_headers(key))
            ).status_code == status


@pytest.mark.parametrize(("ttl", "store"), [(60, False), (0, True)])
async def test_response_is_not_stored_when_storage_is_disabled(start_proxy, ttl, store):
    proxy = await start_proxy(DIRECT, response_ttl_seconds=ttl)
    response = await create_response(proxy, store=store)
    assert response["store"] is False
    next_response = await post_response(proxy, previous_response_id=response["id"])
    assert next_response.json()["error"]["code"] == "previous_response_not_found"


async def test_stored_history_counts_against_the_body_limit(start_proxy, upstream):
    proxy = await start_proxy(DIRECT, limits={"body_bytes": 3000})
    first = await create_response(proxy, input="x" * 2000)
    longer = await post_response(proxy, input="x" * 2000, previous_response_id=first["id"])
    oversized_response = await post_response(proxy, input=[{"id": first["output"][0]["id"]}] * 30)
    assert longer.status_code == oversized_response.status_code == 413
    upstream.script = lambda call: "y" * 2000
    second = await create_response(proxy, previous_response_id=first["id"])
    assert (
        await post_response(proxy, input=[], previous_response_id=second["id"])
    ).status_code == 413


async def test_cache_hit_gets_new_response_id(start_proxy, upstream):
    proxy = await start_proxy()
    first, second = await create_response(proxy), await create_response(proxy, stream=True)
    assert first["id"] != second["id"]
    assert (second["debate"]["cached"], second["usage"]["total_tokens"]) == (True, 15)
    assert get_output_text(second) == get_output_text(first)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(["reasoning_content", 0, 1]), st.text(min_size=1))))
async def test_deltas_in_any_order_round_trip_to_same_message(steps):
    output = OutputBuilder("0" * 40, lambda name, fields: None, shows_debate=False)
    texts, calls = {"content": "Hi"}, {}
    for key, text in steps:
        if key in (0, 1):
            call = {"id": f"c{key}", "type": "function", "novel": key + 1}
            name = "" if key in calls else "f"
            function = calls.setdefault(key, {**call, "function": {"name": "f", "arguments": ""}})
            function["function"]["arguments"] += text
            fragment = {**call, "index": key, "function": {"name": name, "arguments": text}}
            output.add_delta({"tool_calls": [fragment]}, None)
        else:
            texts[key] = texts.get(key, "") + text
            output.add_delta({key: text}, None)
    output.add_delta({"content": "Hi"}, None)
    message = {"role": "assistant", **texts, **({"tool_calls": [*calls.values()]} if calls else {})}
    output.close_items(message, "completed")
    items = json.loads(json.dumps(output.get_items()))
    assert await convert_items_to_messages(("input", item) for item in items) == [message]


def generate_mutations(value):
    """Yield each copy of `value` in which one field is missing or has another type."""
    yield from (
        replacement for replacement in (None, 1, "", [{}], {"type": []}) if replacement != value
    )
    if isinstance(value, dict):
        for key, item in value.items():
            yield {
                other_key: other_value
                for other_key, other_value in value.items()
                if other_key != key
            }
            yield from ({**value, key: mutation} for mutation in generate_mutations(item))
    elif isinstance(value, list):
        yield from ([mutation] for mutation in generate_mutations(value[0]))


@pytest.mark.parametrize(
    "fields",
    [
        make_user_input(type="input_image", image_url=IMAGE),
        {"input": [{"role": "assistant", "content": [{"type": "output_text", "text": "Hi"}]}]},
        {"input": [{"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}]},
        {
            "input": [
                {
                    "type": "function_call_output",
                    "call_id": "c",
                    "output": [{"type": "input_text", "text": "x"}],
                }
            ]
        },
        {"input": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]}]},
        {"input": [{"type": "item_reference", "id": "x"}]},
        {"tools": [{"type": "custom", "name": "f", "format": {"type": "text"}}]},
        {"tool_choice": {"type": "allowed_tools", "mode": "auto", "tools": [WEATHER_TOOL]}},
        {"text": {"format": {"type": "json_schema", "name": "n", "schema": {}}}},
        {"reasoning": {"effort": "low"}, "include": ["x"], "instructions": "x"},
    ],
)
async def test_malformed_request_never_returns_500(start_proxy, upstream, fields):
    upstream.script = lambda call: make_error_response(400)
    proxy = await start_proxy(DIRECT)
    for body in generate_mutations(fields):
        if isinstance(body, dict):
            assert (await post_response(proxy, **body)).status_code in (400, 404), body


async def test_nesting_is_limited_inside_encrypted_content(start_proxy):
    record = b'{"version": 1, "calls": {}, "message": {"x": %b1%b}}' % (b"[" * 600, b"]" * 600)
    encrypted_content = "debate-proxy:" + base64.b64encode(record).decode()
    items = [
        {"type": "reasoning", "encrypted_content": encrypted_content},
        {"role": "assistant", "content": "A"},
    ]
    http_response = await post_response(await start_proxy(), input=items)
    assert http_response.json()["error"]["code"] == "invalid_encrypted_content"


@pytest.mark.parametrize("names", [("wea", "ther"), ("weather", "weather")])
async def test_split_or_repeated_streamed_tool_name_is_merged(start_proxy, upstream, names):
    functions = [{"name": name, "arguments": text} for name, text in zip(names, "{}", strict=True)]
    chunks = [
        make_chunk(tool_calls=[{"index": 0, "id": "c", "function": function}])
        for function in functions
    ]
    upstream.script = lambda call: send_events(call.request, [*chunks, make_chunk("tool_calls")])
    proxy = await start_proxy({**DIRECT, "cache": "always"})
    for cached in (False, True):
        response = await create_response(proxy, stream=True, tools=[WEATHER_TOOL])
        (call,) = response["output"]
        assert (call["name"], call["arguments"]) == ("weather", "{}")
        assert response["debate"]["cached"] is cached
