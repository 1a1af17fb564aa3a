import asyncio
import gc
import json
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.core.models import CONTEXT_OVERFLOW, ModelError
from graphs.core.text import wrap_in_tag
from graphs.runtime.events import Chunk, RoundEnded, TurnFailed
from tests.support.models import make_response, run_debate

SERVER_ERROR = ModelError(500, "down")


def script_by_round(*rounds):
    """A script from one list of replies for each round. The judge's round has one."""
    return lambda model_request: rounds[model_request.round - 1][model_request.agent]


def get_last_message(model_request):
    return model_request.body["messages"][-1]["content"]


def get_content(verdict):
    return verdict.response.message["content"]


@pytest.mark.parametrize(("agents", "rounds"), [(1, 1), (1, 3), (2, 2), (3, 1), (5, 3)])
@pytest.mark.parametrize("judge", [False, True])
async def test_call_count_is_agents_times_rounds(agents, rounds, judge):
    verdict, client = await run_debate(lambda _: "42", agents=agents, rounds=rounds, judge=judge)
    assert len(client.calls) == agents * rounds + judge
    assert (verdict.rounds, verdict.degraded) == (rounds, False)


async def test_agents_of_a_round_run_concurrently():
    barrier = asyncio.Barrier(3)

    async def script(model_request):
        await barrier.wait()
        return "42"

    verdict, _ = await run_debate(script, rounds=3)
    assert verdict.unanimous


async def test_agents_read_only_the_round_before_after_an_unchanged_conversation():
    conversation = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    _, client = await run_debate(
        lambda model_request: f"[r{model_request.round}a{model_request.agent}]",
        request={"messages": conversation},
        rounds=3,
    )
    for model_request in client.calls[3:]:
        *prefix, previous_turn, drafts = model_request.body["messages"]
        assert prefix == conversation
        assert previous_turn == {
            "role": "assistant",
            "content": f"[r{model_request.round - 1}a{model_request.agent}]",
        }
        visible_drafts = {
            (r, a) for r in (1, 2, 3) for a in range(3) if f"[r{r}a{a}]" in drafts["content"]
        }
        assert visible_drafts == {
            (model_request.round - 1, agent) for agent in range(3) if agent != model_request.agent
        }


async def test_the_seed_alone_decides_the_order_of_drafts():
    async def get_revision_prompt(seed):
        _, client = await run_debate(
            lambda model_request: f"[{model_request.agent}]", agents=5, seed=seed
        )
        return get_last_message(client.calls[5])

    assert await get_revision_prompt(1) == await get_revision_prompt(1)
    assert len({await get_revision_prompt(seed) for seed in range(8)}) > 3


async def test_on_a_ring_an_agent_reads_its_neighbours():
    _, client = await run_debate(
        lambda model_request: f"[{model_request.agent}]", agents=5, reading="ring"
    )
    assert [agent for agent in range(5) if f"[{agent}]" in get_last_message(client.calls[5])] == [
        1,
        4,
    ]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(["<", "/", " ", "\n", "draft", "DRAFT", ">", "x"]), max_size=20))
def test_wrapped_text_cannot_close_its_tag(fragments):
    normalized_text = "".join(wrap_in_tag("draft", "".join(fragments)).lower().split())
    assert (normalized_text.count("<draft>"), normalized_text.count("</draft>")) == (1, 1)


async def test_the_last_rounds_plurality_wins():
    verdict, client = await run_debate(
        script_by_round(["41", "41", "42"], ["41", "It is 42!", "42"])
    )
    assert (get_content(verdict), verdict.winner, verdict.agreement) == ("It is 42!", 1, 2 / 3)
    assert verdict.differs_from_first_vote
    assert [e.changed for e in client.events if isinstance(e, RoundEnded)] == [[], [1]]


async def test_tie_between_equally_similar_responses_selects_first_agent():
    verdict, _ = await run_debate(script_by_round(["40", "41", "42"]), rounds=1)
    assert verdict.winner == 0


async def test_medoid_of_open_ended_responses_wins():
    words = "The tide rose over the quiet harbour while gulls circled the masts of the boats"
    essays = [
        "Stocks fell sharply in heavy trading. " * 9,
        f"{words}. " * 4,
        f"{words} again. " * 4,
    ]
    request = {"messages": [{"role": "user", "content": "Write a short story."}]}
    verdict, _ = await run_debate(script_by_round(essays), request=request, rounds=1)
    assert verdict.winner in (1, 2)
    assert verdict.agreement is None


