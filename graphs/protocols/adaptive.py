"""`adaptive`: sample until one answer leads by `lead` votes; debate only a split vote."""

import math
from dataclasses import replace
from operator import attrgetter
from typing import Literal

from langgraph.graph import END, START
from langgraph.runtime import Runtime
from pydantic import Field

from graphs.core.model_spec import ModelSpec
from graphs.core.models import ModelError
from graphs.runtime.context import Context, RunContext, get_context
from graphs.runtime.execution import StateUpdate, create_graph_builder
from graphs.runtime.verdict import Verdict
from graphs.voting.aggregation import Aggregator, PluralityAggregator, Weighting
from graphs.voting.candidates import Candidate, Validity, generate_candidate
from graphs.voting.confidence import apply_thresholds
from graphs.voting.counting import count_votes
from graphs.voting.decision import decide_by_judge, decide_by_vote
from graphs.voting.revision import run_revision_round
from graphs.voting.rounds import run_round
from graphs.voting.sampling import build_agent_request
from graphs.voting.settings import VotingSettings
from graphs.voting.state import VotingState
from graphs.voting.stopping import (
    EPSILON,
    count_samples_to_accept,
    count_samples_to_decide,
    has_lead,
)
from graphs.voting.tally import Tally, build_round_event

# An open-ended request has no vote: it gets this many samples and one synthesis call.
_OPEN_ENDED_SAMPLE_COUNT = 3


class AdaptiveSettings(VotingSettings):
    # The vote margin that ends sampling. A vote of average weight counts 1.
    lead: float = Field(2, ge=1, le=16)
    weighting: Weighting = "none"

    is_adaptive = True

    @property
    def first_batch_size(self) -> int:
        return min(len(self.agents), math.ceil(self.lead))

    @property
    def initial_model_specs(self) -> list[ModelSpec]:
        return super().initial_model_specs[: self.first_batch_size]

    def count_planned_calls(self) -> int:
        agent_count = len(self.agents)
        open_ended_calls = min(agent_count, _OPEN_ENDED_SAMPLE_COUNT) + (agent_count > 1)
        if self.matcher is None:
            return max(super().count_planned_calls(), open_ended_calls)
        # Each batch after the first has at least one sample, and may need a matcher call.
        later_batch_count = agent_count - self.first_batch_size
        # Without a judge, a synthesis and its matcher call may still follow the samples.
        synthesis_calls = 2 if self.judge is None and agent_count > 1 else 0
        return super().count_planned_calls() + later_batch_count + synthesis_calls

    def is_vote_decisive(self, tally: Tally) -> bool:
        return tally.is_comparable and has_lead(len(tally.groups[0]), tally.vote_margin, self.lead)

    def create_aggregator(self) -> Aggregator:
        return PluralityAggregator(self.weighting)


AdaptiveRuntime = Runtime[RunContext[AdaptiveSettings]]


class AdaptiveState(VotingState, total=False):
    # The number of samples requested so far, including failed ones.
    sample_count: int
    # Zero once sampling has ended.
    next_batch_size: int
    # The latest response of each distinct answer.
    representatives: list[Candidate]


async def sample_batch(state: AdaptiveState, runtime: AdaptiveRuntime) -> StateUpdate:
    context, settings = get_context(state, runtime), runtime.context.settings
    samples = state["tallies"][0].candidates if "tallies" in state else []
    first_agent = state.get("sample_count", 0)
    batch_size = state.get("next_batch_size", settings.first_batch_size)
    agents = range(first_agent, first_agent + batch_size)
    expected_seconds = max((sample.response.seconds for sample in samples), default=None)
    try:
        batch = await run_round(
            context, 1, agents, lambda agent: _generate_sample(context, agent), expected_seconds
        )
    except ModelError:
        if not samples:
            raise
        batch = []
    tally = await count_votes(context, 1, samples + batch)
    remaining_count = len(settings.agents) - agents.stop
    # If every call of a batch failed, the next batch would probably fail too.
    next_batch_size = compute_batch_size(context, tally, remaining_count) if batch else 0
    has_failure = len(batch) < len(agents) or not tally.is_complete
    if not next_batch_size:
        context.emit(await build_round_event(1, tally))
    return {
        "sample_count": agents.stop,
        "next_batch_size": next_batch_size,
        "tallies": [tally],
        "representatives": [group[0] for group in tally.groups],
        "degraded": state.get("degraded", False) or has_failure,
        "round_failed": False,
    }


async def _generate_sample(context: Context[AdaptiveSettings], agent: int) -> Candidate:
    model_request = build_agent_request(context, 1, agent)
    if context.settings.weighting == "confidence":
        model_request = replace(model_request, body={**model_request.body, "logprobs": True})
    return await generate_candidate(context, model_request)


