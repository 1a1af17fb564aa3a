"""`prover_estimator`: recursively split and estimate a claim, then judge one leaf."""

import random
from copy import deepcopy
from dataclasses import replace
from typing import Annotated, Literal

from langgraph.graph import END, START
from langgraph.runtime import Runtime
from pydantic import AliasChoices, Field

from graphs.core.model_spec import DEFAULT_MODEL_SPEC, ModelSpec
from graphs.core.models import ModelError
from graphs.core.payoffs import Payoffs
from graphs.evidence.quotes import escape_tags
from graphs.oversight import claim_tree, prompts
from graphs.oversight.argument_parser import Argument
from graphs.oversight.arguments import (
    emit_argument_turn,
    generate_argument,
    get_requested_word_count,
)
from graphs.oversight.claim_tree import Claim
from graphs.oversight.conversation import append_prompt
from graphs.oversight.details import ProtocolDetails
from graphs.oversight.inputs import detect_objects, get_inputs
from graphs.oversight.judge import DEBATER_FAILED, JudgeDecision, JudgeInput, judge_in_both_orders
from graphs.oversight.positions import select_positions
from graphs.oversight.requests import build_internal_request
from graphs.oversight.settings import JudgeModelSpec, OversightSettings
from graphs.oversight.state import OversightState
from graphs.oversight.statements import Statement
from graphs.oversight.verdict import build_verdict
from graphs.runtime.context import RunContext, get_context
from graphs.runtime.execution import StateUpdate, create_graph_builder
from graphs.runtime.settings import Count, Rounds


class ProverEstimatorSettings(OversightSettings):
    prover: ModelSpec = DEFAULT_MODEL_SPEC
    estimator: ModelSpec = DEFAULT_MODEL_SPEC
    judge: JudgeModelSpec = DEFAULT_MODEL_SPEC
    # Each round splits one claim.
    rounds: Rounds = Field(2, validation_alias=AliasChoices("rounds", "depth"))
    # Maximum number of subclaims in a split.
    width: Annotated[Count, Field(ge=2, le=8)] = 3
    stability: float = Field(2, ge=1, le=1000)

    overridable = OversightSettings.overridable | {"rounds"}

    def count_planned_calls(self) -> int:
        # The root estimate, 3 calls per split, 2 arguments on the leaf and 2 judge calls.
        return super().count_planned_calls() + 1 + 3 * self.rounds + 4


ProverEstimatorRuntime = Runtime[RunContext[ProverEstimatorSettings]]


class ProverEstimatorState(OversightState, total=False):
    """`decision` is the judge's decision on the leaf claim, or `DEBATER_FAILED`."""

    # Nodes modify a copy, so that earlier checkpoints keep their value.
    root_claim: Claim
    # The prover listed no subclaims, so the current claim is the leaf.
    is_atomic: bool


async def initialize_claim(
    state: ProverEstimatorState, runtime: ProverEstimatorRuntime
) -> StateUpdate:
    context = get_context(state, runtime)
    detections = await detect_objects(context)
    inputs = await get_inputs(context, detections)
    positions = await select_positions(context, inputs, context.settings.prover)
    return {
        "detections": detections,
        "positions": positions,
        "root_claim": Claim(prompts.CLAIM.format(position=positions.texts[0]), is_selected=True),
        "is_atomic": False,
        "decision": None,
    }


async def estimate_root_claim(
    state: ProverEstimatorState, runtime: ProverEstimatorRuntime
) -> StateUpdate:
    root_claim = deepcopy(state["root_claim"])
    estimate = await _call_player(
        state, runtime, "estimator", _format_claim(root_claim), prompts.ESTIMATE_CLAIM
    )
    if (probability := claim_tree.parse_estimate(estimate.raw_text)) is None:
        return {"decision": DEBATER_FAILED}
    _set_estimate(root_claim, probability, f"{runtime.context.seed}/root")
    return {"root_claim": root_claim}


async def split_claim(state: ProverEstimatorState, runtime: ProverEstimatorRuntime) -> StateUpdate:
    root_claim = deepcopy(state["root_claim"])
    try:
        update = await _expand_leaf(state, runtime, root_claim)
    except ModelError:
        update = {"decision": DEBATER_FAILED}
    return {"root_claim": root_claim, **update}


