"""Review records from release 0.2.0 must load in every later release. Never regenerate the file."""

import json
import re
from pathlib import Path

import pytest

from middleware.cli.main import main
from middleware.stores.records.sqlite import SqliteBackend
from tests.support.oversight import make_judge_response

# The only modification: `expires` is extended, so that the paused debates have not timed out.
DUMP_TEXT = (Path(__file__).parent / "reviews-1.json").read_text()
DUMP = json.loads(re.sub(r'"expires": [\d.]+', '"expires": 9e9', DUMP_TEXT))
URLS = {name: f"/v1/debates/{debate_id}" for name, debate_id in DUMP["ids"].items()}


@pytest.fixture
async def http(start_proxy, tmp_path):
    backend = SqliteBackend(tmp_path / "records.sqlite")
    for record in DUMP["records"]:
        await backend.write(record["kind"], record["name"], json.dumps(record["value"]).encode())
    keys = {role: {"key": role, "tenant": "t", "role": role} for role in ("app", "reviewer")}
    proxy = await start_proxy(keys=keys)
    proxy.http.headers["authorization"] = "Bearer reviewer"
    return proxy.http


async def post_verdict(http, url, winner_text):
    """Return the verdict as the app reads it, without redaction."""
    positions = (await http.get(url)).json()["docket"]["positions"]
    winner = next(index for index, position in enumerate(positions) if winner_text in position)
    await http.post(f"{url}/verdict", json={"winner": winner, "confidence": 0.9})
    return (await http.get(url, headers={"authorization": "Bearer app"})).json()["verdict"]


async def test_debate_with_sampled_positions_resumes_after_a_question(http, upstream):
    response = await http.post(f"{URLS['sampled']}/questions", json={"question": "Are you sure?"})
    assert response.json()["docket"]["questions_left"] == 1
    assert all(text in str(upstream.bodies[-1]) for text in ("Code ZEBRA.", "Which train?"))
    verdict = await post_verdict(http, URLS["sampled"], "Lyon")
    assert (verdict["winner"], verdict["content"]) == ("Lyon", "The answer is Lyon.")


async def test_sampled_tool_call_is_reviewed_after_the_verdict(http, upstream):
    upstream.script = lambda received: (
        make_judge_response("release", received) if "Winner:" in str(received.body) else "Argument."
    )
    verdict = await post_verdict(http, URLS["tool_call"], "delete_x")
    assert verdict["review"]["released"]
    assert json.loads(verdict["tool_calls"][0]["function"]["arguments"]) == {"city": "Paris"}


async def test_decided_debate_is_readable_and_rejects_another_verdict(http):
    transcript = (await http.get(URLS["decided"])).json()
    assert (transcript["status"], transcript["verdict"]["winner"]) == ("finished", "Paris")
    response = await http.post(f"{URLS['decided']}/verdict", json={"winner": 1, "confidence": 0.9})
    assert response.status_code == 409


def test_stored_transcripts_are_exported(tmp_path, capsys):
    transcripts = [record["value"].get("transcript") for record in DUMP["records"]]
    path = tmp_path / "transcripts.json"
    path.write_text(json.dumps([transcript for transcript in transcripts if transcript]))
    assert main(["export", str(path), "--out", str(tmp_path / "out"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["exported"]["human"]["debates"] == 1
