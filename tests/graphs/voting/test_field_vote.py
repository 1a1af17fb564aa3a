"""The vote on JSON fields and tool arguments, through the voting protocols."""

import json
import random
from collections import Counter

import pytest

from tests.support.models import make_response, run_debate

QUESTION = [{"role": "user", "content": "Extract the record."}]


async def run_json_vote(documents, schema=None, messages=QUESTION, **settings):
    response_format = {"type": "json_schema", "json_schema": {"name": "r", "schema": schema or {}}}
    texts = [item if isinstance(item, str) else json.dumps(item) for item in documents]
    verdict, client = await run_debate(
        lambda call: texts[-1 if call.role == "judge" else call.agent],
        request={"messages": messages, "response_format": response_format},
        **{"agents": len(texts), "rounds": 1, **settings},
    )
    return json.loads(verdict.response.message["content"]), verdict, client


async def run_call_vote(*call_lists, **settings):
    def make_calls(calls):
        functions = [{"name": name, "arguments": json.dumps(value)} for name, value in calls]
        return [{"id": "1", "type": "function", "function": function} for function in functions]

    tools = [{"type": "function", "function": {"name": name}} for name in ("pay", "refund")]
    verdict, _ = await run_debate(
        lambda call: make_response(tool_calls=make_calls(call_lists[call.agent])),
        request={"messages": QUESTION, "tools": tools},
        **{"agents": len(call_lists), "rounds": 1, **settings},
    )
    return verdict


ONE_ERROR_EACH = [{"a": 0, "b": 2, "c": 3}, {"a": 1, "b": 0, "c": 3}, {"a": 1, "b": 2, "c": 0}]


async def test_fifteen_fields_with_independent_errors():
    generator = random.Random(15)
    expected = {f"field_{index}": index for index in range(15)}
    counts = Counter()
    for _ in range(150):
        documents = [
            {
                name: generator.randrange(100, 10**6) if generator.random() < 0.08 else value
                for name, value in expected.items()
            }
            for _ in range(3)
        ]
        majority = {
            name: value
            for name, value in expected.items()
            if sum(document[name] == value for document in documents) >= 2
        }
        nearest, verdict, _ = await run_json_vote(documents)
        merged, _, _ = await run_json_vote(documents, merge_fields=True)
        assert len(majority.items() & nearest.items()) == max(
            len(majority.items() & document.items()) for document in documents
        )
        assert majority.items() <= merged.items()
        assert verdict.disputed == [
            f"/{name}" for name in expected if len({document[name] for document in documents}) > 1
        ]
        counts.update(nearest=nearest == expected, merged=merged == expected)
    # The expected rates are about 56% and 76%. One reply is fully correct in 29% of cases.
    assert counts["nearest"] > 0.45 * 150
    assert counts["merged"] > 0.66 * 150


async def test_plurality_of_whole_answers_beats_the_nearest_reply():
    plurality = {"a": 0, "b": 0, "c": 0}
    others = [{"a": 1, "b": 1, "c": value} for value in (1, 2, 3)]
    document, verdict, _ = await run_json_vote([*others, plurality, plurality])
    assert (document, verdict.agreement) == (plurality, 0.4)


async def test_citations_do_not_outvote_the_answer():
    documents = [{"answer": "Lyon", "citations": [1, 2, 3]}] * 2 + [
        {"answer": "Paris", "citations": citations} for citations in ([4], [1, 5], [5, 1])
    ]
    document, verdict, _ = await run_json_vote(documents)
    assert (document["answer"], sorted(document["citations"])) == ("Paris", [1, 5])
    assert verdict.agreement == 0.6
    assert "/answer" in verdict.disputed


async def test_documents_beside_a_status_are_data():
    documents = [{"result": "ok", "documents": [name]} for name in ("a.pdf", "b.pdf")]
    assert (await run_json_vote(documents))[1].agreement == 0.5


async def test_answer_field_outweighs_other_fields():
    documents = [
        {"answer": "no", "pages": [1, 2, 3, 4]},
        {"answer": "yes", "pages": [1, 2, 8, 9]},
        {"answer": "yes", "pages": [6, 7, 3, 4]},
    ]
    assert (await run_json_vote(documents))[0]["answer"] == "yes"


