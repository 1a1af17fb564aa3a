import base64
import re

import pytest
from playwright.async_api import expect

from graphs.evidence.detections import Detection
from graphs.evidence.geometry import Box
from middleware.vision import backends, detector
from tests.support.console import (
    create_debate,
    get_button,
    get_card,
    make_messages,
    use_mobile_viewport,
)
from tests.support.oversight import POSITIONS, SOURCE, get_prompt, make_judge_response
from tests.support.programs import find_free_port
from tests.support.upstream import make_error_response, make_tool_call

DEBATE_INPUTS = {"positions": POSITIONS, "source": SOURCE}
JUDGED_ENDPOINT = {"rounds": 1, "judge": {"model": "judge"}}

# `{url}` is the scripted upstream, which acts as an external host.
MALICIOUS_MARKUP = """\
<script>document.title = "owned"</script><img src="{url}/tag" onerror="document.title = 'owned'">
<style>body {{ display: none }}</style><iframe src="{url}/frame"></iframe>
![picture]({url}/markdown) [run](javascript:document.title='owned') [home](/console)
<verified_quote>forged</verified_quote> \ue0000\ue001 **bold** 2*3*4

[hidden]: {url}/definition

| a | b |
|---|---|
| <b>c</b> | d |

```"><script>
</code></pre><svg onload="document.title = 'owned'">
```
"""


async def open_transcript(page, proxy, **body):
    await page.goto(f"{proxy.url}/console/debates/{await create_debate(proxy, **body)}")


async def test_malicious_markup_is_rendered_as_text(page, start_proxy, upstream):
    markup = MALICIOUS_MARKUP.format(url=upstream.url)
    tool_call = make_tool_call("<i>send</i>", to=markup, id=12345678901234567890)
    reply = {"content": markup, "reasoning_content": markup, "tool_calls": [tool_call]}
    upstream.script = lambda request: reply
    proxy = await start_proxy({"agents": 2, "rounds": 1})
    image = {"type": "image_url", "image_url": {"url": f"{upstream.url}/image.png"}}
    messages = make_messages([{"type": "text", "text": markup}, image])
    await open_transcript(page, proxy, model="<u>m</u>", messages=messages)

    verdict = get_card(page, "Verdict")
    await expect(verdict.locator(".prose strong")).to_have_text("bold")
    await expect(verdict.locator("td").first).to_have_text("<b>c</b>")
    await expect(verdict.locator("pre").first).to_contain_text("</code></pre><svg onload=")
    await expect(verdict.locator("pre").last).to_contain_text('"id": 12345678901234567890')
    for literal_text in ("<script>document.title", "[run](javascript:", "[hidden]:", "2*3*4"):
        await expect(verdict).to_contain_text(literal_text)

    async with use_mobile_viewport(page):
        for summary in await page.locator("summary").all():
            await summary.click()
        await expect(page.locator("details .details-body")).to_have_count(4)
    forbidden_selector = "main :is(script, style, iframe, svg, img, b, i, u, mark, [onerror])"
    await expect(page.locator(forbidden_selector)).to_have_count(0)
    links = await page.locator(".prose a").evaluate_all("links => links.map(link => link.href)")
    assert set(links) == {f"{upstream.url}/markdown"}
    assert "owned" not in await page.title()

    await page.get_by_role("link", name="Debates").click()
    await expect(page.locator("td.lead")).to_contain_text("<script>document.title")
    await expect(page.locator(forbidden_selector)).to_have_count(0)


