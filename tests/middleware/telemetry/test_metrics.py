from itertools import count

import pytest

from tests.support.upstream import make_error_response

PRICES = {"m": {"input": 1e5, "output": 2e5}}


def make_round_script(first_answers, revised_answers):
    """Return a script that cycles through each round's answers."""
    call_counter = count()

    def generate_reply(received):
        answers = first_answers if received.is_first_round else revised_answers
        return f"The answer is {answers[next(call_counter) % len(answers)]}."

    return generate_reply


@pytest.mark.parametrize(
    ("first_answers", "revised_answers", "leader_changes", "answer_changes"),
    [((41, 41, 40), (42,), 1, 3), ((42, 42, 41), (42,), 0, 1), (("0.5",), ("1/2",), 0, 0)],
)
async def test_round_metrics_count_changes_tokens_and_cost(
    start_proxy, upstream, first_answers, revised_answers, leader_changes, answer_changes
):
    upstream.script = make_round_script(first_answers, revised_answers)
    proxy = await start_proxy({"agents": 3, "rounds": 2}, prices=PRICES)
    await proxy.post_chat()
    assert await proxy.get_metric("debate_round_leaders_total", round="2") == 1
    assert await proxy.get_metric("debate_round_leaders_total", changed="true") == leader_changes
    assert await proxy.get_metric("debate_final_answers_total", changed="true") == leader_changes
    assert await proxy.get_metric("debate_round_answers_total", round="2") == 3
    assert await proxy.get_metric("debate_round_answers_total", changed="true") == answer_changes
    assert await proxy.get_metric("debate_round_agreement_sum", round="2") == 1
    assert await proxy.get_metric("debate_round_tokens_total", round="2") == 45
    assert await proxy.get_metric("debate_round_cost_dollars_total", round="2") == pytest.approx(6)


async def test_cache_hit_and_early_stop_count_savings(start_proxy):
    proxy = await start_proxy({"rounds": 3, "stop_on_agreement": True}, prices=PRICES)
    for _ in range(2):
        await proxy.post_chat(temperature=0)
    assert await proxy.get_metric("debate_tokens_total") == 45
    assert await proxy.get_metric("debate_early_stops_total") == 1
    assert await proxy.get_metric("debate_saved_tokens_total", reason="early_stop") == 90
    assert await proxy.get_metric("debate_saved_dollars_total", reason="cache") == pytest.approx(6)


async def test_a_request_cannot_add_a_label_value(start_proxy, upstream):
    upstream.script = lambda received: make_error_response(400, code="private")
    proxy = await start_proxy()
    await proxy.post_chat(model="private")
    await proxy.post_chat(base="/e/private/v1")
    assert await proxy.get_metric("debate_upstream_calls_total", result="rejected") > 0
    assert await proxy.get_metric("debate_requests_total", status="404") == 1
    assert "private" not in (await proxy.http.get("/metrics")).text


async def test_metrics_key_requires_authentication(start_proxy):
    proxy = await start_proxy(metrics_key="scraper")
    for key, status in (("wrong", 401), ("scraper", 200)):
        response = await proxy.http.get("/metrics", headers={"authorization": f"Bearer {key}"})
        assert response.status_code == status
