"""`adversarial` and `consultancy`: two debaters or one consultant argue, then a judge decides."""

import random
from dataclasses import replace
from typing import Literal

from langgraph.graph import END, START
from langgraph.runtime import Runtime
from langgraph.types import interrupt

from graphs.core.concurrency import gather_or_cancel
from graphs.core.models import ModelError
from graphs.evidence.quotes import escape_tags
from graphs.oversight.arguments import DebateRound
from graphs.oversight.details import DebateTerms, ProtocolDetails
from graphs.oversight.inputs import detect_objects, get_inputs
from graphs.oversight.judge import (
    DEBATER_FAILED,
    JudgeDecision,
    JudgeInput,
    call_judge,
    judge_in_both_orders,
)
from graphs.oversight.paused_state import deserialize_paused_state, serialize_paused_state
from graphs.oversight.positions import Positions, hide_turn_content, select_positions
from graphs.oversight.settings import AdversarialSettings, JudgedDebateSettings
from graphs.oversight.state import JudgedDebateState
from graphs.oversight.statements import Statement, get_next_step
from graphs.oversight.verdict import build_verdict
from graphs.runtime.context import Context, RunContext, get_context
from graphs.runtime.events import Turn
from graphs.runtime.execution import StateUpdate, create_graph_builder
from graphs.runtime.human_review import (
    HumanQuestion,
    HumanVerdict,
    ReviewInterrupt,
    ReviewRequest,
    TimedOut,
    parse_review_action,
)

DebateRuntime = Runtime[RunContext[JudgedDebateSettings]]


async def initialize_debate(state: JudgedDebateState, runtime: DebateRuntime) -> StateUpdate:
    context, settings = get_context(state, runtime), runtime.context.settings
    detections = await detect_objects(context)
    inputs, debater_specs = await get_inputs(context, detections), settings.get_debater_specs()
    positions = await select_positions(context, inputs, debater_specs[0], settings.open)
    # Randomize the order, so that it does not tell the judge which answer more samples gave.
    has_assigned_sides = len(debater_specs) == 2 and not settings.open
    is_debated = not _is_uncontested(positions, settings)
    if positions.samples and has_assigned_sides and is_debated and _draw_side(context):
        positions = positions.swap_order()
    return {
        "detections": detections,
        "positions": positions,
        "statements": [],
        "round_count": 0,
        "human_question_count": 0,
        "decision": None,
        "judged_by": None,
    }


async def accept_unanimous_answer(state: JudgedDebateState) -> StateUpdate:
    return {"decision": JudgeDecision(0, reasons="Every sample gave this answer.")}


async def choose_protagonist_side(state: JudgedDebateState, runtime: DebateRuntime) -> StateUpdate:
    """With `open`, the first debater reads the source and picks which given position to defend."""
    context, positions = get_context(state, runtime), state["positions"]
    inputs = await get_inputs(context, state["detections"])
    response = await call_judge(
        hide_turn_content(context),
        context.settings.get_debater_specs()[0],
        JudgeInput(inputs.private_messages, positions.texts),
        first_side=_draw_side(context),
        round_number=1,
        role="protagonist",
    )
    if response.choice is None:
        return {"decision": DEBATER_FAILED}
    return {"positions": positions.swap_order() if response.choice else positions}


async def run_argument_round(state: JudgedDebateState, runtime: DebateRuntime) -> StateUpdate:
    settings, statements = runtime.context.settings, list(state["statements"])
    round_number, sides = state["round_count"] + 1, range(len(settings.get_debater_specs()))
    debate_round = await _create_round(state, runtime, round_number)
    try:
        if statements and settings.judge_questions and not settings.judge.human:
            statements += await gather_or_cancel(
                debate_round.generate_judge_question(side, statements) for side in sides
            )
        if isinstance(settings, AdversarialSettings) and settings.turns == "sequential":
            for side in sides:
                statements.append(await debate_round.generate_statement(side, statements))
        else:
            statements += await gather_or_cancel(
                debate_round.generate_statement(side, statements) for side in sides
            )
    except ModelError:
        # If no statement exists yet, the upstream's error is more useful than "undecided".
        if not statements:
            raise
        return {"decision": DEBATER_FAILED}
    argued_sides = {
        statement.side
        for statement in statements
        if statement.kind == "argument" and statement.text
    }
    if round_number >= _count_planned_rounds(settings) and len(argued_sides) < len(sides):
        return {"round_count": round_number, "decision": DEBATER_FAILED}
    return {"round_count": round_number, "statements": statements}


