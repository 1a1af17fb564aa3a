"""Tool calls and structured output, as a panel votes on them."""

import json

import pytest

from graphs.core.validation import ResponseValidator, get_called_functions
from tests.support.models import make_response, run_debate
from tests.support.upstream import make_tool_call

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": n, "parameters": CITY}} for n in ("sun", "map")]
SCHEMA = {"type": "json_schema", "json_schema": {"name": "place", "schema": CITY}}
ESSAY = "It depends on where you are going, and on when. Tell me more and I will look it up. " * 3


def make_call_response(*calls):
    return make_response(tool_calls=list(calls), finish_reason="tool_calls")


async def run_vote(responses, **request):
    verdict, _ = await run_debate(lambda call: responses[call.agent], request=request, rounds=1)
    return verdict


async def test_tool_calls_are_shown_as_text_and_returned_unmodified():
    responses = [
        make_call_response(make_tool_call("sun", f"id{n}", city=city))
        for n, city in enumerate("ABB")
    ]
    verdict, client = await run_debate(lambda call: responses[call.agent], request={"tools": TOOLS})
    assert verdict.response.message == responses[1].message
    revision = client.calls[3].body
    assert revision["tools"] == TOOLS
    assert not any("tool_calls" in message for message in revision["messages"])
    assert 'sun {"city": "B"}' in revision["messages"][-1]["content"]


async def test_imitated_tool_call_text_does_not_count():
    call, imitation = (
        make_call_response(make_tool_call("sun", city="A")),
        '[proposed tool call] sun {"city": "A"}',
    )
    verdict, _ = await run_debate(
        lambda c: imitation if c.round == 2 and c.agent < 2 else call, request={"tools": TOOLS}
    )
    assert (verdict.response.message["tool_calls"], verdict.rounds) == (
        call.message["tool_calls"],
        1,
    )


async def test_parallel_calls_agree_in_any_order():
    sun, chart = make_tool_call("sun", city="A"), make_tool_call("map", city="A")
    verdict = await run_vote(
        [make_call_response(sun), make_call_response(sun, chart), make_call_response(chart, sun)],
        tools=TOOLS,
    )
    assert (verdict.winner, verdict.agreement) == (1, 2 / 3)


async def test_a_panel_split_between_calling_and_answering_follows_its_majority():
    call = make_call_response(make_tool_call("sun", city="A"))
    assert (await run_vote([ESSAY, call, call], tools=TOOLS)).winner == 1
    assert (await run_vote([call, ESSAY, ESSAY], tools=TOOLS)).winner == 1


@pytest.mark.parametrize(
    ("invalid_response", "request_fields"),
    [
        (make_call_response(make_tool_call("invented", city="A")), {}),
        (make_call_response(make_tool_call("sun", town="A")), {}),
        (
            make_call_response(
                {"id": "x", "function": {"name": "sun", "arguments": '{"city": "A'}}
            ),
            {},
        ),
        (make_response("42"), {"tool_choice": "required"}),
        (make_call_response(make_tool_call("map", city="A")), {"tool_choice": TOOLS[0]}),
        (
            make_call_response(*[make_tool_call("sun", city="A")] * 2),
            {"parallel_tool_calls": False},
        ),
    ],
)
async def test_invalid_tool_call_cannot_win(invalid_response, request_fields):
    valid_response = make_call_response(make_tool_call("sun", city="B"))
    assert (
        await run_vote(
            [invalid_response, invalid_response, valid_response], tools=TOOLS, **request_fields
        )
    ).winner == 2


@pytest.mark.parametrize("invalid_response", ['{"town": "A"}', '{"city": "A"', "A", '{"city": 3}'])
async def test_json_that_breaks_the_schema_cannot_win(invalid_response):
    verdict = await run_vote(
        [invalid_response, invalid_response, '{"city": "B"}'], response_format=SCHEMA
    )
    assert (verdict.winner, verdict.degraded) == (2, False)
    assert (await run_vote([invalid_response] * 3, response_format=SCHEMA)).degraded


@pytest.mark.parametrize("text", ['```json\n{"city": "A"}\n```', '<think>hm</think>{"city": "A"}'])
async def test_json_is_extracted_from_fence_or_reasoning(text):
    verdict = await run_vote([text] * 3, response_format=SCHEMA)
    assert json.loads(verdict.response.message["content"]) == {"city": "A"}


def test_a_schema_cannot_make_the_proxy_read_a_file(tmp_path):
    (tmp_path / "schema.json").write_text('{"type": "string"}')
    schema = {"$ref": (tmp_path / "schema.json").as_uri()}
    validator = ResponseValidator(
        {"response_format": {**SCHEMA, "json_schema": {"schema": schema}}}
    )
    assert validator.extract_json("{}") == "{}"


@pytest.mark.parametrize(
    ("references", "is_validated"), [(1000, True), (1001, False), (50_000, False)]
)
def test_a_schema_of_too_many_references_is_left_to_the_backend(references, is_validated):
    definitions = {str(n): {"$ref": f"#/$defs/{n + 1}"} for n in range(1, references)}
    schema = {"$ref": "#/$defs/1", "$defs": {**definitions, str(references): CITY}}
    validator = ResponseValidator(
        {"response_format": {**SCHEMA, "json_schema": {"schema": schema}}}
    )
    assert validator.extract_json('{"city": "A"}')
    assert validator.extract_json("{}") == (None if is_validated else "{}")
    assert validator.extract_json("{") is None


def test_one_definition_may_be_referred_to_any_number_of_times():
    properties = {str(n): {"$ref": "#/$defs/city"} for n in range(2000)}
    schema = {"properties": properties, "$defs": {"city": CITY}}
    validator = ResponseValidator(
        {"response_format": {**SCHEMA, "json_schema": {"schema": schema}}}
    )
    assert validator.extract_json('{"7": {}}') is None


def test_all_three_call_forms_are_parsed():
    sun = {"name": "sun"}
    assert get_called_functions({"tool_calls": [{"function": sun}, {"custom": sun}]}) == [sun, sun]
    assert get_called_functions({"function_call": sun}) == [sun]
    assert get_called_functions({"content": "Sunny.", "tool_calls": None}) == []
