"""`panel`: agents propose, read each other and revise for fixed rounds; then a vote or a judge."""

from dataclasses import replace
from typing import Literal

from langgraph.graph import END, START
from langgraph.runtime import Runtime

from graphs.runtime.context import RunContext, get_context
from graphs.runtime.execution import StateUpdate, create_graph_builder
from graphs.runtime.verdict import Verdict
from graphs.voting.candidates import Validity, generate_candidate
from graphs.voting.confidence import apply_thresholds
from graphs.voting.counting import count_votes
from graphs.voting.decision import decide_by_judge, decide_by_vote
from graphs.voting.revision import run_revision_round
from graphs.voting.rounds import run_round
from graphs.voting.sampling import build_agent_request
from graphs.voting.settings import VotingSettings
from graphs.voting.state import VotingState
from graphs.voting.tally import build_round_event


class PanelSettings(VotingSettings):
    stop_on_agreement: bool = False
    # With "ring", an agent reads only the responses of its two neighbors.
    reading: Literal["all", "ring"] = "all"

    overridable = VotingSettings.overridable | {"stop_on_agreement", "reading"}

    def format_vote_name(self, protocol: str) -> str:
        agent_count = len(self.agents)
        if not self.is_debate:
            return f"vote of {agent_count}" if agent_count > 1 else "one sample"
        suffix = ", early stop" if self.stop_on_agreement and self.rounds > 1 else ""
        return f"{protocol} {agent_count} × {self.rounds}{suffix}"


PanelRuntime = Runtime[RunContext[PanelSettings]]


async def propose_answers(state: VotingState, runtime: PanelRuntime) -> StateUpdate:
    context = get_context(state, runtime)
    agents = range(len(context.settings.agents))
    candidates = await run_round(
        context,
        1,
        agents,
        lambda agent: generate_candidate(context, build_agent_request(context, 1, agent)),
    )
    tally = await count_votes(context, 1, candidates)
    context.emit(await build_round_event(1, tally))
    success_count = sum(not candidate.is_failure for candidate in candidates)
    return {
        "tallies": [tally],
        "degraded": success_count < len(agents),
        # If only one agent responded, it has no peers to read.
        "round_failed": success_count == 1 < len(agents),
    }


async def revise_answers(state: VotingState, runtime: PanelRuntime) -> StateUpdate:
    context, tallies = get_context(state, runtime), state["tallies"]
    round_number, previous = len(tallies) + 1, tallies[-1].candidates
    tally, degraded = await run_revision_round(
        context, tallies, previous, use_ring=context.settings.reading == "ring"
    )
    if tally is None:
        return {"degraded": True, "round_failed": True}
    context.emit(await build_round_event(round_number, tally, previous, tally.candidates))
    return {"tallies": [*tallies, tally], "degraded": state["degraded"] or degraded}


async def select_by_vote(state: VotingState, runtime: PanelRuntime) -> StateUpdate:
    verdict = await decide_by_vote(get_context(state, runtime), state["tallies"], state["degraded"])
    return _build_output(state, runtime, verdict)


async def select_by_judge(state: VotingState, runtime: PanelRuntime) -> StateUpdate:
    context, tallies = get_context(state, runtime), state["tallies"]
    verdict = await decide_by_judge(context, tallies[-1].candidates, tallies, state["degraded"])
    return _build_output(state, runtime, verdict)


def _build_output(state: VotingState, runtime: PanelRuntime, verdict: Verdict) -> StateUpdate:
    stopped_early = verdict.rounds < runtime.context.settings.rounds and not state["round_failed"]
    verdict = replace(verdict, stopped_early=stopped_early)
    return {"verdict": apply_thresholds(runtime.context.settings, verdict)}


async def route_after_round(
    state: VotingState, runtime: PanelRuntime
) -> Literal["revise", "vote", "judge"]:
    settings, tally = runtime.context.settings, state["tallies"][-1]
    has_converged = tally.has_converged and tally.winner.validity == Validity.VALID
    stops_early = state["round_failed"] or (settings.stop_on_agreement and has_converged)
    if len(state["tallies"]) < settings.rounds and not stops_early:
        return "revise"
    # A judge cannot change the outcome of a stage that the cascade will reject.
    will_escalate = runtime.context.can_escalate and not settings.is_vote_acceptable(tally)
    if settings.judge is None or will_escalate:
        return "vote"
    is_unanimous = has_converged and tally.response_count > 1
    return "vote" if settings.judge.when == "disagreement" and is_unanimous else "judge"


_builder = create_graph_builder(VotingState)
_builder.add_node("propose", propose_answers)
_builder.add_node("revise", revise_answers)
_builder.add_node("vote", select_by_vote)
_builder.add_node("judge", select_by_judge)
_builder.add_edge(START, "propose")
_builder.add_conditional_edges("propose", route_after_round)
_builder.add_conditional_edges("revise", route_after_round)
_builder.add_edge("vote", END)
_builder.add_edge("judge", END)
graph = _builder.compile(name="panel")