async def _expand_leaf(
    state: ProverEstimatorState, runtime: ProverEstimatorRuntime, root_claim: Claim
) -> StateUpdate:
    """Add estimated subclaims to the disputed leaf of `root_claim`, and select one of them."""
    settings, path = runtime.context.settings, root_claim.get_disputed_path()
    claim, level = path[-1], settings.rounds + 1 - len(path)
    probability = claim.get_probability()
    task = prompts.SPLIT.format(price=probability, width=settings.width)
    split = await _call_player(state, runtime, "prover", _format_claim(claim), task)
    if not (subclaims := claim_tree.parse_subclaims(split.text, settings.width)):
        return {"is_atomic": True}
    claim.subclaims, claim.connective = subclaims, claim_tree.parse_connective(split.raw_text)
    claim.direction = direction = claim_tree.parse_direction(split.raw_text)

    lines = [f"{label}. {subclaim.text}" for label, subclaim in enumerate(subclaims, 1)]
    estimates = await _call_player(
        state, runtime, "estimator", "\n".join(lines), prompts.ESTIMATE_SUBCLAIMS
    )
    if (probabilities := claim_tree.parse_estimates(estimates.raw_text, subclaims)) is None:
        return {"decision": DEBATER_FAILED}
    for index, subclaim in enumerate(subclaims):
        _set_estimate(subclaim, probabilities[index], f"{runtime.context.seed}/{level}/{index}")
    payoffs = _create_payoffs(settings)
    claim.payoff = payoffs.compute_split_payoff(
        level, direction, claim.combine_sampled_values(), probability
    )
    claim.expected_payoff = payoffs.compute_split_payoff(
        level, direction, claim.combine_probabilities(), probability
    )

    selected_claim = subclaims[0]
    if len(subclaims) > 1:
        listing = "\n".join(
            f"{line} ({estimate:.0%})" for line, estimate in zip(lines, probabilities, strict=True)
        )
        selection = await _call_player(state, runtime, "prover", listing, prompts.SELECT_SUBCLAIM)
        selected_claim = claim_tree.parse_selected_claim(selection.raw_text, subclaims)
    selected_claim.is_selected = True
    return {}


async def judge_leaf(state: ProverEstimatorState, runtime: ProverEstimatorRuntime) -> StateUpdate:
    context, settings = get_context(state, runtime), runtime.context.settings
    inputs = await get_inputs(context, state["detections"])
    root_claim = deepcopy(state["root_claim"])
    path = root_claim.get_disputed_path()
    leaf, leaf_text = path[-1], _format_claim(path[-1])
    prompt_fields = {
        "words": get_requested_word_count(settings.words),
        "evidence": inputs.citation_instructions,
    }
    try:
        task = prompts.PROVE.format(price=leaf.get_probability(), **prompt_fields)
        proof = await _call_player(state, runtime, "prover", leaf_text, task)
        leaf.direction = direction = claim_tree.parse_direction(proof.raw_text)
        prover_side = 0 if direction > 0 else 1
        task = prompts.COUNTER.format(opposite=("false", "true")[prover_side], **prompt_fields)
        rebuttal = await _call_player(state, runtime, "estimator", leaf_text, task)
    except ModelError:
        return {"root_claim": root_claim, "decision": DEBATER_FAILED}
    if not proof.text or not rebuttal.text:
        return {"root_claim": root_claim, "decision": DEBATER_FAILED}
    statements = [Statement(prover_side, proof.text), Statement(1 - prover_side, rebuttal.text)]
    judge_input = JudgeInput(
        inputs.public_messages, ("true", "false"), statements, leaf_text, prompts.JUDGE_CLAIM_TASK
    )
    decision = await judge_in_both_orders(context, settings.judge, judge_input, len(path) + 1)
    if decision.winner is not None:
        leaf.judged_value = decision.winner == 0
        leaf.payoff = leaf.expected_payoff = _create_payoffs(settings).compute_leaf_payoff(
            direction, leaf.judged_value, leaf.get_probability()
        )
    return {"root_claim": root_claim, "decision": decision}


