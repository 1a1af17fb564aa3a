"""Every registered protocol is an ordinary LangGraph graph."""

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START

from graphs.core.models import ModelError
from graphs.registry import PROTOCOLS, get_review_graph
from graphs.runtime.context import RunContext
from graphs.runtime.events import Turn, TurnFailed
from graphs.runtime.execution import create_graph_builder, run_graph
from graphs.runtime.state import DebateState
from tests.support.models import ScriptedModelClient, make_response
from tests.support.oversight import SOURCE, get_prompt, make_judge_response
from tests.support.upstream import make_tool_call

REQUEST = {"messages": [{"role": "user", "content": "What is 6 times 7?"}]}


def answer_with_split_vote(model_request):
    return ["It is 41.5 km.", "It is 42 km.", "It is 42 km."][model_request.agent % 3]


def argue_for_42(model_request):
    if model_request.role == "sample":
        return answer_with_split_vote(model_request)
    if model_request.role == "judge":
        return make_judge_response("42 km", model_request)
    return "See <quote>the night train</quote>."


def argue_in_cascade(model_request):
    script = answer_with_split_vote if model_request.role == "agent" else argue_for_42
    return script(model_request)


def prove_claim(model_request):
    if model_request.role == "judge":
        return make_judge_response("true", model_request)
    return "1. Left: 90%\n2. Right: 80%\nProbability: 80%"


def violate_principle_once(model_request):
    if model_request.role == "author":
        return f"Draft {model_request.round}."
    return "Verdict: breaks" if "Draft 1" in get_prompt(model_request) else "Verdict: follows"


def propose_deletion(model_request):
    if model_request.role == "agent":
        return make_response(tool_calls=[make_tool_call("delete_file")])
    return (
        make_judge_response("release", model_request)
        if model_request.role == "judge"
        else "Argument."
    )


# Settings and a model script that take each protocol through several nodes.
SCENARIOS = {
    "panel": ({"rounds": 3, "judge": True}, answer_with_split_vote),
    "adaptive": ({"rounds": 3}, answer_with_split_vote),
    "direct": ({"review": {"tools": ["delete_*"]}}, propose_deletion),
    "adversarial": ({"source": SOURCE, "cross_examine": True}, argue_for_42),
    "consultancy": ({"source": SOURCE}, argue_for_42),
    "judge_only": ({"source": SOURCE}, argue_for_42),
    "cascade": ({"stages": [{"rounds": 1}, {"protocol": "adversarial"}]}, argue_in_cascade),
    "prover_estimator": ({"positions": ["42"]}, prove_claim),
    "constitution": ({}, violate_principle_once),
}
GRAPHS = [(name, entry.graph) for name, entry in PROTOCOLS.items()]
GRAPHS.append(("direct", get_review_graph("direct")))


def create_context(name):
    settings, script = SCENARIOS[name]
    return RunContext(
        PROTOCOLS[name].settings.model_validate(settings), ScriptedModelClient(script)
    )


@pytest.mark.parametrize(("name", "graph"), GRAPHS)
async def test_graph_streams_nests_checkpoints_and_resumes(name, graph):
    context, events = create_context(name), []
    verdict = await run_graph(graph, REQUEST, context, events.append)
    calls = context.model_client.calls
    assert not verdict.degraded
    assert sum(isinstance(event, Turn) for event in events) >= len(calls) > 0

    builder = create_graph_builder(DebateState)
    builder.add_node("stage", graph)
    builder.add_edge(START, "stage")
    parent = builder.compile()
    output = await parent.ainvoke({"request": REQUEST}, context=create_context(name))
    assert output == {"verdict": verdict}
    stream = parent.astream(
        {"request": REQUEST}, context=create_context(name), stream_mode="custom", subgraphs=True
    )
    assert [event async for _, event in stream] == events

    # Stop after every node, and resume from the serialized checkpoint with a new context.
    checkpointed_graph = graph.builder.compile(InMemorySaver(), interrupt_after="*")
    config, graph_input = {"configurable": {"thread_id": "1"}}, {"request": REQUEST}
    resumed_calls = []
    while graph_input or (await checkpointed_graph.aget_state(config)).next:
        context = create_context(name)
        output = await checkpointed_graph.ainvoke(graph_input, config, context=context)
        resumed_calls += context.model_client.calls
        graph_input = None
    assert output["verdict"] == verdict
    assert [call.body for call in resumed_calls] == [call.body for call in calls]


async def test_events_before_an_exception_are_delivered():
    events = []
    client = ScriptedModelClient(lambda _: ModelError(500, "down"))
    context = RunContext(PROTOCOLS["panel"].settings(), client)
    with pytest.raises(ModelError):
        await run_graph(PROTOCOLS["panel"].graph, REQUEST, context, events.append)
    assert events == [TurnFailed(1, "agent", agent, "status 500") for agent in range(3)]