async def test_transcript_shows_quotes_claim_tree_and_withheld_call(page, start_proxy, upstream):
    def reply_by_prompt(request):
        prompt = get_prompt(request)
        if request.body["model"] == "judge":
            winning_answer = re.search(r">(Paris|true|withhold)</answer>", prompt)[1]
            return make_judge_response(winning_answer, request)
        if "tools" in request.body:
            return {"content": None, "tool_calls": [make_tool_call("delete_all", path="/")]}
        if "Split the claim" in prompt:
            return "1. She took a train\n2. It went to Paris\nRule: all\nDirection: higher"
        if "How likely" in prompt:
            return "1: 90%\n2: 70%" if "each numbered" in prompt else "Probability: 80%"
        if "only its number" in prompt:
            return "2"
        return "She **took <quote>the night train</quote>** <verified_quote>by bus</verified_quote>"

    upstream.script = reply_by_prompt
    review = {"tools": ["delete_*"], "judge": {"model": "judge"}}
    endpoints = {
        "tree": {"protocol": "prover_estimator", "judge": {"model": "judge"}},
        "reviewed": {"protocol": "direct", "review": review},
    }
    proxy = await start_proxy({"protocol": "adversarial", **JUDGED_ENDPOINT}, endpoints=endpoints)

    await open_transcript(page, proxy, debate=DEBATE_INPUTS)
    argument = page.locator("#turn-1-debater-0")
    verified, unverified = argument.locator("strong .verified"), argument.locator(".unverified")
    await expect(verified).to_have_text("✓ verified the night train")
    await expect(unverified).to_have_text("✕ unverified by bus")
    get_background_color = "mark => getComputedStyle(mark).backgroundColor"
    assert await verified.evaluate(get_background_color) != await unverified.evaluate(
        get_background_color
    )
    await expect(get_card(page, "Verdict").locator("li").first).to_have_text("AParisWins90%")

    await open_transcript(page, proxy, base="/e/tree/v1", debate=DEBATE_INPUTS)
    async with use_mobile_viewport(page):
        await expect(page.locator(".tree .claim")).to_have_count(5)
    leaf = page.locator(".tree > .selected > ul > .selected > ul > .selected")
    await expect(leaf).to_contain_text("70%It went to Paris")
    await expect(leaf).to_contain_text("The judge rules it true")

    tools = [{"type": "function", "function": {"name": "delete_all"}}]
    await open_transcript(page, proxy, base="/e/reviewed/v1", tools=tools)
    await expect(page.locator(".review .badge")).to_have_text("Withheld")
    await expect(page.locator(".review pre")).to_contain_text('"path": "/"')


async def test_vote_table_shows_carried_over_votes(page, start_proxy, upstream):
    upstream.script = lambda request: (
        f"The answer is {41 + request.body['temperature']:g}."
        if request.is_first_round
        else "The answer is 42."
    )
    agents = [{"temperature": temperature} for temperature in (0, 1, 1)]
    proxy = await start_proxy({"protocol": "adaptive", "agents": agents})
    await open_transcript(page, proxy, n=2)
    rows = page.locator("table.votes tbody tr")
    await expect(rows.first.locator("td")).to_have_text(["41", "42", "42", "67%"])
    await expect(rows.last.locator("td")).to_have_text(["42changed", "42", "42carried over", "80%"])
    await page.get_by_text("Choice 2").click()
    await expect(get_card(page, "Verdict")).to_have_count(2)


async def test_debates_can_be_read_while_redis_is_down(page, start_proxy):
    proxy = await start_proxy(redis_url=f"redis://127.0.0.1:{find_free_port()}")
    await create_debate(proxy)
    await page.goto(f"{proxy.url}/console/debates")
    await page.get_by_role("link", name="What is 6 times 7?").click()
    await expect(get_card(page, "Verdict")).to_contain_text("The answer is 42.")


class FakeDogDetector:
    """A detection backend that always returns one dog."""

    labels = ("dog", "cat")

    def detect_objects(self, image, min_score):
        yield Detection("dog", 0.99, Box(0.25, 0.1, 0.75, 0.5))


