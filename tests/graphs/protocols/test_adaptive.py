import asyncio
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphs.core.models import ModelError
from tests.support.models import make_response, run_debate


async def run_adaptive(samples, revision_script=None, **options):
    def script(model_request):
        return (
            samples[model_request.agent]
            if model_request.round == 1
            else revision_script(model_request)
        )

    options = {"agents": len(samples), "rounds": 1, **options}
    return await run_debate(script, "adaptive", **options)


@pytest.mark.parametrize(
    ("samples", "calls", "answer"),
    [("111111111", 2, "1"), ("121111111", 4, "1"), ("123222222", 5, "2"), ("121212121", 9, "1")],
)
async def test_sampling_stops_at_margin_of_two(samples, calls, answer):
    verdict, client = await run_adaptive(samples)
    assert (len(client.calls), verdict.answer) == (calls, answer)
    assert verdict.stopped_early == (calls < 9)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.text("123", min_size=1, max_size=9))
def test_batches_request_no_more_samples_than_sequential_sampling(samples):
    def compute_margin(count):
        first, second, *_ = [n for _, n in Counter(samples[:count]).most_common()] + [0]
        return first - second

    max_count = len(samples)
    expected_count = next(
        (n for n in range(2, max_count) if compute_margin(n) >= min(2, max_count - n)), max_count
    )
    verdict, client = asyncio.run(run_adaptive(samples))
    assert len(client.calls) == expected_count
    assert verdict.answer == Counter(samples[:expected_count]).most_common(1)[0][0]


async def test_a_split_is_debated_by_one_representative_for_each_answer():
    verdict, client = await run_adaptive("12121", lambda model_request: "2", rounds=3)
    assert [model_request.agent for model_request in client.calls if model_request.round == 2] == [
        0,
        1,
    ]
    # Three first votes for 1, against two first votes and two revised ones for 2.
    assert (verdict.answer, verdict.agreement, verdict.rounds) == ("2", 4 / 7, 2)


async def test_one_changed_vote_does_not_override_initial_votes():
    verdict, _ = await run_adaptive(
        "12131", lambda model_request: str(model_request.agent + 1), rounds=2, lead=3
    )
    assert verdict.answer == "1"


@pytest.mark.parametrize(("samples", "winner"), [("1212", "judge"), ("121", 0)])
async def test_the_judge_is_called_only_on_a_tie(samples, winner):
    verdict, _ = await run_adaptive(samples, lambda model_request: "2", judge=True)
    assert verdict.winner == winner


async def test_an_open_ended_request_gets_three_samples_and_a_synthesis():
    request = {"messages": [{"role": "user", "content": "Write a poem about rain."}]}
    poems = [f"Rain number {n} falls on the roof,\nand the night goes on.\n" * 4 for n in range(9)]
    verdict, client = await run_adaptive(poems, lambda model_request: poems[8], request=request)
    assert [model_request.role for model_request in client.calls] == ["agent"] * 3 + ["judge"]
    assert (verdict.response.message["content"], verdict.agreement) == (poems[8], None)


async def test_empty_and_failed_samples_abstain():
    verdict, _ = await run_adaptive(["", "", "", "7", "7", "8"])
    assert (verdict.answer, verdict.degraded) == ("7", False)
    verdict, _ = await run_adaptive([ModelError(500, "down"), "7", "7", "8"])
    assert (verdict.answer, verdict.degraded) == ("7", True)


async def test_hung_sample_times_out():
    verdict, _ = await run_debate(
        lambda model_request: (
            asyncio.Event().wait() if model_request.agent == 2 else "12"[model_request.agent]
        ),
        "adaptive",
        rounds=1,
        straggler_seconds=0.05,
    )
    assert (verdict.answer, verdict.degraded) == ("1", True)


async def test_invalid_samples_do_not_end_sampling():
    request = {"response_format": {"type": "json_object"}}
    verdict, _ = await run_adaptive(["42", "42", '{"a": 42}', '{"a": 42}', "1"], request=request)
    assert (verdict.response.message["content"], verdict.degraded) == ('{"a": 42}', False)


async def test_confident_replies_weigh_more():
    def make_scored_response(text, logprob):
        response = make_response(text)
        return replace(
            response, choice={**response.choice, "logprobs": {"content": [{"logprob": logprob}]}}
        )

    verdict, client = await run_adaptive(
        [
            make_scored_response("1", -3),
            make_scored_response("1", -3),
            make_scored_response("2", 0),
        ],
        weighting="confidence",
        lead=3,
    )
    assert all(model_request.body["logprobs"] for model_request in client.calls)
    assert (verdict.answer, verdict.response.choice["logprobs"]) == ("2", None)


async def test_brief_replies_weigh_more():
    samples = [
        make_response("1", tokens=900),
        make_response("2", tokens=100),
        make_response("2", tokens=100),
        *"1111",
    ]
    verdict, client = await run_adaptive(samples, weighting="brevity", lead=1.1)
    assert (verdict.answer, len(client.calls)) == ("2", 3)
