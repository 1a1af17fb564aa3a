"""The response that an app receives from a vote, through the real HTTP server."""

import asyncio

import pytest

from tests.support.proxy import get_streamed_text, parse_events
from tests.support.upstream import make_error_response, make_tool_call

BUGGY_CODE = "```python\ndef get_last(items):\n    return items[len(items)]\n```"
FIXED_CODE = "```python\ndef get_last(items):\n    return items[-1]\n```"
CODE_REQUEST = [{"role": "user", "content": "Write a function that returns the last item."}]


def script_by_agent(*rounds):
    """Requests carry `seed=0`, so the seed of each upstream call is its agent index."""
    return lambda received: rounds[0 if received.is_first_round else -1][received.body["seed"]]


async def post_vote(proxy, question, **body):
    messages = [{"role": "user", "content": question}]
    completion = (await proxy.post_chat(messages=messages, seed=0, **body)).json()
    return completion["choices"][0]["message"], completion["debate"]


def declare_tool(name):
    return [{"type": "function", "function": {"name": name, "parameters": {"type": "object"}}}]


@pytest.mark.parametrize("opening", ["I apologize for the bug.", "The other drafts are right."])
@pytest.mark.parametrize("stale_count", [0, 1])
async def test_correction_wins_without_its_peer_references(
    start_proxy, upstream, opening, stale_count
):
    revisions = [BUGGY_CODE] * stale_count + [f"{opening}\n\n{FIXED_CODE}"] * (3 - stale_count)
    upstream.script = script_by_agent([BUGGY_CODE] * 3, revisions)
    message, debate = await post_vote(await start_proxy({"rounds": 2}), CODE_REQUEST[0]["content"])
    assert (message["content"], debate["degraded"]) == (FIXED_CODE, False)


async def test_one_character_fix_outvotes_a_stale_response(start_proxy, upstream):
    buggy_code, fixed_code = (
        f"```python\nwhile index {sign} size:\n    step()\n```" for sign in ("<=", "<")
    )
    revisions = [
        buggy_code,
        f"I apologize. This version stops in time.\n{fixed_code}",
        f"Corrected:\n{fixed_code}",
    ]
    upstream.script = script_by_agent([buggy_code] * 3, revisions)
    message, _ = await post_vote(await start_proxy({"rounds": 2}), "Write a loop.")
    assert message["content"] == f"This version stops in time.\n{fixed_code}"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "judge_text",
    [f"The drafts all have a bug.\n\n{FIXED_CODE}", f"{FIXED_CODE}\nBoth drafts have a bug."],
)
async def test_judge_response_has_no_peer_references(start_proxy, upstream, stream, judge_text):
    upstream.script = lambda received: BUGGY_CODE if received.is_first_round else judge_text
    proxy = await start_proxy({"rounds": 1, "judge": True})
    response = await proxy.post_chat(messages=CODE_REQUEST, stream=stream)
    if stream:
        assert get_streamed_text(parse_events(response.text)).strip() == FIXED_CODE
    else:
        assert response.json()["choices"][0]["message"]["content"] == FIXED_CODE


async def test_inseparable_reference_is_replaced_only_by_the_same_answer(start_proxy, upstream):
    upstream.script = script_by_agent(["41", "42.", "42"], ["The other drafts' answer is 42."] * 3)
    message, debate = await post_vote(await start_proxy({"rounds": 2}), "What is 6 times 7?")
    assert message["content"] == "42."
    assert (debate["agreement"], debate["decided_by"]) == (1, "vote")
    assert debate["initial_agreement"] == pytest.approx(2 / 3, abs=0.01)


async def test_medoid_breaks_a_tie(start_proxy, upstream):
    calls = [make_tool_call("run", command=c) for c in ("rm -rf tests/", "pytest -x", "pytest -q")]
    upstream.script = script_by_agent([{"tool_calls": [call]} for call in calls])
    proxy = await start_proxy({"rounds": 1})
    message, _ = await post_vote(proxy, "Run the tests.", tools=declare_tool("run"))
    assert message["tool_calls"][0]["function"] == calls[1]["function"]


async def test_medoid_represents_the_winning_group(start_proxy, upstream):
    texts = [
        "Bananas told me so. The answer is 42.",
        "Multiply six by seven. The answer is 42.",
        "Multiply six by seven to find it. The answer is 42.",
    ]
    upstream.script = script_by_agent(texts)
    message, debate = await post_vote(await start_proxy({"rounds": 1}), "What is 6 times 7?")
    assert (message["content"], debate["agreement"]) == (texts[1], 1)


async def test_conflicting_amounts_in_a_tool_call_split_the_vote(start_proxy, upstream):
    bodies = [
        "We have refunded $900 to your card.",
        "Your refund of $90 is on its way.",
        "We have refunded $90 to your card.",
    ]
    calls = [make_tool_call("send_email", to="ann@example.com", body=body) for body in bodies]
    upstream.script = script_by_agent([{"tool_calls": [call]} for call in calls])
    proxy = await start_proxy({"rounds": 1})
    message, debate = await post_vote(
        proxy, "Confirm the refund.", tools=declare_tool("send_email")
    )
    assert "$90 " in message["tool_calls"][0]["function"]["arguments"]
    assert debate["agreement"] == pytest.approx(2 / 3, abs=0.01)


async def test_conflicting_terms_after_yes_split_the_vote(start_proxy, upstream):
    texts = [f"Yes, you can return it within {days} days." for days in (90, 30, 30)]
    upstream.script = script_by_agent(texts)
    message, debate = await post_vote(await start_proxy({"rounds": 1}), "Can I return it?")
    assert message["content"] == texts[1]
    assert debate["agreement"] == pytest.approx(2 / 3, abs=0.01)


