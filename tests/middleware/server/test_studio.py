"""The graph and checkpointer in `langgraph.json`, run without the LangGraph CLI."""

import json
from pathlib import Path
from pkgutil import resolve_name

import pytest
import yaml
from langgraph.types import Command

from graphs.runtime.events import Chunk, Turn
from middleware.errors import SettingsError

CLI_CONFIG = json.loads((Path(__file__).parents[3] / "langgraph.json").read_bytes())
MESSAGES = [{"role": "user", "content": "What is 6 times 7?"}]
THREAD = {"configurable": {"thread_id": "1"}}
ENDPOINTS = {
    "panel:v1": {"model": "small", "agents": 2, "rounds": 2},
    "plain": {"protocol": "direct", "model": "large"},
    "human": {
        "protocol": "adversarial",
        "model": "small",
        "positions": ["41", "42"],
        "judge": {"human": True},
    },
}


@pytest.fixture
def load_graph(tmp_path, monkeypatch):
    async def load_graph_with_settings(**settings):
        config_path = tmp_path / "settings.yaml"
        config_path.write_text(yaml.safe_dump(settings))
        monkeypatch.setenv("DEBATE_PROXY_CONFIG", str(config_path))
        graph = await resolve_name(CLI_CONFIG["graphs"]["debate"])()
        return graph.copy({"checkpointer": resolve_name(CLI_CONFIG["checkpointer"]["path"])()})

    return load_graph_with_settings


@pytest.fixture
async def graph(load_graph, upstream):
    return await load_graph(upstreams={"main": {"base_url": upstream.url}}, endpoints=ENDPOINTS)


async def test_graph_exposes_protocol_nodes_and_subgraph_schemas(graph):
    assert {"default:propose", "human:argue"} <= graph.get_graph(xray=True).nodes.keys()
    assert graph.get_input_jsonschema()["properties"].keys() == {"request"}
    for _, subgraph in graph.get_subgraphs(recurse=True):
        assert subgraph.get_context_jsonschema() is None
        assert subgraph.get_output_jsonschema()["properties"].keys() == {"verdict"}


@pytest.mark.parametrize(
    ("model", "overrides", "expected_models"),
    [
        ("panel:v1", {}, ["small"] * 4),
        ("panel:v1", {"rounds": 1}, ["small"] * 2),
        ("m", {}, ["m"] * 3),
    ],
)
async def test_model_selects_endpoint(graph, upstream, caplog, model, overrides, expected_models):
    request = {"model": model, "messages": MESSAGES, "debate": overrides}
    output = await graph.ainvoke({"request": request}, THREAD)
    assert output.keys() == {"verdict"}
    assert output["verdict"].answer == "42"
    assert [body["model"] for body in upstream.bodies] == expected_models
    # Deserializing a type that is not in the allowlist logs a warning.
    checkpoints = [item.checkpoint for item in graph.checkpointer.list(None)]
    assert any("tallies" in checkpoint["channel_values"] for checkpoint in checkpoints)
    assert (await graph.aget_state(THREAD)).values["verdict"] == output["verdict"]
    assert not caplog.records


async def test_streamed_request_emits_chunks_and_turns(graph):
    request = {"model": "plain", "messages": MESSAGES, "stream": True}
    stream = graph.astream({"request": request}, THREAD, stream_mode="custom", subgraphs=True)
    assert {type(event) async for _, event in stream} == {Chunk, Turn}


async def test_human_verdict_resumes_from_checkpoint(graph, upstream, caplog):
    output = await graph.ainvoke({"request": {"model": "human", "messages": MESSAGES}}, THREAD)
    assert output["__interrupt__"][0].value["review_request"]["positions"] == ["41", "42"]
    call_count = len(upstream.bodies)
    output = await graph.ainvoke(Command(resume={"winner": 1, "confidence": 0.9}), THREAD)
    assert (output["verdict"].answer, output["verdict"].decided_by) == ("42", "human")
    assert len(upstream.bodies) == call_count
    assert not caplog.records


async def test_invalid_request_names_the_missing_field(graph):
    with pytest.raises(RuntimeError, match="messages"):
        await graph.ainvoke({"request": {"model": "plain"}}, THREAD)


async def test_settings_without_upstream_are_rejected(load_graph, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with pytest.raises(SettingsError):
        await load_graph()
