"""Verification of a cascade's early answers, and the metrics of cascades and abstentions."""

import asyncio
import logging
from types import SimpleNamespace

import pytest

from tests.middleware.test_cascade import STRONG, VOTE, get_models, make_cascade, script_by_model
from tests.support.programs import wait_until

# Each scripted call uses 15 tokens, so it costs $1.50 for a cheap model and $15 for the strong one.
CHEAP_PRICES = {name: {"input": 1e5, "output": 1e5} for name in "ab"}
STRONG_PRICES = {"strong": {"input": 1e6, "output": 1e6}}
PRICES = CHEAP_PRICES | STRONG_PRICES
SPLIT_VOTE = {"agents": [{"model": "strong"}, {"model": "c"}], "rounds": 1}
ESSAY = "The sea is wide. Gulls circle above it, and boats return at dusk. It goes on forever."


async def wait_for_verification(proxy, result):
    await wait_until(lambda: proxy.get_metric("debate_verifications_total", result=result))


async def get_baseline_and_cost(proxy):
    names = ("debate_cascade_baseline_dollars_total", "debate_cascade_cost_dollars_total")
    return pytest.approx([await proxy.get_metric(name) for name in names])


async def list_debates(proxy):
    return (await proxy.http.get("/console/api/debates")).json()["data"]


@pytest.mark.parametrize("stream", [False, True])
async def test_verification_runs_after_the_response_and_counts_as_cost(
    start_proxy, upstream, stream
):
    release = asyncio.Event()

    async def respond_after_release(received):
        if received.body["model"] == "strong":
            await release.wait()
        return "42"

    upstream.script = respond_after_release
    proxy = await start_proxy(make_cascade(verification_rate=1), prices=PRICES)
    debate_id = (await proxy.post_chat(stream=stream)).headers["x-debate-id"]
    assert await get_baseline_and_cost(proxy) == [15, 3]
    release.set()
    await wait_for_verification(proxy, "same")
    assert upstream.bodies[2] == {**upstream.bodies[0], "model": "strong"}
    assert (await proxy.http.get(f"/v1/debates/{debate_id}")).json()["cost"] == pytest.approx(3)
    assert await get_baseline_and_cost(proxy) == [15, 18]
    assert await proxy.get_metric("debate_cost_dollars_total") == pytest.approx(18)
    assert await proxy.get_metric("debate_verification_tokens_total") == 15
    for name in ("stage_answers_total", "verdicts_total", "rounds_count"):
        assert await proxy.get_metric(f"debate_{name}") == 1
    for name in ("shadow_tokens", "saved_dollars", "early_stops"):
        assert await proxy.get_metric(f"debate_{name}_total") == 0


async def test_mismatch_is_logged_with_both_transcripts(start_proxy, upstream, caplog):
    caplog.set_level(logging.INFO, "debate")
    upstream.script = script_by_model(a="41", b="41", strong="42")
    proxy = await start_proxy(make_cascade(verification_rate=1))
    completion = (await proxy.post_chat()).json()
    await wait_for_verification(proxy, "changed")
    (fields,) = [entry.fields for entry in caplog.records if entry.msg == "answers differ"]
    transcript = (await proxy.http.get(f"/v1/debates/{fields['background_debate_id']}")).json()
    assert transcript["verifies"] == fields["debate_id"] == completion["debate"]["id"]
    assert transcript["verdict"]["content"] == "42"
    cached = (await proxy.post_chat()).json()
    assert (cached["debate"]["cached"], cached["choices"]) == (True, completion["choices"])
    await asyncio.sleep(0.1)
    assert get_models(upstream) == ["a", "b", "strong"]


@pytest.mark.parametrize(
    ("stages", "responses", "result", "call_count"),
    [
        ((VOTE, STRONG), {"strong": 400}, "failed", 3),
        ((VOTE, {**SPLIT_VOTE, "min_agreement": 1}), {"c": "41"}, "undecided", 4),
        (({"protocol": "direct", "model": "a"}, STRONG), {"a": ESSAY}, "open_ended", 1),
    ],
)
async def test_inconclusive_verification_is_not_a_mismatch(
    start_proxy, upstream, stages, responses, result, call_count
):
    upstream.script = script_by_model(**{"a": "42", "b": "42", "strong": "42", **responses})
    proxy = await start_proxy(make_cascade(*stages, verification_rate=1))
    messages = [{"role": "user", "content": "Tell me something."}]
    assert (await proxy.post_chat(messages=messages, store=False)).is_success
    await wait_for_verification(proxy, result)
    assert len(upstream.received) == call_count
    assert await proxy.get_metric("debate_abstentions_total") == 0
    assert await list_debates(proxy) == []


async def test_verification_rate_selects_a_share_of_early_answers(start_proxy, monkeypatch):
    random_values = iter([0.1, 0.3, 0.9, 0.2])
    generator = SimpleNamespace(random=lambda: next(random_values))
    monkeypatch.setattr("middleware.service.comparisons.random", generator)
    proxy = await start_proxy(make_cascade(verification_rate=0.25, cache="never"))
    for _ in range(4):
        await proxy.post_chat()

    async def has_two_verifications():
        return await proxy.get_metric("debate_verifications_total") == 2

    await wait_until(has_two_verifications)
    assert await proxy.get_metric("debate_upstream_calls_total") == 10