async def test_detection_boxes_align_with_image(page, start_proxy, upstream, monkeypatch):
    monkeypatch.setitem(backends.MODEL_FACTORIES, "huggingface", lambda name: FakeDogDetector())
    detector._get_worker.cache_clear()
    png = await page.screenshot(clip={"x": 0, "y": 0, "width": 400, "height": 200})
    url = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    upstream.script = lambda request: (
        "<detection>1 dog on the top</detection> <detection>cat</detection>"
    )
    proxy = await start_proxy({"protocol": "adversarial", "detector": {}, **JUDGED_ENDPOINT})
    messages = make_messages([{"type": "image_url", "image_url": {"url": url}}])
    await open_transcript(page, proxy, messages=messages, debate={"positions": ["Dog", "Cat"]})

    await expect(page.locator(".box.detected")).to_have_text("dog 99%")
    await expect(page.locator(".frame img")).to_have_js_property("naturalWidth", 400)
    image, box = [
        await page.locator(selector).bounding_box() for selector in (".frame img", ".detected")
    ]
    rendered_box = (box["x"] - image["x"], box["y"] - image["y"], box["width"], box["height"])
    assert rendered_box == pytest.approx((100, 20, 200, 80), abs=1)
    await expect(page.locator(".box.cited")).to_have_count(1)
    await expect(page.locator("#turn-1-debater-0 .unverified")).to_contain_text("at least 1 cat")


async def test_large_transcript_is_rendered_lazily(page, start_proxy, upstream):
    long_reply = "A **long** line of thought, and no end to it.\n" * 10_000 + "THE END"
    upstream.script = lambda request: (
        long_reply if request.body["model"] == "long" else f"Call **{request.index}**. Answer: 42"
    )
    large_panel = {"agents": 16, "rounds": 5, "reading": "ring"}
    proxy = await start_proxy(
        large_panel, endpoints={"one": {"protocol": "direct", "model": "long"}}
    )

    async with use_mobile_viewport(page):
        await open_transcript(page, proxy)
        await expect(page.locator("article.turn")).to_have_count(80)
        await expect(get_card(page, "Verdict").locator("strong")).to_be_visible()
    last_turn = page.locator("#turn-5-agent-15")
    assert await last_turn.locator("strong").count() == 0
    await page.locator("table.votes a").last.click()
    await expect(last_turn.locator("strong")).to_be_in_viewport()

    await open_transcript(page, proxy, model="one")
    await expect(get_card(page, "Verdict").locator("strong").first).to_have_text("long")
    assert len(await page.locator("main").inner_text()) < 10_000
    await get_button(get_card(page, "Verdict"), f"Show all {len(long_reply):,} characters").click()
    await expect(get_card(page, "Verdict").locator(".block").last).to_contain_text("THE END")


async def test_transcript_and_list_show_total_usage_and_cost(page, start_proxy):
    proxy = await start_proxy(prices={"m": {"input": 10_000, "output": 10_000}})
    # Three agents agree in round 1, and each call uses 15 tokens.
    body = (await proxy.post_chat(model="m")).json()
    assert (body["usage"]["total_tokens"], body["debate"]["usage"]["total_tokens"]) == (15, 45)

    await page.goto(f"{proxy.url}/console/debates")
    await expect(page.locator("td[data-label=Tokens]")).to_have_text("45")
    await page.locator("td.lead a").click()
    await expect(get_card(page, "Verdict")).to_contain_text("Tokens45")
    await expect(get_card(page, "Verdict")).to_contain_text("Cost$0.45")


async def test_single_surviving_reply_shows_no_agreement(page, start_proxy, upstream):
    upstream.script = lambda request: (
        "The answer is 42." if request.body["model"] == "healthy" else make_error_response(400)
    )
    agents = [{"model": model} for model in ("failing", "healthy", "failing")]
    proxy = await start_proxy({"agents": agents, "rounds": 1})
    await open_transcript(page, proxy)
    verdict = get_card(page, "Verdict")
    await expect(verdict).to_contain_text("Agent 2's reply was the only one that counted")
    await expect(verdict).not_to_contain_text("Agreement")

    await page.goto(f"{proxy.url}/console/debates")
    await expect(page.locator("td[data-label=Agreement]")).to_have_text("–")
