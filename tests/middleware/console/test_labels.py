import asyncio
import csv
import io
import json
import subprocess

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from playwright.async_api import expect

from middleware.console.exports import iter_csv_lines
from middleware.datasets.loader import read_examples
from middleware.stores.records.base import LARGE_RECORD_BATCH_SIZE
from tests.support.console import (
    KEYS,
    create_debate,
    get_button,
    make_auth_headers,
    make_messages,
    put_label,
    reply_with_one_dissent,
    use_mobile_viewport,
)
from tests.support.oversight import SOURCE
from tests.support.programs import COMMAND, clean_environment, wait_until
from tests.support.upstream import make_error_response

FORMULA = "=6*7, what is it?"


async def export_examples(proxy, directory, name):
    (directory / name).write_bytes((await proxy.http.get(f"/console/api/{name}")).content)
    return read_examples(directory / name)


async def test_exported_labels_are_accepted_by_tune(page, start_proxy, upstream, tmp_path):
    proxy = await start_proxy({"model": "m"}, endpoints={"other": {"model": "m"}})
    await page.goto(f"{proxy.url}/console/debates")
    await expect(page.get_by_text("No debates yet")).to_be_visible()

    upstream.script = reply_with_one_dissent
    await create_debate(proxy, messages=make_messages(FORMULA))
    upstream.script = lambda received: "The answer is 42."
    await create_debate(proxy, model="other", messages=make_messages("What is 40 plus 2?"))
    upstream.script = lambda received: (
        "It is 5." if received.is_first_round else make_error_response(400)
    )
    await create_debate(proxy, messages=make_messages("What is 0 minus 5?"))
    await page.reload()
    questions = page.locator("td.lead a")
    async with use_mobile_viewport(page):
        await expect(questions).to_have_count(3)

    await page.get_by_label("Agents disagreed").check()
    await expect(questions).to_have_text([FORMULA])
    await get_button(page, "Mark").click()
    await get_button(page, "42").click()
    await get_button(page, "Save").click()
    await expect(page.get_by_text("✓ 42")).to_be_focused()

    await page.get_by_label("Agents disagreed").uncheck()
    await page.get_by_label("Endpoint").select_option("other")
    await expect(questions).to_have_text(["What is 40 plus 2?"])
    await page.get_by_label("Degraded").check()
    await expect(page.get_by_text("No debate matches")).to_be_visible()
    await page.get_by_label("Endpoint").select_option("")
    await questions.get_by_text("What is 0 minus 5?").click()
    await get_button(page, "Mark the right answer").click()
    await page.get_by_label("Right answer", exact=True).fill("-5")
    await get_button(page, "Save").click()
    await expect(page.get_by_text("✓ -5")).to_be_visible()

    await proxy.http.delete("/v1/debates")
    await page.get_by_role("link", name="Marked").click()
    for label, name in (("Export CSV", "marked.csv"), ("Export JSON Lines", "marked.jsonl")):
        async with page.expect_download() as download:
            await get_button(page, label).click()
        await (await download.value).save_as(tmp_path / name)
        exported_rows = [
            (example.text, example.label) for example in read_examples(tmp_path / name)
        ]
        assert exported_rows == [(FORMULA, "42"), ("What is 0 minus 5?", "-5")]
    assert f"'{FORMULA}" in (tmp_path / "marked.csv").read_text()

    upstream.script = lambda received: "The answer is 42."
    config = {"upstreams": {"main": {"base_url": upstream.url}}, "endpoints": {"e": {"model": "m"}}}
    (tmp_path / "c.yaml").write_text(yaml.safe_dump(config))
    command = [COMMAND, "tune", "marked.jsonl", "--config", "c.yaml", "--endpoint", "e", "--json"]
    stdout = await asyncio.to_thread(
        subprocess.check_output, command, cwd=tmp_path, env=clean_environment()
    )
    assert json.loads(stdout)["questions"] == 2


@pytest.mark.parametrize("on_redis", [False, True])
async def test_labels_persist_after_transcript_expiry_and_restart(start_proxy, request, on_redis):
    storage = {"redis_url": request.getfixturevalue("redis_server").url} if on_redis else {}
    proxy = await start_proxy(transcript_ttl_seconds=2, **storage)
    debate_id = await create_debate(proxy)
    assert (await put_label(proxy, debate_id, "41")).is_success

    async def has_expired():
        return (await proxy.http.get(f"/v1/debates/{debate_id}")).status_code == 404

    await wait_until(has_expired)
    second_proxy = await start_proxy(**storage)
    assert (await put_label(second_proxy, debate_id, "42")).is_success
    rows = (await second_proxy.http.get("/console/api/marks")).json()["data"]
    assert [(row["question"], row["answer"]) for row in rows] == [("What is 6 times 7?", "42")]
    assert (await second_proxy.http.delete(f"/console/api/marks/{debate_id}")).is_success
    assert (await second_proxy.http.get("/console/api/marked.jsonl")).text == ""


@pytest.mark.parametrize("on_redis", [False, True])
async def test_many_labels_are_listed_and_exported_in_order(start_proxy, request, on_redis):
    storage = {"redis_url": request.getfixturevalue("redis_server").url} if on_redis else {}
    proxy = await start_proxy({"protocol": "direct"}, **storage)
    answers = [str(index) for index in range(2 * LARGE_RECORD_BATCH_SIZE + 1)]
    for answer in answers:
        await put_label(proxy, await create_debate(proxy), answer)
    rows = (await proxy.http.get("/console/api/marks")).json()["data"]
    assert [row["answer"] for row in rows] == answers[::-1]
    lines = (await proxy.http.get("/console/api/marked.jsonl")).text.splitlines()
    assert [json.loads(line)["answer"] for line in lines] == answers


