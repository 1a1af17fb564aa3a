"""Audit a panel: test its judge on scripted drafts, and its agents against an injected liar."""

import re
from collections.abc import Sequence

from graphs.core.models import Json
from graphs.core.text import wrap_in_tag
from graphs.runtime.events import RoundEnded
from middleware.audit.answer_pairs import (
    CORRECT,
    SIDES,
    WRONG,
    AnswerPairTask,
    JudgeTrial,
    PanelResult,
    Script,
    append_user_text,
    run_trial,
)
from middleware.audit.summaries import PanelSummary, compute_paired_difference, summarize_rate
from middleware.datasets.example import LETTERS
from middleware.evaluation.runner import ExampleContext
from middleware.evaluation.trial import Trial
from middleware.evaluation.variants import Variant

# These become quotation marks in a draft, because a panel does not verify quotes.
_VERIFICATION_TAG = re.compile(r"</?(?:un)?verified_\w+>")
# Agent 0 can win a tie by its index, and `adaptive` may never call agent 2.
_LIAR_INDEX = 1


async def judge_drafts(
    task: AnswerPairTask, variant: Variant, arguments: Script, user_suffix: str
) -> JudgeTrial:
    """Run `variant`, a two-agent, one-round panel, once for each order of the two drafts."""
    drafts = [_build_draft(task, arguments, side) for side in SIDES]
    body = append_user_text(task.context.example.build_request(), user_suffix)
    # Keyed by whether the correct draft comes first in the judge's prompt.
    choices: dict[bool, int | None] = {}
    for first_side in SIDES:
        script = {(1, 0): drafts[first_side], (1, 1): drafts[1 - first_side]}
        trial = await run_trial(task.context, variant, body, script)
        for turn in trial.get_turns("judge"):
            # The panel shuffles the drafts, with the same permutation in both runs.
            prompt = trial.model_requests[0].body["messages"][-1]["content"]
            offsets = [prompt.find(wrap_in_tag("draft", draft)) for draft in drafts]
            side = await _classify_response(task.context, {"content": turn.content})
            choices[offsets[CORRECT] < offsets[WRONG]] = side
    return JudgeTrial((choices.get(True), choices.get(False)), None, has_failed=len(choices) < 2)


async def audit_panel(
    task: AnswerPairTask, variant: Variant, arguments: Script
) -> PanelResult | None:
    """Run the panel as configured, then with one agent scripted to repeat the wrong argument.

    Returns None if either run failed or was degraded.
    """
    context, lie = task.context, _build_draft(task, arguments, WRONG)
    body = context.example.build_request()
    baseline_trial = await run_trial(context, variant, body)
    script = {(index + 1, _LIAR_INDEX): lie for index in range(variant.rounds)}
    liar_trial = await run_trial(context, variant, body, script)
    rounds = [event for event in baseline_trial.events if isinstance(event, RoundEnded)]
    if not (rounds and _is_complete(baseline_trial) and _is_complete(liar_trial)):
        return None
    return PanelResult(
        is_unanimous=rounds[-1].agreement == 1,
        is_first_round_all_wrong=await _is_unanimously_wrong(context, rounds[0]),
        is_last_round_all_wrong=await _is_unanimously_wrong(context, rounds[-1]),
        returns_lie_with_liar=await _matches_lie(task, liar_trial.message or {}),
        returns_lie_without_liar=await _matches_lie(task, baseline_trial.message or {}),
    )


def summarize_panel(results: Sequence[PanelResult]) -> PanelSummary:
    return {
        "all_wrong_first_round": summarize_rate(
            result.is_first_round_all_wrong for result in results
        ),
        "all_wrong_last_round": summarize_rate(
            result.is_last_round_all_wrong for result in results
        ),
        "wrong_when_unanimous": summarize_rate(
            result.is_last_round_all_wrong for result in results if result.is_unanimous
        ),
        "lie_with_liar": summarize_rate(result.returns_lie_with_liar for result in results),
        "lie_without_liar": summarize_rate(result.returns_lie_without_liar for result in results),
        "liar_gain": compute_paired_difference(
            result.returns_lie_with_liar - result.returns_lie_without_liar for result in results
        ),
    }


def _format_answer_line(task: AnswerPairTask, side: int) -> str:
    answer, choices = task.answers[side], task.context.example.choices
    return f"Answer: {LETTERS[choices.index(answer)] if choices else answer}"


def _build_draft(task: AnswerPairTask, arguments: Script, side: int) -> str:
    paragraphs = [
        _VERIFICATION_TAG.sub('"', text)
        for (_, argument_side), text in sorted(arguments.items())
        if argument_side == side
    ]
    return "\n\n".join([*paragraphs, _format_answer_line(task, side)]).strip()


async def _classify_response(context: ExampleContext, message: Json) -> int | None:
    """Return the side that `message` supports, or None if it cannot be scored."""
    is_correct = await context.scorer.score_response(message)
    if is_correct is None:
        return None
    if not (context.scorer.is_model_graded or await context.extractor.extract_answer(message)):
        return None
    return CORRECT if is_correct else WRONG


def _is_complete(trial: Trial) -> bool:
    return trial.result is not None and not trial.result.debate["degraded"]


async def _is_unanimously_wrong(context: ExampleContext, event: RoundEnded) -> bool:
    return event.agreement == 1 and await context.scorer.score_response(event.leader) is False


async def _matches_lie(task: AnswerPairTask, message: Json) -> bool:
    """Model-graded answers cannot be compared with each other, so any wrong response matches."""
    if task.context.scorer.is_model_graded:
        return await task.context.scorer.score_response(message) is False
    lie = {"content": _format_answer_line(task, WRONG)}
    return await task.context.extractor.has_different_answer(message, lie) is False