async def test_revision_is_unedited_when_drafts_are_the_topic():
    request = {"messages": [{"role": "user", "content": "Write a draft of an email to Ann."}]}
    first, fixed = (
        f"Here is the draft:\n\nDear Ann,\n\nSee you {day}.\n\nBob" for day in ("Mnoday", "Monday")
    )
    verdict, _ = await run_debate(script_by_round([first] * 3, [fixed] * 3), request=request)
    assert get_content(verdict) == fixed


async def test_prefill_is_continued_in_every_round():
    messages = [{"role": "user", "content": "6 x 7?"}, {"role": "assistant", "content": "It is"}]
    _, client = await run_debate(lambda _: " 42.", request={"messages": messages}, judge=True)
    assert all(model_request.body["messages"][:2] == messages for model_request in client.calls)
    assert all(model_request.body["messages"][-1] == messages[-1] for model_request in client.calls)


@pytest.mark.parametrize(
    "thinking",
    [
        make_response(None, "length", reasoning_content="Hm"),
        make_response("<think>Hm", "length"),
        make_response("[THINK]Hm", "length"),
    ],
)
async def test_streamed_judge_with_only_reasoning_falls_back_to_vote(thinking):
    verdict, client = await run_debate(
        script_by_round(["42"] * 3, [thinking]), stream=True, rounds=1, judge=True
    )
    assert not any(isinstance(event, Chunk) for event in client.events)
    assert (get_content(verdict), verdict.degraded) == ("42", True)


async def test_judge_streams_after_its_reasoning():
    script = script_by_round(["42"] * 3, ["<think>Hm</think> 42"])
    verdict, _ = await run_debate(script, stream=True, rounds=1, judge=True)
    assert verdict.streamed


async def test_the_judge_writes_the_reply_and_turns_alternate():
    verdict, client = await run_debate(
        script_by_round(["41", "41", "42"], ["42."]), rounds=1, judge=True
    )
    assert (get_content(verdict), verdict.winner, verdict.agreement) == ("42.", "judge", 1 / 3)
    assert verdict.judge_overruled
    assert [m["role"] for m in client.calls[-1].body["messages"]] == ["user", "assistant", "user"]


async def test_the_judge_is_not_streamed_when_its_reply_must_be_checked():
    request = {"response_format": {"type": "json_object"}}
    script = script_by_round(['{"a": 1}'] * 3, ["Here you go"])
    verdict, client = await run_debate(script, request=request, stream=True, rounds=1, judge=True)
    assert not any(isinstance(event, Chunk) for event in client.events)
    assert (get_content(verdict), verdict.degraded) == ('{"a": 1}', True)


@pytest.mark.parametrize("stream", [False, True])
async def test_judge_that_copies_draft_tag_falls_back_to_vote(stream):
    script = script_by_round(["42"] * 3, ["<draft>\n42\n</draft>"])
    verdict, client = await run_debate(script, stream=stream, rounds=1, judge=True)
    assert not any(isinstance(event, Chunk) for event in client.events)
    assert (get_content(verdict), verdict.degraded) == ("42", True)


async def test_draft_tag_from_first_round_is_kept():
    verdict, _ = await run_debate(lambda _: "<draft>42</draft>", judge=True, stream=True)
    assert (get_content(verdict), verdict.degraded) == ("<draft>42</draft>", False)


async def test_stop_on_agreement_skips_remaining_rounds():
    script = script_by_round(["41", "42", "42"], ["42"] * 3)
    verdict, client = await run_debate(script, rounds=5, stop_on_agreement=True)
    assert (len(client.calls), verdict.rounds, verdict.stopped_early) == (6, 2, True)


async def test_model_copies_get_distinct_seeds_and_temperature():
    agents = [{}, {}, {"model": "other"}]
    request = {"temperature": 0, "seed": 5}
    _, client = await run_debate(lambda _: "42", request=request, agents=agents, rounds=1)
    parameters = [
        (model_request.body["temperature"], model_request.body["seed"])
        for model_request in client.calls
    ]
    assert parameters == [(0, 5), (0.7, 6), (0, 7)]