async def test_exhausted_verification_budget_skips_only_verifications(start_proxy, upstream):
    endpoint = make_cascade(verification_rate=1, verification_tokens_per_day=20, cache="never")
    proxy = await start_proxy(endpoint)
    for result in ("same", "skipped"):
        assert (await proxy.post_chat()).is_success
        await wait_for_verification(proxy, result)
    assert get_models(upstream).count("strong") == 1


@pytest.mark.parametrize(("verification_rate", "status"), [(0, 200), (1, 429)])
async def test_verification_counts_in_the_key_budget(start_proxy, verification_rate, status):
    endpoint = make_cascade(verification_rate=verification_rate, cache="never")
    # A request is admitted with 18 tokens left. It uses 30, and its verification 15.
    proxy = await start_proxy(endpoint, keys={"app": {"key": "k", "tokens_per_day": 55}})
    assert (await proxy.post_chat(key="k")).is_success
    if verification_rate:
        await wait_for_verification(proxy, "same")
    assert (await proxy.post_chat(key="k")).status_code == status


async def test_escalation_costs_more_than_the_baseline_and_is_not_verified(start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="43", strong="42")
    proxy = await start_proxy(make_cascade(verification_rate=1), prices=PRICES)
    await proxy.post_chat(n=2)
    await asyncio.sleep(0.1)
    assert await get_baseline_and_cost(proxy) == [30, 36]
    assert await proxy.get_metric("debate_stage_answers_total", stage="1") == 2
    assert await proxy.get_metric("debate_stage_cost_dollars_total", stage="0") == pytest.approx(6)
    assert await proxy.get_metric("debate_verifications_total") == 0


@pytest.mark.parametrize(("protocol", "baseline"), [("panel", 75), ("adaptive", 30)])
async def test_baseline_counts_the_calls_that_the_last_stage_always_makes(
    start_proxy, protocol, baseline
):
    last_stage = {"protocol": protocol, "model": "strong", "agents": 5}
    proxy = await start_proxy(make_cascade(VOTE, last_stage), prices=PRICES)
    await proxy.post_chat()
    assert await get_baseline_and_cost(proxy) == [baseline, 3]


@pytest.mark.parametrize("prices", [CHEAP_PRICES, STRONG_PRICES])
async def test_unknown_price_is_omitted_from_the_net_savings(start_proxy, prices):
    proxy = await start_proxy(make_cascade(verification_rate=1), prices=prices)
    await proxy.post_chat()
    await wait_for_verification(proxy, "same")
    assert await get_baseline_and_cost(proxy) == [0, 0]
    assert await proxy.get_metric("debate_cascade_unpriced_total") == 2


async def test_tokens_per_debate_covers_all_stages(start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="43", strong="42")
    proxy = await start_proxy(make_cascade(tokens_per_debate=33), prices=PRICES)
    assert (await proxy.post_chat()).json()["error"]["code"] == "debate_budget_exceeded"
    assert get_models(upstream) == ["a", "b"]
    assert await get_baseline_and_cost(proxy) == [0, 3]


async def test_round_changes_are_not_counted_across_stages(start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="43", strong="42")
    proxy = await start_proxy(make_cascade(VOTE, {"model": "strong", "agents": 2, "rounds": 2}))
    await proxy.post_chat()
    assert await proxy.get_metric("debate_round_leaders_total", round="2") == 0
    assert await proxy.get_metric("debate_round_leaders_total", round="3") == 1


async def test_shadow_cascade_answers_with_the_last_stage_and_saves_nothing(start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="41", strong="42")
    proxy = await start_proxy(make_cascade(shadow=1, verification_rate=1), prices=PRICES)
    assert (await proxy.post_chat()).json()["choices"][0]["message"]["content"] == "42"
    await wait_until(lambda: proxy.get_metric("debate_shadow_debates_total", result="changed"))
    await asyncio.sleep(0.1)
    assert get_models(upstream) == ["a", "b", "strong"]
    assert await proxy.get_metric("debate_stage_answers_total", stage="0") == 1
    assert await get_baseline_and_cost(proxy) == [0, 0]


async def test_abstention_counts_only_if_an_app_receives_it(start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="43")
    endpoint = {**VOTE, "min_agreement": 1}
    proxy = await start_proxy(endpoint, endpoints={"trial": {**endpoint, "shadow": 1}})
    await proxy.post_chat()
    await proxy.post_chat(model="trial")
    await wait_until(lambda: proxy.get_metric("debate_shadow_debates_total", result="undecided"))
    assert await proxy.get_metric("debate_abstentions_total", endpoint="default") == 1
    assert await proxy.get_metric("debate_abstentions_total", endpoint="trial") == 0
    assert await proxy.get_metric("debate_verdicts_total") == 2