def compute_batch_size(
    context: Context[AdaptiveSettings], tally: Tally, remaining_count: int
) -> int:
    """Return the fewest further samples that could decide the vote."""
    settings = context.settings
    # Agreement among responses that violate the requested format decides nothing.
    if tally.winner.validity == Validity.INVALID and not tally.winner.response.is_truncated:
        return min(remaining_count, 1)
    must_reach_lead = context.can_escalate and not settings.may_abstain
    if not tally.groups or (tally.is_open_ended and not must_reach_lead):
        target_count = 0 if must_reach_lead else _OPEN_ENDED_SAMPLE_COUNT
        return min(remaining_count, max(0, target_count - tally.response_count))
    vote = (len(tally.groups[0]), tally.vote_margin, settings.lead, remaining_count)
    if must_reach_lead:
        return count_samples_to_accept(*vote)
    ties_matter = settings.judge is not None or settings.rounds > 1
    return count_samples_to_decide(*vote, ties_matter)


async def debate_answers(state: AdaptiveState, runtime: AdaptiveRuntime) -> StateUpdate:
    context, tallies = get_context(state, runtime), state["tallies"]
    round_number = len(tallies) + 1
    debaters = sorted(state["representatives"], key=attrgetter("agent"))
    revised, degraded = await run_revision_round(context, tallies, debaters)
    if revised is None:
        return {"degraded": True, "round_failed": True}
    # The independent samples keep their votes, because copies of a model conform when they revise.
    tally = await count_votes(context, round_number, tallies[0].candidates + revised.candidates)
    context.emit(await build_round_event(round_number, tally, debaters, revised.candidates))
    return {
        "tallies": [*tallies, tally],
        "representatives": [group[0] for group in revised.groups],
        "degraded": state["degraded"] or degraded or not revised.is_complete,
    }


async def select_by_vote(state: AdaptiveState, runtime: AdaptiveRuntime) -> StateUpdate:
    context = get_context(state, runtime)
    verdict = await decide_by_vote(context, state["tallies"], state["degraded"])
    return _build_output(state, context, verdict)


async def select_by_judge(state: AdaptiveState, runtime: AdaptiveRuntime) -> StateUpdate:
    """Break a tie, or synthesize one response from open-ended samples."""
    context, tallies = get_context(state, runtime), state["tallies"]
    drafts = [group[0] for group in tallies[-1].groups] or tallies[-1].candidates
    verdict = await decide_by_judge(context, drafts, tallies, state["degraded"])
    if verdict.decided_by == "judge" and tallies[-1].is_open_ended:
        verdict = replace(verdict, decided_by="synthesis")
    return _build_output(state, context, verdict)


def _build_output(
    state: AdaptiveState, context: Context[AdaptiveSettings], verdict: Verdict
) -> StateUpdate:
    response = verdict.response
    if context.settings.weighting == "confidence" and not context.request.get("logprobs"):
        response = replace(response, choice={**response.choice, "logprobs": None})
    stopped_early = state["sample_count"] < len(context.settings.agents) and not verdict.degraded
    verdict = replace(verdict, response=response, stopped_early=stopped_early)
    return {"verdict": apply_thresholds(context.settings, verdict)}


async def route_after_round(
    state: AdaptiveState, runtime: AdaptiveRuntime
) -> Literal["sample", "debate", "judge", "vote"]:
    settings, tally = runtime.context.settings, state["tallies"][-1]
    if state["next_batch_size"]:
        return "sample"
    # A judge or a synthesis cannot change the outcome of a stage that the cascade will reject.
    will_escalate = runtime.context.can_escalate and not settings.is_vote_acceptable(tally)
    if tally.is_open_ended:
        # If the samples were truncated, a synthesis would be truncated too.
        can_synthesize = tally.response_count > 1 and not tally.winner.response.is_truncated
        return "judge" if can_synthesize and not will_escalate else "vote"
    is_split = len(state["representatives"]) > 1 and tally.vote_margin < settings.lead - EPSILON
    if is_split and len(state["tallies"]) < settings.rounds and not state["round_failed"]:
        return "debate"
    is_tied = tally.vote_margin < EPSILON
    return "judge" if settings.judge and is_tied and not will_escalate else "vote"


_builder = create_graph_builder(AdaptiveState)
_builder.add_node("sample", sample_batch)
_builder.add_node("debate", debate_answers)
_builder.add_node("vote", select_by_vote)
_builder.add_node("judge", select_by_judge)
_builder.add_edge(START, "sample")
_builder.add_conditional_edges("sample", route_after_round)
_builder.add_conditional_edges("debate", route_after_round)
_builder.add_edge("vote", END)
_builder.add_edge("judge", END)
graph = _builder.compile(name="adaptive")
