import asyncio
import json
import subprocess
import sys

import pytest
import yaml
from playwright.async_api import expect

from graphs.registry import PROTOCOLS
from middleware.settings.schema import Settings
from tests.support.console import (
    KEYS,
    get_button,
    get_card,
    make_auth_headers,
    make_messages,
    reply_with_one_dissent,
    use_mobile_viewport,
)
from tests.support.programs import clean_environment, require_executable, wait_until
from tests.support.upstream import make_error_response

QUESTION = 'What\'s 6 times 7? $(echo "no") `x` \\ ☃'


async def post_playground(proxy, endpoint="default", route="debates", headers=None, **body):
    body = {"model": "m", "messages": make_messages(QUESTION), **body}
    return await proxy.http.post(f"/console/api/e/{endpoint}/{route}", json=body, headers=headers)


def parse_json_lines(response):
    return [json.loads(line) for line in response.text.split("\n") if line]


async def test_playground_streams_debate_and_compares_with_single_call(page, start_proxy, upstream):
    second_round = asyncio.Event()

    async def reply_after_release(request):
        if not request.is_first_round:
            await second_round.wait()
        return reply_with_one_dissent(request)

    upstream.script = reply_after_release
    proxy = await start_proxy({"model": "m", "agents": 2})
    await page.goto(f"{proxy.url}/console")
    await expect(page.get_by_label("Question")).to_be_focused()
    await page.keyboard.type("What is 6 times 7?")
    # Tab order: endpoint, agents, rounds, judge, compare.
    for key in ["Tab", "Tab", "3", "Tab", "Tab", "Space", "Tab", "Space", "Control+Enter"]:
        await page.keyboard.press(key)

    await expect(page.get_by_role("status")).to_have_text("Round 2 of 2…")
    await expect(page.locator(".turn strong")).to_have_count(3)
    await expect(page.get_by_text("writing…")).to_have_count(3)
    top_offsets = await page.locator("[id^=turn-1]").evaluate_all(
        "turns => turns.map(turn => turn.offsetTop)"
    )
    assert top_offsets == [top_offsets[0]] * 3

    second_round.set()
    await expect(page.get_by_role("status")).to_have_text("Finished in 2 rounds")
    await expect(page.get_by_text("was 41")).to_have_count(1)
    await expect(get_card(page, "Debate")).to_contain_text("Written by the judge")
    await expect(get_card(page, "Debate")).to_contain_text("105 7.0×")
    await expect(get_card(page, "Single call").locator(".chip")).to_have_text("41")
    assert len(upstream.received) == 8

    async with use_mobile_viewport(page):
        await get_button(page, "Settings YAML").click()
        await expect(get_button(page, "Copy")).to_be_focused()
        await page.keyboard.press("Enter")
        await expect(page.get_by_text("Copied.")).to_be_visible()
    copied_settings = yaml.safe_load(await page.evaluate("navigator.clipboard.readText()"))
    settings = Settings.model_validate(copied_settings).endpoints["default"].debate
    assert (len(settings.agents), settings.rounds, settings.count_planned_calls()) == (3, 2, 7)

    await page.keyboard.press("Escape")
    await page.get_by_role("link", name="Open transcript").click()
    await expect(page.locator("table.votes").get_by_text("changed")).to_have_count(1)


async def test_expanded_turn_stays_expanded_when_next_turn_arrives(page, start_proxy, upstream):
    replies = asyncio.Queue()
    replies.put_nowait("A long reply. " * 200)
    upstream.script = lambda request: replies.get()
    proxy = await start_proxy({"model": "m", "rounds": 1})
    await page.goto(f"{proxy.url}/console")
    await page.get_by_label("Question").fill("Anything?")
    await get_button(page, "Run debate").click()
    await page.get_by_role("button", name="Show all").click()
    replies.put_nowait("A short one.")
    await expect(page.get_by_text("writing…")).to_have_count(1)
    assert await get_button(page, "Show less").is_visible()


async def test_stopping_cancels_the_calls_and_a_failure_is_shown(page, start_proxy, upstream):
    upstream.script = lambda request: asyncio.Event().wait()
    proxy = await start_proxy()
    await page.goto(f"{proxy.url}/console")
    await page.get_by_label("Question").fill("Anything?")
    await page.get_by_label("Model").fill("org/name")
    await get_button(page, "Run debate").click()
    await wait_until(lambda: len(upstream.received) == 3)
    await get_button(page, "Stop").click()
    await wait_until(lambda: upstream.cancelled_count == 3)
    await expect(page.get_by_text("writing…")).to_have_count(0)
    assert upstream.bodies[0]["model"] == "org/name"

    upstream.script = lambda request: make_error_response(404, "No such <b>model</b>.")
    await get_button(page, "Run debate").click()
    await expect(page.get_by_role("alert")).to_contain_text("No such <b>model</b>.")
    await expect(page.get_by_text("No reply")).to_have_count(3)


