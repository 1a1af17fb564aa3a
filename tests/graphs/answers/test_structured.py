import json

import pytest

from graphs.answers import (
    ParsedQuestion,
    extract_answer,
    is_same_answer,
    matches_label,
    parse_label,
)

WEATHER = {
    "properties": {
        "unit": {"type": "string", "default": "celsius"},
        "reason": {"$ref": "#/$defs/Reason"},
    },
    "$defs": {"Reason": {"enum": ["going out", "just curious"]}},
}
QUESTION = ParsedQuestion(
    {
        "messages": [{"role": "user", "content": "Help me."}],
        "tools": [{"type": "function", "function": {"name": "weather", "parameters": WEATHER}}],
    }
)
LONG_TEXT = "the first of two quite different ways to put the matter into words"
OTHER_LONG_TEXT = "another phrasing altogether, which a second model might well have chosen"


def build_call(name="f", **arguments):
    return build_raw_call(name, json.dumps(arguments))


def build_raw_call(name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"content": None, "tool_calls": [{"id": "1", "type": "function", "function": function}]}


def merge_calls(first, second):
    return {"tool_calls": first["tool_calls"] + second["tool_calls"]}


def build_json_reply(**fields):
    return {"content": json.dumps(fields)}


async def do_messages_agree(first, second):
    return await is_same_answer(
        await extract_answer(first, QUESTION), await extract_answer(second, QUESTION)
    )


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (build_call(a=1, b=[2]), build_raw_call("f", '{ "b": [2.0],\n"a": 1 }')),
        (build_call(), build_raw_call("f", "")),
        (build_call(city="Paris"), build_call(city="paris", country=None)),
        (
            build_call(city="Paris"),
            {"function_call": {"name": "f", "arguments": '{"city":"Paris"}'}},
        ),
        (build_call(city="Paris"), build_call(city="Paris") | {"content": "Let me look."}),
        (build_call("weather"), build_call("weather", unit="celsius")),
        (
            merge_calls(build_call(a=1), build_call(a=2)),
            merge_calls(build_call(a=2), build_call(a=1)),
        ),
        (
            build_call(to="a@b.c", body="See you soon"),
            build_call(to="a@b.c", body="Until tomorrow, then!"),
        ),
        (build_call(n=1, remark=LONG_TEXT), build_call(n=1, remark=OTHER_LONG_TEXT)),
        (
            build_json_reply(answer=42, reasoning="Six sevens."),
            build_json_reply(reasoning="I counted.", answer="42"),
        ),
        (
            build_json_reply(label="spam", confidence=0.9),
            build_json_reply(label="Spam", confidence=0.8),
        ),
        (
            build_json_reply(steps=[{"output": "x = 1"}], finalAnswer=1),
            build_json_reply(steps=["Add one"], finalAnswer=1),
        ),
        (build_json_reply(a=1), {"content": 'Here it is:\n```json\n{"a": 1}\n```\nAnything else?'}),
        (build_json_reply(a=1), {"content": '<think>{"a": 2}</think>{"a": 1}'}),
        (build_json_reply(), build_json_reply()),
        ({"refusal": "No."}, {"content": [{"type": "refusal", "refusal": "I won't."}]}),
        ({"refusal": "No."}, {"content": "I'm sorry, but I can’t help with that."}),
    ],
)
async def test_equivalent_messages_agree(first, second):
    assert await do_messages_agree(first, second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (build_call("f"), build_call("g")),
        (build_call(a=1), build_call(a=True)),
        (build_call(a=1), build_call(a="1")),
        (build_call(a=1), build_call(b=1)),
        (build_call(a=[1, 2]), build_call(a=[2, 1])),
        (build_call(a=2**70), build_call(a=2**70 + 1)),
        (build_call(path="Readme"), build_call(path="readme")),
        (build_call(a=1), merge_calls(build_call(a=1), build_call(a=1))),
        (build_call(a=1), build_json_reply(a=1)),
        (build_call("weather", reason="going out"), build_call("weather", reason="just curious")),
        (build_call(reason="duplicate"), build_call(reason="fraud")),
        (
            build_call(query="select a, b from t order by a desc"),
            build_call(query="select a, b from t order by b desc"),
        ),
        (
            build_call(query="delete from orders where the id is not null"),
            build_call(query="delete from users where the id is not null"),
        ),
        (
            build_call(command="rm the first of all these files here"),
            build_call(command="ls the first of all these files here"),
        ),
        (build_call(content="x = 1\ny = 2"), build_call(content="x = 2\ny = 1")),
        (
            build_call(to="1 High Street, Little Snoring, Norfolk, United Kingdom"),
            build_call(to="2 High Street, Little Snoring, Norfolk, United Kingdom"),
        ),
        (
            build_json_reply(answer=42, reasoning=LONG_TEXT),
            build_json_reply(answer=43, reasoning=LONG_TEXT),
        ),
        (build_json_reply(answer="5 km"), build_json_reply(answer="5 m")),
        (build_json_reply(steps=10), build_json_reply(steps=11)),
        (build_json_reply(a=None), build_json_reply(a=False)),
    ],
)
async def test_different_messages_disagree(first, second):
    assert not await do_messages_agree(first, second)