@pytest.mark.parametrize("merge_fields", [False, True])
@pytest.mark.parametrize(("other_count", "expected"), [(1, "Net 30 days"), (3, "30d")])
async def test_quoted_value_wins_only_without_a_majority(merge_fields, other_count, expected):
    values = ["30d"] * other_count + ["a month", "Net 30 days"]
    documents = [{"terms": value, "number": index} for index, value in enumerate(values)]
    messages = [{"role": "user", "content": "Extract the terms: payment is net\n30 days."}]
    document, _, _ = await run_json_vote(documents, messages=messages, merge_fields=merge_fields)
    assert document["terms"] == expected


PEN, INK, PAD = (
    {"name": name, "price": price} for name, price in [("pen", 1), ("ink", 2), ("pad", 3)]
)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"total": "$70", "reasoning": "I added."}, {"total": 70, "reasoning": "Sum."}, []),
        ({"a": 1, "b": None}, {"a": 1}, []),
        ({"tags": ["x", "y"]}, {"tags": ["y", "x"]}, []),
        ({"items": [PEN, INK]}, {"items": [INK, PEN]}, []),
        ({"steps": ["x", "y"]}, {"steps": ["y", "x"]}, ["/steps/0", "/steps/1"]),
        ({"box": [1, 2, 3]}, {"box": [2, 1, 3]}, ["/box/0", "/box/1"]),
        (
            {"items": [PEN, INK, PAD]},
            {"items": [PEN | {"price": 9}, PAD]},
            ["/items/0/price", "/items/1/name", "/items/1/price"],
        ),
        ({"items": [PEN]}, {"items": [INK, PEN]}, ["/items"]),
        ({"a/b": {"~": 1}, "c": True}, {"a/b": {"~": 2}, "c": 1}, ["/a~1b/~0", "/c"]),
        (
            {"a": None, "b": [], "c": {"d": 1}},
            {"a": 1, "b": "x", "c": [1]},
            ["/a", "/b", "/c", "/c/d"],
        ),
        ({"size": "5 km"}, {"size": "5 m"}, ["/size"]),
    ],
)
async def test_disputed_points_to_the_returned_values_that_differ(first, second, expected):
    document, verdict, _ = await run_json_vote([first, first, second])
    assert (document, verdict.disputed) == (first, expected)
    assert (verdict.agreement == 1) == (not expected) or second == {"a": 1}


async def test_requested_order_is_significant():
    messages = [{"role": "user", "content": "Rank these cities by size."}]
    documents = [{"cities": ["Rome", "Oslo"]}, {"cities": ["Oslo", "Rome"]}]
    assert (await run_json_vote(documents, messages=messages))[1].agreement == 0.5


async def test_disputed_is_null_without_two_valid_documents():
    assert (await run_json_vote([{"a": 1}, "not JSON"]))[1].disputed is None
    assert (await run_debate(lambda _: "It is 42."))[0].disputed is None


async def test_disputed_describes_the_judge_reply():
    documents = [{"a": 1, "b": 2}, {"a": 1, "b": 2}, {"b": 3, "a": 1}]
    _, verdict, _ = await run_json_vote(documents, agents=2, judge=True)
    assert (verdict.winner, verdict.disputed) == ("judge", ["/b"])


async def test_tool_arguments_are_disputed_but_never_merged():
    verdict = await run_call_vote(*([("pay", item)] for item in ONE_ERROR_EACH), merge_fields=True)
    arguments = verdict.response.message["tool_calls"][0]["function"]["arguments"]
    assert json.loads(arguments) in ONE_ERROR_EACH
    assert verdict.disputed == ["/a", "/b", "/c"]


@pytest.mark.parametrize(
    ("calls", "other_calls", "expected"),
    [
        ([("pay", PEN), ("pay", INK)], [("pay", INK | {"price": 5}), ("pay", PEN)], ["/1/price"]),
        ([("pay", PEN)], [("refund", PEN)], ["", "/name", "/price"]),
        (
            [("pay", {"files": ["a", "b"]})],
            [("pay", {"files": ["b", "a"]})],
            ["/files/0", "/files/1"],
        ),
        ([("pay", {"to": ["a", "b"]})], [("pay", {"to": ["b", "a"]})], []),
    ],
)
async def test_disputed_tool_calls(calls, other_calls, expected):
    verdict = await run_call_vote(calls, calls, other_calls)
    assert (verdict.disputed, verdict.agreement == 1) == (expected, not expected)


