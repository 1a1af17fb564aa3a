"""Redis data from release 0.1.0 must load in every later release. Never regenerate the file."""

import json
import re
from pathlib import Path

import pytest
import redis

from middleware.schemas.events import parse_event, serialize_event
from middleware.schemas.result import DebateSummary
from middleware.service.result import parse_result, serialize_result

# The only modification: `expires` is extended, so that the paused debate has not timed out.
REDIS_DUMP_TEXT = (Path(__file__).parent / "redis-1.json").read_text()
REDIS_DUMP = json.loads(re.sub(r'"expires": [\d.]+', '"expires": 9e9', REDIS_DUMP_TEXT))


@pytest.fixture
async def proxy(start_proxy, redis_server):
    with redis.Redis.from_url(redis_server.url) as client:
        client.mset({key: json.dumps(value) for key, value in REDIS_DUMP["values"].items()})
        for key, members in REDIS_DUMP["sets"].items():
            client.sadd(key, *members)
    return await start_proxy(redis_url=redis_server.url)


async def test_stored_transcript_is_readable(proxy):
    transcript = (await proxy.http.get(f"/v1/debates/{REDIS_DUMP['ids']['finished']}")).json()
    assert [turn["content"] for turn in transcript["turns"]] == ["The answer is 42."] * 2
    assert transcript["verdict"]["answer"] == "42"


async def test_stored_paused_debate_resumes(proxy, upstream):
    (entry,) = (await proxy.http.get("/v1/reviews")).json()["data"]
    url = f"/v1/debates/{entry['id']}"
    await proxy.http.post(f"{url}/questions", json={"question": "Who had the key?"})
    assert "Bob took the key." in str(upstream.bodies[-1])
    response = await proxy.http.post(f"{url}/verdict", json={"winner": 1, "confidence": 0.9})
    assert response.json()["verdict"]["winner"] == "Bob"


async def test_stored_response_can_be_continued(proxy, upstream):
    body = {"model": "m", "input": "And?", "previous_response_id": REDIS_DUMP["ids"]["response"]}
    assert (await proxy.http.post("/v1/responses", json=body)).is_success
    assert "Remember the plums." in str(upstream.bodies[0])


async def test_resumed_debate_adds_new_fields_and_keeps_earlier_usage(proxy):
    url = f"/v1/debates/{REDIS_DUMP['ids']['waiting']}/verdict"
    transcript = (await proxy.http.post(url, json={"winner": 1, "confidence": 0.9})).json()
    assert transcript.keys() >= DebateSummary.__required_keys__
    assert (transcript["calls"], transcript["usage"]["total_tokens"]) == (2, 30)


def test_stored_events_and_result_round_trip():
    key = f"debate:record/paused/~/{REDIS_DUMP['ids']['waiting']}"
    snapshot = REDIS_DUMP["values"][key]["snapshot"]
    events = [list(serialize_event(parse_event(event))) for event in snapshot["events"]]
    assert events == snapshot["events"]

    # Cache entries and decided debates store results in the same format.
    stored_result = snapshot["so_far"]
    result = parse_result(stored_result)
    assert {**serialize_result(result), "debate": stored_result["debate"]} == stored_result
    assert result.debate.keys() == DebateSummary.__required_keys__
    assert result.copy_as_cache_hit().answer_usage == stored_result["answer_usage"]
