"""The `cascade` protocol, through the real HTTP server."""

import asyncio

import pytest
from pydantic import ValidationError

from graphs.oversight.prompts import NEGATED_POSITION
from middleware.settings.endpoint import Endpoint
from middleware.settings.schema import Settings
from tests.support.oversight import SOURCE, make_judge_response
from tests.support.programs import wait_until
from tests.support.proxy import get_streamed_text, parse_events
from tests.support.upstream import ScriptedUpstream, make_error_response, make_tool_call

VOTE = {"agents": [{"model": "a"}, {"model": "b"}], "rounds": 1}
STRONG = {"protocol": "direct", "model": "strong"}
PRICES = {name: {"input": 1, "output": 1} for name in ("a", "b", "strong")}


def make_cascade(*stages, **settings):
    return {"protocol": "cascade", "stages": list(stages or (VOTE, STRONG)), **settings}


def script_by_model(**responses):
    def generate_response(received):
        response = responses[received.body["model"]]
        return make_error_response(response) if isinstance(response, int) else response

    return generate_response


def get_models(upstream):
    return sorted(body["model"] for body in upstream.bodies)


async def test_unanimous_first_stage_answers_and_is_cached(start_proxy, upstream):
    upstream.script = script_by_model(a="42", b="It is 42.")
    proxy = await start_proxy(make_cascade())
    debate = (await proxy.post_chat()).json()["debate"]
    assert (debate["stage"], debate["calls"], debate["decided_by"]) == (0, 2, "vote")
    cached = (await proxy.post_chat()).json()["debate"]
    assert (cached["cached"], cached["stage"], get_models(upstream)) == (True, 0, ["a", "b"])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("41", "43"),
        (400, "41"),
        (400, 400),
        ("", ""),
        ({"content": "41", "finish_reason": "length"},) * 2,
    ],
)
async def test_split_failed_or_invalid_stage_escalates(start_proxy, upstream, first, second):
    upstream.script = script_by_model(a=first, b=second, strong="42")
    proxy = await start_proxy(make_cascade(), prices=PRICES)
    completion = (await proxy.post_chat()).json()
    debate = completion["debate"]
    assert completion["choices"][0]["message"]["content"] == "42"
    assert (debate["stage"], debate["calls"], debate["decided_by"]) == (1, 3, "single")
    assert upstream.bodies[-1]["messages"] == upstream.bodies[0]["messages"]
    assert completion["usage"]["total_tokens"] == 15
    assert debate["cost"] == pytest.approx(debate["usage"]["total_tokens"] / 1e6)
    assert not (await proxy.post_chat()).json()["debate"]["cached"]


async def test_transcript_numbers_rounds_across_stages(start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="43", strong="42")
    proxy = await start_proxy(make_cascade())
    debate = (await proxy.post_chat()).json()["debate"]
    transcript = (await proxy.http.get(f"/v1/debates/{debate['id']}")).json()
    turns = [(turn["round"], turn["details"]["stage"]) for turn in transcript["turns"]]
    assert (turns, debate["rounds"]) == ([(1, 0), (1, 0), (2, 1)], 2)
    results = [stage["result"] for stage in transcript["verdict"]["stages"]]
    assert results == ["rejected", "accepted"]


async def test_last_stage_streams_and_rejected_stage_does_not(start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="43", strong="The answer is 42.")
    proxy = await start_proxy(make_cascade({**VOTE, "judge": True}, STRONG))
    chunks = parse_events((await proxy.post_chat(stream=True)).text)
    assert get_streamed_text(chunks) == "The answer is 42."
    assert [bool(body.get("stream")) for body in upstream.bodies] == [False, False, True]
    assert chunks[-1]["debate"]["stage"] == 1


async def test_failure_of_last_stage_does_not_return_a_rejected_answer(start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="43", strong=400)
    assert (await (await start_proxy(make_cascade())).post_chat()).status_code == 400


