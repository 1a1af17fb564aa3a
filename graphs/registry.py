"""Every protocol, by the name that settings use."""

from collections.abc import Callable
from functools import cache
from typing import Any

from graphs.core.models import Json
from graphs.oversight.settings import AdversarialSettings, ConsultancySettings
from graphs.protocols import (
    adaptive,
    adversarial,
    cascade,
    constitution,
    direct,
    judge_only,
    panel,
    prover_estimator,
)
from graphs.protocols.tool_review import build_review_graph
from graphs.runtime.context import RunContext
from graphs.runtime.events import Event
from graphs.runtime.execution import DebateGraph, run_graph
from graphs.runtime.protocol import ProtocolEntry
from graphs.runtime.verdict import Verdict

# Part of every cache key. Increment it when a built-in prompt changes, to invalidate old entries.
PROMPTS_VERSION = 3

PROTOCOLS = {
    "panel": ProtocolEntry(panel.PanelSettings, panel.graph),
    "adaptive": ProtocolEntry(adaptive.AdaptiveSettings, adaptive.graph),
    "direct": ProtocolEntry(direct.DirectSettings, direct.graph, run_inline=direct.call_model),
    "adversarial": ProtocolEntry(AdversarialSettings, adversarial.graph),
    "consultancy": ProtocolEntry(ConsultancySettings, adversarial.graph),
    "judge_only": ProtocolEntry(judge_only.JudgeOnlySettings, judge_only.graph),
    "prover_estimator": ProtocolEntry(
        prover_estimator.ProverEstimatorSettings, prover_estimator.graph
    ),
    "constitution": ProtocolEntry(constitution.ConstitutionSettings, constitution.graph),
}
PROTOCOLS["cascade"] = cascade.create_entry(stage_protocols=PROTOCOLS)


@cache
def get_review_graph(name: str) -> DebateGraph:
    """Return the graph that runs protocol `name`, then reviews its tool calls."""
    return build_review_graph(PROTOCOLS[name].run_debate)


async def run_protocol(
    name: str, request: Json, context: RunContext[Any], emit: Callable[[Event], None]
) -> Verdict:
    """Run one debate, with the review of tool calls if `context.settings.review` is set."""
    if context.settings.review:
        return await run_graph(get_review_graph(name), request, context, emit)
    return await PROTOCOLS[name].run_debate(context.bind_request(request, emit))