async def test_reasoning_block_is_neither_compared_nor_shown_to_peers(start_proxy, upstream):
    texts = [f"<|channel>thought\nThe answer is 41.<channel|>{value}" for value in (40, 42, 44)]
    upstream.script = script_by_agent(texts)
    _, debate = await post_vote(await start_proxy({"rounds": 2}), "What is 6 times 7?")
    assert debate["agreement"] == pytest.approx(1 / 3, abs=0.01)
    assert "41" not in str([body["messages"] for body in upstream.bodies])


async def test_single_survivor_has_no_agreement(start_proxy, upstream):
    upstream.script = lambda received: make_error_response(400) if received.body["seed"] else "42"
    _, debate = await post_vote(await start_proxy({"rounds": 2}), "What is 6 times 7?")
    assert (debate["agreement"], debate["initial_agreement"]) == (None, None)
    assert (debate["decided_by"], debate["degraded"]) == ("single", True)


@pytest.mark.parametrize("unusable_text", ["", "Not JSON."])
async def test_unusable_responses_make_no_quorum(start_proxy, upstream, unusable_text):
    upstream.script = lambda received: (
        unusable_text if received.body["seed"] else asyncio.sleep(0.5, '{"a": 42}')
    )
    proxy = await start_proxy({"rounds": 1, "straggler_seconds": 0.01})
    message, _ = await post_vote(proxy, "JSON?", response_format={"type": "json_object"})
    assert (message["content"], upstream.cancelled_count) == ('{"a": 42}', 0)


@pytest.mark.parametrize("protocol", ["panel", "adaptive"])
@pytest.mark.parametrize("judge", [True, {"temperature": 0.1}])
async def test_judge_of_a_mixed_panel_uses_the_first_agents_model(
    start_proxy, upstream, protocol, judge
):
    upstream.script = lambda received: str(received.index)
    agents = [{"model": "first"}, {"model": "second"}]
    endpoint = {"protocol": protocol, "agents": agents, "rounds": 1, "judge": judge}
    await (await start_proxy(endpoints={"mixed": endpoint})).post_chat(model="mixed")
    assert [body["model"] for body in upstream.bodies[2:]] == ["first"]


def script_with_matcher(replies, matcher_response):
    return lambda received: (
        matcher_response if received.body["model"] == "small" else replies[received.body["seed"]]
    )


async def test_matcher_is_metered_and_recorded_in_the_transcript(start_proxy, upstream):
    replies = ["It is Lyon.", "The context does not say.", "I could not find that there."]
    upstream.script = script_with_matcher(replies, "[[1], [2, 3]]")
    proxy = await start_proxy({"rounds": 1, "matcher": {"model": "small"}})
    messages = [{"role": "user", "content": "Where is Acme based?"}]
    completion = (await proxy.post_chat(messages=messages, seed=0)).json()
    debate = completion["debate"]
    assert completion["choices"][0]["message"]["content"] == replies[1]
    assert (debate["calls"], debate["agreement"], debate["degraded"]) == (4, 2 / 3, False)
    assert debate["usage"]["total_tokens"] == 4 * completion["usage"]["total_tokens"]
    turn = (await proxy.http.get(f"/v1/debates/{debate['id']}")).json()["turns"][-1]
    assert (turn["role"], turn["details"]["groups"]) == ("matcher", [[1], [2, 3]])


async def test_matcher_error_degrades_the_debate(start_proxy, upstream):
    replies = ["It is Lyon.", "Paris.", "It is Nice."]
    upstream.script = script_with_matcher(replies, make_error_response(400))
    proxy = await start_proxy({"rounds": 1, "matcher": {"model": "small"}})
    _, debate = await post_vote(proxy, "Where is Acme based?")
    assert (debate["agreement"], debate["degraded"]) == (1 / 3, True)


async def test_disputed_fields_are_reported_by_every_api(start_proxy, upstream):
    documents = ['{"a": 0, "b": 2, "c": 3}', '{"a": 1, "b": 0, "c": 3}', '{"a": 1, "b": 2, "c": 3}']
    upstream.script = lambda received: documents[received.index % 3]
    proxy = await start_proxy({"rounds": 1, "cache": "always"})
    completion, cached = [(await proxy.post_chat()).json() for _ in range(2)]
    assert completion["choices"][0]["message"]["content"] == documents[2]
    assert cached["debate"]["cached"]
    stream = await proxy.post_chat(messages=CODE_REQUEST, stream=True)
    response = await proxy.http.post("/v1/responses", json={"model": "m", "input": "Extract."})
    transcript = (await proxy.http.get(f"/v1/debates/{completion['debate']['id']}")).json()
    summaries = [
        completion["debate"],
        cached["debate"],
        next(event["debate"] for event in parse_events(stream.text) if "debate" in event),
        response.json()["debate"],
        transcript,
        transcript["verdict"],
    ]
    assert [summary["disputed"] for summary in summaries] == [["/a", "/b"]] * len(summaries)


@pytest.mark.parametrize(
    ("question", "texts"),
    [
        (
            "When and where was Mozart born?",
            [
                "He was born in 1756 in Vienna.",
                "He was born in 1756 in Salzburg.",
                "1756, Salzburg",
            ],
        ),
        (
            "Can I return it?",
            [f"You can return it within {count} days." for count in (90, 30, "thirty")],
        ),
    ],
)
async def test_open_ended_majority_wins_in_any_wording(start_proxy, upstream, question, texts):
    upstream.script = script_by_agent(texts)
    message, _ = await post_vote(await start_proxy({"rounds": 1}), question)
    assert message["content"] in texts[1:]