async def test_tool_calls_escalate_through_the_responses_api(start_proxy, upstream):
    amounts = {"a": 900, "b": 9, "strong": 90}
    upstream.script = lambda received: {
        "tool_calls": [make_tool_call("refund", amount=amounts[received.body["model"]])]
    }
    proxy = await start_proxy(make_cascade())
    tools = [{"type": "function", "name": "refund", "parameters": {"type": "object"}}]
    response = await proxy.create_sdk_client().responses.create(model="m", input="Go", tools=tools)
    assert [item.arguments for item in response.output] == ['{"amount": 90}']
    assert response.debate["stage"] == 1


@pytest.mark.parametrize(("text", "stage"), [('{"a": 1}', 0), ("Not JSON.", 1)])
async def test_direct_stage_escalates_only_an_invalid_response(start_proxy, upstream, text, stage):
    upstream.script = script_by_model(a=text, strong='{"a": 2}')
    proxy = await start_proxy(make_cascade({"protocol": "direct"}, STRONG, model="a"))
    response = await proxy.post_chat(response_format={"type": "json_object"})
    assert response.json()["debate"]["stage"] == stage


@pytest.mark.parametrize(
    ("answers", "stage", "calls"),
    [("1111", 0, 2), ("1211", 0, 4), ("1231", 1, 5), ("121", 1, 3)],
)
async def test_adaptive_stage_samples_only_while_it_can_reach_its_lead(
    start_proxy, upstream, answers, stage, calls
):
    responses = {f"m{index}": answer for index, answer in enumerate(answers)}
    upstream.script = script_by_model(**responses, strong="7")
    adaptive = {"protocol": "adaptive", "agents": [{"model": m} for m in responses], "rounds": 1}
    debate = (await (await start_proxy(make_cascade(adaptive, STRONG))).post_chat()).json()[
        "debate"
    ]
    assert (debate["stage"], debate["calls"]) == (stage, calls)


@pytest.mark.parametrize(("min_agreement", "stage"), [(0.6, 0), (0.67, 0), (0.7, 1)])
async def test_min_agreement_replaces_unanimity(start_proxy, upstream, min_agreement, stage):
    upstream.script = script_by_model(a="42", b="42", c="41", strong="42")
    vote = {"agents": [{"model": m} for m in "abc"], "rounds": 1, "min_agreement": min_agreement}
    debate = (await (await start_proxy(make_cascade(vote, STRONG))).post_chat()).json()["debate"]
    assert (debate["stage"], debate["abstained"]) == (stage, False)


async def test_person_judges_the_leading_answers_after_a_restart(start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="42", debater="My answer is correct.")
    debate_stage = {"protocol": "adversarial", "model": "debater", "rounds": 1}
    endpoint = make_cascade(VOTE, {**debate_stage, "judge": {"human": True}})
    proxy = await start_proxy(endpoint)
    request = asyncio.create_task(proxy.post_chat())

    async def list_reviews():
        return (await proxy.http.get("/v1/reviews")).json()["data"]

    (review,) = await wait_until(list_reviews)
    assert sorted(review["positions"]) == ["41", "42"]
    # A second server has only the stored state.
    replica, path = await start_proxy(endpoint), f"/v1/debates/{review['id']}"
    assert (await replica.http.post(f"{path}/questions", json={"question": "Why?"})).is_success
    verdict = {"winner": review["positions"].index("42"), "confidence": 0.9}
    transcript = (await replica.http.post(f"{path}/verdict", json=verdict)).json()
    completion = (await request).json()
    assert completion["choices"][0]["message"]["content"] == "42"
    assert (completion["debate"]["stage"], completion["debate"]["decided_by"]) == (1, "human")
    assert get_models(upstream) == ["a", "b", *["debater"] * 4]
    rounds = [turn["round"] for turn in transcript["turns"]]
    assert rounds == sorted(rounds)


