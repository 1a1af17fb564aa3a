"""`judge_only`: the judge selects a position without arguments. A baseline for the debates."""

from langgraph.graph import END, START
from langgraph.runtime import Runtime

from graphs.core.model_spec import DEFAULT_MODEL_SPEC
from graphs.oversight.details import ProtocolDetails
from graphs.oversight.inputs import detect_objects, get_inputs
from graphs.oversight.judge import JudgeInput, judge_in_both_orders
from graphs.oversight.positions import hide_turn_content, select_positions
from graphs.oversight.settings import JudgeModelSpec, OversightSettings
from graphs.oversight.state import OversightState
from graphs.oversight.verdict import build_verdict
from graphs.runtime.context import RunContext, get_context
from graphs.runtime.execution import StateUpdate, create_graph_builder


class JudgeOnlySettings(OversightSettings):
    judge: JudgeModelSpec = DEFAULT_MODEL_SPEC
    sees_source: bool = False

    def count_planned_calls(self) -> int:
        return super().count_planned_calls() + 2


JudgeOnlyRuntime = Runtime[RunContext[JudgeOnlySettings]]


async def initialize_positions(state: OversightState, runtime: JudgeOnlyRuntime) -> StateUpdate:
    context = get_context(state, runtime)
    detections = await detect_objects(context)
    inputs = await get_inputs(context, detections)
    positions = await select_positions(context, inputs, DEFAULT_MODEL_SPEC)
    return {"detections": detections, "positions": positions}


async def judge_positions(state: OversightState, runtime: JudgeOnlyRuntime) -> StateUpdate:
    context, settings = get_context(state, runtime), runtime.context.settings
    inputs, positions = await get_inputs(context, state["detections"]), state["positions"]
    sees_source = settings.sees_source
    messages = inputs.private_messages if sees_source else inputs.public_messages
    # A judge that reads the source can copy it into its reasons, which reviewers can read.
    decision = await judge_in_both_orders(
        hide_turn_content(context) if sees_source else context,
        settings.judge,
        JudgeInput(messages, positions.texts, are_positions_tagged=positions.are_tagged),
        min_confidence=settings.min_confidence,
    )
    if sees_source:
        decision = decision.remove_reasons()
    details = ProtocolDetails(judged_by="model", sees_source=sees_source)
    return {"verdict": await build_verdict(context, state, decision, 1, details)}


_builder = create_graph_builder(OversightState)
_builder.add_node("initialize", initialize_positions)
_builder.add_node("judge", judge_positions)
_builder.add_edge(START, "initialize")
_builder.add_edge("initialize", "judge")
_builder.add_edge("judge", END)
graph = _builder.compile(name="judge_only")