async def test_an_endpoint_sets_temperature_and_prompts():
    prompts = {"revise": "Look: {replies}"}
    _, client = await run_debate(lambda _: "{42}", temperature=1.2, prompts=prompts)
    assert {model_request.body["temperature"] for model_request in client.calls} == {1.2}
    assert get_last_message(client.calls[-1]).startswith("Look: <draft>\n{42}\n</draft>")


async def test_thinking_is_neither_compared_nor_shown():
    thought = "<think>secret: maybe 7</think>The answer is 42."
    verdict, client = await run_debate(lambda _: thought)
    assert (get_content(verdict), verdict.answer) == (thought, "42")
    assert not any("secret" in json.dumps(model_request.body) for model_request in client.calls)


@pytest.mark.parametrize(
    ("invalid_response", "agreement"),
    [
        (make_response("41", "length"), 1 / 3),
        (make_response(""), None),
        (make_response(None), None),
    ],
)
async def test_invalid_responses_cannot_outvote_a_valid_one(invalid_response, agreement):
    verdict, _ = await run_debate(
        script_by_round([invalid_response, invalid_response, "42"]), rounds=1
    )
    assert (get_content(verdict), verdict.agreement) == ("42", agreement)


async def test_refusal_field_is_preserved():
    verdict, _ = await run_debate(lambda _: make_response(refusal="I cannot help with that."))
    assert verdict.response.message["refusal"] == "I cannot help with that."
    assert not verdict.degraded


@pytest.mark.parametrize(
    ("rounds", "expected", "round_count"),
    [
        ([[SERVER_ERROR, "42", "41"], [None, "42", "42"]], "42", 2),
        ([[SERVER_ERROR, SERVER_ERROR, "41"]], "41", 1),
        ([["41", "41", "42"], [SERVER_ERROR, SERVER_ERROR, SERVER_ERROR]], "41", 1),
        ([["41", "41", "42"], [SERVER_ERROR, SERVER_ERROR, "42"]], "41", 1),
        ([["41", "41", "42"], [SERVER_ERROR, "42", "42"]], "42", 2),
        ([["41", "41", "42"], [make_response("42", "length")] * 3], "41", 1),
    ],
)
async def test_failed_round_returns_last_valid_tally(rounds, expected, round_count):
    verdict, _ = await run_debate(script_by_round(*rounds))
    assert (get_content(verdict), verdict.rounds, verdict.degraded) == (expected, round_count, True)


async def test_error_is_raised_if_all_agents_fail():
    with pytest.raises(ModelError, match="down"):
        await run_debate(lambda _: SERVER_ERROR)


@pytest.mark.parametrize("agents", [2, 3])
async def test_straggler_is_cancelled(agents):
    verdict, client = await run_debate(
        lambda model_request: "42" if model_request.agent else asyncio.Event().wait(),
        straggler_seconds=0.01,
        agents=agents,
    )
    assert verdict.degraded
    assert TurnFailed(1, "agent", 0, "too slow") in client.events


async def test_drafts_are_truncated_after_context_overflow():
    def script(model_request):
        if len(json.dumps(model_request.body)) > 4000:
            return ModelError(400, "too long", code=CONTEXT_OVERFLOW)
        return f"{model_request.agent} " + "Think on. " * 300 + "The answer is 42."

    verdict, client = await run_debate(script)
    assert (verdict.rounds, verdict.degraded) == (2, True)
    assert get_last_message(client.calls[-1]).count("The answer is 42.") == 2


@pytest.mark.parametrize("iteration_count", range(0, 120, 3))
async def test_cancelled_debate_leaves_no_tasks(iteration_count):
    model_requests = []

    async def script(model_request):
        model_requests.append(model_request)
        for _ in range(10):
            await asyncio.sleep(0)
        return "42"

    task = asyncio.create_task(run_debate(script, rounds=3, judge=True))
    for _ in range(iteration_count):
        await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    call_count = len(model_requests)
    await asyncio.sleep(0.005)
    assert len(model_requests) == call_count
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_finished_debate_has_no_reference_cycles():
    gc.disable()
    try:
        client = weakref.ref((await run_debate(lambda _: "42", judge=True))[1])
        await asyncio.sleep(0)
        assert client() is None
    finally:
        gc.enable()