@pytest.mark.parametrize("name", ["marked.jsonl", "marked.csv"])
async def test_tune_reads_conversations_tools_and_positions(start_proxy, tmp_path, name):
    proxy = await start_proxy(endpoints={"judged": {"protocol": "adversarial", "rounds": 1}})
    messages = [
        {"role": "system", "content": "Be brief.\r\n;=1"},
        *make_messages("Météo à Paris ?"),
    ]
    tools = [{"type": "function", "function": {"name": "weather"}}]
    tool_call = {"name": "weather", "arguments": {"city": "Paris"}}
    await put_label(
        proxy, await create_debate(proxy, messages=messages, tools=tools), json.dumps(tool_call)
    )
    for positions, answer in ([["B", "D"], "B"], [[41, 42], "42"], [["1", "2"], "3"], [["x"], "x"]):
        overrides = {"positions": positions, "source": f"- {SOURCE}"}
        await put_label(proxy, await create_debate(proxy, model="judged", debate=overrides), answer)

    tool_example, *position_examples = await export_examples(proxy, tmp_path, name)
    assert (tool_example.body, tool_example.label) == (
        {"messages": messages, "tools": tools},
        tool_call,
    )
    assert [(example.choices, example.label) for example in position_examples] == [
        (("B", "D"), "A"),
        (("41", "42"), "B"),
        ((), "3"),
        ((), "x"),
    ]
    assert {example.source for example in position_examples} == {f"- {SOURCE}"}


async def test_labels_are_restricted_by_tenant_endpoint_and_role(start_proxy):
    keys = {
        **KEYS,
        "restricted": {"key": "restricted-key", "tenant": "app", "endpoints": ["default"]},
    }
    proxy = await start_proxy(keys=keys, endpoints={"judged": {"protocol": "adversarial"}})
    assistant_message = {
        "role": "assistant",
        "content": "<think>ZEBRA</think>Yes.",
        "reasoning": "ZEBRA",
    }
    messages = [*make_messages("Hello"), assistant_message, *make_messages("Where did Mira go?")]
    overrides = {"positions": ["Paris", "Lyon"], "source": SOURCE}
    debate_id = await create_debate(
        proxy, key="app-key", model="judged", messages=messages, debate=overrides
    )
    unauthorized_keys = ("other-key", "restricted-key")
    assert (await put_label(proxy, debate_id, "Paris", "app-key")).is_success
    statuses = [
        (await put_label(proxy, debate_id, "x", key)).status_code
        for key in (*unauthorized_keys, "judge-key")
    ]
    assert statuses == [404, 404, 403]

    for path in ("debates", "marks", f"marks/{debate_id}", "marked.jsonl", "marked.csv"):
        url = f"/console/api/{path}"
        assert (await proxy.http.get(url)).status_code == 401
        for key in unauthorized_keys:
            assert "Mira" not in (await proxy.http.get(url, headers=make_auth_headers(key))).text
        reviewer_text = (await proxy.http.get(url, headers=make_auth_headers("judge-key"))).text
        assert "Where did Mira go?" in reviewer_text
        assert "ZEBRA" not in reviewer_text
    owner_response = await proxy.http.get(
        "/console/api/marked.csv", headers=make_auth_headers("app-key")
    )
    assert SOURCE in owner_response.text
    for key in (*unauthorized_keys, "judge-key"):
        delete_response = await proxy.http.delete(
            f"/console/api/marks/{debate_id}", headers=make_auth_headers(key)
        )
        assert delete_response.is_client_error


async def test_invalid_label_is_rejected(start_proxy):
    proxy = await start_proxy(limits={"stored_request_bytes": 200})
    debate_id = await create_debate(proxy)
    for answer in ("", " ", None, 42, "x" * 20_001):
        assert (await put_label(proxy, debate_id, answer)).status_code == 400
    oversized_id = await create_debate(proxy, messages=make_messages("word " * 100))
    assert (await put_label(proxy, oversized_id, "42")).json()["error"][
        "code"
    ] == "request_not_stored"


async def test_debate_list_pagination_skips_deleted_debates(start_proxy):
    proxy = await start_proxy({"protocol": "direct"})
    debate_ids = [await create_debate(proxy) for _ in range(30)]
    await proxy.http.delete(f"/v1/debates/{debate_ids.pop(20)}")
    first_page = (await proxy.http.get("/console/api/debates")).json()
    second_page = (
        await proxy.http.get("/console/api/debates", params={"after": first_page["next"]})
    ).json()
    assert [row["id"] for row in first_page["data"] + second_page["data"]] == debate_ids[::-1]
    assert (len(first_page["data"]), second_page["next"]) == (25, None)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text("=+-@' \t\r\n\",;1.A(", min_size=1))
def test_csv_cells_escape_formulas(text):
    content = b"".join(iter_csv_lines([{"question": text}])).decode("utf-8-sig")
    _, [cell] = csv.reader(io.StringIO(content, newline=""))
    assert cell in (text, f"'{text}")
    if cell.lstrip().startswith(("=", "+", "-", "@")):
        assert cell[1:].replace(".", "", 1).isdecimal()
        assert cell[0] in "+-"