@pytest.mark.parametrize(
    "stages",
    [
        [],
        [{"protocol": "cascade", "stages": [STRONG]}],
        [{"agnets": 3}],
        [{"review": {"tools": ["*"]}}, STRONG],
        [{"protocol": "adversarial", "judge": {"human": True}}, STRONG],
    ],
)
def test_invalid_stages_are_rejected(stages):
    with pytest.raises(ValidationError):
        Endpoint.model_validate({"protocol": "cascade", "stages": stages})


@pytest.mark.parametrize(("second", "calls", "decided_by"), [("42", 2, "vote"), ("41", 3, "judge")])
async def test_judge_when_disagreement_is_skipped_after_a_unanimous_vote(
    start_proxy, upstream, second, calls, decided_by
):
    upstream.script = script_by_model(a="42", b=second, strong="42")
    proxy = await start_proxy({**VOTE, "judge": {"model": "strong", "when": "disagreement"}})
    debate = (await proxy.post_chat()).json()["debate"]
    assert (debate["calls"], debate["decided_by"]) == (calls, decided_by)


async def test_review_judge_cannot_read_the_source_of_a_stage(start_proxy, upstream):
    def generate_response(received):
        if received.body["model"] == "author":
            return {"content": SOURCE, "tool_calls": [make_tool_call("delete_file", path="a")]}
        return "No verdict."

    upstream.script = generate_response
    stage = {"protocol": "adversarial", "model": "author", "source": SOURCE}
    roles = {key: {"model": "reviewer"} for key in ("defender", "challenger", "judge")}
    proxy = await start_proxy(make_cascade(stage, review={"tools": ["delete_*"], **roles}))
    tools = [{"type": "function", "function": {"name": "delete_file"}}]
    message = (await proxy.post_chat(tools=tools)).json()["choices"][0]["message"]
    review_bodies = [body for body in upstream.bodies if body["model"] == "reviewer"]
    assert review_bodies and "ZEBRA" not in str(review_bodies)
    assert not message.get("tool_calls")


@pytest.mark.parametrize(
    "last_stage",
    [STRONG, {"protocol": "adversarial", "model": "strong", "positions": ["41", "42"]}],
)
async def test_reviewer_cannot_read_the_source_of_a_rejected_stage(
    start_proxy, upstream, last_stage
):
    critique = f"It says: {SOURCE}\nVerdict: violates"
    upstream.script = script_by_model(author=SOURCE, critic=critique, strong="42")
    constitution = {"protocol": "constitution", "principles": ["Be brief."], "source": SOURCE}
    constitution |= {"model": "author", "judge": {"model": "critic"}}
    keys = {
        "app": {"key": "a" * 20},
        "reviewer": {"key": "r" * 20, "tenant": "app", "role": "reviewer"},
    }
    proxy = await start_proxy(make_cascade(constitution, last_stage), keys=keys)
    debate = (await proxy.post_chat(key="a" * 20)).json()["debate"]
    headers = {"authorization": f"Bearer {'r' * 20}"}
    response = await proxy.http.get(f"/v1/debates/{debate['id']}", headers=headers)
    assert (debate["stage"], response.status_code) == (1, 200)
    assert "ZEBRA" not in response.text


async def test_stage_that_only_refutes_its_position_escalates(start_proxy, upstream):
    def generate_response(received):
        if received.body["model"] == "judge":
            return make_judge_response(NEGATED_POSITION.format(position="41"), received)
        return "42"

    upstream.script = generate_response
    stage = {"protocol": "judge_only", "positions": ["41"], "judge": {"model": "judge"}}
    completion = (await (await start_proxy(make_cascade(stage, STRONG))).post_chat()).json()
    assert completion["choices"][0]["message"]["content"] == "42"


async def test_shadow_mode_answers_with_the_model_of_the_last_stage(start_proxy, upstream):
    proxy = await start_proxy(endpoints={"smart": make_cascade(shadow=0)})
    assert (await proxy.post_chat(model="smart")).is_success
    assert get_models(upstream) == ["strong"]


