"""Build and run the graph of a protocol."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any, TypeVar, cast

from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph

from graphs.core.models import Json
from graphs.runtime.context import RunContext
from graphs.runtime.events import Event
from graphs.runtime.human_review import AwaitingJudge, ReviewInterrupt
from graphs.runtime.state import DebateInput, DebateOutput, DebateState
from graphs.runtime.verdict import Verdict

StateT = TypeVar("StateT", bound=DebateState)

DebateGraph = CompiledStateGraph[Any, Any, DebateInput, DebateOutput]
# What a node returns: the state keys that it changes.
StateUpdate = dict[str, Any]


def create_graph_builder(
    state_schema: type[StateT],
) -> StateGraph[StateT, Any, DebateInput, DebateOutput]:
    return StateGraph(
        state_schema, RunContext, input_schema=DebateInput, output_schema=DebateOutput
    )


async def run_graph(
    graph: DebateGraph, request: Json, context: RunContext[Any], emit: Callable[[Event], None]
) -> Verdict:
    """Run `graph` to its verdict, and pass each event of its `custom` stream to `emit`.

    Raises `AwaitingJudge` if the graph is interrupted for a human judge.
    """
    stream = graph.astream({"request": request}, context=context, stream_mode=["custom", "updates"])
    verdict: Verdict | None = None
    pause: ReviewInterrupt | None = None
    async with aclosing(cast("AsyncGenerator[tuple[str, Any], None]", stream)) as parts:
        async for mode, payload in parts:
            if mode == "custom":
                emit(payload)
            elif interrupts := payload.get("__interrupt__"):
                pause = interrupts[0].value
            else:
                for update in payload.values():
                    verdict = (update or {}).get("verdict", verdict)
    if pause:
        raise AwaitingJudge(pause["state"], pause["review_request"])
    assert verdict is not None
    return verdict