async def test_every_protocol_can_be_run(page, start_proxy, upstream):
    upstream.script = lambda request: f"The answer is {request.index % 2}."
    endpoints = {name: {"protocol": name, "model": "m"} for name in PROTOCOLS}
    endpoints["cascade"]["stages"] = [{"rounds": 1}, {"protocol": "direct"}]
    proxy = await start_proxy(endpoints=endpoints)
    await page.goto(f"{proxy.url}/console")
    await page.get_by_label("Question").fill("How many?")
    await page.get_by_text("More options").click()
    await page.get_by_label("System prompt").fill("Be brief.")
    png = {"name": "a.png", "mimeType": "image/png", "buffer": await page.screenshot()}
    await page.get_by_label("Image").set_input_files(png)
    for name in PROTOCOLS:
        await page.get_by_label("Endpoint").select_option(name)
        await get_button(page, "Run debate").click()
        await expect(page.get_by_role("status")).to_contain_text("Finished")
        transcript_path = await page.get_by_role("link", name="Open transcript").get_attribute(
            "href"
        )
        transcript = (await proxy.http.get(transcript_path.replace("/console", "/v1"))).json()
        assert transcript["protocol"] == name
        await expect(page.locator("article.turn")).to_have_count(len(transcript["turns"]))
        await expect(page.locator(".frame img")).to_be_visible()
    assert transcript["request"]["messages"][0] == {"role": "system", "content": "Be brief."}


@pytest.mark.parametrize("kind", ["curl", "python"])
async def test_code_snippet_reproduces_request(start_proxy, upstream, kind):
    proxy = await start_proxy(endpoints={"custom": {}})
    body = {"debate": {"agents": 2, "rounds": 1}, "max_tokens": 9}
    await post_playground(proxy, "custom", **body)
    snippet = (await post_playground(proxy, "custom", f"snippets/{kind}", **body)).json()["text"]
    require_executable("curl")
    command = ["sh" if kind == "curl" else sys.executable, "-c", snippet]
    environment = clean_environment(NO_PROXY="127.0.0.1", no_proxy="127.0.0.1")
    stdout = await asyncio.to_thread(subprocess.check_output, command, env=environment, text=True)
    assert "The answer is 42." in stdout
    upstream_requests = [(body["messages"], body["max_tokens"]) for body in upstream.bodies]
    assert upstream_requests == [(make_messages(QUESTION), 9)] * 4


async def test_yaml_snippet_includes_agent_models_and_omits_params(start_proxy):
    agents = [{"model": "a", "params": {"user": "SECRET"}}, {"model": "b"}]
    proxy = await start_proxy({"agents": agents, "rounds": 1})
    response = await post_playground(proxy, route="snippets/yaml", debate={"agents": 3})
    copied_settings = yaml.safe_load(response.json()["text"])
    assert copied_settings["endpoints"]["default"]["agents"] == [{"model": name} for name in "aba"]
    assert "SECRET" not in response.text + (await proxy.http.get("/console/api/session")).text


async def test_playground_enforces_authorization_and_limits(start_proxy, upstream):
    keys = {
        **KEYS,
        "limited": {"key": "limited", "requests_per_minute": 1, "endpoints": ["default"]},
    }
    proxy = await start_proxy(keys=keys, endpoints={"judged": {"protocol": "adversarial"}})
    app_headers, limited_headers = make_auth_headers("app-key"), make_auth_headers("limited")
    assert (await post_playground(proxy)).status_code == 401
    assert (await post_playground(proxy, headers=make_auth_headers("judge-key"))).status_code == 403
    assert (await post_playground(proxy, "judged", headers=limited_headers)).status_code == 403
    assert (
        await post_playground(proxy, headers=app_headers, debate={"rounds": 6})
    ).status_code == 400
    assert (
        await post_playground(proxy, "judged", "debates?single", headers=app_headers)
    ).status_code == 400
    assert (
        await post_playground(proxy, "judged", "snippets/yaml", headers=limited_headers)
    ).status_code == 403
    assert (
        await post_playground(proxy, route="snippets/perl", headers=app_headers)
    ).status_code == 404
    assert upstream.received == []
    assert [
        (await post_playground(proxy, headers=limited_headers)).status_code for _ in range(2)
    ] == [200, 429]
    session = (await proxy.http.get("/console/api/session", headers=limited_headers)).json()
    assert [endpoint["name"] for endpoint in session["endpoints"]] == ["default"]


async def test_cross_origin_request_is_rejected(start_proxy, upstream):
    proxy = await start_proxy()
    assert (
        await post_playground(proxy, headers={"origin": "https://example.com"})
    ).status_code == 403
    assert upstream.received == []


async def test_playground_bypasses_cache_and_omits_turns_without_transcripts(start_proxy):
    proxy = await start_proxy({"cache": "always", "transcripts": False})
    for _ in range(2):
        start_line, result_line = parse_json_lines(await post_playground(proxy))
        assert (start_line["kind"], result_line["data"]["calls"]) == ("started", 6)
        assert result_line["data"]["verdict"]["answer"] == "42"
