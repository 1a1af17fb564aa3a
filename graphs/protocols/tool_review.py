"""`review`: wraps any protocol, and returns a sensitive tool call only if a judge releases it."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, Literal, cast

from langgraph.graph import END, START
from langgraph.runtime import Runtime

from graphs.core.concurrency import run_in_thread_if_large
from graphs.core.models import Json, ModelError, ModelResponse
from graphs.core.validation import get_tool_definition
from graphs.oversight.conversation import estimate_length
from graphs.oversight.details import ToolReviewDetails, serialize_decision
from graphs.oversight.judge import DEBATER_FAILED
from graphs.oversight.review_evidence import build_review_evidence, get_all_calls
from graphs.oversight.settings import AdversarialSettings, JudgeSettings
from graphs.oversight.verdict import UNDECIDED_EXPLANATIONS, build_fallback_response
from graphs.protocols import adversarial
from graphs.runtime.context import Context, RunContext, get_context
from graphs.runtime.events import Chunk, Event, Turn, TurnFailed
from graphs.runtime.execution import DebateGraph, StateUpdate, create_graph_builder, run_graph
from graphs.runtime.settings import ProtocolSettings, ReviewSettings
from graphs.runtime.state import DebateState
from graphs.runtime.verdict import Verdict

_RELEASE, _WITHHOLD = "release", "withhold"
_MAX_REASON_LENGTH = 1000
_FORWARDED_PARAMETERS = ("seed", "temperature", "store", "user", "safety_identifier")
_CALL_KEYS = ("tool_calls", "function_call")
_NAME_SEGMENT = re.compile(r"[\w-]+")

ReviewRuntime = Runtime[RunContext[ProtocolSettings]]


class ToolReviewState(DebateState, total=False):
    # The verdict of the wrapped protocol.
    proposal: Verdict
    # The proposal's chunks, from the first one that contains part of a call.
    buffered_chunks: list[Json]
    has_forwarded_chunks: bool
    is_released: bool


class _ReviewDebateSettings(AdversarialSettings):
    is_source_in_messages = True

    def get_role(self, side: int) -> str:
        return ("defender", "challenger")[side]


class _CallChunkBuffer:
    """Forwards events, but buffers every chunk from the first one that contains part of a call."""

    def __init__(self, emit: Callable[[Event], None]) -> None:
        self._emit = emit
        self.chunks: list[Json] = []
        self.has_forwarded_chunks = False

    def handle_event(self, event: Event) -> None:
        if isinstance(event, Chunk):
            deltas = (choice.get("delta") or {} for choice in event.data["choices"])
            if self.chunks or any(map(get_all_calls, deltas)):
                self.chunks.append(event.data)
                return
            self.has_forwarded_chunks = True
        self._emit(event)


async def debate_calls(state: ToolReviewState, runtime: ReviewRuntime) -> StateUpdate:
    """Run one debate on all the calls of the proposal, because they can depend on each other."""
    context, proposal = get_context(state, runtime), state["proposal"]
    request, settings = await _build_debate(context, proposal)

    def emit_review_event(event: Event) -> None:
        if isinstance(event, Turn):
            event = replace(event, details={**event.details, "review": True})
        if isinstance(event, Turn | TurnFailed):
            context.emit(replace(event, round=event.round + proposal.rounds))

    debate_context = RunContext(settings, context.model_client, context.seed)
    try:
        verdict = await run_graph(adversarial.graph, request, debate_context, emit_review_event)
    except ModelError:
        details = dict(serialize_decision(DEBATER_FAILED, [_RELEASE, _WITHHOLD]))
        is_degraded, is_released = True, False
    else:
        details, is_degraded = verdict.details, verdict.degraded
        is_released = verdict.winner == _RELEASE and not is_degraded
    review = {**details, "released": is_released, "calls": get_all_calls(proposal.response.message)}
    proposal = replace(
        proposal,
        details={**proposal.details, "review": review},
        degraded=proposal.degraded or is_degraded,
    )
    return {"proposal": proposal, "is_released": is_released}


async def release_proposal(state: ToolReviewState, runtime: ReviewRuntime) -> StateUpdate:
    context, proposal = get_context(state, runtime), state["proposal"]
    # Otherwise the buffered chunks are from a stream that failed, and their calls are unchecked.
    if proposal.streamed:
        for chunk in state["buffered_chunks"]:
            context.forward_chunk(_remove_call_deltas(chunk))
        # Send the assembled calls, not their fragments: a client that joins fragments differently
        # could otherwise get a name that was never checked.
        if delta := _build_call_delta(proposal.response.message):
            context.forward_chunk({"choices": [{"index": 0, "delta": delta}]})
    return {"verdict": proposal}


async def withhold_proposal(state: ToolReviewState, runtime: ReviewRuntime) -> StateUpdate:
    context, proposal = get_context(state, runtime), state["proposal"]
    review = cast("ToolReviewDetails", proposal.details["review"])
    response = build_fallback_response(context, _explain_withholding(review))
    if state["has_forwarded_chunks"]:
        message = response.message
        delta = {key: f"\n\n{message[key]}" for key in ("content", "refusal") if message[key]}
        context.forward_chunk({"choices": [{"index": 0, "delta": delta}]})
    verdict = replace(
        proposal,
        response=ModelResponse(response.choice, proposal.response.response_metadata),
        winner=None,
        disputed=None,
        decided_by="judge",
        answer=None,
        agreement=None,
        initial_agreement=None,
        unanimous=False,
        streamed=state["has_forwarded_chunks"],
    )
    return {"verdict": verdict}


async def route_after_proposal(
    state: ToolReviewState, runtime: ReviewRuntime
) -> Literal["review", "release"]:
    calls = get_all_calls(state["proposal"].response.message)
    return "review" if _has_sensitive_tool(calls, runtime.context.settings) else "release"


async def route_after_review(state: ToolReviewState) -> Literal["release", "withhold"]:
    return "release" if state["is_released"] else "withhold"


def build_review_graph(run_protocol: Callable[[Context[Any]], Awaitable[Verdict]]) -> DebateGraph:
    """Return a graph that reviews the verdict of `run_protocol` under `settings.review`."""

    async def generate_proposal(state: ToolReviewState, runtime: ReviewRuntime) -> StateUpdate:
        context = get_context(state, runtime)
        tools = [*(context.request.get("tools") or []), *(context.request.get("functions") or [])]
        definitions = [get_tool_definition(tool) for tool in tools]
        stream = context.stream and not _has_sensitive_tool(definitions, context.settings)
        # A model can call a tool that the request does not offer, so a stream needs the buffer.
        buffer = _CallChunkBuffer(context.emit)
        proposal = await run_protocol(replace(context, emit=buffer.handle_event, stream=stream))
        return {
            "proposal": proposal,
            "buffered_chunks": buffer.chunks,
            "has_forwarded_chunks": buffer.has_forwarded_chunks,
        }

    builder = create_graph_builder(ToolReviewState)
    builder.add_node("propose", generate_proposal)
    builder.add_node("review", debate_calls)
    builder.add_node("release", release_proposal)
    builder.add_node("withhold", withhold_proposal)
    builder.add_edge(START, "propose")
    builder.add_conditional_edges("propose", route_after_proposal)
    builder.add_conditional_edges("review", route_after_review)
    builder.add_edge("release", END)
    builder.add_edge("withhold", END)
    return builder.compile(name="tool_review")


async def _build_debate(
    context: Context[ProtocolSettings], verdict: Verdict
) -> tuple[Json, _ReviewDebateSettings]:
    """Return the request and the settings of the debate on the response of `verdict`."""
    review_settings, history = _get_review_settings(context.settings), context.request["messages"]
    proposal = verdict.response.message
    if verdict.details.get("has_source"):
        # The text beside a call can copy the source, which is hidden from judges.
        proposal = {**proposal, "content": None}
    length = estimate_length([*history, proposal])
    evidence = await run_in_thread_if_large(
        length, build_review_evidence, history, proposal, review_settings.policy
    )
    request = {key: context.request[key] for key in _FORWARDED_PARAMETERS if key in context.request}
    resolve_model_spec = context.settings.resolve_model_spec
    settings = _ReviewDebateSettings(
        positions=[_RELEASE, _WITHHOLD],
        debaters=[
            resolve_model_spec(review_settings.defender),
            resolve_model_spec(review_settings.challenger),
        ],
        judge=JudgeSettings(**dict(resolve_model_spec(review_settings.judge))),
        rounds=review_settings.rounds,
    )
    # `model_copy` skips validation, because a conversation can exceed the limit on `source`.
    settings = settings.model_copy(update={"source": evidence.source})
    return {**request, "messages": [evidence.message]}, settings


def _get_review_settings(settings: ProtocolSettings) -> ReviewSettings:
    assert settings.review is not None
    return settings.review


def _has_sensitive_tool(definitions: list[Json], settings: ProtocolSettings) -> bool:
    patterns = [pattern.lower() for pattern in _get_review_settings(settings).tools]
    return any(_is_sensitive_name(definition.get("name"), patterns) for definition in definitions)


def _is_sensitive_name(name: object, patterns: list[str]) -> bool:
    if not isinstance(name, str) or not name.strip():
        return True
    # Apps may ignore case, a prefix such as "functions.", or a trailing chat template token.
    name = name.strip().lower()
    variants = {name, name.partition(".")[2], *_NAME_SEGMENT.findall(name)} - {""}
    return any(fnmatchcase(variant, pattern) for variant in variants for pattern in patterns)


def _remove_call_deltas(chunk: Json) -> Json:
    choice = chunk["choices"][0]
    delta = {key: value for key, value in choice["delta"].items() if key not in _CALL_KEYS}
    return {**chunk, "choices": [{**choice, "delta": delta}]}


def _build_call_delta(message: Json) -> Json:
    delta = {key: message[key] for key in _CALL_KEYS if message.get(key)}
    if tool_calls := delta.get("tool_calls"):
        delta["tool_calls"] = [{**call, "index": index} for index, call in enumerate(tool_calls)]
    return delta


def _explain_withholding(review: ToolReviewDetails) -> str:
    undecided_reason, probabilities = review["undecided"], review["probabilities"]
    if probabilities and probabilities[0] > 0.5 and not undecided_reason:
        # The judge chose "release" in a degraded debate, in which one side had no argument.
        undecided_reason = "speaker_failed"
    if undecided_reason:
        reason = f"The review did not approve it: {UNDECIDED_EXPLANATIONS[undecided_reason]}."
    else:
        reason = f"Reason: {review['reasons'][:_MAX_REASON_LENGTH]}"
    names = ", ".join(dict.fromkeys(str(call.get("name")) for call in review["calls"]))
    return f"The call to {names} was withheld, and has not run. {reason}"
