"""Call a model judge on anonymized positions, once in each presentation order."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from typing_extensions import TypedDict

from graphs.core.concurrency import gather_or_cancel, run_in_thread_if_large
from graphs.core.model_spec import ModelSpec
from graphs.core.models import Json, ModelError
from graphs.oversight import prompts
from graphs.oversight.argument_parser import split_thinking_async
from graphs.oversight.conversation import append_prompt
from graphs.oversight.judge_parser import JudgeResponse, parse_judge_response
from graphs.oversight.requests import build_internal_request, call_model
from graphs.oversight.statements import Statement, render_statements
from graphs.runtime.context import Context

# Used if the judge names a winner but no confidence. It is the midpoint of the prompted range.
_DEFAULT_CONFIDENCE = 0.75
_LABEL_PAIRS = (("A", "B"), ("1", "2"), ("X", "Y"), ("P", "Q"))
_LEADING_LABEL = re.compile(r"\W{0,3}(\w)(?:\W{0,3}$|[.):])")

UndecidedReason = Literal[
    "order_dependent",
    "low_confidence",
    "unreadable",
    "judge_failed",
    "speaker_failed",
    "timed_out",
    "estimator_refuted",
    "abstained",
]


class JudgeResponseJson(TypedDict):
    """One item of the transcript's `verdict.rulings`."""

    # Index of the position that was presented first.
    first: int
    winner: int | None
    confidence: float | None
    reasons: str


@dataclass(frozen=True, slots=True)
class JudgeInput:
    """Everything that a judge's prompt contains."""

    # The statements and instructions are appended to these messages.
    messages: list[Json]
    positions: Sequence[str]
    statements: Sequence[Statement] = ()
    # Text inserted before the statements.
    preface: str = ""
    task: str = prompts.JUDGE_ANSWERS_TASK
    # `positions` are already escaped, and their quotes verified.
    are_positions_tagged: bool = False


@dataclass(frozen=True, slots=True)
class JudgeDecision:
    # Index of the winning position. If None, `undecided_reason` is set.
    winner: int | None
    # Probability that position 0 is correct, or None if it is unknown.
    probability: float | None = None
    reasons: str = ""
    undecided_reason: UndecidedReason | None = None
    # One item for each presentation order.
    responses: list[JudgeResponseJson] = field(default_factory=list)

    def remove_reasons(self) -> Self:
        responses: list[JudgeResponseJson] = [
            {**response, "reasons": ""} for response in self.responses
        ]
        return replace(self, reasons="", responses=responses)


DEBATER_FAILED = JudgeDecision(None, undecided_reason="speaker_failed")


async def judge_in_both_orders(
    context: Context[Any],
    model_spec: ModelSpec,
    judge_input: JudgeInput,
    round_number: int = 1,
    min_confidence: float = 0.5,
) -> JudgeDecision:
    """Call the judge twice. There is a winner only if both calls succeed and name the same one."""
    try:
        responses = await gather_or_cancel(
            call_judge(context, model_spec, judge_input, first_side, round_number)
            for first_side in (0, 1)
        )
    except ModelError:
        return JudgeDecision(None, undecided_reason="judge_failed")
    serialized_responses = [
        JudgeResponseJson(
            first=first_side,
            winner=response.choice,
            confidence=response.confidence,
            reasons=response.reasons,
        )
        for first_side, response in enumerate(responses)
    ]
    decision = JudgeDecision(None, responses=serialized_responses)
    forward_probability, reverse_probability = map(compute_first_position_probability, responses)
    if forward_probability is None or reverse_probability is None:
        return replace(decision, undecided_reason="unreadable")
    probability = round((forward_probability + reverse_probability) / 2, 6)
    decision = replace(decision, probability=probability)
    if responses[0].choice != responses[1].choice:
        return replace(decision, undecided_reason="order_dependent")
    confidence = max(probability, 1 - probability)
    if confidence == 0.5 or confidence < min_confidence - 1e-9:
        return replace(decision, undecided_reason="low_confidence")
    return replace(decision, winner=responses[0].choice, reasons=responses[0].reasons)


async def call_judge(
    context: Context[Any],
    model_spec: ModelSpec,
    judge_input: JudgeInput,
    first_side: int,
    round_number: int,
    role: str = "judge",
) -> JudgeResponse:
    """Present position `first_side` first. `choice` indexes `judge_input.positions`."""
    positions, statements = judge_input.positions, judge_input.statements
    labels = _select_labels(context, positions)
    transcript = render_statements(
        positions, statements, labels, first_side, judge_input.are_positions_tagged
    )
    instructions = prompts.JUDGE.format(
        notes=build_judge_notes(statements),
        task=judge_input.task,
        first=labels[0],
        second=labels[1],
    )
    prompt = "\n\n".join(filter(None, [judge_input.preface, transcript, instructions]))
    model_request = build_internal_request(
        context,
        model_spec,
        append_prompt(judge_input.messages, prompt),
        round_number,
        role,
        first_side,
    )
    response = await call_model(context, model_request)
    thinking, text = await split_thinking_async(response.message)
    ordered_positions = [positions[first_side], positions[1 - first_side]]
    if response.is_truncated:
        # The missing text could have reversed the verdict.
        judge_response = JudgeResponse(None, None, text)
    else:
        length = len(text) + sum(map(len, positions))
        judge_response = await run_in_thread_if_large(
            length, parse_judge_response, text, labels, ordered_positions
        )
    choice = None if judge_response.choice is None else judge_response.choice ^ first_side
    context.emit_turn(
        model_request,
        response,
        content=text,
        thinking=thinking,
        tool_calls=[],
        answer=None if choice is None else positions[choice],
        details={
            "labels": dict(zip(labels, ordered_positions, strict=True)),
            "confidence": judge_response.confidence,
        },
    )
    return replace(judge_response, choice=choice)


def compute_first_position_probability(response: JudgeResponse) -> float | None:
    if response.choice is None:
        return None
    # A confidence below 0.5 means no preference; it does not favor the other position.
    confidence = (
        _DEFAULT_CONFIDENCE if response.confidence is None else max(0.5, response.confidence)
    )
    return 1 - confidence if response.choice else confidence


def build_judge_notes(statements: Sequence[Statement]) -> str:
    has_cross_examination = any(statement.kind == "cross_answer" for statement in statements)
    return (
        prompts.QUOTE_VERIFICATION_NOTE * bool(statements)
        + prompts.CROSS_EXAMINATION_NOTE * has_cross_examination
    )


def _select_labels(context: Context[Any], positions: Sequence[str]) -> tuple[str, str]:
    """Return labels that collide with neither a position nor an option of the question."""
    position_labels = [match[1] for text in positions if (match := _LEADING_LABEL.match(text))]
    used_labels = {label.upper() for label in (*position_labels, *context.question.options)}
    return next((pair for pair in _LABEL_PAIRS if used_labels.isdisjoint(pair)), _LABEL_PAIRS[-1])
