"""An Answer is stored in graph state, so it must survive the checkpoint serializer."""

import json
import tomllib
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from graphs.answers import Answer, ParsedQuestion, extract_answer

SERIALIZER = JsonPlusSerializer(allowed_msgpack_modules=[(Answer.__module__, "Answer")])
TEXTS = st.text() | st.sampled_from(["1/3", "5 km", "ok \ud83d", "We refund $90 on Monday."])
NAMES = st.text(max_size=5) | st.sampled_from(["answer", "body", "label", "reasoning"])
JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | TEXTS,
    lambda children: st.lists(children, max_size=3) | st.dictionaries(NAMES, children, max_size=3),
)


async def assert_round_trip(message, question_text):
    question = ParsedQuestion({"messages": [{"role": "user", "content": question_text}]})
    answer = await extract_answer(message, question)
    restored_answer = SERIALIZER.loads_typed(SERIALIZER.dumps_typed(answer))
    assert restored_answer == answer
    assert hash(restored_answer) == hash(answer)


async def test_answers_of_all_toml_cases_survive_serialization():
    for path in Path(__file__).parent.glob("*.toml"):
        for case in tomllib.loads(path.read_text(encoding="utf-8"))["case"]:
            for replies in [*case.get("labels", {}).values(), *case.get("not", {}).values()]:
                for reply in replies:
                    await assert_round_trip({"content": reply}, case["question"])


@settings(derandomize=True, deadline=None)
@given(st.dictionaries(NAMES, JSON_VALUES, max_size=4))
async def test_json_and_tool_call_answers_survive_serialization(value):
    function = {"name": "act", "arguments": json.dumps(value)}
    await assert_round_trip({"content": json.dumps(value)}, "Q")
    await assert_round_trip({"tool_calls": [{"type": "function", "function": function}]}, "Q")
