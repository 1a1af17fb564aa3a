import json

import pytest

from middleware.datasets.loader import read_examples
from tests.support.programs import find_free_port, run_command

DIRECT = {"protocol": "direct"}
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}


def make_messages(text):
    return [{"role": "user", "content": text}]


@pytest.fixture
def export_requests(tmp_path):
    async def run_export(url, *options, **variables):
        process = await run_command(tmp_path, "requests", "--url", url, *options, **variables)
        assert "Traceback" not in process.stderr
        process.rows = [json.loads(line) for line in process.stdout.splitlines()]
        return process

    return run_export


@pytest.mark.parametrize("uses_redis", [False, True])
async def test_chat_and_responses_traffic_becomes_a_dataset(
    uses_redis, request, start_proxy, export_requests, tmp_path
):
    settings = {"redis_url": request.getfixturevalue("redis_server").url} if uses_redis else {}
    proxy = await start_proxy(DIRECT, endpoints={"other": DIRECT}, **settings)
    json_format = {"response_format": {"type": "json_object"}}
    await proxy.post_chat(messages=make_messages("é"), tools=[TOOL], tool_choice="auto")
    await proxy.post_chat(messages=make_messages("b"), stream=True, **json_format)
    await proxy.post_chat(messages=[{"content": "b", "role": "user"}], seed=1, **json_format)
    await proxy.post_chat(messages=make_messages("private"), store=False)
    await proxy.post_chat("/e/other/v1", messages=make_messages("other endpoint"))
    body = {"model": "m", "instructions": "Be brief.", "input": "c"}
    await proxy.http.post("/v1/responses", json=body)
    await proxy.http.post("/v1/responses", json={**body, "input": "private", "store": False})

    process = await export_requests(proxy.url, "--endpoint", "default")

    assert process.returncode == 0
    assert process.rows == [
        {"messages": make_messages("é"), "tools": [TOOL], "tool_choice": "auto"},
        {"messages": make_messages("b"), **json_format},
        {"messages": [{"role": "system", "content": "Be brief."}, *make_messages("c")]},
    ]
    assert "1 duplicate" in process.stderr
    assert "m (3)" in process.stderr
    (path := tmp_path / "traffic.jsonl").write_text(process.stdout)
    examples = read_examples(path, notify=pytest.fail)
    assert [example.body for example in examples] == process.rows


async def test_export_follows_pages_and_applies_limit(start_proxy, export_requests, monkeypatch):
    monkeypatch.setattr("middleware.api.recent_requests.MAX_PAGE_TRANSCRIPTS", 2)
    proxy = await start_proxy(DIRECT)
    for text in "abcde":
        await proxy.post_chat(messages=make_messages(text))
    expected_rows = [{"messages": make_messages(text)} for text in "abcde"]
    assert (await export_requests(f"{proxy.url}/v1/")).rows == expected_rows
    process = await export_requests(f"{proxy.url}/e/default/v1", "--limit", "3")
    assert process.rows == expected_rows[2:]


async def test_key_reads_only_its_tenant_and_reviewer_gets_no_source(start_proxy, export_requests):
    keys = {
        "app": {"key": "app-key"},
        "reviewer": {"key": "reviewer-key", "tenant": "app", "role": "reviewer"},
        "restricted": {"key": "restricted-key", "tenant": "app", "endpoints": ["other"]},
        "other": {"key": "other-key"},
    }
    proxy = await start_proxy({"protocol": "adversarial"}, endpoints={"other": DIRECT}, keys=keys)
    debate = {"source": "hidden text", "positions": ["41", "42"]}
    await proxy.post_chat(key="app-key", messages=make_messages("a"), debate=debate)

    async def get_rows(key):
        response = await proxy.http.get("/v1/requests", headers={"api-key": key})
        return [item["row"] for item in response.json()["data"]]

    row = {"messages": make_messages("a"), "choices": ["41", "42"]}
    process = await export_requests(proxy.url, DEBATE_PROXY_CALLER_KEY="app-key")
    assert process.rows == [{**row, "source": "hidden text"}]
    assert await get_rows("reviewer-key") == [row]
    assert await get_rows("other-key") == await get_rows("restricted-key") == []
    process = await export_requests(proxy.url)
    assert (process.returncode, process.rows) == (1, [])
    assert "401" in process.stderr


async def test_forwarded_key_selects_the_tenant(start_proxy, export_requests):
    proxy = await start_proxy(DIRECT)
    await proxy.post_chat(key="upstream-key")
    process = await export_requests(proxy.url)
    assert (process.returncode, process.rows) == (1, [])
    assert "--key" in process.stderr
    assert len((await export_requests(proxy.url, "--key", "upstream-key")).rows) == 1


async def test_deleted_and_oversized_requests_are_counted(start_proxy):
    proxy = await start_proxy(DIRECT, limits={"stored_request_bytes": 200})
    await proxy.post_chat(messages=make_messages("a" * 200))
    await proxy.http.delete(f"/v1/debates/{(await proxy.post_chat()).headers['x-debate-id']}")
    page = (await proxy.http.get("/v1/requests")).json()
    assert (page["data"], page["skipped"]) == ([], {"expired": 1, "too_large": 1})


async def test_invalid_target_exits_with_an_error(start_proxy, upstream, export_requests):
    proxy = await start_proxy(DIRECT)
    for expected_text, *arguments in [
        ("404", proxy.url, "--endpoint", "missing"),
        ("405", upstream.url),
        ("running", f"http://127.0.0.1:{find_free_port()}"),
        ("http://", proxy.url.removeprefix("http://")),
    ]:
        process = await export_requests(*arguments)
        assert (process.returncode, process.rows) == (1, [])
        assert expected_text in process.stderr