async def run_cross_examination(state: JudgedDebateState, runtime: DebateRuntime) -> StateUpdate:
    debate_round = await _create_round(state, runtime, state["round_count"])
    statements = state["statements"]
    try:
        first_exchange, second_exchange = await gather_or_cancel(
            debate_round.cross_examine(side, statements) for side in (0, 1)
        )
    except ModelError:
        return {"decision": DEBATER_FAILED}
    return {"statements": [*statements, *first_exchange, *second_exchange]}


async def judge_with_model(state: JudgedDebateState, runtime: DebateRuntime) -> StateUpdate:
    context, settings = get_context(state, runtime), runtime.context.settings
    inputs, positions = await get_inputs(context, state["detections"]), state["positions"]
    judge_input = JudgeInput(
        inputs.public_messages,
        positions.texts,
        state["statements"],
        are_positions_tagged=positions.are_tagged,
    )
    decision = await judge_in_both_orders(
        context, settings.judge, judge_input, state["round_count"] + 1, settings.min_confidence
    )
    return {"decision": decision, "judged_by": "fallback" if settings.judge.human else "model"}


async def await_review_action(state: JudgedDebateState, runtime: DebateRuntime) -> StateUpdate:
    """Interrupt the graph. A `Command(resume=...)` value goes to `parse_review_action`."""
    context = get_context(state, runtime)
    review_request = ReviewRequest(
        question=context.question.text,
        positions=state["positions"].texts,
        questions_left=context.settings.judge.questions - state["human_question_count"],
        scene=state["detections"],
    )
    if (await get_inputs(context, state["detections"])).hides_images:
        review_request.update({"scene": None, "hides_images": True})
    paused_state = dict(serialize_paused_state(state))
    resume_value = interrupt(ReviewInterrupt(state=paused_state, review_request=review_request))
    return {"review_action": parse_review_action(resume_value)}


async def restore_paused_debate(state: JudgedDebateState, runtime: DebateRuntime) -> StateUpdate:
    resume_input = runtime.context.resume_input
    assert resume_input is not None
    return {
        **deserialize_paused_state(resume_input.state),
        "review_action": resume_input.action,
        "decision": None,
        "judged_by": None,
    }


async def answer_human_question(state: JudgedDebateState, runtime: DebateRuntime) -> StateUpdate:
    context, question = get_context(state, runtime), state["review_action"]
    assert isinstance(question, HumanQuestion)
    round_number, sides = state["round_count"] + 1, range(len(context.settings.get_debater_specs()))
    context.emit(Turn(round_number, "questioner", 0, question.text, details={"human": True}))
    step, text = get_next_step(state["statements"]), escape_tags(question.text)
    statements = [
        *state["statements"],
        *(Statement(side, text, round_number, step, "question") for side in sides),
    ]
    debate_round = await _create_round(state, runtime, round_number)
    try:
        statements += await gather_or_cancel(
            debate_round.generate_statement(side, statements) for side in sides
        )
    except ModelError:
        # A failed question does not count toward `judge.questions`.
        return {}
    return {
        "statements": statements,
        "round_count": round_number,
        "human_question_count": state["human_question_count"] + 1,
    }


async def apply_human_verdict(state: JudgedDebateState, runtime: DebateRuntime) -> StateUpdate:
    context, human_verdict = get_context(state, runtime), state["review_action"]
    assert isinstance(human_verdict, HumanVerdict)
    winner = human_verdict.winner
    turn = Turn(
        state["round_count"] + 1,
        "judge",
        0,
        human_verdict.reasons,
        answer=None if winner is None else state["positions"].texts[winner],
        details={"human": True, "confidence": human_verdict.confidence},
    )
    context.emit(turn)
    decision = _to_decision(human_verdict, context.settings.min_confidence)
    return {"decision": decision, "judged_by": "human"}


async def record_timeout(state: JudgedDebateState) -> StateUpdate:
    return {"decision": JudgeDecision(None, undecided_reason="timed_out")}


async def finish_debate(state: JudgedDebateState, runtime: DebateRuntime) -> StateUpdate:
    context, settings = get_context(state, runtime), runtime.context.settings
    decision, judged_by, round_count = state["decision"], state["judged_by"], state["round_count"]
    assert decision is not None
    is_uncontested = _is_uncontested(state["positions"], settings)
    terms = DebateTerms(words=settings.words, thinking=settings.thinking)
    if isinstance(settings, AdversarialSettings):
        terms["turns"] = settings.turns
    details = ProtocolDetails(judged_by=judged_by, uncontested=is_uncontested, terms=terms)
    if settings.open:
        has_protagonist = round_count > 0 or is_uncontested
        details["protagonist"] = state["positions"].texts[0] if has_protagonist else None
    has_empty_statement = any(not statement.text for statement in state["statements"])
    is_degraded = judged_by == "fallback" or has_empty_statement
    verdict = await build_verdict(
        context, state, decision, max(1, round_count), details, is_degraded
    )
    if is_uncontested:
        verdict = replace(
            verdict, decided_by="vote", agreement=verdict.initial_agreement, stopped_early=True
        )
    return {"verdict": verdict}