@pytest.mark.parametrize(
    "message",
    [
        build_json_reply(summary=LONG_TEXT),
        build_json_reply(reasoning="Six sevens."),
        build_json_reply(answer=LONG_TEXT, language="en"),
        {"content": json.dumps([LONG_TEXT, OTHER_LONG_TEXT])},
        {"content": '{"answer": 42, "reasoning": "cut o'},
        {"content": "[" * 5000 + "]" * 5000},
        build_raw_call("f", '{"city": "Par'),
        {"tool_calls": [None]},
    ],
)
async def test_free_text_or_malformed_message_has_no_answer(message):
    assert await extract_answer(message, QUESTION) is None


async def test_tool_call_is_displayed_as_code():
    answer = await extract_answer(build_call("get_weather", city="Paris", days=2), QUESTION)
    assert answer.text == 'get_weather(city="Paris", days=2)'


@pytest.mark.parametrize(
    "message", [build_json_reply(answer="ok \ud83d"), build_call(face="\ud83d")]
)
async def test_lone_surrogate_is_displayed_escaped(message):
    assert b"\\ud83d" in (await extract_answer(message, QUESTION)).text.encode()


async def test_large_value_is_compared_completely():
    rows = list(range(5000))
    assert await do_messages_agree(build_json_reply(rows=rows), build_json_reply(rows=rows))
    assert not await do_messages_agree(
        build_json_reply(rows=rows), build_json_reply(rows=[*rows[:2500], 0, *rows[2501:]])
    )


@pytest.mark.parametrize(
    ("message", "label", "expected"),
    [
        (build_call(a=1), {"name": "f", "arguments": {"a": 1}}, True),
        (build_call(a=1), '{"name": "f", "arguments": "{\\"a\\": 1}"}', True),
        (build_call(a=2), {"name": "f", "arguments": {"a": 1}}, False),
        (build_call("weather"), {"name": "weather"}, True),
        (
            merge_calls(build_call("f"), build_call("g")),
            [{"name": n, "arguments": {}} for n in "gf"],
            True,
        ),
        (build_json_reply(name="Ann"), {"name": "Ann"}, True),
        (build_json_reply(answer=18, reasoning=LONG_TEXT), "18", True),
        (build_json_reply(sentiment="Positive"), "positive", True),
        (build_json_reply(answer=19), 18, False),
        ({"content": "$18"}, 18.0, True),
        ({"content": "Yes."}, True, True),
        ({"content": "18 eggs"}, "9 * 2 = 18\n#### 18", True),
        ({"content": "18 km"}, "18 m", False),
        ({"content": None}, "", False),
    ],
)
async def test_structured_message_is_matched_against_its_label(message, label, expected):
    assert await matches_label(message, label, QUESTION) is expected


async def test_prose_label_has_no_parsed_answer():
    label = "Light scatters off the air, and blue light scatters most."
    assert await parse_label(label, QUESTION) is None


async def test_json_reply_to_a_generation_task_is_open_ended():
    question = ParsedQuestion({"messages": [{"role": "user", "content": "Write a poem, as JSON."}]})
    assert await extract_answer(build_json_reply(lines=LONG_TEXT, language="en"), question) is None
