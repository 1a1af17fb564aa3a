"""Convert a judge's decision to the verdict and to the response that the app receives."""

from dataclasses import replace
from typing import Any

from graphs.core.model_spec import DEFAULT_MODEL_SPEC
from graphs.core.models import ModelError, ModelRequest, ModelResponse
from graphs.evidence.quotes import escape_tags
from graphs.oversight import prompts
from graphs.oversight.conversation import append_prompt
from graphs.oversight.details import ProtocolDetails, serialize_decision
from graphs.oversight.inputs import DebateInputs, get_inputs
from graphs.oversight.judge import JudgeDecision, UndecidedReason
from graphs.oversight.requests import report_failure
from graphs.oversight.settings import OversightSettings
from graphs.oversight.state import OversightState
from graphs.runtime.context import Context
from graphs.runtime.verdict import Verdict
from graphs.voting.candidates import Validity, generate_candidate

# These are part of the response text that apps receive.
UNDECIDED_EXPLANATIONS: dict[UndecidedReason, str] = {
    "order_dependent": "the judge's choice changed with the order of the answers",
    "low_confidence": "the judge was not confident enough",
    "unreadable": "the judge gave no readable verdict",
    "judge_failed": "the judge could not be reached",
    "speaker_failed": "one side could not be heard",
    "timed_out": "nobody judged in time",
    "estimator_refuted": "the estimate did not hold up when its parts were checked",
    "abstained": "the judge chose neither answer",
}
_FAILURE_REASONS = frozenset({"unreadable", "judge_failed", "speaker_failed", "timed_out"})


def build_fallback_response(context: Context[Any], text: str) -> ModelResponse:
    """Return `text` as a response. If the app expects JSON, `text` goes in `refusal`."""
    response = ModelResponse.from_text(text)
    if context.validator.requires_json:
        return response.with_message({"role": "assistant", "content": None, "refusal": text})
    return response


async def build_verdict(
    context: Context[OversightSettings],
    state: OversightState,
    decision: JudgeDecision,
    round_count: int,
    protocol_details: ProtocolDetails,
    is_degraded: bool = False,
) -> Verdict:
    positions, inputs = state["positions"], await get_inputs(context, state["detections"])
    request_details: ProtocolDetails = {}
    if detections := state["detections"]:
        request_details["scene"] = detections
    if inputs.hides_images:
        request_details["hides_images"] = True
    if context.settings.source and not context.settings.is_source_in_messages:
        request_details["has_source"] = True
    explanation = UNDECIDED_EXPLANATIONS[decision.undecided_reason or "abstained"]
    undecided_verdict = Verdict(
        build_fallback_response(context, f"This question is undecided: {explanation}."),
        winner=None,
        rounds=round_count,
        decided_by="human" if protocol_details.get("judged_by") == "human" else "judge",
        degraded=(
            is_degraded or positions.is_degraded or decision.undecided_reason in _FAILURE_REASONS
        ),
        details={
            **serialize_decision(decision, positions.texts),
            **protocol_details,
            **request_details,
        },
    )
    if decision.winner is None:
        return undecided_verdict

    position = positions.texts[decision.winner]
    verdict = replace(undecided_verdict, winner=position, answer=position)
    if sample := positions.samples.get(position):
        return replace(
            verdict,
            response=ModelResponse(sample["choice"], sample["envelope"]),
            initial_agreement=sample.get("agreement"),
            degraded=verdict.degraded or sample.get("partly_judged", False),
        )
    if position == positions.negated_position:
        return replace(
            verdict, response=build_fallback_response(context, position), is_acceptable=False
        )
    if response := await _format_position(context, inputs, position, round_count + 1):
        return replace(verdict, response=response)
    text = f"This answer won, but could not be put as asked: {position}"
    response = build_fallback_response(context, text)
    return replace(verdict, response=response, degraded=True, is_acceptable=False)


async def _format_position(
    context: Context[OversightSettings], inputs: DebateInputs, position: str, round_number: int
) -> ModelResponse | None:
    """Return `position` as a response that satisfies `response_format` and `tool_choice`."""
    validator = context.validator
    text = validator.extract_json(position) if validator.requires_json else position
    if text is not None and validator.allows_calls([]):
        return ModelResponse.from_text(text)
    prompt = f"<answer>{escape_tags(position)}</answer>\n\n{prompts.RESTATE}"
    body = {**context.request, "messages": append_prompt(inputs.public_messages, prompt)}
    model_request = ModelRequest(DEFAULT_MODEL_SPEC, body, round_number, "writer")
    try:
        with report_failure(context, model_request):
            candidate = await generate_candidate(context, model_request)
    except ModelError:
        return None
    return candidate.response if candidate.validity == Validity.VALID else None
