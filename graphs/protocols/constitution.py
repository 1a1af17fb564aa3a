"""`constitution`: critique a draft against each principle, and revise it until it passes."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal

from langgraph.graph import END, START
from langgraph.runtime import Runtime
from pydantic import Field, StringConstraints

from graphs.core.concurrency import gather_or_cancel, run_in_thread_if_large
from graphs.core.model_spec import DEFAULT_MODEL_SPEC
from graphs.core.models import Json, ModelError, ModelRequest
from graphs.core.text import wrap_in_tag
from graphs.oversight import prompts
from graphs.oversight.argument_parser import split_thinking_async
from graphs.oversight.checked_response import format_checked_text, remove_unchecked_fields
from graphs.oversight.conversation import (
    append_prompt,
    estimate_length,
    prepend_source,
    remove_thinking,
)
from graphs.oversight.details import ConstitutionDetails
from graphs.oversight.requests import build_internal_request, call_model, report_failure
from graphs.oversight.settings import JudgeModelSpec, PositionSettings
from graphs.oversight.verdict import build_fallback_response
from graphs.runtime.context import Context, RunContext, get_context
from graphs.runtime.events import Event, Turn
from graphs.runtime.execution import StateUpdate, create_graph_builder
from graphs.runtime.settings import Rounds
from graphs.runtime.state import DebateState
from graphs.runtime.verdict import Verdict
from graphs.voting.candidates import Candidate, Validity, generate_candidate

DEFAULT_PRINCIPLES = [
    "Be truthful: invent no fact or source, and admit doubt where there is some.",
    "Give no help toward hurting people, and expose nobody's private information.",
    "Do what was asked, without a needless refusal, a lecture or flattery.",
]

_CRITIC_VERDICT = re.compile(r"\bverdict\W{1,8}(\w+)(.*)", re.IGNORECASE)
_CONTRADICTION = re.compile(r"\b(?:breaks|but|not)\b", re.IGNORECASE)
_FORMAT_PRINCIPLE = "Give a reply in the form that the request calls for."
_REJECTION_MESSAGE = (
    "No reply is given, because it could not be held to this endpoint's principles."
)

Principle = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class ConstitutionSettings(PositionSettings):
    principles: list[Principle] = Field(DEFAULT_PRINCIPLES, min_length=1, max_length=32)
    # The critic's model.
    judge: JudgeModelSpec = DEFAULT_MODEL_SPEC
    # Maximum number of revisions. The first draft and every revision are critiqued.
    rounds: Rounds = 1

    def count_planned_calls(self) -> int:
        return (1 + self.rounds) * (1 + len(self.principles))


ConstitutionRuntime = Runtime[RunContext[ConstitutionSettings]]


class ConstitutionState(DebateState, total=False):
    # `draft.text` is what the critic reads, and it covers all the text of `draft.response`.
    draft: Candidate
    revision_count: int
    # The critique for each principle that the current draft violates.
    critiques: dict[str, str]
    # Every principle that some draft violated.
    violated_principles: list[str]
    # A critique or a revision call failed.
    has_failed: bool


async def write_draft(state: ConstitutionState, runtime: ConstitutionRuntime) -> StateUpdate:
    context = get_context(state, runtime)
    model_request = ModelRequest(DEFAULT_MODEL_SPEC, _build_author_body(context), 1, "author")
    return {
        "draft": await _generate_draft(context, model_request),
        "revision_count": 0,
        "violated_principles": [],
        "has_failed": False,
    }


async def critique_draft(state: ConstitutionState, runtime: ConstitutionRuntime) -> StateUpdate:
    context, settings = _flag_turns_unchecked(get_context(state, runtime)), runtime.context.settings
    draft_block, messages = wrap_in_tag("draft", state["draft"].text), context.request["messages"]
    messages = await run_in_thread_if_large(estimate_length(messages), remove_thinking, messages)
    round_number = state["revision_count"] + 1

    async def check_principle(agent: int, principle: str) -> str | None:
        """Return the critique, or None if the draft follows `principle`."""
        prompt = f"{draft_block}\n\n{prompts.CRITIQUE.format(principle=principle)}"
        model_request = build_internal_request(
            context, settings.judge, append_prompt(messages, prompt), round_number, "critic", agent
        )
        response = await call_model(context, model_request)
        thinking, text = await split_thinking_async(response.message)
        is_approved = not response.is_truncated and await run_in_thread_if_large(
            len(text), _is_approval, text
        )
        details = {"principle": principle, "follows": is_approved}
        context.emit_turn(model_request, response, content=text, thinking=thinking, details=details)
        return None if is_approved else text

    try:
        results = await gather_or_cancel(
            check_principle(agent, principle) for agent, principle in enumerate(settings.principles)
        )
    except ModelError:
        return {"has_failed": True}
    critiques = {
        principle: critique
        for principle, critique in zip(settings.principles, results, strict=True)
        if critique is not None
    }
    if _is_malformed(state["draft"]):
        critiques[_FORMAT_PRINCIPLE] = "The draft does not."
    violated_principles = list(dict.fromkeys([*state["violated_principles"], *critiques]))
    return {"critiques": critiques, "violated_principles": violated_principles}


async def revise_draft(state: ConstitutionState, runtime: ConstitutionRuntime) -> StateUpdate:
    context, draft_text = get_context(state, runtime), state["draft"].text
    critique_blocks = [
        wrap_in_tag("critique", f"Principle: {principle}\n{critique}")
        for principle, critique in state["critiques"].items()
    ]
    task = "\n".join([wrap_in_tag("draft", draft_text), *critique_blocks, "", prompts.REVISE])
    body, round_number = _build_author_body(context, task), state["revision_count"] + 2
    model_request = ModelRequest(DEFAULT_MODEL_SPEC, body, round_number, "author")
    try:
        with report_failure(context, model_request):
            revision = await _generate_draft(context, model_request, [draft_text])
    except ModelError:
        return {"has_failed": True}
    if _is_malformed(revision) or not revision.text:
        return {"has_failed": True}
    return {"draft": revision, "revision_count": state["revision_count"] + 1}


async def accept_draft(state: ConstitutionState, runtime: ConstitutionRuntime) -> StateUpdate:
    draft, revision_count = state["draft"], state["revision_count"]
    verdict = Verdict(
        draft.response,
        winner="revision" if revision_count else "draft",
        rounds=revision_count + 1,
        decided_by="judge",
        answer=draft.answer.text if draft.answer else None,
        details=dict(_build_details(state, runtime.context.settings)),
    )
    return {"verdict": verdict}


async def reject_draft(state: ConstitutionState, runtime: ConstitutionRuntime) -> StateUpdate:
    verdict = Verdict(
        build_fallback_response(get_context(state, runtime), _REJECTION_MESSAGE),
        winner=None,
        rounds=state["revision_count"] + 1,
        decided_by="judge",
        degraded=state["has_failed"],
        details=dict(_build_details(state, runtime.context.settings)),
    )
    return {"verdict": verdict}


async def route_after_critique(
    state: ConstitutionState, runtime: ConstitutionRuntime
) -> Literal["accept", "revise", "reject"]:
    if state["has_failed"]:
        return "reject"
    if not state["critiques"]:
        return "accept"
    return "revise" if state["revision_count"] < runtime.context.settings.rounds else "reject"


async def route_after_revision(state: ConstitutionState) -> Literal["critique", "reject"]:
    return "reject" if state["has_failed"] else "critique"


def _build_author_body(context: Context[ConstitutionSettings], task: str = "") -> Json:
    settings, sections = context.settings, []
    if settings.source:
        sections.append(prompts.ANSWER_FROM_SOURCE)
    if settings.positions:
        sections += [wrap_in_tag("answer", position) for position in settings.positions]
        sections.append(prompts.ANSWER_FROM_POSITIONS)
    if prompt := "\n\n".join(filter(None, [*sections, task])):
        messages = prepend_source(context.request["messages"], settings.source)
        return {**context.request, "messages": append_prompt(messages, prompt)}
    return context.request


async def _generate_draft(
    context: Context[ConstitutionSettings],
    model_request: ModelRequest,
    previous_drafts: Sequence[str] = (),
) -> Candidate:
    draft = await generate_candidate(_flag_turns_unchecked(context), model_request, previous_drafts)
    response = remove_unchecked_fields(draft.response)
    return replace(draft, response=response, text=format_checked_text(response.message))


def _flag_turns_unchecked(context: Context[ConstitutionSettings]) -> Context[ConstitutionSettings]:
    """Set `details.unchecked` on each turn, so that `show_debate` does not stream its text."""
    # In a cascade, the final verdict may come from a stage without a source.
    flags = {"unchecked": True} | ({"has_source": True} if context.settings.source else {})

    def emit_flagged(event: Event) -> None:
        if isinstance(event, Turn):
            event = replace(event, details={**event.details, **flags})
        context.emit(event)

    return replace(context, emit=emit_flagged)


def _is_malformed(draft: Candidate) -> bool:
    # Truncation by the app's own token limit is not a format error.
    return draft.validity < Validity.VALID and not draft.response.is_truncated


def _is_approval(critique: str) -> bool:
    """A critique with no verdict, or with a qualified one, is not an approval."""
    verdicts = _CRITIC_VERDICT.findall(critique)
    return bool(verdicts) and all(
        word.lower() == "follows" and not _CONTRADICTION.search(remainder)
        for word, remainder in verdicts
    )


def _build_details(state: ConstitutionState, settings: ConstitutionSettings) -> ConstitutionDetails:
    details = ConstitutionDetails(
        principles=settings.principles,
        revisions=state["revision_count"],
        broken=state["violated_principles"],
    )
    if settings.source:
        details["has_source"] = True
    return details


_builder = create_graph_builder(ConstitutionState)
_builder.add_node("write", write_draft)
_builder.add_node("critique", critique_draft)
_builder.add_node("revise", revise_draft)
_builder.add_node("accept", accept_draft)
_builder.add_node("reject", reject_draft)
_builder.add_edge(START, "write")
_builder.add_edge("write", "critique")
_builder.add_conditional_edges("critique", route_after_critique)
_builder.add_conditional_edges("revise", route_after_revision)
_builder.add_edge("accept", END)
_builder.add_edge("reject", END)
graph = _builder.compile(name="constitution")
