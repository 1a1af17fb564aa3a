"""`direct`: one model call, with no debate."""

from langgraph.graph import END, START
from langgraph.runtime import Runtime

from graphs.core.model_spec import DEFAULT_MODEL_SPEC
from graphs.core.models import ModelRequest
from graphs.runtime.context import Context, RunContext, get_context
from graphs.runtime.execution import StateUpdate, create_graph_builder
from graphs.runtime.state import DebateState
from graphs.runtime.verdict import Verdict
from graphs.voting.candidates import Validity, generate_candidate
from graphs.voting.confidence import (
    ConfidenceSettings,
    add_confidence,
    apply_thresholds,
    compute_answer_features,
    compute_length_features,
    compute_logprob_features,
    needs_token_probability,
)


class DirectSettings(ConfidenceSettings):
    is_single_call = True

    @property
    def is_debate(self) -> bool:
        return False

    @property
    def allows_passthrough(self) -> bool:
        return self.review is None and not self.may_abstain

    def format_name(self, protocol: str) -> str:
        return "one sample"


async def call_model(context: Context[DirectSettings]) -> Verdict:
    can_stream = context.stream and not context.settings.may_abstain
    on_chunk = context.forward_chunk if can_stream else None
    model_request = ModelRequest(
        DEFAULT_MODEL_SPEC,
        context.request,
        1,
        "agent",
        on_chunk=on_chunk,
        measures_token_probability=needs_token_probability(context, 0),
    )
    if context.can_escalate or context.settings.calibration:
        return await _call_and_assess(context, model_request)
    response = await context.model_client.complete(model_request)
    context.emit_turn(model_request, response)
    return Verdict(response, winner=0, rounds=1, decided_by="single", streamed=can_stream)


async def _call_and_assess(
    context: Context[DirectSettings], model_request: ModelRequest
) -> Verdict:
    """Also parse the response, which a cascade or a calibration needs."""
    candidate = await generate_candidate(context, model_request)
    is_valid = candidate.validity == Validity.VALID
    verdict = Verdict(
        candidate.response,
        winner=0,
        rounds=1,
        answer=candidate.answer.text if candidate.answer else None,
        decided_by="single",
        streamed=model_request.on_chunk is not None,
        is_acceptable=is_valid,
        candidate_responses=[candidate.response] if is_valid else [],
    )
    if context.settings.calibration:
        (model,) = context.settings.get_composition(context.default_model).agent_models
        features = await compute_answer_features(context, candidate)
        features |= compute_logprob_features(candidate.response, model)
        features |= compute_length_features([candidate])
        verdict = add_confidence(context, verdict, features)
    return apply_thresholds(context.settings, verdict)


async def answer_request(
    state: DebateState, runtime: Runtime[RunContext[DirectSettings]]
) -> StateUpdate:
    return {"verdict": await call_model(get_context(state, runtime))}


_builder = create_graph_builder(DebateState)
_builder.add_node("answer", answer_request)
_builder.add_edge(START, "answer")
_builder.add_edge("answer", END)
graph = _builder.compile(name="direct")
