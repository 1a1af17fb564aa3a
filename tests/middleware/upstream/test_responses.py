import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.core.models import ModelError
from middleware.upstream.responses import parse_completion
from middleware.upstream.stream_parser import StreamParser
from tests.support.proxy import QUESTION
from tests.support.upstream import make_chunk, send_events


def assemble_stream(*deltas, reason="stop"):
    parser = StreamParser(lambda _: None)
    for chunk in (*(make_chunk(**delta) for delta in deltas), make_chunk(reason)):
        parser.add_chunk(chunk)
    return parse_completion(parser.build_completion(), 0)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.lists(st.text().filter(str.strip), min_size=1, max_size=3), min_size=1, max_size=3),
    st.sampled_from(["counted", "always zero", "absent"]),
    st.booleans(),
)
def test_streamed_tool_calls_are_separated_under_any_index_scheme(
    calls, index_scheme, repeats_name
):
    deltas = []
    for call_index, fragments in enumerate(calls):
        index = {"counted": call_index, "always zero": 0, "absent": None}[index_scheme]
        for fragment_index, fragment in enumerate(fragments):
            name = f"f{call_index}" if repeats_name or not fragment_index else None
            function = {"name": name, "arguments": fragment}
            deltas.append({"tool_calls": [{"index": index, "id": name, "function": function}]})
    assert [call["function"] for call in assemble_stream(*deltas).message["tool_calls"]] == [
        {"name": f"f{call_index}", "arguments": "".join(fragments)}
        for call_index, fragments in enumerate(calls)
    ]


@pytest.mark.parametrize("name_fragments", [["del", "ete_all"], ["delete_all", "delete_all"]])
def test_legacy_function_call_name_is_joined_or_deduplicated(name_fragments):
    message = assemble_stream(
        *({"function_call": {"name": name}} for name in name_fragments)
    ).message
    assert message["function_call"] == {"name": "delete_all"}


def test_signed_reasoning_fragments_are_merged():
    block = {"type": "reasoning.text", "index": 0, "format": "claude"}
    encrypted_blocks = [{"type": "reasoning.encrypted", "index": 0, "data": data} for data in "xy"]
    fragments = [
        block | {"text": "A"},
        block | {"text": "B"},
        block | {"signature": "s"},
        *encrypted_blocks,
    ]
    message = assemble_stream(
        *({"reasoning_details": [fragment]} for fragment in fragments)
    ).message
    assert message["reasoning_details"] == [
        block | {"text": "AB", "signature": "s"},
        *encrypted_blocks,
    ]


@pytest.mark.parametrize(
    ("upstream_reason", "expected_reason"),
    [("eos", "stop"), ("MAX_TOKENS", "length"), ("content_filter: OTHER", "content_filter")],
)
def test_finish_reason_is_normalized_to_openai_value(upstream_reason, expected_reason):
    assert (
        assemble_stream({"content": "x"}, reason=upstream_reason).choice["finish_reason"]
        == expected_reason
    )


@pytest.mark.parametrize(
    "reason", ["error", "abort", "insufficient_system_resource", "MALFORMED_FUNCTION_CALL"]
)
def test_aborted_finish_reason_raises_model_error(reason):
    with pytest.raises(ModelError):
        assemble_stream({"content": "x"}, reason=reason)


TOOLS = [{"type": "function", "function": {"name": name}} for name in ("a", "b")]


async def request_message(proxy, stream):
    """Return the message as the SDK assembles it."""
    completions = proxy.create_sdk_client().chat.completions
    if not stream:
        return (
            (await completions.create(model="m", messages=QUESTION, tools=TOOLS)).choices[0].message
        )
    async with completions.stream(
        model="m", messages=QUESTION, extra_body={"tools": TOOLS}
    ) as events:
        return (await events.get_final_completion()).choices[0].message


