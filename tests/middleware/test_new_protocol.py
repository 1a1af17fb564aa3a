"""A new voting protocol needs one module and one registry entry, and no middleware change."""

import ast
import asyncio
import json
from pathlib import Path

import pytest
from aiohttp import web
from langgraph.graph import END, START

import middleware
from graphs.registry import PROTOCOLS
from graphs.runtime.context import get_context
from graphs.runtime.execution import create_graph_builder
from graphs.runtime.protocol import ProtocolEntry
from graphs.runtime.settings import Rounds
from graphs.runtime.state import DebateState
from graphs.runtime.verdict import Verdict
from graphs.voting.candidates import generate_candidate
from graphs.voting.counting import count_votes
from graphs.voting.sampling import build_agent_request
from graphs.voting.settings import VotingSettings
from graphs.voting.tally import build_round_event
from middleware.cli.main import main
from tests.support.datasets import CliRunner, get_question_number, make_answer, make_rows

ENDPOINT = {"protocol": "sequential", "agents": 3}


class SequentialSettings(VotingSettings):
    rounds: Rounds = 1


async def vote_sequentially(state, runtime):
    context = get_context(state, runtime)
    candidates = [
        await generate_candidate(context, build_agent_request(context, 1, agent))
        for agent in range(len(context.settings.agents))
    ]
    tally = await count_votes(context, 1, candidates)
    context.emit(await build_round_event(1, tally))
    winner = tally.winner
    return {"verdict": Verdict(winner.response, winner=winner.agent, rounds=1, decided_by="vote")}


@pytest.fixture(autouse=True)
def register_protocol(monkeypatch):
    builder = create_graph_builder(DebateState)
    builder.add_node("vote", vote_sequentially)
    builder.add_edge(START, "vote")
    builder.add_edge("vote", END)
    entry = ProtocolEntry(SequentialSettings, builder.compile())
    monkeypatch.setitem(PROTOCOLS, "sequential", entry)


async def test_new_protocol_is_served_and_exported_as_vote(start_proxy, upstream, tmp_path, capsys):
    upstream.script = lambda received: f"The answer is {42 if received.index else 41}."
    proxy = await start_proxy(ENDPOINT)
    completion = (await proxy.post_chat()).json()
    assert completion["choices"][0]["message"]["content"] == "The answer is 42."
    assert (completion["debate"]["protocol"], completion["debate"]["calls"]) == ("sequential", 3)
    assert await proxy.get_metric("debate_round_tokens_total", round="1") == 45
    response = await proxy.post_chat(debate={"agents": 10})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "debate.agents")

    transcript = await proxy.http.get(f"/v1/debates/{completion['debate']['id']}")
    (input_path := tmp_path / "in.jsonl").write_text(transcript.text)
    capsys.readouterr()
    arguments = ["export", "--json", "--out", str(tmp_path / "out"), str(input_path)]
    assert await asyncio.to_thread(main, arguments) == 0
    exported_counts = json.loads(capsys.readouterr().out)["exported"]
    assert {kind: counts["debates"] for kind, counts in exported_counts.items()} == {"vote": 1}


@pytest.mark.parametrize(("review", "status"), [(None, 200), ({"tools": ["*"]}, 403)])
async def test_new_protocol_allows_passthrough_without_review(
    start_proxy, upstream, review, status
):
    upstream.script = lambda received: web.json_response({"choices": []})
    proxy = await start_proxy({**ENDPOINT, "review": review})
    response = await proxy.http.post("/v1/completions", json={"model": "m", "prompt": "1, 2,"})
    assert response.status_code == status


async def test_console_session_describes_new_protocol(start_proxy):
    proxy = await start_proxy(ENDPOINT)
    (endpoint,) = (await proxy.http.get("/console/api/session")).json()["endpoints"]
    expected = {**ENDPOINT, "rounds": 1, "judge": False, "single_call": True}
    assert {key: endpoint[key] for key in expected} == expected


async def test_eval_scores_new_protocol(upstream, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    upstream.script = lambda received: make_answer(get_question_number(received), True)
    cli = CliRunner(tmp_path, upstream, capsys)
    cli.write_dataset(make_rows(2), default=ENDPOINT)
    endpoint = (await cli.run("eval", "--json"))["endpoints"]["default"]
    assert (endpoint["accuracy"], endpoint["calls"], endpoint["one_sample"]["calls"]) == (1, 3, 1)
    # The baselines replay the protocol's calls.
    assert len(upstream.received) == 2 * 3


def test_middleware_does_not_compare_protocol_names():
    locations = [
        f"{path}:{node.lineno}"
        for path in Path(middleware.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Compare)
        and "protocol" in ast.unparse(node)
        and any(
            isinstance(child, ast.Constant) and child.value in PROTOCOLS for child in ast.walk(node)
        )
    ]
    assert locations == []