async def test_merge_aligns_lists_and_keeps_the_items_of_the_majority():
    documents = [
        {"items": [PEN | {"price": 9}, INK], "tags": ["x", "y"], "note": None},
        {"items": [PEN, PAD], "tags": ["z", "x"], "note": None, "extra": 1},
        {"items": [PEN, INK, PAD | {"price": 7}], "tags": ["x", "w"], "note": "n"},
        {"items": [PEN, INK | {"price": 8}, PAD], "tags": ["x", "y", "z"], "note": None},
        {"items": [PEN, INK, PAD, {"name": "cap", "price": 4}], "tags": ["y"], "note": None},
    ]
    document, _, _ = await run_json_vote(documents, merge_fields=True)
    assert document == {"items": [PEN, INK, PAD], "tags": ["x", "y"], "note": None}


async def test_merge_keeps_the_citations_of_the_nearest_reply():
    documents = [
        {"answer": "Paris", "sources": [index], **fields}
        for index, fields in enumerate(ONE_ERROR_EACH)
    ]
    document, verdict, _ = await run_json_vote(documents, merge_fields=True)
    assert document == {"answer": "Paris", "sources": [verdict.winner], "a": 1, "b": 2, "c": 3}


async def test_abstention_has_no_disputed_fields():
    verdict, _ = await run_debate(
        lambda call: json.dumps(ONE_ERROR_EACH[call.agent]), min_agreement=1
    )
    assert (verdict.abstained, verdict.disputed) == (True, None)


async def test_merge_keeps_every_digit_and_escape():
    suffix = r', "d": 0.12345678901234567890123, "e": "\frac"}'
    texts = [json.dumps(document)[:-1] + suffix for document in ONE_ERROR_EACH]
    _, verdict, _ = await run_json_vote(texts, merge_fields=True)
    expected = r'{"a":1,"b":2,"c":3,"d":0.12345678901234567890123,"e":"\frac"}'
    assert verdict.response.message["content"] == expected


async def test_invalid_merge_falls_back_to_the_nearest_reply():
    schema = {"not": {"const": {"a": 1, "b": 2, "c": 3}}}
    assert (await run_json_vote(ONE_ERROR_EACH, schema, merge_fields=True))[0] in ONE_ERROR_EACH


async def test_revision_prompt_shows_only_disputed_fields_and_their_reasoning():
    document = {"vendor": "Acme", "items": [PEN], "total": 1, "reasoning": "One pen."}
    other = {"vendor": "Acme", "items": [INK, PEN], "total": 3, "reasoning": "Ink too."}
    _, _, client = await run_json_vote([document, document, other], rounds=2)
    prompt = client.calls[3].body["messages"][-1]["content"]
    assert prompt.count("<draft>") == 1
    assert f'/items/-: {json.dumps(INK)}\n/total: 3\n/reasoning: "Ink too."\n' in prompt
    assert "Acme" not in prompt


async def test_large_documents_have_a_bounded_list_of_pointers():
    documents = [
        {"items": [{"id": row, "kind": "x", "n": row * agent} for row in range(2000)], "total": 1}
        for agent in range(3)
    ]
    _, verdict, _ = await run_json_vote(documents, merge_fields=True)
    assert verdict.disputed == ["/items"]


@pytest.mark.parametrize(
    "template",
    [
        '{"a":' * 200 + "%d" + "}" * 200,
        "[" * 900 + "%d" + "]" * 900,
        '{"\\ud800": ["b", "a"], "\\udc00": %d}',
        '{"n": %de999999999}',
    ],
)
async def test_extreme_documents_are_returned(template):
    texts = [template % agent for agent in (1, 2, 3)]
    verdict, _ = await run_debate(lambda call: texts[call.agent], merge_fields=True)
    assert verdict.response.message["content"] in texts
    json.dumps(verdict.disputed, ensure_ascii=False).encode()
