"""Cascades, confidence and abstentions in the console."""

from playwright.async_api import expect

from tests.middleware.test_cascade import STRONG, VOTE, make_cascade, script_by_model
from tests.support.console import create_debate, get_button, get_card, use_mobile_viewport
from tests.support.programs import wait_until

PRICES = {
    **{name: {"input": 1, "output": 1} for name in "ab"},
    "strong": {"input": 50, "output": 50},
}
CALIBRATION = {"models": ["a", "b"], "sample_size": 100, "intercept": 1}


async def run_in_playground(page, proxy, endpoint_name="default", should_compare=False):
    await page.goto(f"{proxy.url}/console")
    await page.get_by_label("Question").fill("What is 6 times 7?")
    await page.get_by_label("Endpoint").select_option(endpoint_name)
    await expect(page.get_by_label("Model", exact=True)).to_be_hidden()
    if should_compare:
        await page.get_by_label("Compare with a single call").check()
    await get_button(page, "Run debate").click()
    await expect(page.get_by_role("status")).to_contain_text("Finished")


async def test_playground_compares_cascade_with_its_last_stage(page, start_proxy, upstream):
    upstream.script = script_by_model(a="42", b="42", strong="42")
    proxy = await start_proxy(make_cascade(), prices=PRICES)
    await run_in_playground(page, proxy, should_compare=True)
    card = get_card(page, "Debate")
    await expect(card.locator(".badge")).to_have_text(["Stage 1", "Accepted"])
    await expect(card.locator("dd").last).to_contain_text("0.04×")
    assert upstream.bodies[-1]["model"] == "strong"


async def test_transcript_gives_the_result_of_each_stage(page, start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="43", c="44", broken=400, strong="42")
    second_vote = {"agents": [{"model": "c"}, {"model": "b"}], "rounds": 1, "min_agreement": 1}
    endpoint = make_cascade(VOTE, {**STRONG, "model": "broken"}, second_vote, STRONG)
    proxy = await start_proxy(endpoint)
    debate_id = await create_debate(proxy)
    stages = (await proxy.http.get(f"/v1/debates/{debate_id}")).json()["verdict"]["stages"]
    assert [stage["reason"] for stage in stages[::2]] == ["split", "low_agreement"]
    await page.goto(f"{proxy.url}/console/debates/{debate_id}")
    card = get_card(page, "Verdict")
    expected_badges = ["Stage 4", "Rejected", "Failed", "Rejected", "Accepted"]
    await expect(card.locator(".badge")).to_have_text(expected_badges)
    await expect(card.get_by_role("listitem").nth(2)).to_contain_text("min_agreement")
    await expect(card).not_to_contain_text("only one")
    await expect(page.locator("header.round h2").last).to_contain_text("Stage 4")
    chips = page.locator("table.votes .chip")
    colors = await chips.evaluate_all("chips => chips.map((chip) => chip.dataset.color)")
    assert colors == ["0", "1", "2", "1"]
    async with use_mobile_viewport(page):
        await expect(card).to_be_visible()


async def test_abstention_shows_confidence_and_is_not_undecided(page, start_proxy, upstream):
    upstream.script = script_by_model(a="42", b="42")
    endpoint = {**VOTE, "calibration": CALIBRATION, "min_confidence": 0.9}
    proxy = await start_proxy(endpoint, endpoints={"private": {**endpoint, "transcripts": False}})
    for endpoint_name in ("private", "default"):
        await run_in_playground(page, proxy, endpoint_name)
        card = get_card(page, "Debate")
        await expect(card.locator(".badge")).to_have_text(["Abstained"])
        await expect(card.locator(".statistics")).to_contain_text("Confidence73%")
        await expect(card.locator(".chip")).to_have_count(0)
    await page.goto(f"{proxy.url}/console/debates")
    await expect(page.locator("tbody .badge")).to_have_text(["Abstained"])


async def test_verification_links_to_the_early_answer(page, start_proxy):
    proxy = await start_proxy(make_cascade(verification_rate=1))
    debate_id = await create_debate(proxy)
    await wait_until(lambda: proxy.get_metric("debate_verifications_total"))
    await page.goto(f"{proxy.url}/console/debates")
    await expect(page.locator("tbody .badge")).to_have_text(["Verification", "Stage 1"])
    await page.locator("tbody a").first.click()
    await expect(page.locator("header.round h2")).to_have_text(["Round 1"])
    await page.get_by_role("link", name="Open the answer").click()
    await expect(page).to_have_url(f"{proxy.url}/console/debates/{debate_id}")


async def test_human_judge_does_not_see_earlier_votes(page, start_proxy, upstream):
    upstream.script = script_by_model(a="41", b="42", debater="My answer is correct.")
    debate_stage = {"protocol": "adversarial", "model": "debater", "rounds": 1}
    proxy = await start_proxy(make_cascade(VOTE, {**debate_stage, "judge": {"human": True}}))
    debate_id = await create_debate(proxy, headers={"prefer": "respond-async"})
    await page.goto(f"{proxy.url}/console/reviews/{debate_id}")
    await expect(page.locator("article.turn h3")).to_have_text(["Debater A", "Debater B"])
    await expect(page.locator(".vote")).to_have_count(0)