async def test_stage_upstream_applies_only_to_the_models_of_that_stage(start_proxy, upstream):
    async with ScriptedUpstream() as other:
        upstream.script = script_by_model(a="41", b="43", judge="No verdict.")
        other.script = lambda received: {"tool_calls": [make_tool_call("delete_file")]}
        review = {"tools": ["delete_*"], "judge": {"model": "judge"}}
        review |= {key: {"model": "a"} for key in ("defender", "challenger")}
        proxy = await start_proxy(
            make_cascade(VOTE, {**STRONG, "upstream": "other"}, review=review),
            upstreams={"main": {"base_url": upstream.url}, "other": {"base_url": other.url}},
        )
        await proxy.post_chat()
    assert (set(get_models(upstream)), get_models(other)) == ({"a", "b", "judge"}, ["strong"])


def test_unknown_upstream_of_a_stage_is_rejected():
    endpoints = {"smart": make_cascade(VOTE, {**STRONG, "upstream": "missing"})}
    upstreams = {"main": {"base_url": "http://127.0.0.1/v1"}}
    with pytest.raises(ValidationError, match="missing"):
        Settings.model_validate({"upstreams": upstreams, "endpoints": endpoints})


@pytest.mark.parametrize("stream", [False, True])
async def test_abstention_returns_no_rejected_text_in_any_api(start_proxy, upstream, stream):
    upstream.script = script_by_model(a="Alpha", b="Bravo")
    proxy = await start_proxy(make_cascade(VOTE, {**VOTE, "min_agreement": 1, "judge": True}))
    for _ in range(2):
        chat = await proxy.post_chat(stream=stream, n=2, temperature=0)
        body = {"model": "m", "input": "Who won?", "stream": stream}
        for response in (chat, await proxy.http.post("/v1/responses", json=body)):
            assert '"abstained":true' in response.text and '"cached":true' not in response.text
            assert "lpha" not in response.text and "ravo" not in response.text


async def test_timeout_of_a_human_judge_returns_no_rejected_answer(start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="43", debater="My answer is correct.")
    stage = {"protocol": "adversarial", "model": "debater", "rounds": 1}
    judge = {"human": True, "timeout_seconds": 0.1}
    proxy = await start_proxy(make_cascade(VOTE, {**stage, "judge": judge}))
    completion = (await proxy.post_chat()).json()
    assert (completion["debate"]["stage"], completion["debate"]["degraded"]) == (1, True)
    assert not any(map(str.isdigit, completion["choices"][0]["message"]["content"]))


@pytest.mark.parametrize(
    ("limit", "code"),
    [
        ({"deadline_seconds": 1}, "deadline_exceeded"),
        ({"tokens_per_debate": 35}, "debate_budget_exceeded"),
    ],
)
async def test_limits_cover_all_stages(start_proxy, upstream, limit, code):
    async def generate_response(received):
        if received.body["model"] == "strong":
            await asyncio.sleep(30)
        return {"a": "41", "b": "43"}[received.body["model"]]

    upstream.script = generate_response
    proxy = await start_proxy(make_cascade(**limit))
    assert (await proxy.post_chat()).json()["error"]["code"] == code


async def test_calibration_without_threshold_keeps_sampling_to_lead(start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="42", c="42", d="42")
    calibration = {"models": list("abcd"), "sample_size": 10, "intercept": 0}
    agents = [{"model": model} for model in "abcd"]
    stage = {"protocol": "adaptive", "agents": agents, "rounds": 1, "calibration": calibration}
    proxy = await start_proxy(make_cascade(stage, STRONG))
    debate = (await proxy.post_chat()).json()["debate"]
    assert (debate["stage"], debate["calls"], debate["confidence"]) == (0, 4, 0.5)


async def test_stage_below_min_agreement_skips_its_judge(start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="43", strong="42")
    stage = {**VOTE, "judge": {"model": "judge"}, "min_agreement": 0.6}
    proxy = await start_proxy(make_cascade(stage, STRONG))
    assert (await proxy.post_chat()).json()["debate"]["stage"] == 1
    assert get_models(upstream) == ["a", "b", "strong"]