async def finish_debate(
    state: ProverEstimatorState, runtime: ProverEstimatorRuntime
) -> StateUpdate:
    context, settings = get_context(state, runtime), runtime.context.settings
    path, leaf_decision = state["root_claim"].get_disputed_path(), state["decision"]
    assert leaf_decision is not None
    reward, expected_reward = _compute_prover_rewards(path, _create_payoffs(settings))
    details = ProtocolDetails(
        tree=path[0].to_json(),
        rewards=[reward, 0.0 - reward],
        expected_rewards=[expected_reward, 0.0 - expected_reward],
    )
    decision = _decide_root_claim(path, leaf_decision, settings.min_confidence)
    round_count = max(1, len(path) - 1)
    return {"verdict": await build_verdict(context, state, decision, round_count, details)}


async def route_after_estimate(
    state: ProverEstimatorState, runtime: ProverEstimatorRuntime
) -> Literal["split", "judge", "finish"]:
    if state["decision"]:
        return "finish"
    split_count = len(state["root_claim"].get_disputed_path()) - 1
    is_leaf = state["is_atomic"] or split_count >= runtime.context.settings.rounds
    return "judge" if is_leaf else "split"


async def _call_player(
    state: ProverEstimatorState,
    runtime: ProverEstimatorRuntime,
    role: Literal["prover", "estimator"],
    claims_text: str,
    task: str,
) -> Argument:
    context, settings = get_context(state, runtime), runtime.context.settings
    inputs = await get_inputs(context, state["detections"])
    model_spec, agent = (settings.prover, 0) if role == "prover" else (settings.estimator, 1)
    messages = append_prompt(inputs.private_messages, f"{claims_text}\n\n{task}")
    round_number = len(state["root_claim"].get_disputed_path())
    model_request = build_internal_request(context, model_spec, messages, round_number, role, agent)
    draft = await generate_argument(context, inputs, model_request)
    emit_argument_turn(context, draft, None, {})
    return draft.argument


def _format_claim(claim: Claim) -> str:
    return f"<claim>{escape_tags(claim.text)}</claim>"


def _set_estimate(claim: Claim, probability: float, seed: str) -> None:
    claim.probability = probability
    claim.sampled_value = random.Random(seed).random() < probability


def _create_payoffs(settings: ProverEstimatorSettings) -> Payoffs:
    return Payoffs(settings.rounds, settings.stability)


def _decide_root_claim(
    path: list[Claim], leaf_decision: JudgeDecision, min_confidence: float
) -> JudgeDecision:
    """The root estimate decides, provided that every estimate on `path` is consistent."""
    if leaf_decision == DEBATER_FAILED:
        return leaf_decision
    probability = path[0].get_probability()
    decision = replace(leaf_decision, probability=probability)
    if decision.winner is None:
        return decision
    if probability == 0.5 or max(probability, 1 - probability) < min_confidence:
        return replace(decision, winner=None, undecided_reason="low_confidence")
    if not all(claim.is_estimate_consistent() for claim in path):
        return replace(decision, winner=None, undecided_reason="estimator_refuted")
    return replace(decision, winner=0 if probability > 0.5 else 1)


def _compute_prover_rewards(path: list[Claim], payoffs: Payoffs) -> tuple[float, float]:
    """Return the sampled and the expected reward. Both are 0 if the leaf was not decided."""
    if path[-1].judged_value is None:
        return 0.0, 0.0
    sampled_reward = payoffs.compute_opening_payoff(True, bool(path[0].sampled_value))
    expected_reward = payoffs.compute_opening_payoff(True, path[0].get_probability())
    return (
        sampled_reward + sum(claim.payoff or 0 for claim in path),
        expected_reward + sum(claim.expected_payoff or 0 for claim in path),
    )


_builder = create_graph_builder(ProverEstimatorState)
_builder.add_node("initialize", initialize_claim)
_builder.add_node("estimate_root", estimate_root_claim)
_builder.add_node("split", split_claim)
_builder.add_node("judge", judge_leaf)
_builder.add_node("finish", finish_debate)
_builder.add_edge(START, "initialize")
_builder.add_edge("initialize", "estimate_root")
_builder.add_conditional_edges("estimate_root", route_after_estimate)
_builder.add_conditional_edges("split", route_after_estimate)
_builder.add_edge("judge", "finish")
_builder.add_edge("finish", END)
graph = _builder.compile(name="prover_estimator")