def make_call_delta(name=None, arguments="", **fields):
    return {"index": 0, "function": {"name": name, "arguments": arguments}, **fields}


@pytest.mark.parametrize("stream", [False, True])
async def test_content_parts_become_text_and_reasoning(start_proxy, upstream, stream):
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "Six "}]},
        {"type": "thinking", "thinking": "sevens."},
        {"type": "text", "text": "It is "},
        {"type": "text", "text": "42."},
    ]
    chunks = [*(make_chunk(content=[part]) for part in parts), make_chunk("stop")]
    upstream.script = lambda call: (
        send_events(call.request, chunks) if stream else {"content": parts}
    )
    message = await request_message(await start_proxy({"protocol": "direct"}), stream)
    assert (message.content, message.reasoning_content) == ("It is 42.", "Six sevens.")


@pytest.mark.parametrize("stream", [False, True])
async def test_empty_arguments_and_duplicate_ids_are_repaired(start_proxy, upstream, stream):
    calls = [{"id": "same", "function": {"name": name, "arguments": ""}} for name in "ab"]
    upstream.script = lambda call: {"tool_calls": calls}
    message = await request_message(await start_proxy({"protocol": "direct"}), stream)
    assert [call.function.arguments for call in message.tool_calls] == ["{}", "{}"]
    assert len({call.id for call in message.tool_calls}) == 2


@pytest.mark.parametrize("call_id", [None, "same"])
@pytest.mark.parametrize(
    ("fragments", "expected_calls"),
    [
        ([("a", '{"x":1}'), ("b", '{"x":2}')], [("a", '{"x":1}'), ("b", '{"x":2}')]),
        ([("a", '{"x":1}'), ("a", '{"x":2}')], [("a", '{"x":1}'), ("a", '{"x":2}')]),
        ([("a", "{}"), ("a", ""), (None, '{"x"'), (None, ":2}")], [("a", "{}"), ("a", '{"x":2}')]),
        ([("a", ""), ("b", "")], [("a", "{}"), ("b", "{}")]),
        ([("a", '{"x":'), ("a", "{}"), ("a", "}"), ("a", "")], [("a", '{"x":{}}')]),
    ],
)
def test_calls_at_one_index_without_new_id_are_separated(call_id, fragments, expected_calls):
    chunks = []
    parser = StreamParser(chunks.append, TOOLS)
    for name, arguments in fragments:
        parser.add_chunk(make_chunk(tool_calls=[make_call_delta(name, arguments, id=call_id)]))
    calls = parse_completion(parser.build_completion(), 0).message["tool_calls"]
    assert [
        (call["function"]["name"], call["function"]["arguments"]) for call in calls
    ] == expected_calls
    deltas = [chunk["choices"][0]["delta"]["tool_calls"][0] for chunk in chunks]
    assert [(delta["index"], delta["id"]) for delta in deltas if "id" in delta] == [
        (index, call["id"]) for index, call in enumerate(calls)
    ]
    assert len({call["id"] for call in calls}) == len(calls)


def test_truncated_call_keeps_empty_arguments():
    message = assemble_stream({"tool_calls": [make_call_delta("a")]}, reason="length").message
    assert message["tool_calls"][0]["function"]["arguments"] == ""


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ({"finish_reason": "function_call_filter: MALFORMED_FUNCTION_CALL"}, "MALFORMED"),
        ({"finish_reason": "OTHER", "message": {"content": ""}}, "OTHER"),
        (
            {"finish_reason": "error", "message": {}, "error": {"message": "Overloaded"}},
            "Overloaded",
        ),
    ],
)
async def test_failed_generation_is_retried_and_names_cause(start_proxy, upstream, choice, cause):
    upstream.script = lambda call: web.json_response({"choices": [choice]})
    response = await (await start_proxy({"protocol": "direct"})).post_chat()
    assert (response.status_code, len(upstream.received)) == (502, 3)
    assert cause in response.json()["error"]["message"]