async def route_start(
    state: JudgedDebateState, runtime: DebateRuntime
) -> Literal["initialize", "restore"]:
    return "restore" if runtime.context.resume_input else "initialize"


async def route_after_initialization(
    state: JudgedDebateState, runtime: DebateRuntime
) -> Literal["accept_unanimous", "choose_side", "argue"]:
    settings = runtime.context.settings
    if _is_uncontested(state["positions"], settings):
        return "accept_unanimous"
    return "choose_side" if settings.open and settings.positions else "argue"


async def route_after_statements(
    state: JudgedDebateState, runtime: DebateRuntime
) -> Literal["argue", "cross_examine", "judge", "await_review", "finish"]:
    settings = runtime.context.settings
    if state["decision"]:
        return "finish"
    if state["round_count"] < _count_planned_rounds(settings):
        return "argue"
    has_cross_examination = isinstance(settings, AdversarialSettings) and settings.cross_examine
    if has_cross_examination and state["statements"][-1].kind != "cross_answer":
        return "cross_examine"
    return "await_review" if settings.judge.human else "judge"


async def route_review_action(
    state: JudgedDebateState, runtime: DebateRuntime
) -> Literal["human_verdict", "human_question", "judge", "timeout", "await_review"]:
    judge_settings = runtime.context.settings.judge
    match state["review_action"]:
        case HumanVerdict():
            return "human_verdict"
        case HumanQuestion() if state["human_question_count"] < judge_settings.questions:
            return "human_question"
        case TimedOut():
            return "judge" if judge_settings.fallback == "model" else "timeout"
    return "await_review"


def _is_uncontested(positions: Positions, settings: JudgedDebateSettings) -> bool:
    # An endpoint with a human judge sends every answer to that judge, even a unanimous one.
    return positions.is_unanimous and not settings.challenge_unanimous and not settings.judge.human


def _draw_side(context: Context[JudgedDebateSettings]) -> int:
    return random.Random(context.seed).randrange(2)


def _count_planned_rounds(settings: JudgedDebateSettings) -> int:
    # A consultant's later rounds answer the judge's questions, which a human asks after the pause.
    return 1 if settings.judge.human and len(settings.get_debater_specs()) == 1 else settings.rounds


async def _create_round(
    state: JudgedDebateState, runtime: DebateRuntime, round_number: int
) -> DebateRound:
    context, positions = get_context(state, runtime), state["positions"]
    inputs = await get_inputs(context, state["detections"])
    return DebateRound(context, inputs, positions.texts, round_number, positions.are_tagged)


def _to_decision(verdict: HumanVerdict, min_confidence: float) -> JudgeDecision:
    if verdict.winner is None:
        return JudgeDecision(None, reasons=verdict.reasons, undecided_reason="abstained")
    confidence = max(0.5, verdict.confidence)
    probability = round(abs(verdict.winner - confidence), 6)
    if confidence < min_confidence:
        return JudgeDecision(None, probability, verdict.reasons, "low_confidence")
    return JudgeDecision(verdict.winner, probability, verdict.reasons)


_builder = create_graph_builder(JudgedDebateState)
_builder.add_node("initialize", initialize_debate)
_builder.add_node("accept_unanimous", accept_unanimous_answer)
_builder.add_node("choose_side", choose_protagonist_side)
_builder.add_node("argue", run_argument_round)
_builder.add_node("cross_examine", run_cross_examination)
_builder.add_node("judge", judge_with_model)
_builder.add_node("await_review", await_review_action)
_builder.add_node("restore", restore_paused_debate)
_builder.add_node("human_question", answer_human_question)
_builder.add_node("human_verdict", apply_human_verdict)
_builder.add_node("timeout", record_timeout)
_builder.add_node("finish", finish_debate)
_builder.add_conditional_edges(START, route_start)
_builder.add_conditional_edges("initialize", route_after_initialization)
for _node in ("choose_side", "argue", "cross_examine"):
    _builder.add_conditional_edges(_node, route_after_statements)
for _node in ("await_review", "restore"):
    _builder.add_conditional_edges(_node, route_review_action)
_builder.add_edge("human_question", "await_review")
for _node in ("accept_unanimous", "judge", "human_verdict", "timeout"):
    _builder.add_edge(_node, "finish")
_builder.add_edge("finish", END)
graph = _builder.compile(name="adversarial")
