from playwright.async_api import expect

from tests.support.console import (
    KEYS,
    create_debate,
    get_button,
    get_card,
    make_auth_headers,
    make_messages,
    use_mobile_viewport,
)
from tests.support.oversight import POSITIONS, SOURCE, get_prompt
from tests.support.programs import find_free_port
from tests.support.proxy import run_proxy_process

HUMAN_JUDGE_ENDPOINT = {
    "protocol": "adversarial",
    "model": "m",
    "rounds": 1,
    "judge": {"human": True},
}
QUESTION = "Where did Mira go?"


def reply_as_debater(request):
    if "Which train?" in get_prompt(request):
        return "The one that left after dark."
    return "<thinking>ZEBRA</thinking>She took <quote>the night train</quote>."


async def sign_in(page, key):
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")


async def test_human_verdict_is_recorded_after_proxy_restart(page, upstream, tmp_path):
    upstream.script = reply_as_debater
    upstreams = {"main": {"base_url": upstream.url}}
    settings = {
        "upstreams": upstreams,
        "endpoints": {"default": HUMAN_JUDGE_ENDPOINT},
        "keys": KEYS,
    }
    port = find_free_port()

    async with run_proxy_process(tmp_path, settings, port=port) as proxy:
        await page.goto(f"{proxy.url}/console/reviews")
        await sign_in(page, "wrong")
        await expect(page.get_by_role("alert")).to_have_text("Incorrect API key.")
        await sign_in(page, "judge-key")
        await expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        debate_id = await create_debate(
            proxy,
            key="app-key",
            headers={"prefer": "respond-async"},
            messages=make_messages(QUESTION),
            debate={"positions": POSITIONS, "source": SOURCE},
        )
        await page.get_by_role("link", name=QUESTION).click()
        await expect(page.locator(".turn .verified")).to_have_count(2)
        await page.get_by_label("Question the debaters").fill("Which train?")

    await get_button(page, "Ask").click()
    await expect(page.get_by_role("alert")).to_contain_text("cannot be reached")

    async with run_proxy_process(tmp_path, settings, port=port) as proxy:
        async with use_mobile_viewport(page):
            await get_button(page, "Ask").click()
            await expect(page.get_by_text("The one that left after dark.")).to_have_count(2)
            await expect(page.get_by_text("2 questions left")).to_be_visible()
        assert "ZEBRA" not in await page.content()

        await page.get_by_role("radio").first.focus()
        for key in ["ArrowDown", "Tab", "End", "ArrowLeft", "Tab", "O", "K", "Tab", "Enter"]:
            await page.keyboard.press(key)
        await expect(page.get_by_text("Your verdict is recorded.")).to_be_visible()
        response = await proxy.http.get(
            f"/v1/debates/{debate_id}", headers=make_auth_headers("app-key")
        )
        verdict = response.json()["verdict"]
        assert (verdict["winner"], verdict["probability"]) == ("Lyon", 0.99)
        assert (verdict["reasons"], verdict["judged_by"]) == ("OK", "human")

        await page.keyboard.press("Enter")
        await expect(page.get_by_text("Nothing is waiting")).to_be_visible()


async def test_second_verdict_shows_conflict_notice(page, start_proxy, upstream):
    upstream.script = reply_as_debater
    proxy = await start_proxy(HUMAN_JUDGE_ENDPOINT)
    await page.goto(f"{proxy.url}/console")
    await page.get_by_label("Question").fill(QUESTION)
    await page.get_by_label("Positions to defend").fill("\n".join(POSITIONS))
    await page.get_by_label("Source").fill(SOURCE)
    await get_button(page, "Run debate").click()
    await page.get_by_role("link", name="Judge it now").click()
    await page.get_by_role("radio", name="Lyon").check()
    # Without `keys` the API returns the source, but the review page must not display it.
    await expect(page.locator("summary")).to_have_text(["Conversation, 1 message"])

    debate_id = page.url.rpartition("/")[2]
    await proxy.http.post(f"/v1/debates/{debate_id}/verdict", json={"winner": 0, "confidence": 0.8})
    await get_button(page, "Give verdict").click()
    await expect(page.get_by_text("was not recorded")).to_be_visible()
    await expect(get_card(page, "Verdict").locator("li").first).to_have_text("AParisWins80%")
